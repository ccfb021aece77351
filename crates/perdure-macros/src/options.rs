//! What stands between the attribute's parentheses.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::Parser;
use syn::{Error, Expr, LitInt, LitStr, Result};

use crate::Kind;

#[derive(Default)]
pub struct Options {
    pub name: Option<LitStr>,
    pub version: Option<LitInt>,
    pub speculative: bool,
    /// The other options, as calls of the methods that have their names.
    pub defaults: Vec<TokenStream>,
}

impl Kind {
    fn options(self) -> &'static [&'static str] {
        match self {
            Self::Function => &["name", "version", "limit"],
            Self::Step => &[
                "name",
                "retry",
                "timeout",
                "attempt_timeout",
                "heartbeat_timeout",
                "limit",
                "at_most_once",
                "speculative",
            ],
            Self::Entity => &["name"],
        }
    }
}

impl Options {
    pub fn parse(kind: Kind, tokens: TokenStream) -> Result<Self> {
        let (mut options, mut seen) = (Self::default(), Vec::new());
        let parser = syn::meta::parser(|option| {
            let (path, known) = (&option.path, kind.options());
            let Some(&name) = known.iter().find(|name| path.is_ident(name)) else {
                return Err(option.error(format!(
                    "the options of `#[perdure::{}]` are: {}",
                    kind.word(),
                    known.join(", ")
                )));
            };
            if seen.contains(&name) {
                return Err(option.error("this option is given twice"));
            }
            seen.push(name);
            match name {
                "name" => options.name = Some(option.value()?.parse()?),
                "version" => options.version = Some(option.value()?.parse()?),
                "speculative" => options.speculative = true,
                "at_most_once" => options.defaults.push(quote!(#path())),
                _ => {
                    let value: Expr = option.value()?.parse()?;
                    options.defaults.push(quote!(#path(#value)));
                }
            }
            match options.speculative && seen.contains(&"at_most_once") {
                true => Err(option.error(
                    "a speculative step may run any number of times, and not `at_most_once`",
                )),
                false => Ok(()),
            }
        });
        parser.parse2(tokens)?;
        match &options.name {
            Some(name) if name.value().is_empty() => {
                Err(Error::new_spanned(name, "the name cannot be empty"))
            }
            Some(name) if kind == Kind::Entity && name.value().contains('/') => {
                Err(Error::new_spanned(
                    name,
                    "a slash parts an entity's name from its key, so the name cannot have one",
                ))
            }
            _ => Ok(options),
        }
    }
}
