//! The Resonate protocol's door. Its promises are the engine's open promises, and this only translates.

mod debug;
mod operations;
mod poll;
mod push;
mod records;
mod request;
mod schedules;
mod search;
mod subscription;
mod values;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::response::Response;
use axum::routing::get;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};
use perdure_core::Key;
use perdure_engine::{Answer, Ask, Command, Input, OpenAsk, Refusal, Reply};
use perdure_sdk::__private::namespace_of;
use tokio::sync::oneshot;

pub(crate) use self::debug::ClockLock;
use self::operations::{Prepared, Replied};
pub(crate) use self::push::{Destinations, start_pushing};
use self::records::{Json, Opening};
use self::request::{Envelope, Kind};
use crate::api::{ApiError, Sender, parse_json, read_body};
use crate::{Scope, Shared};

const VERSION: &str = "2026-04-01";
/// How long after its engine a server that is shutting down takes to follow.
const STOPS_WITHIN: Duration = Duration::from_secs(5);

type Result<T> = std::result::Result<T, ApiError>;

/// The engine, as one namespace has it.
struct Door<'a> {
    shared: &'a Shared,
    name: &'a str,
    namespace: &'a str,
}

pub(crate) fn router() -> Router<Arc<Shared>> {
    Router::new().route("/poll/{group}/{pid}", get(poll::open))
}

/// For `POST /`.
pub(crate) async fn answer(shared: Arc<Shared>, request: Request) -> Response {
    let (opening, prepared) = {
        let (Parts { mut headers, .. }, body) = request.into_parts();
        // A refusal repeats the request's kind, so even a stranger's body is read, within a small limit.
        let is_stranger =
            shared.guard.has_tokens() && shared.guard.admit(&headers, Scope::Read).is_err();
        let sender = if is_stranger { Sender::Stranger } else { Sender::Patient };
        let (bytes, room) = match read_body(body, &shared, sender).await {
            Ok(read) => read,
            Err(error) => return respond(&Opening::new(None, None), Err(error)),
        };
        let envelope = match parse_json::<Envelope<'_>>(&bytes) {
            Ok(envelope) => envelope,
            Err(error) => return respond(&request::opening_of(&bytes), Err(error)),
        };
        (envelope.opening(), (prepare(&shared, &mut headers, &envelope).await, room))
    };
    // The request is let go before the wait for the disk, so its memory is used again while it is warm.
    match prepared {
        (Ok(Prepared::Exchange(exchange)), _room) => {
            respond(&opening, exchange.perform(&shared).await)
        }
        (Ok(Prepared::Done(data)), _) => respond(&opening, Ok(data)),
        (Err(error), _) => respond(&opening, Err(error)),
    }
}

async fn prepare(
    shared: &Shared,
    headers: &mut HeaderMap,
    envelope: &Envelope<'_>,
) -> Result<Prepared> {
    let (kind, head) = envelope.checked()?;
    if let Some(secret) = head.auth.as_ref().filter(|_| !headers.contains_key(AUTHORIZATION)) {
        headers.extend(
            HeaderValue::try_from(format!("Bearer {}", &**secret))
                .map(|value| (AUTHORIZATION, value)),
        );
    }
    let (_, name) = shared.guard.admit(headers, kind.scope())?;
    let (door, data) = (Door { shared, name, namespace: namespace_of(name)? }, envelope.data()?);
    if shared.engine.embedded().has_own_clock {
        Box::pin(door.serve_for_tests(kind, head.debug_time, data)).await.map(Prepared::Done)
    } else if matches!(kind, Kind::Debug(_)) || head.debug_time.is_some() {
        Err(ApiError::denied(
            "only `perdure serve --testing` serves debug operations and `resonate:debug_time`",
        ))
    } else {
        door.prepare(kind, data).await
    }
}

fn respond(opening: &Opening, result: Result<Replied>) -> Response {
    let mut json = Json(Vec::with_capacity(1000));
    let status = match &result {
        Ok(replied) => replied.status(),
        // The protocol has no word for a body that is slow, or an engine that is out of order.
        Err(error) if error.status == StatusCode::REQUEST_TIMEOUT => StatusCode::BAD_REQUEST,
        Err(error) if error.status.is_server_error() => StatusCode::INTERNAL_SERVER_ERROR,
        Err(error) => error.status,
    };
    json.envelope(opening, status);
    match result {
        Ok(replied) => replied.write(&mut json),
        Err(error) => json.value(error.message()),
    }
    .raw("}");
    let mut response = Response::new(json.0.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn not_found(what: &str, id: &str) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "not_found", format!("no {what} has the id {id:?}"))
}

fn misanswered() -> ApiError {
    ApiError::new(
        StatusCode::INTERNAL_SERVER_ERROR,
        "failed",
        "the engine's answer does not fit the request",
    )
}

impl Door<'_> {
    fn key(&self, id: &str) -> Result<Key> {
        request::check_name("id", id)?;
        Key::rooted(self.namespace.as_bytes(), id)
            .map_err(|error| ApiError::invalid(error.to_string()))
    }
}

impl Shared {
    /// Absent if what the request is about does not exist.
    async fn exchange(&self, input: impl FnOnce(Reply) -> Input) -> Result<Option<Answer>> {
        let (reply, answer) = oneshot::channel();
        self.engine.embedded().running.mailbox().send(input(reply));
        let refusal = match answer.await.unwrap_or(Err(Refusal::Closed)) {
            Ok(answer) => return Ok(Some(answer)),
            Err(Refusal::NotFound) => return Ok(None),
            Err(Refusal::Unfit(why)) => {
                return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid", why));
            }
            Err(refusal) => refusal,
        };
        // An SDK may send again after a lost connection, but never after an error. So the connection
        // is left to end with the server.
        if matches!(refusal, Refusal::Closed)
            && Box::pin(tokio::time::timeout(STOPS_WITHIN, self.stop.cancelled())).await.is_ok()
        {
            std::future::pending::<()>().await;
        }
        Err(perdure_sdk::__private::error_of(refusal).into())
    }

    async fn ask(&self, run: Key, ask: Box<OpenAsk>) -> Result<Option<Answer>> {
        let ask = Ask::Open(ask);
        self.exchange(|reply| Input::Request(perdure_engine::Request { run, ask, reply })).await
    }

    async fn command(&self, command: Command) -> Result<Answer> {
        self.exchange(|reply| Input::Command(command, reply)).await?.ok_or_else(misanswered)
    }
}
