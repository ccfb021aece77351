//! Adds to an `impl` block a type that makes its operations, and the code that runs them.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{
    Error, FnArg, Ident, ImplItem, ImplItemFn, ItemImpl, LitByteStr, Pat, Result, ReturnType, Type,
};

use crate::Kind;
use crate::expand::{Packed, local, pack};
use crate::options::Options;
use crate::signature::{check_inputs, is_named};

const WRONG_CONTEXT: &str = "an operation's context is `cx: &mut EntityContext`";

pub fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let additions = additions(options, item.clone()).unwrap_or_else(Error::into_compile_error);
    quote!(#item #additions)
}

fn additions(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let block: ItemImpl = syn::parse2(item).map_err(|error| {
        let message = "`#[perdure::entity]` goes on the struct's `impl` block. The struct itself derives `Default`, `Serialize` and `Deserialize`";
        Error::new(error.span(), message)
    })?;
    let (options, state) = (Options::parse(Kind::Entity, options)?, &*block.self_ty);
    let is_plain = block.trait_.is_none() && block.generics.params.is_empty();
    let ident = match state {
        Type::Path(path) if is_plain => path.path.segments.last().map(|last| &last.ident),
        _ => None,
    };
    let ident = ident.ok_or_else(|| {
        Error::new_spanned(
            state,
            "an entity needs a plain `impl` block, with no trait and no generics",
        )
    })?;
    let name = options.name.map_or_else(|| ident.unraw().to_string(), |name| name.value());
    let handle = format_ident!("{}Ref", ident.unraw());
    let about = format!("One `{ident}` entity. Its methods make operations.");

    let methods = block
        .items
        .iter()
        .filter_map(|item| if let ImplItem::Fn(method) = item { Some(method) } else { None });
    let operations = methods
        .filter(|method| method.sig.receiver().is_some())
        .map(|method| operation(state, method));
    let (makers, arms): (Vec<_>, Vec<_>) =
        operations.collect::<Result<Vec<_>>>()?.into_iter().unzip();
    let [this, cx, method, input] = ["this", "cx", "method", "input"].map(local);
    let entity = quote_spanned!(ident.span()=> ::perdure::Entity);
    Ok(quote! {
        #[doc = #about]
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub struct #handle(::perdure::EntityId);

        #[allow(dead_code, private_interfaces)]
        impl #handle {
            #(#makers)*
        }

        impl ::core::convert::AsRef<::perdure::EntityId> for #handle {
            fn as_ref(&self) -> &::perdure::EntityId {
                &self.0
            }
        }

        impl ::perdure::EntityRef<#state> for #handle {}

        impl #state {
            /// The entity with this key. It need not exist yet.
            #[allow(dead_code)]
            pub fn entity(key: impl ::core::convert::AsRef<str>) -> #handle {
                #handle(::perdure::EntityId::new::<Self>(key.as_ref()))
            }
        }

        impl #entity for #state {
            const NAME: &'static str = #name;

            #[allow(unused_variables)]
            fn apply(&mut self, #cx: &mut ::perdure::EntityContext, #method: &[u8], #input: &[u8]) -> ::perdure::__private::Applied {
                let #this = self;
                match #method {
                    #(#arms)*
                    _ => ::perdure::__private::Applied::Unknown,
                }
            }
        }
    })
}

