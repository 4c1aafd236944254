//! The arguments that all the macros share, and their expansion.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprLit, Ident, Lit, Result, Token, parse_quote_spanned};

/// What an annotation creates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AnnotationKind {
    Range,
    FreeRange,
    Mark,
}

/// The unevaluated arguments of one annotation.
#[derive(Clone, Default)]
pub(crate) struct Arguments {
    pub(crate) name: Option<Expr>,
    color: Option<Expr>,
    color_id: Option<Expr>,
    level: Option<Expr>,
    sync: Option<Expr>,
    payload: Option<Expr>,
}

impl Parse for Arguments {
    /// Parses `key = value` pairs up to the end, or up to a block.
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut arguments = Self::default();
        while !input.is_empty() && !input.peek(syn::token::Brace) {
            arguments.parse_argument(input)?;
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(arguments)
    }
}

impl Arguments {
    /// Parses one `key = value` pair, or a bare `sync`, and stores it. Fails on a duplicate or conflicting key.
    fn parse_argument(&mut self, input: ParseStream<'_>) -> Result<()> {
        const EXPECTED_KEYS: &str = "expected `name`, `color`, `color_id`, `level`, `sync` or `payload`";
        let key: Ident = input.parse().map_err(|error| Error::new(error.span(), EXPECTED_KEYS))?;
        let field = match key.to_string().as_str() {
            "name" => &mut self.name,
            "color" => &mut self.color,
            "color_id" => &mut self.color_id,
            "level" => &mut self.level,
            "sync" => &mut self.sync,
            "payload" => &mut self.payload,
            _ => return Err(Error::new(key.span(), format!("unknown argument `{key}`; {EXPECTED_KEYS}"))),
        };
        let value = if key == "sync" && !input.peek(Token![=]) {
            parse_quote_spanned!(key.span()=> true)
        } else {
            input.parse::<Token![=]>()?;
            input.parse()?
        };
        if field.replace(value).is_some() {
            return Err(Error::new(key.span(), format!("`{key}` is specified twice")));
        }
        if self.color.is_some() && self.color_id.is_some() {
            return Err(Error::new(key.span(), "specify either `color` or `color_id`, not both"));
        }
        Ok(())
    }

    /// Returns the name, if it is known at compile time. A literal with braces is a format string.
    pub(crate) fn literal_name(&self) -> Option<String> {
        self.name.as_ref().and_then(get_string_literal).filter(|name| !name.contains(['{', '}']))
    }

    /// Returns an expression that creates the range or mark. It evaluates its arguments only if profiling is enabled.
    ///
    /// `source_span` determines the source line that reports show.
    pub(crate) fn expand(&self, kind: AnnotationKind, krate: &TokenStream, source_span: Span) -> Result<TokenStream> {
        let core = quote!(#krate::__private);
        let name = self.name.as_ref().ok_or_else(|| Error::new(source_span, "expected a name"))?;
        let file = quote!(::core::file!());
        let line = quote_spanned!(source_span=> ::core::line!());
        let (callsite, runtime_name) = match self.literal_name() {
            Some(name) => (quote!(#core::Callsite::new(#name, #file, #line)), None),
            None => {
                let is_format_string = get_string_literal(name).is_some();
                let runtime_name = if is_format_string { quote!(::core::format_args!(#name)) } else { quote!(#name) };
                (quote!(#core::Callsite::unnamed(#file, #line)), Some(runtime_name))
            }
        };
        let attributes = self.expand_attributes(&core)?;
        let (enabled_branch, else_clause) = if kind == AnnotationKind::Mark {
            if let Some(argument) = self.level.as_ref().or(self.sync.as_ref()) {
                return Err(Error::new(argument.span(), "a mark is an instant, so it has no `level` or `sync`"));
            }
            let text =
                expand_option(runtime_name.map(|name| quote!(#core::MarkText { text: &(#name), is_recorded: true })));
            (quote!(#core::mark(&__STEPSCOPE_CALLSITE, #text, &#attributes)), None)
        } else {
            let guard = if kind == AnnotationKind::Range { quote!(#core::Range) } else { quote!(#core::FreeRange) };
            let named_callsite = match runtime_name {
                Some(name) => quote!(__STEPSCOPE_CALLSITE.named(&(#name))),
                None => quote!(&__STEPSCOPE_CALLSITE),
            };
            let open = quote!(#guard::open(#named_callsite, &#attributes));
            (open, Some(quote!(else { <#guard as ::core::default::Default>::default() })))
        };
        Ok(quote!(if #core::is_enabled() {
            static __STEPSCOPE_CALLSITE: #core::Callsite = #callsite;
            #enabled_branch
        } #else_clause))
    }

    /// Returns an `Attributes` expression, with defaults for the omitted arguments.
    fn expand_attributes(&self, core: &TokenStream) -> Result<TokenStream> {
        let color = match (&self.color, &self.color_id) {
            (Some(argb), _) => quote!(#core::Color::Argb(#argb)),
            (_, Some(id)) => quote!(#core::Color::from_id(#id)),
            _ => quote!(#core::Color::FromName),
        };
        let level = match &self.level {
            Some(value) => expand_level(value, core)?,
            None => quote!(#core::Level::Finest),
        };
        let sync = self.sync.as_ref().map_or_else(|| quote!(false), |sync| quote!(#sync));
        let payload = expand_option(self.payload.as_ref().map(|value| quote!(::core::convert::Into::into(#value))));
        Ok(quote!(#core::Attributes { color: #color, level: #level, sync: #sync, payload: #payload }))
    }
}

/// Returns the contents of a block that holds `range` open while it runs `statements`.
pub(crate) fn expand_guarded_body(range: &TokenStream, statements: &TokenStream) -> TokenStream {
    // The span hides the guard from the user's code, and the inner braces from their lints.
    quote_spanned!(Span::mixed_site()=> let _range = #range; { #statements })
}

/// Expands a level's name, bare or quoted, to its `Level` variant. Any other expression is returned unchanged.
fn expand_level(value: &Expr, core: &TokenStream) -> Result<TokenStream> {
    let quoted = get_string_literal(value);
    let level_name = match strip_groups(value) {
        Expr::Path(path) => path.path.get_ident().map(Ident::to_string),
        _ => quoted.clone(),
    };
    match level_name.as_deref() {
        Some("coarsest") => Ok(quote!(#core::Level::Coarsest)),
        Some("second") => Ok(quote!(#core::Level::Second)),
        Some("finest") => Ok(quote!(#core::Level::Finest)),
        _ if quoted.is_some() => Err(Error::new(value.span(), "expected `coarsest`, `second` or `finest`")),
        _ => Ok(quote!(#value)),
    }
}

/// Returns the contents of `value` if it is a string literal.
fn get_string_literal(value: &Expr) -> Option<String> {
    match strip_groups(value) {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
        _ => None,
    }
}

/// Removes the invisible groups that wrap an expression forwarded by a `macro_rules!` macro.
fn strip_groups(value: &Expr) -> &Expr {
    match value {
        Expr::Group(group) => strip_groups(&group.expr),
        other => other,
    }
}

/// Returns the expression `Some(value)` or `None`.
fn expand_option(value: Option<TokenStream>) -> TokenStream {
    value.map_or_else(|| quote!(::core::option::Option::None), |value| quote!(::core::option::Option::Some(#value)))
}
