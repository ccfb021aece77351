//! Messages that are posted to a URL. A client chooses the URL, so the operator chooses which are allowed.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Request, Uri};
use http_body_util::Full;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use perdure_engine::Notice;
use perdure_protocol::Address;
use perdure_sdk::Error;
use tokio::sync::Semaphore;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::Result;
use super::records::Json;
use super::subscription::Subscription;
use crate::Shared;
use crate::api::ApiError;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// A handler runs its task before it answers.
const ANSWER_WITHIN: Duration = Duration::from_secs(180);
const MAX_UNDER_WAY: usize = 1000;

pub(crate) struct Destinations {
    allowed: Vec<(Uri, Address)>,
    per_second: u32,
}

impl Destinations {
    pub fn new(
        prefixes: &[String],
        token: Option<&str>,
        per_second: u32,
    ) -> perdure_sdk::Result<Self> {
        if !(1..=100_000).contains(&per_second) {
            return Err(Error::invalid("`push_rate` must be from 1 to 100000"));
        }
        let parse = |prefix: &String| {
            let refuse =
                |why| Error::invalid(format_args!("cannot push to that destination: {why}"));
            let address = Address::new(prefix, token, "default", None).map_err(refuse)?;
            Ok((address.url().parse()?, address))
        };
        Ok(Self {
            allowed: prefixes.iter().map(parse).collect::<perdure_sdk::Result<_>>()?,
            per_second,
        })
    }

    /// The connection goes where the operator said, whatever else the URL could be read as.
    fn find(&self, url: &str) -> Option<(Uri, &Address)> {
        let uri: Uri = url.parse().ok()?;
        let path = uri.path().to_ascii_lowercase();
        // The other end may resolve these, and so leave the prefix.
        if ["..", "\\", "%2e", "%2f", "%5c", "%25"].iter().any(|part| path.contains(part)) {
            return None;
        }
        let (_, address) = self.allowed.iter().find(|(prefix, _)| {
            let rest = uri.path().strip_prefix(prefix.path().trim_end_matches('/'));
            (uri.scheme(), uri.authority()) == (prefix.scheme(), prefix.authority())
                && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })?;
        Some((uri, address))
    }

    pub(super) fn check(&self, url: &str) -> Result<()> {
        let refusal = || {
            ApiError::invalid(format!(
                "the server does not push to {url:?}; its operator can allow that with --allow-push"
            ))
        };
        self.find(url).map(drop).ok_or_else(refusal)
    }
}

pub(crate) fn start_pushing(shared: &Arc<Shared>) {
    let Destinations { allowed, per_second } = &shared.destinations;
    if allowed.is_empty() {
        return;
    }
    // It takes no more offers than can leave in a second, well before they are made again.
    let mut subscription = Subscription::open(shared, None, *per_second as usize);
    let mut pace = interval(Duration::from_secs(1) / *per_second);
    // Else a quiet minute would be followed by a burst.
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (server, room) = (shared.clone(), Arc::new(Semaphore::new(MAX_UNDER_WAY)));
    let work = async move {
        while let Some(notice) = subscription.next().await {
            let (place, shared) = (room.clone().acquire_owned().await, server.clone());
            pace.tick().await;
            // Else the tasks of one URL that fails would keep out those of all others.
            subscription.pass(notice.key());
            server.tasks.spawn(server.stop.clone().run_until_cancelled_owned(async move {
                if let Err(error) = post(&shared, &notice).await {
                    // A URL's query may hold a secret.
                    let url = notice.to.to_string();
                    let url = url.split('?').next().unwrap_or_default();
                    tracing::warn!(
                        "a message about promise {} was not taken at {url:?}: {error}",
                        notice.key()
                    );
                }
                drop(place);
            }));
        }
    };
    shared.tasks.spawn(shared.stop.clone().run_until_cancelled_owned(work));
}

/// The answer changes nothing, and a redirect is not followed. A task that nobody acquires is offered again.
async fn post(shared: &Shared, notice: &Notice) -> perdure_sdk::Result<()> {
    let (uri, address) =
        shared.destinations.find(&notice.to.to_string()).ok_or("it is no longer allowed")?;
    let mut json = Json::default();
    json.message(notice, shared.engine.public_url());
    let mut request = Request::post(uri.path_and_query().map_or("/", |path| path.as_str()))
        .header(HOST, uri.authority().map_or("", |authority| authority.as_str()))
        .header(CONTENT_TYPE, "application/json")
        .body(Full::<Bytes>::from(json.0))?;
    request
        .headers_mut()
        .extend(address.headers().get(AUTHORIZATION).map(|token| (AUTHORIZATION, token.clone())));
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(timeout(CONNECT_WITHIN, address.open()).await??)).await?;
    let exchange = async {
        let mut answer = std::pin::pin!(sender.send_request(request));
        tokio::select! {
            answer = &mut answer => answer,
            _ = connection => answer.await,
        }
    };
    match timeout(ANSWER_WITHIN, exchange).await??.status() {
        status if status.is_success() => Ok(()),
        status => Err(Error::new(format_args!("it answered {status}"))),
    }
}
