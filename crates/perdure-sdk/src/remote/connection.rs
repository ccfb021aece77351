//! A client's connection. It outlasts the server's restarts, by sending again what is unanswered.
//!
//! Reads and starts may be repeated as they are. A message carries a receipt, under which the server
//! keeps its answer until it hears that the answer has arrived.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use perdure_engine::{Answer, Ask, Input, Refusal, Reply, Request};
use perdure_protocol::{
    Address, Backoff, Broken, DialError, FromClient, MAX_UNANSWERED, RequestId, Role, ToClient,
    Wire,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::dial_error;
use crate::Result;

/// How often it looks for requests that nobody waits for any more.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

/// After this long without a connection, or frozen, a receipt may be gone: the server keeps one for
/// twice as long. And a run may have finished and been removed.
const RESENT_WITHIN: Duration = Duration::from_secs(300);

pub(crate) struct Connection {
    inputs: mpsc::UnboundedSender<Input>,
    address: Arc<Address>,
}

struct Requests {
    inputs: mpsc::UnboundedReceiver<Input>,
    /// Those that have been sent, and those that wait for credit or for a connection.
    unanswered: BTreeMap<RequestId, Pending>,
    unsent: VecDeque<(RequestId, Pending)>,
    next_id: RequestId,
    /// Random. Each message's receipt counts on from it.
    first_receipt: u64,
    sweeps: Interval,
    /// When it was last seen to be running and connected. This clock counts while a machine sleeps.
    awake_at: SystemTime,
}

struct Pending {
    item: FromClient,
    reply: Reply,
    times_sent: u32,
    is_too_old_to_resend: bool,
    /// Since when it has waited for a connection.
    stuck_since: Option<Instant>,
}

impl Pending {
    /// An earlier copy of one that was sent again may still be on its way, so its receipt must stay.
    fn confirmation(&self) -> Option<FromClient> {
        let FromClient::Request(_, run, Ask::Send(letter)) = &self.item else { return None };
        Some(FromClient::Received(run.clone(), letter.receipt.filter(|_| self.times_sent == 1)?))
    }

    fn changes_something(&self) -> bool {
        matches!(
            self.item,
            FromClient::Request(
                ..,
                Ask::Start { .. } | Ask::Send(_) | Ask::Resume { .. } | Ask::Purge { .. }
            )
        )
    }
}

impl Connection {
    pub async fn open(address: Address, patience: Duration) -> Result<Self> {
        let wire = address.dial(Role::Client).await.map_err(dial_error)?;
        let ((sender, inputs), address) = (mpsc::unbounded_channel(), Arc::new(address));
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (unanswered, unsent, next_id) = Default::default();
        let requests = Requests {
            inputs,
            unanswered,
            unsent,
            next_id,
            first_receipt: getrandom::u64()?,
            sweeps,
            awake_at: SystemTime::now(),
        };
        // It yields after each round, and a budget would cut its batches short.
        tokio::spawn(tokio::task::coop::unconstrained(requests.serve(
            wire,
            address.clone(),
            patience,
        )));
        Ok(Self { inputs: sender, address })
    }

    /// If its runtime is gone, the reply is dropped.
    #[inline]
    pub fn post(&self, input: Input) {
        let _ = self.inputs.send(input);
    }

    pub fn address(&self) -> &Address {
        &self.address
    }
}

impl Requests {
    /// Ends with the last clone of the client.
    async fn serve(
        mut self,
        mut wire: Wire<FromClient>,
        address: Arc<Address>,
        patience: Duration,
    ) {
        let mut answers = Vec::new();
        while let Err(broken) = poll_fn(|context| self.poll(context, &mut wire, &mut answers)).await
        {
            tracing::debug!("the connection to {} has ended: {broken}", address.url());
            drop(wire);
            let Some(next) = self.reconnect(&address, patience).await else { return };
            wire = next;
        }
        wire.close().await;
    }

    fn poll(
        &mut self,
        context: &mut Context<'_>,
        wire: &mut Wire<FromClient>,
        answers: &mut Vec<ToClient>,
    ) -> Poll<Result<(), Broken>> {
        while self.sweeps.poll_tick(context).is_ready() {
            self.note_time();
            let abandoned = self.unanswered.extract_if(.., |_, pending| pending.reply.is_closed());
            for (id, pending) in abandoned {
                wire.queue([FromClient::Withdrawn(id)].into_iter().chain(pending.confirmation()));
            }
        }
        while let Poll::Ready(input) = self.inputs.poll_recv(context) {
            let Some(input) = input else { return Poll::Ready(Ok(())) };
            self.accept(input);
        }
        while self.unanswered.len() < MAX_UNANSWERED
            && let Some((id, mut pending)) = self.unsent.pop_front()
        {
            (pending.times_sent, pending.stuck_since) = (pending.times_sent + 1, None);
            wire.queue([pending.item.clone()]);
            self.unanswered.insert(id, pending);
        }
        let exchanged = wire.poll_exchange(context, answers);
        answers.drain(..).for_each(|(id, answer)| self.settle(id, answer, wire));
        // The answers may have given credit back. What they confirm can wait for the next message.
        if exchanged?.is_ready() && !self.unsent.is_empty() {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn accept(&mut self, input: Input) {
        self.next_id += 1;
        let (item, reply) = match input {
            Input::Request(Request { run, mut ask, reply }) => {
                if let Ask::Send(letter) = &mut ask {
                    letter.receipt.get_or_insert(self.first_receipt.wrapping_add(self.next_id));
                }
                (FromClient::Request(self.next_id, run, ask), reply)
            }
            // This connection says so itself, of a request that it has sent only once.
            Input::Received(..) => return,
            Input::Command(command, reply) => (FromClient::Command(self.next_id, command), reply),
            _ => unreachable!("a client sends only requests and commands"),
        };
        self.unsent.push_back((
            self.next_id,
            Pending { item, reply, times_sent: 0, is_too_old_to_resend: false, stuck_since: None },
        ));
    }

    fn settle(
        &mut self,
        id: RequestId,
        answer: Result<Answer, Refusal>,
        wire: &mut Wire<FromClient>,
    ) {
        let Some(pending) = self.unanswered.remove(&id) else { return };
        wire.queue(pending.confirmation());
        let _ = pending.reply.send(answer);
    }

    fn note_time(&mut self) {
        let before = std::mem::replace(&mut self.awake_at, SystemTime::now());
        if self.awake_at.duration_since(before).is_ok_and(|gap| gap > RESENT_WITHIN) {
            self.unanswered
                .values_mut()
                .for_each(|pending| pending.is_too_old_to_resend = pending.changes_something());
        }
    }

    /// It tries only while a request waits, and returns nothing if the client is dropped.
    async fn reconnect(
        &mut self,
        address: &Address,
        patience: Duration,
    ) -> Option<Wire<FromClient>> {
        let mut backoff = Backoff::default();
        // Even the first try waits a little, or a server that drops every connection would be hammered.
        backoff.next_wait();
        while !self.inputs.is_closed() {
            if self.unanswered.is_empty() && self.unsent.is_empty() {
                let input = self.inputs.recv().await?;
                self.accept(input);
                backoff = Backoff::default();
            }
            self.note_waiting();
            tokio::time::sleep(backoff.next_wait()).await;
            match address.dial(Role::Client).await {
                Ok(wire) => {
                    self.prepare_to_resend();
                    return Some(wire);
                }
                Err(DialError::Unreachable(why)) => {
                    self.give_up(patience, &Refusal::Unavailable(why))
                }
                Err(DialError::Unfit(why)) => {
                    self.give_up(Duration::ZERO, &Refusal::Unavailable(why))
                }
                Err(DialError::Denied(why)) => self.give_up(Duration::ZERO, &Refusal::Denied(why)),
            }
        }
        None
    }

    fn note_waiting(&mut self) {
        while let Ok(input) = self.inputs.try_recv() {
            self.accept(input);
        }
        let now = Instant::now();
        for pending in
            self.unanswered.values_mut().chain(self.unsent.iter_mut().map(|(_, pending)| pending))
        {
            pending.stuck_since.get_or_insert(now);
        }
    }

    /// Those that have waited longest come first.
    fn give_up(&mut self, patience: Duration, refusal: &Refusal) {
        let is_over = |pending: &Pending| {
            pending.stuck_since.is_some_and(|since| since.elapsed() >= patience)
        };
        let unsent =
            std::iter::from_fn(|| self.unsent.pop_front_if(|(_, pending)| is_over(pending)));
        for (_, pending) in
            self.unanswered.extract_if(.., |_, pending| is_over(pending)).chain(unsent)
        {
            let _ = pending.reply.send(Err(refusal.clone()));
        }
    }

    fn prepare_to_resend(&mut self) {
        self.note_time();
        for (id, pending) in std::mem::take(&mut self.unanswered).into_iter().rev() {
            if pending.is_too_old_to_resend {
                let why = "the server was out of reach for over five minutes, so it is not known whether the request took effect";
                let _ = pending.reply.send(Err(Refusal::Unavailable(why.into())));
            } else if !pending.reply.is_closed() {
                self.unsent.push_front((id, pending));
            }
        }
    }
}
