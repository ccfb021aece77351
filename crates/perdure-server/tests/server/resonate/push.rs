//! Messages that are posted to a listener of the test's own.

use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use super::*;

async fn handler() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// Returns the next request's head and body.
async fn take(listener: &TcpListener, answer: &str) -> (String, Value) {
    let (mut stream, _) =
        tokio::time::timeout(PATIENCE / 3, listener.accept()).await.unwrap().unwrap();
    let mut bytes = Vec::new();
    loop {
        assert!(stream.read_buf(&mut bytes).await.unwrap() > 0);
        if let Some((head, body)) = String::from_utf8_lossy(&bytes).split_once("\r\n\r\n")
            && let Ok(body) = serde_json::from_str(body)
        {
            stream
                .write_all(format!("HTTP/1.1 {answer}\r\ncontent-length: 0\r\n\r\n").as_bytes())
                .await
                .unwrap();
            return (head.into(), body);
        }
    }
}

#[tokio::test]
async fn only_allowed_urls_are_posted_to_and_no_redirect_is_followed() {
    let ((allowed, url), (other, other_url)) = (handler().await, handler().await);
    let site = Site::with(options().allow_push(format!("{url}/tasks/")).push_token("secret")).await;
    let host = other_url.trim_start_matches("http://");
    let paths = [
        "",
        "/tasks-other",
        "/tasks/../admin",
        "/tasks/%2E%2E/admin",
        "0/tasks",
        &format!("@{host}/tasks"),
    ];
    for refused in paths
        .map(|path| format!("{url}{path}"))
        .into_iter()
        .chain([format!("{other_url}/tasks"), url.replace("http", "https") + "/tasks"])
    {
        site.create(plain("a")).await;
        site.op("promise.create", call("t", &refused, "work", json!([])))
            .await
            .refuses(400, "--allow-push");
        site.listen("a", &refused).await.refuses(400, "--allow-push");
    }

    site.create(call("t", &format!("{url}/tasks/run?key=1"), "work", json!([]))).await;
    let (head, body) = take(&allowed, &format!("307 Moved\r\nlocation: {other_url}/")).await;
    assert!(
        head.starts_with("POST /tasks/run?key=1 ") && head.contains("authorization: Bearer secret"),
        "{head}"
    );
    assert_eq!(
        body,
        json!({"kind": "execute", "head": {"serverUrl": site.url()}, "data": {"task": {"id": "t", "version": 0}}})
    );
    site.listen("t", &format!("{url}/tasks")).await.ok();
    site.resolve("t", json!(1)).await;
    assert_eq!(take(&allowed, "200 OK").await.1["data"]["promise"], site.promise("t").await);
    assert!(tokio::time::timeout(Duration::from_millis(100), other.accept()).await.is_err());
}

#[tokio::test]
async fn messages_leave_no_faster_than_the_rate() {
    let (listener, url) = handler().await;
    let site = Site::with(options().allow_push(&url).push_rate(20)).await;
    let began = std::time::Instant::now();
    for id in 0..11 {
        site.create(call(&id.to_string(), &url, "work", json!([]))).await;
    }
    for _ in 0..11 {
        take(&listener, "200 OK").await;
    }
    assert!(began.elapsed() >= Duration::from_millis(450));
}

#[tokio::test]
async fn tasks_that_nobody_acquires_keep_out_no_others() {
    let (listener, url) = handler().await;
    let site = Site::with(options().allow_push(&url).push_rate(1000)).await;
    let flood = async {
        for ids in Vec::from_iter(0..1100).chunks(50) {
            futures_util::future::join_all(
                ids.iter().map(|id| site.create(call(&id.to_string(), &url, "work", json!([])))),
            )
            .await;
        }
    };
    let refuse_all = async {
        for _ in 0..1100 {
            take(&listener, "500 Broken").await;
        }
    };
    tokio::join!(flood, refuse_all);
}
