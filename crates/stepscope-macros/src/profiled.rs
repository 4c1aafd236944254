//! The expansion of `#[profiled]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Attribute, Block, Error, Expr, ImplItem, Item, ItemImpl, Result, Signature, Stmt, parse_quote};

use crate::arguments::{AnnotationKind, Arguments, expand_guarded_body};

/// Returns `item` with a range around its body, or around each method's body if it is an `impl` block.
pub(crate) fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut arguments: Arguments = syn::parse2(arguments)?;
    let mut item: Item = syn::parse2(item)?;
    match &mut item {
        Item::Fn(function) => {
            let name = function.sig.ident.unraw().to_string();
            arguments.name.get_or_insert_with(|| parse_quote!(#name));
            instrument_function(&arguments, &function.sig, &mut function.block)?;
        }
        Item::Impl(block) => instrument_methods(&arguments, block)?,
        _ => {
            return Err(Error::new(
                Span::call_site(),
                "`#[profiled]` applies only to a function with a body or an `impl` block",
            ));
        }
    }
    Ok(item.into_token_stream())
}

/// Instruments each non-`const` method that has no `#[profiled]` of its own. The `name` argument is their prefix.
fn instrument_methods(arguments: &Arguments, block: &mut ItemImpl) -> Result<()> {
    let prefix = match (&arguments.name, arguments.literal_name()) {
        (None, _) => String::new(),
        (_, Some(name)) => format!("{name}."),
        (Some(name), None) => {
            return Err(Error::new_spanned(name, "on an `impl` block, `name` must be a string literal"));
        }
    };
    for item in &mut block.items {
        if let ImplItem::Fn(method) = item
            && method.sig.constness.is_none()
            && !method.attrs.iter().any(is_profiled_attribute)
        {
            let name = format!("{prefix}{}", method.sig.ident.unraw());
            let mut arguments = arguments.clone();
            arguments.name = Some(parse_quote!(#name));
            instrument_function(&arguments, &method.sig, &mut method.block)?;
        }
    }
    Ok(())
}

fn is_profiled_attribute(attribute: &Attribute) -> bool {
    attribute.path().segments.last().is_some_and(|segment| segment.ident == "profiled")
}

/// Puts a range around `body`, or around the async block that it returns.
fn instrument_function(arguments: &Arguments, signature: &Signature, body: &mut Block) -> Result<()> {
    if let Some(constness) = signature.constness {
        return Err(Error::new(constness.span, "a `const fn` cannot be `#[profiled]`: it may run at compile time"));
    }
    // A future's range starts at its first poll, and must be able to follow it to another thread.
    let insert_range = |kind, block: &mut Block| {
        let range = arguments.expand(kind, &quote!(::stepscope), signature.ident.span())?;
        let statements = &block.stmts;
        block.stmts = vec![Stmt::Expr(Expr::Verbatim(expand_guarded_body(&range, &quote!(#(#statements)*))), None)];
        Ok(())
    };
    if signature.asyncness.is_some() {
        insert_range(AnnotationKind::FreeRange, body)
    } else if let Some(future) = find_returned_async_block(body) {
        insert_range(AnnotationKind::FreeRange, future)
    } else {
        insert_range(AnnotationKind::Range, body)
    }
}

/// Returns the async block that is the tail expression of `body`, bare or in `Box::pin` as async-trait generates it.
fn find_returned_async_block(body: &mut Block) -> Option<&mut Block> {
    let Stmt::Expr(tail, None) = body.stmts.last_mut()? else { return None };
    let future = match tail {
        Expr::Call(call) => {
            if !is_box_pin(&call.func) {
                return None;
            }
            call.args.first_mut()?
        }
        other => other,
    };
    match future {
        Expr::Async(future) => Some(&mut future.block),
        _ => None,
    }
}

/// Returns whether `function` is a path that ends in `Box::pin`.
fn is_box_pin(function: &Expr) -> bool {
    let Expr::Path(function) = function else { return false };
    function.path.segments.iter().rev().take(2).map(|segment| &segment.ident).eq(["pin", "Box"])
}
