//! What is durable: a fold of every synced batch from the first, with no checkpoint or eviction.
//!
//! Whatever the engine shows to a client or a step must be here already.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use perdure_core::checkpoint::{layout, pack};
use perdure_core::{
    Event, FailureKind, Key, Kind, ParkCause, Partition, Payload, Pipelining, PromiseRef, Row, Run,
    Stage, Text, codec, event,
};
use perdure_engine::{Answer, Ask, JournalPage, Refusal, RunState};

use super::interpreter::{Interpreter, was_stopped};
use super::lists::Rows;
use super::promises::{Cause, Promises};
use crate::Coverage;
use crate::crowd::promise_schedule_key;
use crate::machine::Store;
use crate::workload::{Account, Diary, GLITCH, Outside, PERMITS};

pub struct Record {
    pub partitions: Vec<Partition<()>>,
    pub store: Store,
    pub is_clock_true: bool,
    /// Whether clients cancel, terminate and suspend runs.
    pub has_meddlers: bool,
    pub rows: Rows,
    pub promises: Promises,
    pub coverage: Coverage,
    /// Counts batches, and so tells the time at which something became durable.
    pub batches: u64,
    outside: Arc<Mutex<Outside>>,
    /// When each existing run was started.
    births: BTreeMap<Key, u64>,
    /// Each removed run, with when it was started and removed.
    removed: Vec<(Key, Run, u64, u64)>,
    last_parked: BTreeMap<Key, u64>,
    last_asked: BTreeMap<Key, u64>,
    settled_steps: BTreeSet<u128>,
    started: BTreeSet<(Key, u64)>,
}

impl Record {
    pub fn new(partitions: u16, store: Store, outside: Arc<Mutex<Outside>>) -> Self {
        Self {
            partitions: (0..partitions).map(|id| Partition::new(id, partitions)).collect(),
            store,
            is_clock_true: true,
            has_meddlers: false,
            rows: Rows::default(),
            promises: Promises::default(),
            last_asked: BTreeMap::new(),
            coverage: Coverage::default(),
            batches: 0,
            outside,
            births: BTreeMap::new(),
            removed: Vec::new(),
            last_parked: BTreeMap::new(),
            settled_steps: BTreeSet::new(),
            started: BTreeSet::new(),
        }
    }

    fn index(&self, key: &Key) -> usize {
        key.partition(self.partitions.len() as u16).into()
    }

    pub fn run(&self, key: &Key) -> Option<&Run> {
        Some(&self.partitions[self.index(key)].runs.get(key)?.run)
    }

    /// Runs, entities, schedules and gates.
    pub fn all(&self) -> impl Iterator<Item = (&Key, &Run)> {
        self.births.keys().map(|key| (key, self.run(key).expect("it was born")))
    }

    pub fn runs(&self) -> impl Iterator<Item = (&Key, &Run)> {
        self.all().filter(|(key, _)| key.kind() == Kind::Run)
    }

    pub fn last_checkpoint(&self) -> u64 {
        let number =
            |bytes: &[u8]| codec::decode::<layout::Manifest>(bytes).map(|last| last.number);
        self.store
            .values()
            .get(layout::MANIFEST)
            .map_or(0, |bytes| number(bytes).expect("a manifest"))
    }

    pub fn has_expiry(&self) -> bool {
        self.partitions[0].head.expired_packs > 0
    }

