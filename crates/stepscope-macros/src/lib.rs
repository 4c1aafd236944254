//! The procedural macros of stepscope. The `stepscope` crate re-exports and documents them.

#![forbid(unsafe_code)]

mod arguments;
mod profiled;
mod range;

use proc_macro::TokenStream;

/// Puts a range around each call of a function, or of every method in an `impl` block.
#[proc_macro_attribute]
pub fn profiled(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    profiled::expand(arguments.into(), item.clone())
        .unwrap_or_else(|error| {
            // Emitting the item too prevents a follow-on error at each of its callers.
            let error = error.into_compile_error();
            quote::quote!(#error #item)
        })
        .into()
}

/// Implements `range!`, `free_range!` and `mark!`, which pass their `$crate` and their kind first.
#[doc(hidden)]
#[proc_macro]
pub fn annotate(input: TokenStream) -> TokenStream {
    syn::parse::Parser::parse(range::expand, input).unwrap_or_else(syn::Error::into_compile_error).into()
}
