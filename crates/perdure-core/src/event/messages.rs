use std::collections::btree_map;

use minicbor::{Decode, Encode};

use super::edit::Edit;
use super::{Changed, mail, start};
use crate::limits::REMEMBERED_REQUESTS;
use crate::{
    Asker, Content, Delivery, Effect, Entry, Failure, FailureKind, Kind, Message, Partition,
    PartitionId, Payload, Run, Ticket,
};

/// A message arrives. It takes effect only if it is the next one of its channel.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Received {
    #[n(0)]
    pub from: PartitionId,
    #[n(1)]
    pub sequence: u64,
    #[n(2)]
    pub message: Box<Message>,
}

impl Received {
    pub(super) fn apply<'a, L: Default>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        if !partition.head.channels.accept(self.from, self.sequence) {
            return None;
        }
        receive(partition, *self.message, None, effects)
    }
}

/// A client's message arrives. It takes effect unless its ticket or its request's id has been seen.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Asked {
    #[n(0)]
    pub message: Box<Message>,
    #[n(1)]
    pub request: Option<u64>,
    /// Whether the answer is kept under the ticket, for a repeat of this request.
    #[n(2)]
    pub has_receipt: bool,
}

impl Asked {
    pub(super) fn apply<'a, L: Default>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        if let (true, &Asker::Client(ticket)) = (self.has_receipt, &self.message.asker) {
            match partition.head.receipts.entry(ticket) {
                btree_map::Entry::Vacant(new) => _ = new.insert(None),
                // With no answer yet, the first copy of the request is still to give it.
                btree_map::Entry::Occupied(seen) => {
                    effects.extend(
                        seen.get().clone().map(|outcome| Effect::Answer { ticket, outcome }),
                    );
                    return None;
                }
            }
        }
        let extra = partition.runs.get(&self.message.to).and_then(|found| found.run.extra.as_ref());
        if self.request.zip(extra).is_some_and(|(request, extra)| extra.requests.contains(&request))
        {
            let answer = match &self.message.content {
                Content::Operate(operation) if operation.is_call => Err(Failure::new(
                    FailureKind::Conflict,
                    "a call with this request id was already made, and its result is no longer kept",
                )),
                _ => Ok(Payload::null()),
            };
            partition.head.answer(self.message.asker, answer, effects);
            return None;
        }
        receive(partition, *self.message, self.request, effects)
    }
}

fn receive<'a, L: Default>(
    partition: &'a mut Partition<L>,
    Message { to, asker, content }: Message,
    request: Option<u64>,
    effects: &mut Vec<Effect>,
) -> Changed<'a, L> {
    let found = partition.runs.get(&to).map(|found| &found.run);
    let answer = match (content, found) {
        (Content::Start(beginning), _) => {
            let Asker::Run(caller) = asker else { return None };
            return start::start_or_attach(partition, to, beginning, caller, effects);
        }
        (
            content @ (Content::Operate(_) | Content::Acquire(..) | Content::Settle(.., Err(_))),
            None,
        ) if to.kind() != Kind::Run => {
            partition.create(to.clone(), Run::without_function(&to));
            Ok(content)
        }
        (Content::Post(..) | Content::Subscribe, None) => {
            Err(Err(Failure::new(FailureKind::NotFound, format!("no run has the id {to}"))))
        }
        (Content::Post(topic, value), Some(run)) => match mail::refusal(&to, run, &topic) {
            Some(refusal) => Err(Err(refusal)),
            None => Ok(Content::Post(topic, value)),
        },
        (content, Some(run)) if run.outcome().is_none() => Ok(content),
        (Content::Subscribe, Some(run)) => {
            let (Asker::Run(caller), Some(promise)) = (asker, run.snapshot(&to)) else {
                return None;
            };
            partition.head.report(caller, promise.for_callers().into(), effects);
            return None;
        }
        (Content::Suspend, Some(_)) => {
            Err(Err(Failure::new(FailureKind::Conflict, format!("run {to} has finished"))))
        }
        _ if matches!(asker, Asker::Client(_)) => Err(Ok(Payload::null())),
        _ => return None,
    };
    match answer {
        Ok(content) => partition.edit(&to, effects, |edit| act(edit, content, asker, request)),
        Err(answer) => {
            partition.head.answer(asker, answer, effects);
            None
        }
    }
}