    /// Once all is over, no money was made or lost, and nothing is held or waits.
    pub fn check_entities(&self) {
        let mut total = 0;
        for (key, run) in self.all().filter(|(key, _)| key.kind() != Kind::Run) {
            let is_busy = run
                .entity
                .as_ref()
                .is_some_and(|entity| entity.backlog > 0 || entity.holder.is_some());
            assert!(
                !is_busy && run.gate.as_ref().is_none_or(|gate| gate.holders() == 0),
                "{key} is left as {run:?}"
            );
            match run.function.as_bytes() {
                _ if run.input.is_empty() => {}
                b"Account" => {
                    total +=
                        serde_json::from_slice::<Account>(&run.input).expect("an account").balance
                }
                b"Diary" => assert!(
                    !serde_json::from_slice::<Diary>(&run.input).expect("a diary").is_spoilt,
                    "{key} is spoilt"
                ),
                _ => {}
            }
        }
        assert_eq!(total, 0, "the accounts do not add up");
        let mut receipts =
            self.partitions.iter().flat_map(|partition| partition.head.receipts.values());
        assert!(receipts.all(Option::is_some), "a receipt has no answer, so it is kept for ever");
    }

    /// Whether the run stays parked unless a client resumes it.
    pub fn needs_resuming(&self, key: &Key) -> bool {
        let epoch = self.partitions[self.index(key)].head.epoch;
        let parked = self.run(key).and_then(|run| run.parked.as_ref());
        parked
            .is_some_and(|parked| parked.cause == ParkCause::KillsProcess || parked.epoch == epoch)
            || self.run(key).is_some_and(|run| run.stage() == Stage::Suspended)
    }

    /// Returns whether the batch was new. Only recovery may see one again.
    pub(super) fn add(&mut self, records: Vec<event::Record>, is_replayed: bool) -> bool {
        self.batches += 1;
        (self.promises.batches, self.promises.checkpoint) = (self.batches, self.last_checkpoint());
        let mut is_new = false;
        for event::Record { partition, position, event } in records {
            if position > self.partitions[usize::from(partition)].head.position {
                self.apply(partition.into(), position, event);
                is_new = true;
            } else {
                assert!(is_replayed, "a durable event was lost: {event:?} took its place");
            }
        }
        if !is_replayed {
            self.promises.note_commit();
        }
        is_new
    }

    fn apply(&mut self, index: usize, position: u64, event: Event) {
        self.coverage.add_event(&event);
        let key = event.subject().cloned();
        let before = key.as_ref().and_then(|key| self.run(key));
        let before = before.map(|run| (run.incarnation, run.calls, run.outcome().is_some()));
        match (&event, before) {
            (Event::Start(start), Some(_)) => panic!("run {} was started over itself", start.run),
            (Event::StepSettled(step), Some((incarnation, ..))) => {
                let promise = PromiseRef { run: step.run.clone(), incarnation, call: step.call };
                assert!(self.settled_steps.insert(promise.identity()), "{promise:?} settled twice");
                self.check_result(step);
            }
            (Event::Park(park), _) => {
                let is_planned = park.cause != ParkCause::Code || park.reason.contains(GLITCH);
                assert!(is_planned, "run {} parked: {}", park.run, park.reason);
            }
            (Event::Asked(asked), _) => {
                _ = self.last_asked.insert(asked.message.to.clone(), self.batches)
            }
            (Event::Purged(purged), _) => self.remove(&purged.run),
            (Event::Expired(expired), _) => self.expire(index, expired.packs),
            _ => {}
        }
        let was_parked =
            key.as_ref().and_then(|key| self.run(key)).is_some_and(|run| run.parked.is_some());
        let cause = Cause::of(&event);
        let Some(changed) = self.partitions[index].apply(position, event, &mut Vec::new()) else {
            return;
        };
        let (key, run) = (changed.key.clone(), &changed.run);
        self.rows.note(&key, Some(Row::of(&key, run)), self.batches);
        if key.is_rooted() {
            self.promises.note(&key, run, cause);
        } else if key.kind() == Kind::Schedule && key == promise_schedule_key() {
            self.promises.note_schedule(run);
        }
        if was_parked || run.parked.is_some() {
            self.last_parked.insert(key.clone(), self.batches);
        }
        if key.kind() != Kind::Run {
            let is_over = changed.is_over();
            self.births.entry(key.clone()).or_insert(self.batches);
            if is_over {
                self.remove(&key);
            }
            return;
        }
        if before.is_none_or(|(incarnation, calls, _)| {
            incarnation != run.incarnation || run.calls < calls
        }) {
            assert!(
                self.started.insert((key.clone(), run.incarnation)),
                "run {key} was started twice"
            );
            self.births.insert(key.clone(), self.batches);
        }
        let is_limited = |run: &Run| {
            // One whose caller did not know of the limit asks for its permit before its first turn.
            let has_asked = run.options().is_limited || run.turns > 0;
            let is_under_way = has_asked && !run.is_unstarted() && run.outcome().is_none();
            run.function.as_bytes() == b"few" && is_under_way
        };
        let (has_finished, is_admitted) = (run.outcome().is_some(), is_limited(run));
        assert!(
            !is_admitted
                || self.runs().filter(|(_, run)| is_limited(run)).count() <= PERMITS as usize,
            "a limit was passed"
        );
        if has_finished && before.is_some_and(|(.., was_finished)| !was_finished) {
            self.check_outcome(&key);
        }
    }

