//! Calls between the two conventions for an input.
//!
//! A function here takes one value, with several parameters as an array and none as `null`. The input of a
//! task names its function, and holds a list of arguments.

use std::collections::BTreeMap;

use perdure_core::{
    ANY_VERSION, Address, Call, FIRST_VERSION, Millis, Options, Payload, PromiseRef, Run, Terms,
    Text,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Craft;

/// The latest time that JavaScript can hold exactly.
const NEVER: Millis = (1 << 53) - 1;

#[derive(Serialize, Deserialize)]
struct Invocation<'a> {
    func: String,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kwargs: Option<BTreeMap<String, &'a RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
    /// The arguments were an array to begin with, so even one of them stays in it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    spread: bool,
}

fn encode(value: &impl Serialize) -> Payload {
    serde_json::to_vec(value).expect("the keys are strings")[..].into()
}

/// The promise that a run delegates to may outlive it, and the run's id be used again.
fn fresh_id(caller: &PromiseRef) -> String {
    format!("{:032x}", caller.identity())
}

/// The call that has the task's work done by a native worker in the group.
pub(crate) fn native_call(caller: &PromiseRef, run: &Run, craft: Craft, group: Text) -> Call {
    let invocation = serde_json::from_slice::<Invocation<'_>>(&run.input).ok();
    let version = invocation.as_ref().and_then(|invocation| invocation.version);
    let (name, input) = (run.function.clone(), invocation.map_or(run.input.clone(), input_of));
    let options = Options { group: Some(group), ..Options::default() };
    match craft {
        Craft::Step => {
            Call::Step { name, input, speculative: false, options: Some(options.into()) }
        }
        _ => {
            let options = Options { version: version.or(Some(ANY_VERSION)), ..options };
            let id = Some(fresh_id(caller)[..].into());
            Call::Function { name, input, id, options: Some(options.into()) }
        }
    }
}

/// Keyword arguments are one more argument, an object.
fn input_of(Invocation { args, kwargs, version, spread, .. }: Invocation<'_>) -> Payload {
    let listed = args.and_then(|args| serde_json::from_str::<Vec<&RawValue>>(args.get()).ok());
    // The SDK for Rust gives no version, and its arguments are one value already.
    let Some(mut list) = listed.filter(|_| version.is_some() && !spread) else {
        return encode(&args);
    };
    let named =
        kwargs.filter(|named| !named.is_empty()).as_ref().map(serde_json::value::to_raw_value);
    list.extend(named.iter().flatten().map(|named| &**named));
    match &list[..] {
        [] => Payload::null(),
        [only] => encode(only),
        _ => encode(&list),
    }
}

/// The call that has the run's work done as a task of the group.
pub(crate) fn task_call(caller: &PromiseRef, run: &Run, group: Text) -> Call {
    let given = serde_json::from_slice::<Option<&RawValue>>(&run.input).ok().flatten();
    let spread = given.is_some_and(|given| given.get().starts_with('['));
    let listed = serde_json::value::to_raw_value(given.as_slice()).ok();
    let invocation = Invocation {
        func: run.function.to_string(),
        args: if spread { given } else { listed.as_deref() },
        kwargs: Some(BTreeMap::new()),
        version: Some(FIRST_VERSION),
        spread,
    };
    let (id, target) = (fresh_id(caller), Address::Group(group, None));
    let labels = encode(&serde_json::json!({
        "resonate:origin": id,
        "resonate:branch": id,
        "resonate:parent": id,
        "resonate:scope": "global",
        "resonate:target": target.to_string(),
    }));
    let terms = Terms { deadline: NEVER, labels, target: Some(target), ..Terms::default() };
    let options = Some(Box::new(Options { terms: Some(terms.into()), ..Options::default() }));
    let (name, input) = (run.function.clone(), encode(&invocation));
    Call::Function { name, input, id: Some(id[..].into()), options }
}
