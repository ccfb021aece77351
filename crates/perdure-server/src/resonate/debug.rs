//! What only a server for tests does: its client sets the clock, holds back timers and messages, and sees all.

use perdure_core::{Millis, TaskState};
use perdure_engine::{Answer, Command, Input, Inspection, Notice, OpenAsk, Query, Shift, Standing};
use perdure_sdk::ErrorKind;
use serde_json::json;
use tokio::sync::Mutex;

use super::operations::{Prepared, Replied};
use super::records::Json;
use super::request::{Data, DebugKind, Kind, time};
use super::{Door, Result, misanswered};
use crate::Shared;

/// Requests take turns, so that each has the clock to itself. It holds whether the engine is paused.
pub(crate) type ClockLock = Mutex<bool>;

/// Gives the engine its clock back, even if the client has gone.
struct Pinned<'a>(&'a Shared);

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        let unpin =
            Input::Shift { shift: Shift::Pin(None), reply: tokio::sync::oneshot::channel().0 };
        self.0.engine.embedded().running.mailbox().send(unpin);
    }
}

impl Door<'_> {
    pub(super) async fn serve_for_tests(
        &self,
        kind: Kind,
        now: Option<Millis>,
        data: &Data<'_>,
    ) -> Result<Replied> {
        let mut is_paused = self.shared.clock.lock().await;
        let now = match kind {
            Kind::Debug(DebugKind::Tick) => Some(time("time", &data.time)?),
            _ => now.map(|_| time("resonate:debug_time", &now)).transpose()?,
        };
        let _pinned = now.map(|_| Pinned(self.shared));
        if now.is_some() {
            self.shift(Shift::Pin(now)).await?;
        }
        let Kind::Debug(kind) = kind else {
            return match self.prepare(kind, data).await? {
                Prepared::Exchange(exchange) => exchange.perform(self.shared).await,
                Prepared::Done(replied) => Ok(replied),
            };
        };
        match kind {
            DebugKind::Start | DebugKind::Stop => {
                *is_paused = kind == DebugKind::Start;
                self.shift(Shift::Pause(*is_paused)).await?;
            }
            DebugKind::Tick => self.shift(Shift::Pass(0)).await?,
            DebugKind::Reset => {
                // What the removals set off is dropped too.
                self.shift(Shift::Pause(true)).await?;
                let erased = self.erase().await;
                self.shift(Shift::Pause(*is_paused)).await?;
                erased?;
            }
            DebugKind::Snap => return self.snapshot().await.map(Replied::Written),
        }
        Ok(Replied::of(if kind == DebugKind::Tick { "[]" } else { "{}" }))
    }

    async fn shift(&self, shift: Shift) -> Result<()> {
        self.shared.exchange(|reply| Input::Shift { shift, reply }).await.map(drop)
    }

    async fn undelivered(&self, drops_news: bool) -> Result<Vec<Notice>> {
        let answer = self
            .shared
            .command(Command::Undelivered { namespace: self.namespace.into(), drops_news })
            .await?;
        if let Answer::Notices(notices) = answer { Ok(notices) } else { Err(misanswered()) }
    }

    async fn all_keys(&self, mut query: Query) -> Result<Vec<perdure_core::Key>> {
        let mut keys = Vec::new();
        while query.after.is_some() {
            let page = *self.page(&query).await?;
            keys.extend(page.rows.into_iter().map(|row| row.key));
            query.after = page.next;
        }
        Ok(keys)
    }

    async fn erase(&self) -> Result<()> {
        let client = self.shared.engine.namespace(self.name)?;
        for id in client.schedules().await? {
            client.delete_schedule(id).await?;
        }
        // The first pass has the steps that no list shows, and the second the runs of other doors.
        for is_open in [true, false] {
            let keys = self.all_keys(Query { is_open, ..self.every_promise() }).await?;
            for key in &keys {
                client.terminate(key.id(), "the server was reset").await.or_else(ignore_absence)?;
            }
            for key in &keys {
                client.purge(key.id()).await.or_else(ignore_absence)?;
            }
        }
        self.undelivered(true).await.map(drop)
    }

    async fn snapshot(&self) -> Result<Json> {
        let mut json = Json::default();
        let all =
            self.read_all(&self.all_keys(self.every_promise()).await?, &OpenAsk::Inspect).await?;
        let (mut deadlines, mut callbacks, mut listeners, mut dues) =
            (vec![], vec![], vec![], vec![]);
        for Standing { promise, task, inspection, .. } in &all {
            let (id, Some(Inspection { listeners: addresses, awaited, due })) =
                (promise.key.id(), inspection.as_deref())
            else {
                continue;
            };
            let is_leased =
                task.as_ref().is_some_and(|task| matches!(task.state, TaskState::Leased(_)));
            deadlines.extend(
                promise
                    .settlement
                    .is_none()
                    .then(|| json!({"id": id, "timeout": promise.terms.deadline})),
            );
            callbacks.extend(
                awaited.iter().map(|awaited| json!({"awaiter": id, "awaited": awaited.id()})),
            );
            listeners.extend(
                addresses.iter().map(|address| json!({"id": id, "address": address.to_string()})),
            );
            dues.extend(
                due.map(|due| json!({"id": id, "type": u8::from(is_leased), "timeout": due})),
            );
        }
        json.raw(r#"{"promises":"#).list(&all, |json, standing| json.promise(&standing.promise));
        json.raw(r#","tasks":"#)
            .list(all.iter().filter(|one| one.task.is_some()), |json, standing| {
                json.task(standing)
            });
        for (name, list) in [
            ("promiseTimeouts", deadlines),
            ("callbacks", callbacks),
            ("listeners", listeners),
            ("taskTimeouts", dues),
        ] {
            json.optional(name, Some(list));
        }
        json.raw(r#","messages":"#).list(self.undelivered(false).await?, |json, notice| {
            json.raw(r#"{"address":"#)
                .value(notice.to.to_string())
                .raw(r#","message":"#)
                .message(&notice, None)
                .raw("}")
        });
        json.raw("}");
        Ok(json)
    }
}

/// It went with its parent.
fn ignore_absence(error: perdure_sdk::Error) -> perdure_sdk::Result<()> {
    if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
}