    /// An attempt that was given up must not be taken for the next.
    fn check_result(&self, event::StepSettled { run, call, outcome }: &event::StepSettled) {
        let step = self.run(run).and_then(|run| run.pending.get(*call)?.ready_step());
        let (Some(step), Ok(result), false) = (step, outcome, run.is_rooted()) else { return };
        let (token, _): (u64, &str) = serde_json::from_slice(result).expect("a token");
        let number = self.outside.lock().attempt_number(token);
        assert_eq!(number, step.failures() + 1, "call {call} of run {run} took a late result");
    }

    fn check_outcome(&self, key: &Key) {
        let run = self.run(key).expect("it has just finished");
        match run.outcome().filter(|_| run.function.as_bytes() == b"root") {
            Some(Ok(finish)) => {
                let interpreter = Interpreter {
                    outside: &self.outside.lock(),
                    is_clock_true: self.is_clock_true,
                };
                let program = serde_json::from_slice(&run.input).expect("a program");
                let finish = serde_json::from_slice(finish).expect("a finish");
                let is_possible = interpreter.allows_finish(program, &finish);
                assert!(
                    is_possible,
                    "no uninterrupted run of {:?} gives {finish:?}",
                    program.tree()
                );
            }
            Some(Err(failure)) => {
                let was_cancelled = failure.kind == FailureKind::Cancelled && run.parent.is_some();
                assert!(
                    was_cancelled || (self.has_meddlers && was_stopped(&failure.message)),
                    "run {key} failed: {failure:?}"
                );
            }
            None => {}
        }
    }

    fn remove(&mut self, key: &Key) {
        let index = self.index(key);
        let run = self.partitions[index].runs.remove(key).expect("a removed run existed").run;
        assert!(
            run.outcome().is_some() || key.kind() != Kind::Run,
            "run {key} was removed unfinished"
        );
        self.rows.note(key, None, self.batches);
        self.promises.remove(key);
        let born = self.births.remove(key).expect("it was born");
        self.removed.push((key.clone(), run, born, self.batches));
    }

    fn expire(&mut self, index: usize, end: u64) {
        let values = self.store.values();
        for number in self.partitions[index].head.expired_packs..end {
            for entry in
                values.get(&layout::pack(number)).into_iter().flat_map(|runs| pack::runs(runs))
            {
                let (_, key, run) = entry.expect("a pack is readable");
                if self.index(&key) == index
                    && self.run(&key).is_some_and(|now| now.incarnation == run.incarnation)
                {
                    self.remove(&key);
                }
            }
        }
    }

