use perdure_core::json::{compatible, same};

#[test]
fn documents_are_compared_by_meaning() {
    for (a, b, are_same, are_compatible) in [
        (r#"{"a":1,"b":[2]}"#, r#"{ "b": [2], "a": 1 }"#, true, true),
        (r#""é""#, r#""\u00e9""#, true, true),
        ("1.0", "1", true, true),
        (r#"[{"a":1}]"#, r#"[{"a":1,"new":null}]"#, false, true),
        (r#"{"a":1,"b":1}"#, r#"{"a":1,"b":2}"#, false, false),
        (r#"{"Charge":1}"#, r#"{"Refund":1}"#, false, false),
        ("[1,2]", "[2,1]", false, false),
        ("[1]", "[1,2]", false, false),
        ("18446744073709551616", "18446744073709551617", false, false),
        ("1", r#""1""#, false, false),
        ("{}", "[]", false, false),
    ] {
        for (a, b) in [(a.as_bytes(), b.as_bytes()), (b.as_bytes(), a.as_bytes())] {
            assert_eq!((same(a, b), compatible(a, b)), (are_same, are_compatible), "{a:?} {b:?}");
        }
    }
}
