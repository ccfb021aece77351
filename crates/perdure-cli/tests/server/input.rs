//! Input from an argument, a file or standard input.

use crate::site::{Site, write};

#[test]
fn input_comes_from_anywhere_in_any_usual_encoding() {
    let site = Site::new();
    let _worker = site.worker("only");
    let (text, expected) = ("{\r\n\t\"name\": \"Zoë 🦀\"\r\n}\r\n", r#"{"name":"Zoë 🦀"}"#);
    let echo = || site.perdure("start echo --wait --input");
    assert_eq!(echo().arg(text).ok(), expected);
    let marked = format!("\u{feff}{text}");
    let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
    let encodings: [Vec<u8>; 4] =
        [text.into(), marked.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
    for bytes in encodings {
        write(site.path(), "my input.json", &bytes);
        assert_eq!(echo().arg("@my input.json").ok(), expected);
        assert_eq!(echo().arg("-").stdin(&bytes).ok(), expected);
    }
    assert_eq!(echo().arg("-1.5e-7").ok(), "-1.5e-7");

    site.perdure("start echo --id spread --wait --input").arg(text).ok();
    assert_eq!(site.perdure("show spread --journal").pages().len(), 1);
    let shown = site.perdure("show spread").ok();
    assert!(!shown.contains("\\r"), "{shown}");
}

#[test]
fn a_long_value_is_whole_in_a_result_and_cut_in_a_table() {
    let site = Site::new();
    let _worker = site.worker("only");
    let long = format!("\"{}\"", "é".repeat(1 << 20));
    assert!(site.perdure("start echo --id a --wait -i -").stdin(long.as_bytes()).ok() == long);
    for line in ["show a", "show a --journal"] {
        let table = site.perdure(line).ok();
        assert!(table.len() < 2000 && table.contains('…'), "{line}");
    }
}

#[test]
fn bad_input_is_explained_and_starts_nothing() {
    let site = Site::new();
    write(site.path(), "latin.json", b"\"Zo\xeb\"");
    write(site.path(), "two.json", "1\n2\n");
    for (input, parts) in [
        ("text", &["not JSON", "needs its quotes"][..]),
        ("{\"a\":", &["not JSON", "line 1"]),
        ("", &["not JSON"]),
        ("-", &["standard input is not JSON"]),
        ("two.json", &["@two.json"]),
        ("@two.json", &["two.json", "line 2"]),
        ("@latin.json", &["latin.json", "UTF-8"]),
        ("@typo.json", &["cannot read", "typo.json"]),
        ("@data", &["cannot read", "directory"]),
    ] {
        site.perdure("start echo --input").arg(input).stdin(b"").fails(2, parts);
    }
    let huge = vec![b' '; 66 << 20];
    site.perdure("start echo --input -").stdin(&huge).fails(2, &["64 MiB"]);
    site.perdure("start echo --id").arg("").fails(2, &["id"]);
    assert_eq!(site.perdure("list --count").ok(), "0");
}
