//! The native protocol's handshake, and what a connection is kept from asking.

use futures_util::{SinkExt, StreamExt};
use perdure::{ErrorKind, Worker};
use perdure_core::{Content, Key, Kind, Operation, Payload, codec};
use perdure_engine::{Answer, Ask, Command, Letter, Query, Refusal};
use perdure_protocol::{FromClient, ToClient, VERSION};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::access::{READ, WORK, guarded};
use crate::app::{self, Counter};
use crate::site::{PATIENCE, Reply, Site, assert_error, options};

pub type Socket = WebSocketStream<TcpStream>;

pub async fn handshake(site: &Site, role: &str, headers: &[(&str, &str)]) -> Reply {
    let usual = [
        ("connection", "upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ=="),
        ("sec-websocket-protocol", VERSION),
    ];
    site.ask_with(&[headers, &usual].concat(), &format!("GET /native/{role}")).await
}

pub async fn open(site: &Site, role: &str, headers: &[(&'static str, &str)]) -> Socket {
    let url = format!("{}/native/{role}", site.url().replace("http", "ws"));
    let mut request = url.into_client_request().unwrap();
    for (name, value) in [headers, &[("sec-websocket-protocol", VERSION)]].concat() {
        request.headers_mut().insert(name, value.parse().unwrap());
    }
    let stream = site.connect().await;
    stream.set_nodelay(true).unwrap();
    tokio_tungstenite::client_async(request, stream).await.unwrap().0
}

/// Sends whole items. The server may have closed.
pub async fn send(socket: &mut Socket, mut items: Vec<u8>) {
    items.push(0);
    let _ = socket.send(Message::binary(items)).await;
}

/// The items of the next message, which is a small one, or nothing if the server has closed.
pub async fn receive(socket: &mut Socket) -> Option<Vec<u8>> {
    let message = timeout(PATIENCE, socket.next()).await.unwrap()?.ok()?.into_data();
    Some(message.split_last()?.1.into())
}

pub async fn until_closed(mut socket: Socket) {
    let signs_of_life = async {
        while receive(&mut socket).await.is_some() {
            send(&mut socket, Vec::new()).await;
        }
    };
    timeout(PATIENCE, signs_of_life).await.expect("the server keeps the connection");
}

async fn exchange(socket: &mut Socket, item: FromClient) -> Result<Answer, Refusal> {
    send(socket, codec::encode(&item)).await;
    loop {
        if let Ok((_, answer)) = codec::decode::<ToClient>(&receive(socket).await.unwrap()) {
            return answer;
        }
    }
}

pub fn key(kind: Kind, namespace: &str, id: &str) -> Key {
    Key::of(kind, namespace.as_bytes(), [id.as_bytes(), b"", b""])
}

pub fn payload(json: &str) -> Payload {
    json.as_bytes().into()
}

pub fn operate(method: &str, input: &str) -> Content {
    Content::Operate(Operation::signal(method.into(), payload(input)).into())
}

#[tokio::test]
async fn another_version_of_the_protocol_is_refused_by_name() {
    let site = Site::new().await;
    let offering = async |versions: &str| {
        handshake(&site, "worker", &[("sec-websocket-protocol", versions)]).await
    };
    offering("perdure.0")
        .await
        .expect_refusal(400, &format!("{VERSION:?}, and the other end \"perdure.0\""));
    let accepted = offering(&format!("perdure.999, {VERSION}")).await;
    assert_eq!(
        (accepted.status, accepted.headers["sec-websocket-protocol"].as_bytes()),
        (101, VERSION.as_bytes())
    );
    site.ask("GET /native/client").await.expect_refusal(400, "no WebSocket handshake");
    site.ask("POST /native/client").await.expect_refusal(405, "POST");
}

#[tokio::test]
async fn an_engine_that_takes_no_workers_says_so() {
    let site = Site::of(app::builder(), options()).await;
    assert_error(Worker::builder().connect(site.url()).await, ErrorKind::Invalid, "accept_workers");
    site.ask(r#"POST /v1/runs {"function": "typo"}"#).await.expect_refusal(400, "typo");
    assert_eq!(site.client().await.run("a", app::twice, 1).await.unwrap(), 2);
}

#[tokio::test]
async fn a_request_for_another_namespace_or_kind_is_refused() {
    let site = Site::new().await;
    site.start("a", "collect").await;
    let mut socket = open(&site, "client", &[("perdure-namespace", "wild")]).await;
    let request = |kind, namespace, ask| FromClient::Request(1, key(kind, namespace, "a"), ask);
    for (item, words) in [
        (request(Kind::Run, "", Ask::Status), "another namespace"),
        (request(Kind::Run, "", Content::Cancel.into()), "another namespace"),
        (request(Kind::Gate, "wild", Ask::Status), "wrong kind"),
        (request(Kind::Entity, "wild", Content::Cancel.into()), "wrong kind"),
        (request(Kind::Run, "wild", operate("add", "1").into()), "wrong kind"),
        (request(Kind::Entity, "wild", Content::Release.into()), "cannot send"),
        (FromClient::Command(1, Command::Workers("".into())), "another namespace"),
        (
            FromClient::Command(1, Command::Query(Query::all(Kind::Run, "").into())),
            "another namespace",
        ),
    ] {
        let answer = exchange(&mut socket, item).await;
        assert!(
            matches!(&answer, Err(Refusal::Invalid(why)) if why.contains(words)),
            "{words}: {answer:?}"
        );
    }
    site.ask("GET /v1/runs/a").await.is(200, json!({ "stage": "running" }));
}

#[tokio::test]
async fn a_reader_cannot_make_a_repeated_request_act_twice() {
    let site = guarded().await;
    let connect = async |secret| {
        open(&site, "client", &[("authorization", &format!("Bearer {secret}"))]).await
    };
    let (mut writer, mut reader) = (connect(WORK).await, connect(READ).await);
    let counter = key(Kind::Entity, "", "Counter/a");
    let letter =
        Letter { content: operate("add", "1"), request: None, start: None, receipt: Some(7) };
    let add = FromClient::Request(1, counter.clone(), Ask::Send(letter.into()));
    for _ in 0..3 {
        exchange(&mut writer, add.clone()).await.unwrap();
        send(&mut reader, codec::encode(&FromClient::Received(counter.clone(), 7))).await;
        exchange(&mut reader, FromClient::Command(1, Command::Committed)).await.unwrap();
        assert_eq!(site.engine.ask(Counter::entity("a").add(0)).await.unwrap(), 1);
    }
}

#[tokio::test]
async fn what_is_no_message_ends_the_connection() {
    let site = Site::new().await;
    let too_large = Message::binary(vec![0; 1 << 20]);
    for role in ["client", "worker", "backup"] {
        for message in [
            Message::text("hi"),
            Message::binary(vec![]),
            Message::binary(vec![0xff, 0]),
            too_large.clone(),
        ] {
            let mut socket = open(&site, role, &[]).await;
            let _ = socket.send(message).await;
            until_closed(socket).await;
        }
    }
    site.still_serves_and_verifies().await;
}

#[tokio::test]
async fn a_client_of_a_stopped_engine_is_told_so() {
    let directory = tempfile::tempdir().unwrap();
    let engine = perdure::Engine::builder().open(&directory).await.unwrap();
    let options = perdure::server::Options::new().listen("127.0.0.1:0");
    let server = perdure::server::Server::start(&engine, options).await.unwrap();
    let client =
        perdure::Client::connect(server.url()).patience(std::time::Duration::ZERO).await.unwrap();
    engine.shutdown().await.unwrap();
    assert_eq!(client.status("a").await.unwrap_err().kind(), perdure::ErrorKind::Unavailable);
}
