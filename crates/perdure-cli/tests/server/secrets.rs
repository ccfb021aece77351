//! Tokens and TLS. No secret is ever printed.

use crate::process::perdure;
use crate::site::{Port, serving, write};
use crate::worker;

const SECRET: &str = "4815162342481516234";
const WRONG: &str = "-wrong-4815162342481516";

#[track_caller]
fn assert_discreet(text: &str) {
    assert!(!text.contains("48151623"), "{text}");
}

#[test]
fn tls_and_a_token_carry_commands_workers_backups_and_benchmarks() {
    let directory = tempfile::tempdir().unwrap();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    write(&directory, "chain.pem", identity.cert.pem());
    write(&directory, "key.pem", identity.signing_key.serialize_pem());
    write(&directory, "token", format!("{SECRET}\n"));
    let line =
        "serve --listen 127.0.0.1:0 --tls-certificate chain.pem --tls-key key.pem --log debug";
    let (server, url) = serving(perdure(directory.path(), line).env("PERDURE_TOKEN", SECRET));
    assert!(url.starts_with("https://"));
    let worker = worker::call(directory.path(), &url, "only").env("PERDURE_TOKEN", SECRET);
    let _worker = worker.env("PERDURE_TEST_AUTHORITY", identity.cert.pem()).spawn();

    let at = |url: &str, line| perdure(directory.path(), line).url(url);
    let trusting = |line| at(&url, line).env("PERDURE_CA_CERTIFICATE", "chain.pem");
    let admitted = |line| trusting(line).words("--token-file token");
    assert_eq!(admitted("start echo --input 1 --wait").ok(), "1");
    admitted("backup --to saved").ok();
    admitted("bench hello3 --runs 2 --http").ok();
    trusting("list").fails(7, &["token", "PERDURE_TOKEN"]);
    assert_discreet(&trusting("list --token").arg(WRONG).fails(7, &["token"]));
    assert_discreet(&at(&url, "list --token-file token").fails(2, &["certificate"]));
    assert_discreet(&at(&url.replace("https", "http"), "list").fails(2, &["https://"]));

    write(&directory, "perdure.toml", format!("[client]\ntoken = '{WRONG}'"));
    let saved = || trusting("list --config perdure.toml");
    saved().fails(7, &[]);
    saved().env("PERDURE_TOKEN_FILE", "token").ok();
    saved().env("PERDURE_TOKEN", WRONG).words("--token-file token").ok();
    saved().env("PERDURE_TOKEN_FILE", "typo").arg("--token").arg(SECRET).ok();
    assert_discreet(&server.err());
}

#[test]
fn a_secret_in_the_wrong_place_is_not_echoed() {
    let (directory, nobody) = (tempfile::tempdir().unwrap(), Port::reserve());
    let serve = || perdure(directory.path(), "serve --listen 127.0.0.1:0");
    for text in [
        "[server]\ntoken = SECRET",
        "[server]\ntoken = xSECRET",
        "[server]\ntoken = SECRETSECRET",
        "[server]\ntoken = 'SECRET",
        "[server]\ntokn = 'SECRET'",
        "[server]\ntoken = 'SECRET SECRET'",
        "[server]\ntoken = 'SECRET'\ntoken_file = 'token'",
        "[server]\ntoken_file = 'SECRET'",
        "[server]\ntokens = ['SECRET']",
        "[server]\ntokens = 'x=SECRET'",
        "[[server.tokens]]\nscope = 'read'\nsecret_file = 'SECRET'",
    ] {
        write(&directory, "perdure.toml", text.replace("SECRET", SECRET));
        assert_discreet(&serve().words("--config perdure.toml").fails(2, &[]));
    }

    write(&directory, "chain.pem", "");
    let key = format!("-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----");
    let tls = || serve().words("--tls-certificate chain.pem");
    assert_discreet(&tls().env("PERDURE_TLS_KEY", &key).fails(2, &["`tls_key`"]));
    assert_discreet(&tls().arg("--tls-key").arg(&key).fails(2, &["`tls_key`"]));
    assert_discreet(&serve().env("PERDURE_TOKEN_FILE", SECRET).fails(2, &["PERDURE_TOKEN_FILE"]));
    // An empty variable is more likely a slip than a wish for no token.
    serve().env("PERDURE_TOKEN", "").fails(2, &["16"]);

    let url = format!("http://ada:{SECRET}@{}", nobody.address());
    assert_discreet(&perdure(directory.path(), "list --url").arg(&url).fails(2, &["password"]));
    for line in ["serve --help", "list --help", "bench --help"] {
        let help = perdure(directory.path(), line).env("PERDURE_URL", &url);
        assert_discreet(&help.env("PERDURE_TOKEN", SECRET).env("PERDURE_TLS_KEY", &key).ok());
    }
}
