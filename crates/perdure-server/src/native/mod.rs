//! The native protocol's door: the handshake, and then one task for each connection.

mod backup;
mod client;
mod worker;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::get;
use http::HeaderValue;
use http::header::SEC_WEBSOCKET_PROTOCOL;
use hyper_util::rt::TokioIo;
use perdure_core::Text;
use perdure_protocol::{LEASE_HEADER, Role, VERSION, Wire};
use perdure_sdk::__private::namespace_of;
use tokio::task::coop::unconstrained;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use crate::api::ApiError;
use crate::listener::Seat;
use crate::{Scope, Shared};

pub(crate) fn router() -> Router<Arc<Shared>> {
    [Role::Client, Role::Worker, Role::Backup].into_iter().fold(Router::new(), |router, role| {
        router.route(
            role.path(),
            get(async move |State(shared), request| shake_hands(role, shared, request).await),
        )
    })
}

async fn shake_hands(
    role: Role,
    shared: Arc<Shared>,
    mut request: Request,
) -> Result<Response, ApiError> {
    let needed = match role {
        Role::Client => Scope::Read,
        Role::Worker => Scope::Work,
        Role::Backup => Scope::Admin,
    };
    let (grant, namespace) = shared.guard.admit(request.headers(), needed)?;
    let (scope, namespace) = (grant.scope, Text::from(namespace_of(namespace)?));
    if role == Role::Backup && grant.namespace.is_some() {
        return Err(ApiError::denied(
            "a backup holds every namespace, and the token is only for one",
        ));
    } else if role == Role::Worker && !shared.engine.embedded().takes_workers {
        return Err(ApiError::invalid(
            "this engine takes no workers; add `.accept_workers()` to its builder",
        ));
    }
    // Else a client would connect for ever, to send its requests again.
    shared.check_engine().await?;
    let mut response = create_response_with_body(&request, Body::empty)
        .map_err(|error| ApiError::invalid(format!("this is no WebSocket handshake: {error}")))?;
    let offered = request
        .headers()
        .get(SEC_WEBSOCKET_PROTOCOL)
        .and_then(|offered| offered.to_str().ok())
        .unwrap_or_default();
    if !offered.split(',').any(|version| version.trim() == VERSION) {
        return Err(ApiError::invalid(format!(
            "the server speaks the protocol {VERSION:?}, and the other end {offered:?}; upgrade the older of the two"
        )));
    }
    response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(VERSION));
    response.headers_mut().insert(LEASE_HEADER, (shared.lease.as_millis() as u64).into());

    let (upgrade, seat) =
        (hyper::upgrade::on(&mut request), request.extensions_mut().remove::<Seat>());
    let (tasks, stop) = (shared.tasks.clone(), shared.stop.clone());
    let session = async move {
        let (_seat, io) = (seat, TokioIo::new(upgrade.await.ok()?));
        // These yield after each round, and a budget would cut their batches short.
        let ended = match role {
            Role::Client => {
                unconstrained(client::serve(
                    &shared,
                    Wire::accept(io, role, shared.lease).await,
                    namespace,
                    scope,
                ))
                .await
            }
            Role::Worker => {
                unconstrained(worker::serve(
                    &shared,
                    Wire::accept(io, role, shared.lease).await,
                    namespace,
                ))
                .await
            }
            Role::Backup => {
                backup::serve(&shared, Wire::accept(io, role, shared.lease).await).await
            }
        };
        match ended.err()? {
            broken @ perdure_protocol::Broken::Malformed(_) => {
                tracing::warn!("a native connection was closed: {broken}")
            }
            broken => tracing::debug!("a native connection has ended: {broken}"),
        }
        Some(())
    };
    tasks.spawn(stop.run_until_cancelled_owned(session));
    Ok(response)
}
