//! The expansion of `range!`, `free_range!` and `mark!`.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::quote;
use syn::parse::ParseStream;
use syn::{Expr, Ident, Result, Token};

use crate::arguments::{AnnotationKind, Arguments, expand_guarded_body};

/// Expands `$crate kind [name,] [key = value, ...] [{ block }]`.
pub(crate) fn expand(input: ParseStream<'_>) -> Result<TokenStream> {
    let krate = TokenStream::from(input.parse::<TokenTree>()?);
    let kind = match input.parse::<Ident>()?.to_string().as_str() {
        "mark" => AnnotationKind::Mark,
        "free_range" => AnnotationKind::FreeRange,
        _ => AnnotationKind::Range,
    };
    let leading_name = parse_leading_name(input)?;
    let mut arguments: Arguments = input.parse()?;
    if let Some(name) = leading_name
        && let Some(duplicate) = arguments.name.replace(name)
    {
        return Err(syn::Error::new_spanned(duplicate, "the name is specified twice"));
    }
    let annotation = arguments.expand(kind, &krate, Span::call_site())?;
    if input.is_empty() {
        return Ok(annotation);
    }
    if kind == AnnotationKind::Mark {
        return Err(input.error("a mark is an instant, so it takes no block; use `range!`"));
    }
    let block;
    syn::braced!(block in input);
    let body = expand_guarded_body(&annotation, &block.parse()?);
    input.parse::<Option<Token![,]>>()?;
    Ok(quote!({ #body }))
}

/// Parses the name if it is the first argument and has no `name =`.
fn parse_leading_name(input: ParseStream<'_>) -> Result<Option<Expr>> {
    if input.is_empty() || input.peek(syn::token::Brace) || (input.peek(Ident) && input.peek2(Token![=])) {
        return Ok(None);
    }
    let name = input.parse()?;
    if !input.is_empty() {
        input.parse::<Token![,]>()?;
    }
    Ok(Some(name))
}
