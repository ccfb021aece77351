//! Compares JSON documents by meaning, for inputs whose bytes differ.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::limits::MAX_JSON_DEPTH;

/// Whether two documents are equal but for field order and spelling.
pub fn same(a: &[u8], b: &[u8]) -> bool {
    documents_match(a, b, Fields::All)
}

/// Like [`same`], but ignores fields that only one side has, so that a struct can gain one.
pub fn compatible(a: &[u8], b: &[u8]) -> bool {
    documents_match(a, b, Fields::Shared)
}

#[derive(Clone, Copy)]
enum Fields {
    All,
    Shared,
}

fn documents_match(a: &[u8], b: &[u8], fields: Fields) -> bool {
    a == b
        || match (serde_json::from_slice(a), serde_json::from_slice(b)) {
            (Ok(a), Ok(b)) => values_match(a, b, fields, 0).unwrap_or(false),
            _ => false,
        }
}

/// Works on raw text because `serde_json::Value` would round integers beyond 64 bits.
fn values_match(a: &RawValue, b: &RawValue, fields: Fields, depth: usize) -> Option<bool> {
    let (a, b) = (a.get(), b.get());
    if a == b || depth == MAX_JSON_DEPTH {
        return Some(a == b);
    }
    let inner = |a: &RawValue, b: &RawValue| values_match(a, b, fields, depth + 1) == Some(true);
    Some(match a.bytes().next()? {
        b'{' => {
            let [a, b] = [a, b].map(serde_json::from_str::<BTreeMap<String, &RawValue>>);
            let (a, b) = (a.ok()?, b.ok()?);
            let shared: Vec<_> = a.iter().filter_map(|(key, a)| Some((a, b.get(key)?))).collect();
            let enough = match fields {
                Fields::All => shared.len() == a.len() && shared.len() == b.len(),
                // Objects with nothing in common are two variants of an enum, or two maps.
                Fields::Shared => !shared.is_empty() || a.is_empty() || b.is_empty(),
            };
            enough && shared.into_iter().all(|(a, b)| inner(a, b))
        }
        b'[' => {
            let [a, b] = [a, b].map(serde_json::from_str::<Vec<&RawValue>>);
            let (a, b) = (a.ok()?, b.ok()?);
            a.len() == b.len() && a.into_iter().zip(b).all(|(a, b)| inner(a, b))
        }
        b'"' => {
            serde_json::from_str::<String>(a).ok()? == serde_json::from_str::<String>(b).ok()?
        }
        _ => {
            let fractional = |number: &str| number.contains(['.', 'e', 'E']);
            (fractional(a) || fractional(b)) && a.parse::<f64>().ok()? == b.parse::<f64>().ok()?
        }
    })
}
