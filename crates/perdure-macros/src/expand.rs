//! Turns a `fn` into one of the same name that returns its definition.
//!
//! The result is a `fn` and not a constant, so that a variable may still take its name.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Ident, ItemFn, Result, Type, Visibility};

use crate::Kind;
use crate::options::Options;
use crate::signature::{self, Signature};

pub fn expand(kind: Kind, options: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = || -> Result<TokenStream> {
        let item: ItemFn = syn::parse2(item.clone()).map_err(|error| {
            let word = kind.word();
            Error::new(error.span(), format!("`#[perdure::{word}]` goes on a `fn` with a body"))
        })?;
        let options = Options::parse(kind, options)?;
        let signature = signature::check(kind, &options, &item)?;
        Ok(definition(kind, &options, &signature, &item))
    };
    // The item stays, so that an editor still understands it and its name still resolves.
    expanded().unwrap_or_else(|error| [error.into_compile_error(), item].into_iter().collect())
}

/// A name that the user's code cannot see.
pub fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// Several parameters as one input.
pub struct Packed {
    pub values: Vec<Ident>,
    pub input: TokenStream,
    pub pattern: TokenStream,
}

pub fn pack(inputs: &[&Type]) -> Packed {
    let values: Vec<_> =
        (0..inputs.len()).map(|at| format_ident!("{}{at}", local("input"))).collect();
    let (input, pattern) = match (inputs, &values[..]) {
        ([input], [value]) => (quote!(#input), quote!(#value)),
        _ => (quote!((#(#inputs),*)), quote!((#(#values),*))),
    };
    Packed { values, input, pattern }
}

fn definition(kind: Kind, options: &Options, signature: &Signature, item: &ItemFn) -> TokenStream {
    let Signature { takes_context, inputs, returns } = signature;
    let (visibility, ident) = (&item.vis, &item.sig.ident);
    let name = options.name.as_ref().map_or_else(|| ident.unraw().to_string(), |name| name.value());
    let has_explicit_name = options.name.is_some();

    // The body gets another name, so that its own name inside it means the definition.
    let mut body = item.clone();
    body.vis = Visibility::Inherited;
    body.sig.ident = Ident::new("__perdure_body", ident.span());
    let describes_item = |attribute: &mut syn::Attribute| {
        ["doc", "deprecated"].iter().any(|name| attribute.path().is_ident(name))
    };
    let outer: Vec<_> = body.attrs.extract_if(.., describes_item).collect();
    let allowed = item.attrs.iter().filter(|attribute| attribute.path().is_ident("allow"));

    let body_name = &body.sig.ident;
    let Packed { values, input, pattern } = pack(inputs);
    let (context, given) = (local("context"), local("given"));
    let call = match takes_context {
        true => quote!(|#context, #pattern: #input| #body_name(#context, #(#values),*)),
        false => quote!(|(), #pattern: #input| #body_name(#(#values),*)),
    };

    let private = quote!(::perdure::__private);
    let (marker, code) = match kind {
        Kind::Function => (
            quote!(#private::IsFunction),
            quote_spanned! {ident.span()=>
                #private::Code::Function {
                    begin: |#context, #given| #private::begin(#context, #given, #call),
                }
            },
        ),
        Kind::Step | Kind::Entity => {
            let speculative = options.speculative;
            let adapt = if item.sig.asyncness.is_some() { "async_step" } else { "blocking_step" };
            let adapt = Ident::new(adapt, ident.span());
            let code = quote_spanned! {ident.span()=>
                #private::Code::Step {
                    speculative: #speculative,
                    work: |#given| #private::#adapt(#given, #call),
                }
            };
            (quote!(#private::IsStep), code)
        }
    };
    let version = options.version.as_ref().map_or(quote!(1), |version| quote!(#version));
    let (setter, defaults) = (local("_defaults"), &options.defaults);
    let check_input = quote_spanned!(ident.span()=> #private::check_input::<#input>);
    let output = quote_spanned!(returns.span()=> <#returns as #private::Returns>::Value);
    quote! {
        #(#outer)*
        #(#allowed)*
        #visibility fn #ident(
            _: #private::UseCxCallOrEngineStart,
        ) -> #private::Definition<#marker, #input, #output> {
            #body
            static __PERDURE_ITEM: #private::Item = #private::Item {
                name: #name,
                has_explicit_name: #has_explicit_name,
                place: ::core::concat!(::core::file!(), ":", ::core::line!()),
                version: #version,
                defaults: |#setter| { #(#setter.#defaults;)* },
                check_input: #check_input,
                code: #code,
            };
            #private::Definition::new(&__PERDURE_ITEM)
        }
    }
}
