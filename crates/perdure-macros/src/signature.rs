//! Checks that a `fn` can be a function or a step, and says what to change if it cannot.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Error, FnArg, ItemFn, Result, ReturnType, Type};

use crate::Kind;
use crate::options::Options;

pub struct Signature<'a> {
    pub takes_context: bool,
    pub inputs: Vec<&'a Type>,
    pub returns: &'a Type,
}

pub fn check<'a>(kind: Kind, options: &Options, item: &'a ItemFn) -> Result<Signature<'a>> {
    let (word, signature) = (kind.word(), &item.sig);
    let refuse = |at: &dyn ToTokens, message: String| Err(Error::new_spanned(at, message));
    if kind == Kind::Function && signature.asyncness.is_none() {
        return refuse(&signature.fn_token, "a durable function must be an `async fn`".into());
    }
    if !signature.generics.params.is_empty() {
        let message = format!("a {word} cannot be generic: its name must stand for one input type");
        return refuse(&signature.generics, message);
    }
    let ReturnType::Type(_, returns) = &signature.output else {
        let message = format!("a {word} must return a `Result`: add `-> perdure::Result<()>`");
        return refuse(&signature.ident, message);
    };

    let mut inputs = Vec::new();
    for parameter in &signature.inputs {
        let FnArg::Typed(parameter) = parameter else {
            return refuse(parameter, format!("a {word} is a free `fn`, and cannot take `self`"));
        };
        inputs.push(&*parameter.ty);
    }
    let (own, other) = match kind {
        Kind::Function => ("Context", "StepContext"),
        Kind::Step | Kind::Entity => ("StepContext", "Context"),
    };
    let takes_context = inputs.first().is_some_and(|first| is_named(first, own));
    if let Some(first) = inputs.first() {
        if matches!(first, Type::Reference(to) if is_named(&to.elem, own)) {
            return refuse(first, format!("take the `{own}` by value, without `&`"));
        } else if kind == Kind::Step && is_named(first, other) {
            let message = "a step takes a `StepContext`, or no context. To make durable calls \
                           with a `Context`, mark this `#[perdure::function]`";
            return refuse(first, message.into());
        }
    }
    if takes_context {
        inputs.remove(0);
    } else if kind == Kind::Function {
        let message = "a function's first parameter must be `cx: Context`. Code that makes no \
                       durable calls can be a `#[perdure::step]`";
        return refuse(&signature.ident, message.into());
    }
    check_inputs(&inputs, own)?;
    if options.speculative
        && let Some(at) = method_call(item.block.to_token_stream(), "idempotency_key")
    {
        let message = "a speculative step has no idempotency key, as it must change nothing \
                       outside. Remove `speculative`";
        return Err(Error::new(at, message));
    }
    Ok(Signature { takes_context, inputs, returns })
}

pub fn check_inputs(inputs: &[&Type], context: &str) -> Result<()> {
    for input in inputs {
        let message = match input {
            Type::Reference(to) if is_named(&to.elem, context) => {
                "the context must be the first parameter"
            }
            Type::Reference(_) => "an input is stored, so it must be owned: `String`, not `&str`",
            Type::ImplTrait(_) => "an input is stored, so it needs a named type, not `impl Trait`",
            _ if is_named(input, context) => "the context must be the first parameter",
            _ => continue,
        };
        return Err(Error::new_spanned(input, message));
    }
    Ok(())
}

pub fn is_named(ty: &Type, name: &str) -> bool {
    match ty {
        Type::Path(ty) => ty.path.segments.last().is_some_and(|last| last.ident == name),
        // What a `macro_rules!` parameter expands to.
        Type::Group(group) => is_named(&group.elem, name),
        _ => false,
    }
}

/// Where `.name()` is first written.
fn method_call(tokens: TokenStream, name: &str) -> Option<Span> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    tokens.iter().enumerate().find_map(|(at, token)| match (token, &tokens[at + 1..]) {
        (TokenTree::Group(group), _) => method_call(group.stream(), name),
        (TokenTree::Punct(dot), [TokenTree::Ident(found), TokenTree::Group(arguments), ..])
            if dot.as_char() == '.' && found == name && arguments.stream().is_empty() =>
        {
            Some(found.span())
        }
        _ => None,
    })
}
