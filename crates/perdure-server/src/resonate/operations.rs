//! Requests about one promise or task.

use http::StatusCode;
use perdure_core::limits::MAX_BACKLOG;
use perdure_core::{Beginning, Key, Options};
use perdure_engine::{Answer, Command, Fence, OpenAsk, Standing, Suspension};

use super::records::{Json, Opening};
use super::request::{Data, Kind, PromiseKind, TaskKind, required, time};
use super::values::settlement;
use super::{Door, Result, misanswered, not_found};
use crate::Shared;
use crate::api::ApiError;

const DO_NOT_SUSPEND: StatusCode = StatusCode::MULTIPLE_CHOICES;

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(ApiError::invalid(otherwise)) }
}

/// A request that is ready for the engine.
pub(super) struct Exchange {
    key: Key,
    ask: Box<OpenAsk>,
    form: Form,
}

/// How the engine's answer is given.
pub(super) enum Form {
    Promise,
    /// The action's reply, within that of this task.
    Fence(Key, Opening),
    Task(TaskKind),
}

pub(super) enum Prepared {
    Exchange(Exchange),
    Done(Replied),
}

/// The `data` of a reply that is no error.
pub(super) enum Replied {
    Standing(Form, Box<Standing>),
    /// Only the action of a fence has failed.
    Missing(Opening, ApiError),
    Written(Json),
}

impl Replied {
    pub fn of(json: &str) -> Self {
        Self::Written(Json(json.into()))
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::Standing(Form::Task(TaskKind::Suspend), _) => DO_NOT_SUSPEND,
            _ => StatusCode::OK,
        }
    }

    pub fn write(self, json: &mut Json) -> &mut Json {
        const ACTION: &str = r#"{"preload":[],"action":"#;
        let (form, standing) = match self {
            Self::Standing(form, standing) => (form, standing),
            Self::Written(data) => return json.raw(data.0),
            Self::Missing(opening, error) => {
                return json
                    .raw(ACTION)
                    .envelope(&opening, StatusCode::NOT_FOUND)
                    .value(error.message())
                    .raw("}}");
            }
        };
        match form {
            Form::Promise | Form::Task(TaskKind::Fulfill) => {
                json.raw(r#"{"promise":"#).promise(&standing.promise)
            }
            Form::Fence(_, opening) => {
                json.raw(ACTION).envelope(&opening, StatusCode::OK);
                json.raw(r#"{"promise":"#).promise(&standing.promise).raw("}}")
            }
            Form::Task(TaskKind::Get) => json.raw(r#"{"task":"#).task(&standing),
            Form::Task(TaskKind::Suspend) => json.raw("{").preload(&standing.journal),
            Form::Task(_) => {
                json.raw(r#"{"task":"#)
                    .task(&standing)
                    .raw(r#","promise":"#)
                    .promise(&standing.promise);
                json.raw(",").preload(&standing.journal)
            }
        }
        .raw("}")
    }
}

impl Exchange {
    pub async fn perform(self, shared: &Shared) -> Result<Replied> {
        let Self { key, ask, form } = self;
        match (shared.ask(key.clone(), ask).await, form) {
            (Err(error), Form::Fence(_, opening))
                if error.status == StatusCode::UNPROCESSABLE_ENTITY =>
            {
                Ok(Replied::Missing(opening, error))
            }
            (Err(error), _) => Err(error),
            (Ok(Some(Answer::Done)), _) => Ok(Replied::of("{}")),
            (Ok(Some(Answer::Promise(standing))), form)
                if standing.task.is_some() || !matches!(form, Form::Task(_)) =>
            {
                Ok(Replied::Standing(form, standing))
            }
            (Ok(_), Form::Promise) => Err(not_found("promise", &key.id())),
            (Ok(_), Form::Fence(task, _)) => Err(not_found("task", &task.id())),
            (Ok(_), Form::Task(_)) => Err(not_found("task", &key.id())),
        }
    }
}

impl Door<'_> {
    /// A request that takes more than one exchange with the engine is served here.
    pub(super) async fn prepare(&self, kind: Kind, data: &Data<'_>) -> Result<Prepared> {
        let ((id, ask), form) = match kind {
            Kind::Promise(PromiseKind::Search)
            | Kind::Task(TaskKind::Search | TaskKind::Heartbeat)
            | Kind::Schedule(_)
            | Kind::Debug(_) => {
                return Ok(Prepared::Done(Replied::Written(
                    Box::pin(self.serve(kind, data)).await?,
                )));
            }
            Kind::Promise(kind) => (self.promise_ask(kind, data, None)?, Form::Promise),
            Kind::Task(TaskKind::Fence) => self.fenced_ask(data)?,
            Kind::Task(kind) => (self.task_ask(kind, data)?, Form::Task(kind)),
        };
        Ok(Prepared::Exchange(Exchange { key: self.key(id)?, ask: Box::new(ask), form }))
    }

    async fn serve(&self, kind: Kind, data: &Data<'_>) -> Result<Json> {
        let mut json = Json::default();
        match kind {
            Kind::Task(TaskKind::Heartbeat) => {
                let held = required("tasks", &data.tasks)?;
                require(held.len() <= MAX_BACKLOG, "`tasks` is over the limit of 100,000")?;
                let held =
                    held.iter().filter_map(|task| Some((self.key(&task.id).ok()?, task.version)));
                self.shared.command(Command::Renew(data.pid()?.into(), held.collect())).await?;
                json.raw("{}");
            }
            Kind::Promise(_) | Kind::Task(_) => {
                self.search(matches!(kind, Kind::Task(_)), data, &mut json).await?
            }
            Kind::Schedule(kind) => self.serve_schedule(kind, data, &mut json).await?,
            Kind::Debug(_) => return Err(misanswered()),
        }
        Ok(json)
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

    fn fenced_ask<'a>(&self, data: &'a Data<'_>) -> Result<((&'a str, OpenAsk), Form)> {
        let (task, action) = (self.key(data.id()?)?, required("action", &data.action)?);
        let is_create = action.kind()? == Kind::Promise(PromiseKind::Create);
        let kind = if is_create { PromiseKind::Create } else { PromiseKind::Settle };
        let fence = Fence { task: task.clone(), version: data.version()? };
        let (id, ask) = self.promise_ask(kind, data.action(kind)?, Some(fence))?;
        require(id != data.id()?, "a task's fence cannot guard its own promise; use task.fulfill")?;
        Ok(((id, ask), Form::Fence(task, action.opening())))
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
}
