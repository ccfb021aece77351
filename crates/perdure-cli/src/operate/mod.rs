//! The commands that operate a server's runs, entities and schedules.

mod control;
mod entity;
mod list;
mod schedule;
mod show;
mod start;
mod workers;

use std::time::Duration;

use clap::{Args, Subcommand};
use perdure::{Client, Result};
use serde::Serialize;
use serde::de::{DeserializeOwned, IntoDeserializer};

use self::control::Action;
use crate::connection::Connection;
use crate::{Exit, output};

#[derive(Subcommand)]
pub enum Command {
    /// Starts a run, or attaches to the one with that id.
    Start(With<start::Start>),
    /// Waits for a run's result.
    Result(With<start::Await>),
    /// Lists runs, the newest first.
    List(With<list::List>),
    /// Shows where a run stands, and what it waits for.
    Show(With<show::Show>),
    /// Sends a run a signal.
    Signal(With<control::Signal>),
    /// Settles a promise.
    Resolve(With<control::Resolve>),
    /// Asks runs to stop. Their functions can clean up.
    Cancel(With<control::Runs>),
    /// Ends runs at once. No more of their code runs.
    Terminate(With<control::Terminate>),
    /// Holds runs until they are resumed.
    Suspend(With<control::Runs>),
    /// Lets suspended runs go on, and tries parked ones again.
    Resume(With<control::Resume>),
    /// Removes finished runs, with their children.
    Purge(With<control::Runs>),
    /// Sets, shows and stops schedules.
    Schedule(With<schedule::Schedule>),
    /// Reads and calls entities.
    Entity(With<entity::Entity>),
    /// Lists the workers that are connected.
    Workers(With<workers::Workers>),
}

/// A command's own arguments, with those that all have.
#[derive(Args)]
#[group(skip)]
pub struct With<A: Args> {
    #[command(flatten)]
    own: A,
    /// Print JSON, as the HTTP API gives it
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

struct Session {
    client: Client,
    is_json: bool,
}

impl Command {
    pub async fn run(self) -> Result<Exit> {
        match self {
            Self::Start(with) => with.run(start::start).await,
            Self::Result(with) => with.run(start::result).await,
            Self::List(with) => with.run(list::list).await,
            Self::Show(with) => with.run(show::show).await,
            Self::Signal(with) => with.run(control::signal).await,
            Self::Resolve(with) => with.run(control::resolve).await,
            Self::Cancel(with) => {
                with.run(async |session, runs| runs.apply(session, Action::Cancel).await).await
            }
            Self::Terminate(with) => {
                with.run(async |session, own| {
                    own.runs.apply(session, Action::Terminate(&own.reason)).await
                })
                .await
            }
            Self::Suspend(with) => {
                with.run(async |session, runs| runs.apply(session, Action::Suspend).await).await
            }
            Self::Resume(with) => {
                with.run(async |session, own| {
                    own.runs.apply(session, Action::Resume(own.accept_changes)).await
                })
                .await
            }
            Self::Purge(with) => {
                with.run(async |session, runs| runs.apply(session, Action::Purge).await).await
            }
            Self::Schedule(with) => with.run(schedule::run).await,
            Self::Entity(with) => with.run(entity::run).await,
            Self::Workers(with) => with.run(workers::list).await,
        }
    }
}

impl<A: Args> With<A> {
    async fn run(self, command: impl AsyncFnOnce(&Session, A) -> Result<Exit>) -> Result<Exit> {
        command(&Session { client: self.connection.client().await?, is_json: self.json }, self.own)
            .await
    }
}

impl Session {
    fn show<T: Serialize>(
        &self,
        view: T,
        for_people: impl FnOnce(T) -> Result<()>,
    ) -> Result<Exit> {
        if self.is_json { output::print(output::json(&view)) } else { for_people(view) }
            .map(|()| Exit::Done)
    }

    /// Says what was done to what.
    fn confirm(&self, done: &str, id: &str) -> Result<Exit> {
        self.show(serde_json::json!({ "id": id, "done": done }), |_| {
            output::print(output::plain(format_args!("{done} {id}")))
        })
    }
}

/// Shows a spinner meanwhile, and after a second the note that says why it takes long, if there is one.
async fn waiting<T>(
    work: impl Future<Output = Result<T>>,
    note: impl Future<Output = Option<String>>,
) -> Result<T> {
    let bar = output::progress("{spinner} waiting for {elapsed}")?;
    let explain = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let note = note.await;
        bar.suspend(|| note.iter().for_each(output::remark));
        std::future::pending().await
    };
    tokio::select! {
        done = work => done,
        never = explain => never,
    }
}

/// A standalone promise has none.
fn function_name(name: String) -> String {
    if name.is_empty() { "(promise)".into() } else { name }
}

/// Parses a variant by the name that it has in JSON.
fn variant<T: DeserializeOwned>(name: &str) -> Result<T, serde::de::value::Error> {
    T::deserialize(name.to_lowercase().into_deserializer())
}
