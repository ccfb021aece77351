//! The commands that tell runs something.

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use futures_util::{StreamExt, stream};
use perdure::server::views::Value;
use perdure::{Client, Error, ErrorKind, Result, Sending};

use super::Session;
use crate::input::Input;
use crate::{Exit, output};

const AT_ONCE: usize = 256;

#[derive(Args)]
pub struct Runs {
    /// The ids of the runs
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

#[derive(Args)]
pub struct Terminate {
    #[command(flatten)]
    pub runs: Runs,
    /// Why, for the runs' error
    #[arg(long, default_value = "no reason was given")]
    pub reason: String,
}

#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    pub runs: Runs,
    /// Accept that the calls recorded so far differ from the code
    #[arg(long)]
    pub accept_changes: bool,
}

#[derive(Args)]
pub struct Message {
    #[command(flatten)]
    pub input: Input,
    /// Makes a repeat of this command act once
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub request_id: Option<String>,
}

#[derive(Args)]
pub struct Signal {
    /// The run's id
    id: String,
    /// The signal's name
    name: String,
    #[command(flatten)]
    message: Message,
}

#[derive(Args)]
pub struct Resolve {
    /// The id of the run, or of a standalone promise
    id: String,
    /// The name of the run's promise. A standalone one has none
    name: Option<String>,
    /// Settle it with an error that carries the input
    #[arg(long)]
    reject: bool,
    #[command(flatten)]
    message: Message,
}

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Cancel,
    Terminate(&'a str),
    Suspend,
    Resume(bool),
    Purge,
}

impl Action<'_> {
    async fn take(self, client: &Client, id: &str) -> Result<&'static str> {
        match self {
            Self::Cancel => client.cancel(id).await.map(|()| "asked to cancel"),
            Self::Terminate(reason) => client.terminate(id, reason).await.map(|()| "terminated"),
            Self::Suspend => client.suspend(id).await.map(|()| "suspended"),
            Self::Resume(false) => client.resume(id).await.map(|()| "resumed"),
            Self::Resume(true) => client.resume_accepting_changes(id).await.map(|()| "resumed"),
            Self::Purge => client.purge(id).await.map(|()| "purged"),
        }
    }
}

impl Runs {
    /// One run's error stops no other. The exit code is the last error's.
    pub(super) async fn apply(&self, session: &Session, action: Action<'_>) -> Result<Exit> {
        let (bar, mut exit) =
            (output::progress("{bar:30} {human_pos} of {human_len} runs")?, Exit::Done);
        bar.set_length(self.ids.len() as u64);
        let mut results = stream::iter(&self.ids)
            .map(async |id| (id, action.take(&session.client, id).await))
            .buffered(AT_ONCE);
        while let Some((id, result)) = results.next().await {
            match result {
                Ok(done) => _ = bar.suspend(|| session.confirm(done, id))?,
                Err(error) => exit = bar.suspend(|| Exit::complain(&error)),
            }
            bar.inc(1);
        }
        Ok(exit)
    }
}

impl Message {
    pub async fn send(&self, sending: Sending) -> Result<()> {
        self.request_id.iter().fold(sending, Sending::request_id).await
    }
}

pub(super) async fn signal(
    session: &Session,
    Signal { id, name, message }: Signal,
) -> Result<Exit> {
    message.send(session.client.signal(&id, &name, message.input.read()?)).await?;
    session.confirm("signalled", &id)
}

pub(super) async fn resolve(
    session: &Session,
    Resolve { id, name, reject, message }: Resolve,
) -> Result<Exit> {
    let (client, value) = (&session.client, message.input.read()?);
    let standalone = async || {
        client.find_or_create_promise::<Value>(&id).await.map_err(|error| match error.kind() {
            ErrorKind::Conflict => Error::invalid(format_args!(
                "{id:?} is a run, so the name of its promise must follow the id"
            )),
            _ => error,
        })
    };
    let sending = match (&name, reject) {
        (Some(name), false) => client.resolve(&id, name, value),
        (Some(name), true) => client.reject(&id, name, value.to_error()?),
        (None, false) => standalone().await?.resolve(value),
        (None, true) => standalone().await?.reject(value.to_error()?),
    };
    message.send(sending).await?;
    let done = if reject { "rejected" } else { "resolved" };
    // A run's mistyped id names a new standalone promise, and should not pass unnoticed.
    if name.is_none() && !session.is_json {
        return session.confirm(&format!("{done} the standalone promise"), &id);
    }
    session.confirm(done, &id)
}
