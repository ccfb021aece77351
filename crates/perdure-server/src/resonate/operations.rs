//! Requests about one promise or task.

use http::StatusCode;
use perdure_core::limits::MAX_BACKLOG;
use perdure_core::{Beginning, Key, Options};
use perdure_engine::{Answer, Command, Fence, OpenAsk, Standing, Suspension};

use super::records::Json;
use super::request::{Data, Kind, PromiseKind, TaskKind, required, time};
use super::values::settlement;
use super::{Door, Result, misanswered, not_found};
use crate::api::ApiError;

const DO_NOT_SUSPEND: StatusCode = StatusCode::MULTIPLE_CHOICES;

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(ApiError::invalid(otherwise)) }
}

fn standing(answer: Answer) -> Result<Box<Standing>> {
    if let Answer::Promise(standing) = answer { Ok(standing) } else { Err(misanswered()) }
}

impl Door<'_> {
    pub(super) async fn serve(
        &self,
        kind: Kind,
        data: &Data<'_>,
        json: &mut Json,
    ) -> Result<StatusCode> {
        match kind {
            Kind::Promise(PromiseKind::Search) | Kind::Task(TaskKind::Search) => {
                Box::pin(self.search(matches!(kind, Kind::Task(_)), data, json)).await?
            }
            Kind::Promise(kind) => {
                let (id, ask) = self.promise_ask(kind, data, None)?;
                let answer =
                    self.ask(self.key(id)?, ask).await?.ok_or_else(|| not_found("promise", id))?;
                json.raw(r#"{"promise":"#).promise(&standing(answer)?.promise).raw("}");
            }
            Kind::Task(TaskKind::Fence) => self.fence(data, json).await?,
            Kind::Task(TaskKind::Heartbeat) => {
                let held = required("tasks", &data.tasks)?;
                require(held.len() <= MAX_BACKLOG, "`tasks` is over the limit of 100,000")?;
                let held =
                    held.iter().filter_map(|task| Some((self.key(&task.id).ok()?, task.version)));
                self.command(Command::Renew(data.pid()?.into(), held.collect())).await?;
                json.raw("{}");
            }
            Kind::Task(kind) => return self.serve_task(kind, data, json).await,
            Kind::Schedule(kind) => Box::pin(self.serve_schedule(kind, data, json)).await?,
            Kind::Debug(_) => return Err(misanswered()),
        }
        Ok(StatusCode::OK)
    }

    fn creation(&self, data: &Data<'_>, is_call: bool) -> Result<Beginning> {
        let deadline = time("timeoutAt", &data.timeout_at)?;
        self.beginning(data.param.as_ref(), data.tags.as_ref(), deadline, is_call)
    }

    fn promise_ask<'a>(
        &self,
        kind: PromiseKind,
        data: &'a Data<'_>,
        fence: Option<Fence>,
    ) -> Result<(&'a str, OpenAsk)> {
        Ok(match kind {
            PromiseKind::Get | PromiseKind::Search => (data.id()?, OpenAsk::Get),
            PromiseKind::Create => {
                (data.id()?, OpenAsk::Create(self.creation(data, fence.is_some())?, fence))
            }
            PromiseKind::Settle => (data.id()?, OpenAsk::Settle(settlement(data)?, fence)),
            PromiseKind::RegisterCallback => {
                let (awaited, awaiter) =
                    (required("awaited", &data.awaited)?, required("awaiter", &data.awaiter)?);
                require(awaited != awaiter, "a promise cannot await itself")?;
                (awaited, OpenAsk::Callback(self.key(awaiter)?))
            }
            PromiseKind::RegisterListener => {
                let address = self.address(required("address", &data.address)?)?;
                (required("awaited", &data.awaited)?, OpenAsk::Listen(address))
            }
        })
    }

    async fn fence(&self, data: &Data<'_>, json: &mut Json) -> Result<()> {
        let (task, action) = (data.id()?, required("action", &data.action)?);
        let is_create = action.kind()? == Kind::Promise(PromiseKind::Create);
        let kind = if is_create { PromiseKind::Create } else { PromiseKind::Settle };
        let fence = Fence { task: self.key(task)?, version: data.version()? };
        let (id, ask) = self.promise_ask(kind, data.action(kind)?, Some(fence))?;
        require(id != task, "a task's fence cannot guard its own promise; use task.fulfill")?;
        let (answer, sender) = (self.ask(self.key(id)?, ask).await, action.sender());
        json.raw(r#"{"preload":[],"action":"#).begin_envelope(&sender);
        match answer {
            Ok(answer) => {
                let standing = standing(answer.ok_or_else(|| not_found("task", task))?)?;
                json.raw(r#"{"promise":"#)
                    .promise(&standing.promise)
                    .raw("}")
                    .end_envelope(&sender, StatusCode::OK)
            }
            Err(error) if error.status == StatusCode::UNPROCESSABLE_ENTITY => {
                json.value(error.message()).end_envelope(&sender, StatusCode::NOT_FOUND)
            }
            Err(error) => return Err(error),
        }
        .raw("}");
        Ok(())
    }

    fn task_ask<'a>(&self, kind: TaskKind, data: &'a Data<'_>) -> Result<(&'a str, OpenAsk)> {
        let ask = match kind {
            TaskKind::Create => {
                let action = data.action(PromiseKind::Create)?;
                let beginning = self.creation(action, false)?;
                let terms = Options::of(&beginning.options).terms.as_ref();
                require(
                    terms.is_some_and(|terms| terms.target.is_some()),
                    "a task's promise needs the tag `resonate:target`",
                )?;
                require(terms.is_some_and(|terms| !terms.is_timer), "a timer cannot be acquired")?;
                return Ok((action.id()?, OpenAsk::CreateAndAcquire(beginning, data.lease()?)));
            }
            TaskKind::Acquire => OpenAsk::Acquire(data.version()?, data.lease()?),
            TaskKind::Release => OpenAsk::Release(data.version()?),
            TaskKind::Fulfill => {
                let action = data.action(PromiseKind::Settle)?;
                require(
                    action.id()? == data.id()?,
                    "the action must settle the task's own promise",
                )?;
                OpenAsk::Fulfil(data.version()?, settlement(action)?)
            }
            TaskKind::Suspend => {
                OpenAsk::Suspend(Suspension::new(data.version()?, self.awaited(data)?))
            }
            TaskKind::Halt => OpenAsk::Halt,
            TaskKind::Continue => OpenAsk::Continue,
            TaskKind::Get | TaskKind::Fence | TaskKind::Heartbeat | TaskKind::Search => {
                OpenAsk::Get
            }
        };
        Ok((data.id()?, ask))
    }

    fn awaited(&self, data: &Data<'_>) -> Result<Vec<Key>> {
        let (task, actions) = (data.id()?, required("actions", &data.actions)?);
        require(
            (1..=MAX_BACKLOG).contains(&actions.len()),
            "a task waits for 1 to 100,000 promises",
        )?;
        let keys = actions.iter().map(|action| {
            require(
                &*action.kind == "promise.register_callback",
                "each action must be a promise.register_callback",
            )?;
            require(&*action.data.awaiter == task, "each action's awaiter must be the task")?;
            require(&*action.data.awaited != task, "a task cannot await its own promise")?;
            self.key(&action.data.awaited)
        });
        keys.collect()
    }

    async fn serve_task(
        &self,
        kind: TaskKind,
        data: &Data<'_>,
        json: &mut Json,
    ) -> Result<StatusCode> {
        let (id, ask) = self.task_ask(kind, data)?;
        let standing = match self.ask(self.key(id)?, ask).await? {
            Some(Answer::Promise(standing)) if standing.task.is_some() => standing,
            Some(Answer::Done) => {
                json.raw("{}");
                return Ok(StatusCode::OK);
            }
            _ => return Err(not_found("task", id)),
        };
        match kind {
            TaskKind::Get => json.raw(r#"{"task":"#).task(&standing),
            TaskKind::Fulfill => json.raw(r#"{"promise":"#).promise(&standing.promise),
            TaskKind::Suspend => json.raw("{").preload(&standing.journal),
            _ => {
                json.raw(r#"{"task":"#)
                    .task(&standing)
                    .raw(r#","promise":"#)
                    .promise(&standing.promise);
                json.raw(",").preload(&standing.journal)
            }
        }
        .raw("}");
        Ok(if kind == TaskKind::Suspend { DO_NOT_SUSPEND } else { StatusCode::OK })
    }
}