fn act(edit: &mut Edit<'_>, content: Content, asker: Asker, request: Option<u64>) {
    let (is_entity, is_task) =
        (edit.run.entity.is_some(), edit.run.open.is_some() && !edit.run.is_delegated());
    match (content, asker) {
        (Content::Settle(_, call, outcome), _) if is_entity => edit.on_started(call, outcome),
        (Content::Settle(of, call, outcome), _) if of == edit.run.incarnation => match is_task {
            true => edit.hear(call, &Entry::Delivered(Delivery::Settled(call, outcome))),
            false => edit.settle(call, outcome),
        },
        (Content::Report(of, call, promise), _) if of == edit.run.incarnation => {
            if is_task {
                edit.hear(call, &Entry::Reported(call, promise));
            } else if let Some(settlement) = &promise.settlement {
                edit.settle(call, settlement.outcome.clone());
            }
        }
        (Content::Subscribe, Asker::Run(caller)) => edit.run.callers.push_back(caller),
        (Content::Grant(of, call), _) if of == edit.run.incarnation => edit.on_grant(call),
        (Content::Post(topic, value), asker) => {
            remember(edit, request);
            edit.post(&topic, value, asker, request);
        }
        (Content::Operate(operation), asker) if is_entity => {
            let keyed = match asker {
                Asker::Client(ticket) if operation.is_call && request.is_some() => Some(ticket),
                _ => None,
            };
            if edit.operate(operation, asker) {
                remember(edit, request);
            } else if let Some(ticket) = keyed {
                // It has not acted, so a repeat of its id is to be tried afresh.
                edit.head.receipts.remove(&ticket);
            }
        }
        (Content::Acquire(tenant, rank), Asker::Run(claim)) => match &mut edit.run.gate {
            Some(gate) => gate.enqueue(claim, tenant, rank),
            None => edit.lock(claim),
        },
        (Content::Release, Asker::Run(claim)) => match &mut edit.run.gate {
            Some(gate) => gate.release(&claim),
            None => edit.unlock(&claim),
        },
        (Content::Cancel, asker) if is_entity => edit.withdraw_call(asker),
        (content @ (Content::Cancel | Content::Terminate(..) | Content::Suspend), asker) => {
            match asker {
                Asker::Run(caller) if !edit.may_be_stopped_by(&caller) => return,
                Asker::Run(_) => {}
                client => edit.answer(client, Ok(Payload::null())),
            }
            match content {
                Content::Cancel => edit.ask_to_stop(),
                Content::Terminate(reason, time) => edit.terminate(&reason, time),
                _ => {
                    edit.run.extra_mut().is_suspended = true;
                    edit.offer_task();
                    edit.answer_waiting_clients();
                }
            }
        }
        _ => {}
    }
}

fn remember(edit: &mut Edit<'_>, request: Option<u64>) {
    let Some(request) = request else { return };
    let requests = &mut edit.run.extra_mut().requests;
    if requests.len() >= REMEMBERED_REQUESTS {
        requests.pop_front();
    }
    requests.push_back(request);
}

/// These requests will not be sent again.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct ReceiptsDropped {
    #[n(0)]
    pub tickets: Vec<Ticket>,
}

impl ReceiptsDropped {
    pub(super) fn apply<L>(self, partition: &mut Partition<L>) -> Changed<'_, L> {
        self.tickets.iter().for_each(|ticket| _ = partition.head.receipts.remove(ticket));
        None
    }
}

/// Partition `to` has durably received the first `count` messages sent to it.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Acknowledged {
    #[n(0)]
    pub to: PartitionId,
    #[n(1)]
    pub count: u64,
}

impl Acknowledged {
    pub(super) fn apply<L>(self, partition: &mut Partition<L>) -> Changed<'_, L> {
        partition.head.channels.acknowledge(self.to, self.count);
        None
    }
}
