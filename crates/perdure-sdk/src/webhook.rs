//! URLs that settle one promise each.
//!
//! A URL ends in a secret and the run's key. The secret is the promise's name, so it opens nothing else.

use std::sync::{Arc, OnceLock};

use perdure_core::{Content, Key, Kind, Topic};
use perdure_engine::vetting::MAX_KEY_BYTES;
use perdure_engine::{Ask, Letter};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::client::accepted;
use crate::{Context, Engine, Error, ErrorKind, Promise, Request, Result, StepContext, json};

const SECRET_BYTES: usize = 16;

/// Made by [`Context::webhook`].
#[non_exhaustive]
pub struct Webhook<T> {
    /// Whoever has it can settle the promise, by a `POST` with the value as JSON.
    pub url: String,
    /// As [any other](Context::promise), it may be given a timeout before the next await.
    pub promise: Promise<T>,
}

/// What the URLs begin with.
#[derive(Clone, Default)]
pub(crate) struct PublicUrl(Arc<OnceLock<String>>);

impl PublicUrl {
    pub fn get(&self) -> Option<&str> {
        self.0.get().map(String::as_str)
    }

    pub fn suggest(&self, url: &str) {
        self.0.get_or_init(|| url.trim_end_matches('/').into());
    }
}

/// A step, because the secret must be random and recorded. It runs in the engine's own process.
#[perdure_macros::step(name = "$webhook")]
pub(crate) async fn issue(cx: StepContext) -> Result<String> {
    let base = cx.state::<PublicUrl>()?.get();
    let base = base
        .ok_or("webhooks have no address: serve the engine, or set `public_url` on its builder")?;
    let mut secret = [0; SECRET_BYTES];
    getrandom::fill(&mut secret)?;
    Ok(format!("{base}/hooks/{}{}", hex::encode(secret), hex::encode(cx.run_key().as_bytes())))
}

fn parse(url: &str) -> Option<(Key, String)> {
    let bytes =
        hex::decode(url.rsplit('/').next()?).ok().filter(|bytes| bytes.len() <= MAX_KEY_BYTES)?;
    let (secret, key) = bytes.split_at_checked(SECRET_BYTES)?;
    let key = Key::from_bytes(key).ok().filter(|key| key.kind() == Kind::Run)?;
    Some((key, format!("{}{}", Topic::WEBHOOK, hex::encode(secret))))
}

impl Context {
    /// A new promise, with a URL that cannot be guessed and that settles only it. Give the URL to
    /// a service from a step, and then await the promise.
    pub async fn webhook<T: DeserializeOwned>(&self) -> Result<Webhook<T>> {
        let url = self.call(issue, ()).await?;
        let (_, name) = parse(&url).ok_or("the recorded URL of a webhook is malformed")?;
        Ok(Webhook { promise: self.promise(&name), url })
    }
}

impl Engine {
    /// Does what a `POST` to a [webhook](Context::webhook) does, given its URL or the last part of that.
    /// A repeat with the same value succeeds, and does nothing. No error tells anything of the run.
    pub async fn resolve_webhook(&self, url: &str, value: impl Serialize) -> Result<()> {
        let unknown = || Error::of(ErrorKind::NotFound, "no promise waits at this address".into());
        let ((key, name), value) =
            (parse(url).ok_or_else(unknown)?, json::of("the value", &value)?);
        let request = Some(xxh3_64_with_seed(&value, xxh3_64(name.as_bytes())));
        let content = Content::Post(Topic { is_promise: true, name: name[..].into() }, Ok(value));
        let ask = Ask::Send(Box::new(Letter { content, request, start: None, receipt: None }));
        Request::new(self, Ok((key, ask)), accepted).await.map_err(|error| match error.kind() {
            ErrorKind::NotFound => unknown(),
            ErrorKind::Conflict => {
                Error::of(ErrorKind::Conflict, "the promise has already settled".into())
            }
            ErrorKind::Invalid => {
                let message = error.to_string();
                let why = message.rsplit_once("is of the wrong type").map_or("", |(_, why)| why);
                Error::invalid(format_args!("the value is of the wrong type{why}"))
            }
            kind => Error::of(kind, "the value cannot be taken now; send it again later".into()),
        })
    }
}