    pub fn check_attempt(
        &self,
        promise: &PromiseRef,
        name: &Text,
        input: &Payload,
        pipelining: Pipelining,
    ) {
        let is_settled = self.settled_steps.contains(&promise.identity());
        assert!(!is_settled, "{promise:?} runs again, though its result is durable");
        let may_run_ahead = match pipelining {
            Pipelining::Declared => name.as_bytes() == b"pure",
            other => other == Pipelining::All,
        };
        let run = self.run(&promise.run).filter(|run| run.incarnation == promise.incarnation);
        let pending = run.and_then(|run| run.pending.get(promise.call));
        let step = pending.and_then(|pending| pending.ready_step());
        assert!(
            may_run_ahead || step.is_some_and(|step| step.input == *input),
            "{promise:?} runs before its call is durable; the log has {pending:?}"
        );
    }

    /// The answer must have been durably true at some time since it was asked for.
    pub fn check_answer(
        &self,
        key: &Key,
        ask: &Ask,
        asked_at: u64,
        answer: &Result<Answer, Refusal>,
    ) {
        let removed = || self.removed.iter().filter(|(gone, .., at)| gone == key && *at > asked_at);
        let mut lives = removed().map(|(_, run, ..)| run).chain(self.run(key));
        let was_parked = self.last_parked.get(key).is_some_and(|at| *at > asked_at)
            || self.run(key).is_some_and(|run| run.parked.is_some());
        let is_durable = match answer {
            Ok(Answer::Done) if matches!(ask, Ask::Purge { .. }) => removed().next().is_some(),
            Ok(Answer::Done) | Err(Refusal::Unfinished) => lives.next().is_some(),
            Ok(Answer::Finished(Err(failure))) if failure.kind == FailureKind::Parked => was_parked,
            Ok(Answer::Finished(_)) if matches!(ask, Ask::Send(_)) => {
                self.last_asked.get(key).is_some_and(|at| *at > asked_at)
            }
            Ok(Answer::Finished(outcome)) => lives.any(|run| run.outcome() == Some(outcome)),
            Ok(Answer::Entity(_) | Answer::Progress(_)) => lives.next().is_some(),
            Ok(Answer::Journal(page)) => {
                matches!(ask, Ask::Journal { from } if lives.any(|run| has_page(run, *from, page)))
            }
            Ok(
                Answer::Page(_)
                | Answer::Workers(_)
                | Answer::Committed(..)
                | Answer::Promise(_)
                | Answer::Notices(_),
            ) => false,
            Ok(Answer::HasChildren(of)) => {
                lives.any(|run| run.incarnation == *of && run.outcome().is_some())
            }
            Ok(Answer::Status(status)) => lives.any(|run| match status.state {
                RunState::Running | RunState::Pending { .. } | RunState::Suspended => {
                    run.calls >= status.calls
                }
                RunState::Parked { .. } => was_parked,
                _ => run.outcome().is_some(),
            }),
            Err(Refusal::NotFound) => {
                matches!(ask, Ask::Purge { only: Some(_), .. })
                    || self.births.get(key).is_none_or(|born| *born > asked_at)
            }
            Err(Refusal::Parked { .. }) => was_parked,
            Err(Refusal::Storage(_) | Refusal::Closed) => true,
            Err(
                Refusal::Conflict(_)
                | Refusal::Overloaded
                | Refusal::Invalid(_)
                | Refusal::Denied(_)
                | Refusal::Unavailable(_)
                | Refusal::Unfit(_),
            ) => false,
        };
        assert!(is_durable, "the answer about run {key} is not durable: {answer:?}");
    }
}

/// A journal that has been folded or begun again no longer says what it held.
fn has_page(run: &Run, from: u64, page: &JournalPage) -> bool {
    let mut entries = Vec::new();
    for chunk in run.journal.unstored().iter().filter(|chunk| chunk.number >= from) {
        entries.extend_from_slice(&chunk.encode());
    }
    entries.extend_from_slice(run.journal.tail());
    entries.starts_with(&page.entries)
        || run.journal.is_cut()
        || run.extra.as_ref().is_some_and(|extra| extra.generation > 0)
}
