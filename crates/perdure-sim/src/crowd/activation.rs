//! One turn of a worker at a task: it acquires it, replays its plan, and ends or suspends.

use fastrand::Rng;
use perdure_core::{Entry, Key, KeyMap, Lease, Millis, Settlement, Snapshot, codec};
use perdure_engine::{Answer, Fence, OpenAsk, Refusal, Standing, Suspension};

use super::requests::{beginning, fulfil, key, settlement};
use crate::workload::{Plan, Role};

pub struct Activation {
    pub worker: usize,
    /// Absent until the task is acquired.
    pub held: Option<(Fence, Plan)>,
    /// What it asks next. As with the SDK for Python, that is sent until it is answered.
    pub request: (Key, OpenAsk),
    known: KeyMap<Option<Settlement>>,
}

impl Activation {
    pub fn new(worker: usize, request: (Key, OpenAsk)) -> Self {
        Self { worker, held: None, request, known: KeyMap::default() }
    }

    pub fn of_offer(worker: usize, task: Key, version: u64, lease: Lease) -> Self {
        Self::new(worker, (task, OpenAsk::Acquire(version, lease)))
    }

    /// Returns itself if it has more to ask.
    pub fn hear(
        mut self,
        answer: Result<Answer, Refusal>,
        gives_up: bool,
        random: &mut Rng,
        now: Millis,
    ) -> Option<Self> {
        let is_unfit = match (answer, &self.request.1) {
            (Err(Refusal::Storage(_) | Refusal::Closed), _) => return Some(self),
            (Ok(Answer::Promise(standing)), OpenAsk::Create(..) | OpenAsk::Settle(..)) => {
                self.learn(&standing.promise);
                false
            }
            (Ok(Answer::Promise(standing)), _) if standing.promise.settlement.is_none() => {
                self.begin(&standing);
                false
            }
            // An earlier run's call could wait for a year, so an operator ends it.
            (Err(Refusal::Conflict(why)), _) if why.contains("earlier run") => {
                let value = Plan(self.request.0.id().into()).value();
                self.request.1 = OpenAsk::Settle(settlement(random, Some(value), None), None);
                return Some(self);
            }
            // A promise that it needs has been purged.
            (Err(Refusal::Unfit(_)), _) => true,

            _ => return None,
        };
        let (fence, plan) = self.held.as_ref()?;
        self.request = match is_unfit || gives_up {
            true => (fence.task.clone(), OpenAsk::Release(fence.version)),
            false => self.replay(fence, plan, random, now),
        };
        Some(self)
    }

    fn begin(&mut self, Standing { promise, task, journal, .. }: &Standing) {
        let version = task.as_ref().expect("it was acquired").version;
        let fence = Fence { task: promise.key.clone(), version };
        self.held = Some((fence, Plan::of_input(&promise.input)));
        self.known.clear();
        for entry in codec::sequence(journal) {
            if let Entry::Reported(_, promise) = entry.expect("the journal is readable") {
                self.learn(&promise);
            }
        }
    }

    fn learn(&mut self, promise: &Snapshot) {
        self.known.insert(promise.key.clone(), promise.settlement.clone());
    }

    /// Runs the plan from the top, as far as its first request.
    fn replay(&self, fence: &Fence, plan: &Plan, random: &mut Rng, now: Millis) -> (Key, OpenAsk) {
        let (task, mut sum) = (fence.task.clone(), 0);
        for stage in plan.stages() {
            let mut awaited = Vec::new();
            for call in stage {
                let key = key(&call.0);
                match self.known.get(&key) {
                    None => {
                        let beginning = beginning(random, &call, now, Some(fence));
                        return (key, OpenAsk::Create(beginning, Some(fence.clone())));
                    }
                    Some(None) if call.role() == Role::Local => {
                        let settlement = settlement(random, Some(call.value()), Some(fence));
                        return (key, OpenAsk::Settle(settlement, Some(fence.clone())));
                    }
                    Some(None) => awaited.push(key),
                    Some(Some(Settlement { outcome: Ok(value), .. })) => {
                        let value: Option<u64> = serde_json::from_slice(value).expect("a value");
                        sum += value.unwrap_or(0);
                    }
                    Some(Some(_)) if random.u8(..4) == 0 => {
                        return (task, fulfil(random, None, fence));
                    }
                    // It catches most errors, so that few plans are cut short.
                    Some(Some(_)) => sum += call.value(),
                }
            }
            if !awaited.is_empty() {
                return (task, OpenAsk::Suspend(Suspension::new(fence.version, awaited)));
            }
        }
        (task, fulfil(random, Some(plan.value_after(sum)), fence))
    }
}
