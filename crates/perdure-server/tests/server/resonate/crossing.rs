//! Calls between the protocol's workers and native ones.

use perdure::{Context, Error, ErrorKind, Result, Worker};

use super::*;
use crate::site::assert_error;

#[perdure::step]
async fn echo(value: Value) -> Result<Value> {
    Ok(value)
}

#[perdure::function]
async fn decline(_: Context, code: u64) -> Result<()> {
    Err(Error::new_final(code))
}

#[perdure::function]
async fn wait(cx: Context) -> Result<()> {
    cx.sleep(Duration::MAX).await
}

#[perdure::function]
async fn relay(cx: Context, input: Value) -> Result<Value> {
    cx.call_by_name("theirs", input).group("workers").await
}

async fn native_worker(site: &Site) -> Worker {
    let builder = Worker::builder()
        .group("rust")
        .register(echo)
        .register(decline)
        .register(wait)
        .register(relay);
    builder.connect(site.url()).await.unwrap()
}

#[tokio::test]
async fn a_task_runs_on_a_native_worker_of_its_group() {
    let site = Site::new().await;
    let rust = |id: &str, function, args| call(id, "poll://any@rust", function, args);
    site.create(rust("early", "echo", json!(["before any worker"]))).await;
    let _worker = native_worker(&site).await;
    assert_eq!(decoded(&site.settled("early").await["value"]), "before any worker");
    let params = [
        (json!({"args": [], "version": 1}), json!(null)),
        (json!({"args": [[1]], "version": 0}), json!([1])),
        (json!({"args": [1, "b"], "version": 1}), json!([1, "b"])),
        (json!({"args": [], "kwargs": {"a": 1}, "version": 1}), json!({"a": 1})),
        (json!({"args": [1]}), json!([1])),
    ];
    for (number, (mut param, input)) in params.into_iter().enumerate() {
        let mut promise = rust(&number.to_string(), "", json!([]));
        param["func"] = json!("echo");
        promise["param"] = encoded(param);
        site.create(promise).await;
        assert_eq!(decoded(&site.settled(&number.to_string()).await["value"]), input);
    }
    site.create(rust("declined", "decline", json!([402]))).await;
    let declined = site.settled("declined").await;
    assert!(
        declined["state"] == "rejected" && decoded(&declined["value"])["value"] == 402,
        "{declined}"
    );

    site.create(rust("waits", "wait", json!([]))).await;
    site.until("/v1/runs?function=wait&stage=running", json!({"runs": [{}, {}]})).await;
    site.acquire("waits", 0, "p", 1000).await.refuses(409, "");
    site.op("promise.settle", json!({"id": "waits", "state": "rejected_canceled"})).await.ok();
    site.until("/v1/runs?function=wait&stage=cancelled", json!({"runs": [{}, {}]})).await;

    // Neither a function of another group, nor the engine's own code, is given out.
    site.create(call("other", WORKERS, "echo", json!([1]))).await;
    site.create(rust("hook", "$webhook", json!([]))).await;
    site.poll("workers/p").await.expect_offer("other", 0).await;
    site.poll("rust/p").await.expect_offer("hook", 0).await;
}

#[tokio::test]
async fn a_native_call_runs_as_a_task_of_its_group() {
    let site = Site::new().await;
    let (_worker, client) = (native_worker(&site).await, site.client().await);
    let early = client.start("early", relay, json!(null)).await.unwrap();
    site.until(
        "/v1/runs/early%230",
        json!({"needs_worker": "no worker in group `workers` has function `theirs`"}),
    )
    .await;
    let mut stream = site.poll("workers/p").await;
    let mut take = async |args: Value| {
        let id = stream.next().await["data"]["task"]["id"].as_str().unwrap().to_owned();
        let param = decoded(&site.acquire(&id, 0, "p", 600_000).await.ok()["promise"]["param"]);
        assert!(
            has(&param, &json!({"func": "theirs", "args": args, "kwargs": {}, "version": 1})),
            "{param}"
        );
        id
    };
    let id = take(json!([])).await;
    site.op(
        "task.fulfill",
        fenced(&id, 1, "promise.settle", json!({"id": id, "state": "resolved"})),
    )
    .await
    .ok();
    assert_eq!(early.result().await.unwrap(), json!(null));

    let run = client.start("spread", relay, json!([1, "b"])).await.unwrap();
    site.fulfil(&take(json!([1, "b"])).await, 1, json!({"sum": 3})).await.ok();
    assert_eq!(run.result().await.unwrap(), json!({"sum": 3}));

    let run = client.start("fails", relay, json!({"a": 1})).await.unwrap();
    let error = encoded(json!({"__type": "error", "message": "out of stock"}));
    site.op(
        "promise.settle",
        json!({"id": take(json!([{"a": 1}])).await, "state": "rejected", "value": error}),
    )
    .await
    .ok();
    assert_error(run.result().await, ErrorKind::Failed, "out of stock");

    let run = client.start("cancelled", relay, json!(1)).await.unwrap();
    let id = take(json!([1])).await;
    assert_error(
        client.signal("cancelled#0", "go", ()).await,
        ErrorKind::Conflict,
        "cannot take the signal",
    );
    run.cancel().await.unwrap();
    assert_error(run.result().await, ErrorKind::Cancelled, "");
    assert_eq!(site.settled(&id).await["state"], "rejected_canceled");

    // A caller that has the code means that code, and waits for a worker that has it too.
    client.start("typed", wait, ()).group("workers").await.unwrap();
    site.until(
        "/v1/runs/typed",
        json!({"needs_worker": "no worker in group `workers` has function `wait`"}),
    )
    .await;
    stream.expect_silence().await;
}
