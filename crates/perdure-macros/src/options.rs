//! What stands between the attribute's parentheses.

use proc_macro2::TokenStream;
use syn::parse::Parser;
use syn::{Error, Expr, LitStr, Result};

use crate::Kind;

#[derive(Default)]
pub struct Options {
    pub name: Option<LitStr>,
    pub retry: Option<Expr>,
    pub speculative: bool,
}

impl Options {
    pub fn parse(kind: Kind, tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        let parser = syn::meta::parser(|option| {
            let is = |name| option.path.is_ident(name);
            let repeated = if is("name") {
                options.name.replace(option.value()?.parse()?).is_some()
            } else if kind == Kind::Function {
                return Err(option.error(
                    "a function's only option is `name = \"…\"`; `retry` and `speculative` are for steps",
                ));
            } else if is("retry") {
                options.retry.replace(option.value()?.parse()?).is_some()
            } else if is("speculative") {
                std::mem::replace(&mut options.speculative, true)
            } else {
                return Err(option
                    .error("a step's options are `name = \"…\"`, `retry = …` and `speculative`"));
            };
            if repeated { Err(option.error("this option is given twice")) } else { Ok(()) }
        });
        parser.parse2(tokens)?;
        match &options.name {
            Some(name) if name.value().is_empty() => {
                Err(Error::new_spanned(name, "the name cannot be empty"))
            }
            _ => Ok(options),
        }
    }
}
