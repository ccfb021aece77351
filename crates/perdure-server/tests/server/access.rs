//! Tokens, their scopes and their namespaces, over HTTP and the native protocol.

use perdure::server::{Options, Scope, Server, Token};
use perdure::{Client, ErrorKind, Filter, Result, Worker};
use serde_json::json;

use crate::app::{self, Counter};
use crate::site::{Reply, Site, assert_error, options};

pub const READ: &str = "secret-that-reads";
pub const WORK: &str = "secret-that-works";
const ADMIN: &str = "secret-that-rules";
const SHOP: &str = "secret-of-the-shop";
const SCOPES: [(&str, Scope); 3] =
    [(READ, Scope::Read), (WORK, Scope::Work), (ADMIN, Scope::Admin)];

pub async fn guarded() -> Site {
    let tokens = SCOPES.map(|(secret, scope)| Token::new(secret, scope));
    let shop = Token::new(SHOP, Scope::Admin).namespace("shop");
    Site::with(tokens.into_iter().fold(options().token(shop), Options::token)).await
}

async fn ask(site: &Site, secret: &str, line: &str) -> Reply {
    site.ask_with(&[("authorization", &format!("Bearer {secret}"))], line).await
}

#[tokio::test]
async fn every_operation_needs_a_token_of_its_scope() {
    let site = guarded().await;
    for operation in site.document.operations() {
        let path = operation.path_with(|name| if name == "type" { "Counter" } else { "x" }.into());
        let line = format!("{} {path}", operation.method);
        let needed = match operation.id {
            "ready" | "health" | "webhook" => {
                assert!(operation.description["security"].is_null());
                assert!([200, 404].contains(&site.ask(&line).await.status));
                continue;
            }
            "terminate_run" | "suspend_run" | "resume_run" | "purge_run" | "delete_entity"
            | "resume_entity" => Scope::Admin,
            _ if operation.method == "GET" => Scope::Read,
            _ => Scope::Work,
        };
        assert!(operation.description["security"].is_array(), "{line}");
        let bare = site.ask(&line).await;
        assert_eq!(bare.headers["www-authenticate"], "Bearer", "{line}");
        bare.expect_refusal(401, "needs a bearer token");
        let refused =
            ask(&site, "secret-that-is-wrong", &line).await.expect_refusal(401, "not known");
        assert!(!refused.to_string().contains("secret-"));
        for (secret, scope) in SCOPES {
            let reply = ask(&site, secret, &line).await;
            assert_eq!([401, 403].contains(&reply.status), scope < needed, "{line}: {reply:?}");
            assert!(!reply.body.to_string().contains("secret-"));
        }
    }
}

#[tokio::test]
async fn only_the_whole_secret_as_a_bearer_token_counts() {
    let site = guarded().await;
    for (value, status) in [
        (format!("bearer  {READ}"), 200),
        (format!("Basic {READ}"), 401),
        (READ.into(), 401),
        ("Bearer".into(), 401),
        (format!("Bearer {}", &READ[..16]), 401),
        (format!("Bearer {READ}x"), 401),
        (format!("Bearer {}", READ.to_uppercase()), 401),
    ] {
        assert_eq!(
            site.ask_with(&[("authorization", &value)], "GET /v1/runs").await.status,
            status,
            "{value}"
        );
    }
}

#[tokio::test]
async fn the_native_protocol_has_the_same_scopes() {
    let site = guarded().await;
    assert_error(Client::connect(site.url()).await, ErrorKind::Denied, "needs a bearer token");
    let wrong = Client::connect(site.url()).token("secret-that-is-wrong").await;
    assert!(!assert_error(wrong, ErrorKind::Denied, "not known").contains("secret-"));
    assert_error(Worker::builder().connect(site.url()).await, ErrorKind::Denied, "token");

    for (secret, scope) in SCOPES {
        let client = Client::connect(site.url()).token(secret).await.unwrap();
        // A purge looks for its run first.
        site.engine.promise::<u8>("kept").await.unwrap();
        let (counter, backup) = (client.entity("Counter", "x"), tempfile::tempdir().unwrap());
        let check = |needed: Scope, results: &[Result<()>]| {
            for (number, result) in results.iter().enumerate() {
                let is_denied =
                    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Denied);
                assert_eq!(
                    is_denied,
                    scope < needed,
                    "{scope:?} at {needed:?} {number}: {result:?}"
                );
            }
        };
        check(
            Scope::Read,
            &[
                client.status("x").await.map(drop),
                client.result::<()>("x").await,
                client.journal("x", None).await.map(drop),
                client.progress::<()>("x").await.map(drop),
                client.list(&Filter::new()).await.map(drop),
                client.workers().await.map(drop),
                client.schedules().await.map(drop),
                client.schedule_status("x").await.map(drop),
                counter.status::<Counter>().await.map(drop),
            ],
        );
        check(
            Scope::Work,
            &[
                client.start("y", app::twice, 1).await.map(drop),
                client.start("z", app::collect, ()).signal("number", 1).await.map(drop),
                client.signal("x", "number", 1).await,
                client.resolve("x", "approval", true).await,
                client.promise::<()>("p").await.map(drop),
                client.cancel("x").await,
                client.delete_schedule("x").await,
                counter.send("add", 1).await,
                Worker::builder().connect(site.url()).token(secret).await.map(drop),
            ],
        );
        check(
            Scope::Admin,
            &[
                client.terminate("x", "why").await,
                client.suspend("x").await,
                client.resume("x").await,
                client.purge("kept").await,
                client.checkpoint().await,
                client.backup(&backup).await,
                counter.delete().await,
                counter.resume().await,
            ],
        );
    }
}