/// The method that makes the operation, and the arm that runs it.
fn operation(state: &Type, method: &ImplItemFn) -> Result<(TokenStream, TokenStream)> {
    let signature = &method.sig;
    let refuse = |at: &dyn ToTokens, message: &str| Err(Error::new_spanned(at, message));
    let receiver = signature.receiver().to_token_stream().to_string();
    if signature.asyncness.is_some() {
        return refuse(
            &signature.asyncness,
            "an operation cannot be `async`: it only changes state. To wait or do I/O, start a run with `cx.start`",
        );
    } else if !signature.generics.params.is_empty() {
        return refuse(
            &signature.generics,
            "an operation cannot be generic: its name must stand for one input type",
        );
    } else if !receiver.contains('&') {
        return refuse(&signature.receiver(), "an operation takes `&self` or `&mut self`");
    }
    let mut parameters: Vec<_> = signature
        .inputs
        .iter()
        .filter_map(|input| if let FnArg::Typed(typed) = input { Some(typed) } else { None })
        .collect();
    let takes_context = match parameters.first().map(|first| &*first.ty) {
        Some(first @ Type::Reference(to)) if is_named(&to.elem, "Context") => {
            return refuse(first, WRONG_CONTEXT);
        }
        Some(Type::Reference(to)) => is_named(&to.elem, "EntityContext"),
        Some(first) if is_named(first, "EntityContext") || is_named(first, "Context") => {
            return refuse(first, WRONG_CONTEXT);
        }
        _ => false,
    };
    parameters.drain(..usize::from(takes_context));
    let types: Vec<&Type> = parameters.iter().map(|parameter| &*parameter.ty).collect();
    check_inputs(&types, "EntityContext")?;

    let (ident, visibility, private) =
        (&signature.ident, &method.vis, quote!(::perdure::__private));
    let Packed { values, input: packed, pattern } = pack(&types);
    let [this, cx, input] = ["this", "cx", "input"].map(local);
    let context = takes_context.then(|| quote!(#cx,));
    let call = quote!(Self::#ident(#this, #context #(#values),*));
    let (output, call) = match &signature.output {
        ReturnType::Type(_, returned) if matches!(**returned, Type::Reference(_)) => {
            return refuse(
                returned,
                "a result is stored, so it must be owned. A helper goes in another `impl` block",
            );
        }
        ReturnType::Type(_, returned) if is_named(returned, "Result") => (
            quote!(<#returned as #private::Returns>::Value),
            quote!(#private::Returns::into_result(#call)),
        ),
        ReturnType::Type(_, returned) => {
            (quote!(#returned), quote!(::core::result::Result::Ok(#call)))
        }
        ReturnType::Default => (quote!(()), quote!({ #call; ::core::result::Result::Ok(()) })),
    };
    let (name, may_change) = (ident.unraw().to_string(), receiver.contains("mut"));
    let bytes = LitByteStr::new(name.as_bytes(), ident.span());
    let attributes = |wanted: &'static [&str]| {
        method
            .attrs
            .iter()
            .filter(move |attribute| wanted.iter().any(|name| attribute.path().is_ident(name)))
    };
    let (conditions, described) = (attributes(&["cfg"]), attributes(&["cfg", "doc"]));
    let apply = quote_spanned!(ident.span()=> #private::apply);
    let arm =
        quote!(#(#conditions)* #bytes => #apply(#input, #may_change, |#pattern: #packed| #call),);

    let names: Vec<&Ident> = (parameters.iter().zip(&values))
        .map(
            |(parameter, value)| {
                if let Pat::Ident(named) = &*parameter.pat { &named.ident } else { value }
            },
        )
        .collect();
    let given = if let [one] = names[..] { quote!(#one) } else { quote!((#(#names),*)) };
    let maker = quote!(fn #ident(&self, #(#names: #types),*) -> ::perdure::Operation<#output>);
    let maker = without_self_type(maker, state);
    Ok((quote!(#(#described)* #visibility #maker { self.0.operation(#name, &#given) }), arm))
}

/// `Self` would mean the handle there.
fn without_self_type(tokens: TokenStream, state: &Type) -> TokenStream {
    let replace = |token| match token {
        TokenTree::Ident(ident) if ident == "Self" => state.to_token_stream(),
        TokenTree::Group(group) => {
            Group::new(group.delimiter(), without_self_type(group.stream(), state))
                .into_token_stream()
        }
        other => other.into(),
    };
    tokens.into_iter().map(replace).collect()
}
