//! `perdure entity`.

use clap::{Args, Subcommand};
use perdure::server::views::{EntityKeys, EntityStatus, Returned, Value};
use perdure::{AnyEntity, Request, Result};

use super::control::Message;
use super::{Session, waiting};
use crate::{Exit, output};

const KEYS_PER_PAGE: usize = 10_000;

#[derive(Args)]
pub struct Entity {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Lists the keys of a type, in order. With --json, each page is a line.
    List {
        /// The name of the type
        #[arg(value_name = "TYPE")]
        name: String,
    },
    /// Shows an entity's state, who has it locked, and what waits for it.
    Show(Named),
    /// Calls an operation, and prints its result.
    Ask(Call),
    /// Sends an operation one way.
    Send(Call),
    /// Removes an entity's state.
    Delete(Named),
    /// Tries a parked entity again.
    Resume(Named),
}

#[derive(Args)]
struct Named {
    /// The name of its type
    #[arg(value_name = "TYPE")]
    name: String,
    /// Its key
    key: String,
}

#[derive(Args)]
struct Call {
    #[command(flatten)]
    entity: Named,
    /// The name of the operation
    operation: String,
    #[command(flatten)]
    message: Message,
}

impl Named {
    fn of(&self, session: &Session) -> AnyEntity {
        session.client.entity(&self.name, &self.key)
    }

    async fn hindrance(&self, session: &Session) -> Option<String> {
        let status = self.of(session).status::<Value>().await.ok()?;
        let why = match status.holder {
            _ if status.needs_worker => format!("no worker has the entity `{}`", self.name),
            holder => format!("run {:?} has the entity locked", holder?),
        };
        Some(format!("note: the operation waits, since {why}"))
    }

    fn confirm(&self, session: &Session, done: &str) -> Result<Exit> {
        session.confirm(done, &format!("{}/{}", self.name, self.key))
    }
}

pub(super) async fn run(session: &Session, Entity { command }: Entity) -> Result<Exit> {
    match command {
        Command::List { name } => list(session, &name).await,
        Command::Show(entity) => {
            session.show(entity.of(session).status().await?.into(), print_status)
        }
        Command::Ask(Call { entity, operation, message }) => {
            let call = message.request_id.iter().fold(
                entity.of(session).ask(&operation, message.input.read()?),
                Request::request_id,
            );
            let result = waiting(call.into_future(), entity.hindrance(session)).await?;
            session
                .show(Returned { result }, |returned| output::print(output::json(&returned.result)))
        }
        Command::Send(Call { entity, operation, message }) => {
            message.send(entity.of(session).send(&operation, message.input.read()?)).await?;
            entity.confirm(session, "sent to")
        }
        Command::Delete(entity) => {
            waiting(entity.of(session).delete(), entity.hindrance(session)).await?;
            entity.confirm(session, "deleted")
        }
        Command::Resume(entity) => {
            entity.of(session).resume().await.and_then(|()| entity.confirm(session, "resumed"))
        }
    }
}

async fn list(session: &Session, name: &str) -> Result<Exit> {
    let mut after = None::<String>;
    loop {
        let page =
            EntityKeys::fetch(&session.client, name, after.as_deref(), KEYS_PER_PAGE).await?;
        after = page.next.clone();
        session.show(page, |page| {
            page.keys.iter().try_for_each(|key| output::print(output::plain(key)))
        })?;
        if after.is_none() || !output::has_reader() {
            return Ok(Exit::Done);
        }
    }
}

fn print_status(status: EntityStatus) -> Result<()> {
    let why = if status.needs_worker { ", since no worker has its type" } else { "" };
    let noun = if status.backlog == 1 { "operation" } else { "operations" };
    output::fields([
        ("state", Some(status.state.map_or("none".into(), |state| output::json(&state)))),
        ("locked by", status.holder),
        ("waiting", (status.backlog > 0).then(|| format!("{} {noun}{why}", status.backlog))),
        ("last error", status.last_error),
        ("parked", status.parked),
    ])
}
