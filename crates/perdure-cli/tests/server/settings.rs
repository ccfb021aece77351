//! Settings from flags, the environment and a file.

use crate::process::perdure;
use crate::site::{Port, Site, serving, write};

#[test]
fn a_servers_flag_overrides_its_variable_which_overrides_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let [saved, inherited, flagged] = [(); 3].map(|()| Port::reserve());
    let text = format!("[server]\nstore = 'saved'\nlisten = ['{}']\nlog = 'off'", saved.address());
    write(&directory, "etc/perdure.toml", text);
    let file = || perdure(directory.path(), "serve").env("PERDURE_CONFIG", "etc/perdure.toml");
    let variables =
        || file().env("PERDURE_STORE", "inherited").env("PERDURE_LISTEN", inherited.address());
    let flags = variables().words("--store flagged --listen").arg(flagged.address());
    for (call, port, store) in [
        (file(), &saved, "etc/saved"),
        (variables(), &inherited, "inherited"),
        (flags, &flagged, "flagged"),
    ] {
        let (server, url) = serving(call);
        assert_eq!((url, server.err()), (port.url(), String::new()));
        assert!(directory.path().join(store).is_dir(), "{store}");
    }
}

#[test]
fn a_clients_flag_overrides_its_variable_which_overrides_the_file() {
    let (site, nobody) = (Site::new(), Port::reserve());
    for name in ["saved", "inherited", "flagged"] {
        site.perdure(&format!("start echo --id in-{name} --namespace {name}")).ok();
    }
    let text = format!("\u{feff}[client]\r\nurl = '{}'\r\nnamespace = 'saved'\r\n", site.url);
    write(site.path(), "perdure.toml", text);
    let list = || perdure(site.path(), "list --config perdure.toml").env("PERDURE_CONFIG", "typo");
    list().shows(&["in-saved"]);
    let variable = || list().env("PERDURE_NAMESPACE", "inherited");
    variable().shows(&["in-inherited"]);
    variable().words("--namespace flagged").shows(&["in-flagged"]);
    list().env("PERDURE_URL", nobody.url()).fails(6, &[&nobody.url()]);
    list().env("PERDURE_URL", nobody.url()).url(&site.url).ok();
}

#[test]
fn the_manuals_sample_loads() {
    let manual = include_str!("../../../../docs/command-line.md");
    let sample = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let (directory, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    // It names places that are not the test's own.
    let (address, mut sample) = (port.address(), sample.to_owned());
    for (theirs, ours) in [
        ("/var/lib/perdure", "store"),
        ("0.0.0.0:8001", &address),
        ("perdure.example.com:8001", &address),
    ] {
        assert!(sample.contains(theirs), "{theirs}");
        sample = sample.replace(theirs, ours);
    }
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    write(&directory, "etc/perdure.toml", sample);
    write(&directory, "etc/chain.pem", identity.cert.pem());
    write(&directory, "etc/key.pem", identity.signing_key.serialize_pem());
    write(&directory, "etc/shop.token", "0123456789abcdef\r\n");
    let perdure = |line| perdure(directory.path(), line).words("--config etc/perdure.toml");
    let _server = serving(perdure("serve"));
    let client = |line| perdure(line).words("--ca-certificate etc/chain.pem");
    assert_eq!(client("start echo --id a").ok(), "a");
    client("terminate a").fails(7, &["`work`", "`admin`"]);
    client("list --namespace default").fails(7, &["namespace"]);
}

#[test]
fn a_bad_setting_is_named_and_creates_no_store() {
    let directory = tempfile::tempdir().unwrap();
    let serve = || perdure(directory.path(), "serve --listen 127.0.0.1:0");
    for (text, parts) in [
        ("[server]\nretension = '1d'", &["line 2", "`retension`", "`retention`"][..]),
        ("[sever]", &["line 1", "`sever`"]),
        ("store = 'data'", &["`store`", "`server`"]),
        ("[client]\n\nuri = ''", &["line 3", "`uri`"]),
        ("[[server.tokens]]\nscopes = 'read'", &["`scopes`"]),
        ("[[server.tokens]]\nscope = 'read'", &["`secret`"]),
        ("[server]\nlease = 10", &["line 2", "`lease`"]),
        ("[server]\nlease = '10'", &["line 2", "unit"]),
        ("[server]\nlisten = '127.0.0.1:0'", &["`listen`", "a list"]),
        ("[server]\nlog = 'loud'", &["`log`", "loud"]),
        ("[server]\ntls_key = 'key.pem'", &["`tls_certificate`"]),
        ("[server", &["perdure.toml", "line 1"]),
    ] {
        write(&directory, "perdure.toml", text);
        serve().words("--config perdure.toml").fails(2, parts);
    }
    for (flags, part) in [
        ("--config typo.toml", "typo.toml"),
        ("--lease 1ms", "lease"),
        ("--memory 5", "memory"),
        ("--max-steps 0", "max_steps"),
        ("--max-connections 0", "max_connections"),
        ("--public-url shop", "public_url"),
    ] {
        serve().words(flags).fails(2, &[part]);
    }
    serve().env("PERDURE_RETENTION", "long").fails(2, &["long", "retention"]);
    assert!(!directory.path().join("data").exists());
}