#[tokio::test]
async fn a_token_stays_in_its_namespace() {
    let site = guarded().await;
    let (_, code) = app::builder().split();
    let _worker = code.connect(site.url()).token(SHOP).namespace("shop").await.unwrap();
    site.engine.run("same", app::twice, 1).await.unwrap();
    site.engine.ask(Counter::entity("a").add(1)).await.unwrap();
    ask(&site, SHOP, "GET /v1/runs/same").await.expect_refusal(404, "same");
    ask(&site, SHOP, "GET /v1/entities/Counter").await.is(200, json!({ "keys": [] }));
    let run = r#"POST /v1/runs?wait=1m {"function": "twice", "id": "same", "input": 5}"#;
    ask(&site, SHOP, run).await.is(200, json!({ "result": 10 }));
    ask(&site, SHOP, "GET /v1/count").await.is(200, json!({ "count": 1 }));

    let named = async |secret: &str, namespace| {
        let headers =
            [("authorization", &format!("Bearer {secret}")[..]), ("perdure-namespace", namespace)];
        site.ask_with(&headers, "GET /v1/runs/same").await
    };
    for other in ["default", "Shop", "", "shop2", "é"] {
        named(SHOP, other).await.expect_refusal(403, "`shop`");
    }
    named(READ, "shop").await.is(200, json!({ "result": 10 }));
    named(READ, "default").await.is(200, json!({ "result": 2 }));
    for invalid in ["", "a b", "é"] {
        named(READ, invalid).await.expect_refusal(400, "a namespace is");
    }

    assert_error(Client::connect(site.url()).token(SHOP).await, ErrorKind::Denied, "`shop`");
    assert_error(
        Worker::builder().connect(site.url()).token(SHOP).await,
        ErrorKind::Denied,
        "`shop`",
    );
    let shop = Client::connect(site.url()).token(SHOP).namespace("shop").await.unwrap();
    assert_eq!(shop.result::<u64>("same").await.unwrap(), 10);
    assert_error(
        shop.backup(tempfile::tempdir().unwrap()).await,
        ErrorKind::Denied,
        "every namespace",
    );

    assert_eq!(
        (shop.workers().await.unwrap().len(), site.engine.workers().await.unwrap().len()),
        (1, 0)
    );
}

#[tokio::test]
async fn unsafe_or_senseless_options_are_refused_without_their_secrets() {
    let token = |secret| Token::new(secret, Scope::Read);
    for (options, words) in [
        (Options::new().listen("0.0.0.0:0"), "add a token"),
        (options().listen("[::]:0"), "add a token"),
        (Options::new().listen("no port"), "looks like"),
        (options().token(token("secret-short")), "at least 16"),
        (options().token(token("secret- with a space")), "without spaces"),
        (options().token(token(READ)).token(token(READ)), "token 2"),
        (options().token(token(READ).namespace("a b")), "a namespace is"),
        (options().allow_host("http://a/b"), "name of a host"),
        (options().lease(Default::default()), "`lease`"),
        (options().max_connections(0), "`max_connections`"),
    ] {
        assert!(
            !assert_error(Server::bind(options).await, ErrorKind::Invalid, words)
                .contains("secret-")
        );
    }
    let site = Site::new().await;
    let with_password = site.url().replace("//", "//me:secret-word@");
    assert!(
        !assert_error(Client::connect(with_password).await, ErrorKind::Invalid, "password")
            .contains("secret-")
    );
    let taken = Server::bind(Options::new().listen(site.server.addresses()[0])).await;
    assert_error(taken, ErrorKind::Failed, "cannot listen on 127.0.0.1:");
}
