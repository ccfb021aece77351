//! A web page cannot drive a server on its reader's machine.

use serde_json::json;

use crate::access::{WORK, guarded};
use crate::native::handshake;
use crate::site::{Site, options};

const START: &str = r#"POST /v1/runs {"function": "collect"}"#;

#[tokio::test]
async fn another_origin_is_refused() {
    let site = Site::new().await;
    let (longer, other_port) = (format!("{}.page.example", site.url()), "http://127.0.0.1");
    for origin in ["https://page.example", "null", "", &longer, other_port] {
        let origin = [("origin", origin), ("content-type", "text/plain")];
        for line in [START, "GET /v1/runs", "OPTIONS /v1/runs"] {
            let reply = site.ask_with(&origin, line).await;
            assert!(!reply.headers.contains_key("access-control-allow-origin"));
            reply.expect_refusal(403, "another origin");
        }
        for role in ["client", "worker", "backup"] {
            handshake(&site, role, &origin).await.expect_refusal(403, "another origin");
        }
    }
    site.ask("GET /v1/count").await.is(200, json!({ "count": 0 }));
    site.ask_with(&[("origin", site.url())], START).await.is(202, json!({}));
    assert_eq!(handshake(&site, "client", &[("origin", site.url())]).await.status, 101);
}

/// Only the headers name these hosts. Every connection is to the test's server.
#[tokio::test]
async fn a_name_that_was_pointed_at_this_machine_is_refused() {
    let site = Site::with(options().allow_host("proxy.example")).await;
    for host in
        ["page.example", "page.example:80", "localhost.page.example", "127.0.0.1.page.example", ""]
    {
        let headers = [("host", host), ("origin", &format!("http://{host}"))];
        site.ask_with(&headers, START).await.expect_refusal(403, "--allow-host");
        handshake(&site, "client", &headers).await.expect_refusal(403, "--allow-host");
        assert_eq!(site.ask_with(&headers, "GET /ready").await.status, 200);
    }
    for host in ["localhost", "LOCALHOST:9", "127.0.0.1", "[::1]", "[::1]:9", "Proxy.example:443"] {
        site.ask_with(&[("host", host)], START).await.is(202, json!({}));
    }
}

#[tokio::test]
async fn with_tokens_any_name_will_do_but_no_other_origin() {
    let (site, bearer) = (guarded().await, format!("Bearer {WORK}"));
    let headers = [
        ("host", "perdure.example"),
        ("authorization", &bearer),
        ("origin", "https://page.example"),
    ];
    site.ask_with(&headers[..2], START).await.is(202, json!({}));
    site.ask_with(&headers, START).await.expect_refusal(403, "another origin");
}
