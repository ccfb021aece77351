//! A client's requests, checked and handed to the engine in batches.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use perdure_core::{Content, Key, Kind, Operation, Text};
use perdure_engine::{Answer, Ask, Command, Input, Refusal, Reply, Request, vetting};
use perdure_protocol::{Broken, FromClient, MAX_UNANSWERED, RequestId, ToClient, Wire};
use tokio::sync::oneshot;

use crate::{Scope, Shared};

/// With this many answers that the client has not read, no more of its requests are.
const MAX_UNREAD: usize = 4096;

struct Session {
    wire: Wire<ToClient>,
    namespace: Text,
    scope: Scope,
    awaited: FuturesUnordered<Awaited>,
}

struct Awaited(RequestId, oneshot::Receiver<Result<Answer, Refusal>>);

impl Future for Awaited {
    type Output = ToClient;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<ToClient> {
        Pin::new(&mut self.1)
            .poll(context)
            .map(|answer| (self.0, answer.unwrap_or(Err(Refusal::Closed))))
    }
}

pub(super) async fn serve(
    shared: &Shared,
    wire: Wire<ToClient>,
    namespace: Text,
    scope: Scope,
) -> Result<(), Broken> {
    let mut session = Session { wire, namespace, scope, awaited: FuturesUnordered::new() };
    let mut received = Vec::new();
    poll_fn(|context| {
        while let Poll::Ready(Some(answered)) = session.awaited.poll_next_unpin(context) {
            // The client sends what is unanswered to the next engine, and its caller sees nothing of that.
            if matches!(answered, (_, Err(Refusal::Closed))) {
                return Poll::Ready(Ok(()));
            }
            session.wire.queue([answered]);
        }
        if session.wire.queued() > MAX_UNREAD {
            ready!(session.wire.poll_send(context))?;
        }
        ready!(session.wire.poll_exchange(context, &mut received))?;
        shared.engine.embedded().running.mailbox().send_all(session.take(&mut received)?);
        // The new requests' answers are not being watched yet.
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

impl Session {
    fn take(&mut self, received: &mut Vec<FromClient>) -> Result<Vec<Input>, Broken> {
        let (mut inputs, mut withdrawn) =
            (Vec::with_capacity(received.len()), foldhash::HashSet::default());
        for item in received.drain(..) {
            match item {
                FromClient::Request(id, run, mut ask) => {
                    let reply = self.admit(
                        id,
                        scope_of(&run, &ask),
                        vetting::request(&self.namespace, &run, &ask),
                    );
                    distrust_schedule_operation(&run, &mut ask);
                    inputs.extend(reply.map(|reply| Input::Request(Request { run, ask, reply })));
                }
                FromClient::Command(id, command) => {
                    let needed =
                        if let Command::Checkpoint = command { Scope::Admin } else { Scope::Read };
                    let reply = self.admit(id, needed, vetting::command(&self.namespace, &command));
                    inputs.extend(reply.map(|reply| Input::Command(command, reply)));
                }
                FromClient::Withdrawn(id) => _ = withdrawn.insert(id),
                FromClient::Received(run, receipt) => {
                    let is_own = run.namespace() == self.namespace.as_bytes();
                    // Without its receipt, another's request that is sent again would act twice.
                    let may_drop = is_own && self.scope >= Scope::Work;
                    inputs.extend(may_drop.then_some(Input::Received(run, receipt)));
                }
            }
        }
        if !withdrawn.is_empty() {
            let awaited = std::mem::take(&mut self.awaited).into_iter();
            self.awaited = awaited.filter(|Awaited(id, _)| !withdrawn.contains(id)).collect();
        }
        match self.awaited.len() <= MAX_UNANSWERED {
            true => Ok(inputs),
            false => Err(Broken::Malformed(format!(
                "it has more than {MAX_UNANSWERED} requests unanswered"
            ))),
        }
    }

    fn admit(&mut self, id: RequestId, needed: Scope, verdict: vetting::Verdict) -> Option<Reply> {
        let allowed = self.scope.require(needed).map_err(Refusal::Denied);
        if let Err(refusal) = allowed
            .and(verdict.map_err(|why| Refusal::Invalid(format!("the request was refused: {why}"))))
        {
            self.wire.queue([(id, Err(refusal))]);
            return None;
        }
        let (reply, answer) = oneshot::channel();
        self.awaited.push(Awaited(id, answer));
        Some(reply)
    }
}

fn scope_of(run: &Key, ask: &Ask) -> Scope {
    match ask {
        Ask::Result
        | Ask::Progress { .. }
        | Ask::Status
        | Ask::Journal { .. }
        | Ask::Read { .. } => Scope::Read,
        Ask::Start { .. } => Scope::Work,
        Ask::Send(letter) => match &letter.content {
            Content::Operate(operation)
                if run.kind() == Kind::Entity
                    && operation.method.as_bytes() == Operation::DELETE.as_bytes() =>
            {
                Scope::Admin
            }
            Content::Operate(_) | Content::Post(..) | Content::Cancel => Scope::Work,
            _ => Scope::Admin,
        },
        Ask::Resume { .. } | Ask::Purge { .. } | Ask::Open(_) => Scope::Admin,
    }
}

/// The schedules' code is the server's, so no deploy could ever make a misfit right.
fn distrust_schedule_operation(run: &Key, ask: &mut Ask) {
    if let (Kind::Schedule, Ask::Send(letter)) = (run.kind(), ask)
        && let Content::Operate(operation) = &mut letter.content
    {
        *operation = Operation { is_untyped: true, ..(**operation).clone() }.into();
    }
}
