//! Clients and operators that race each other, and the workers, for the same few promises.

use perdure_core::{Content, Failure, FailureKind, Key, Millis, Topic};
use perdure_engine::{Ask, Fence, OpenAsk, Suspension};

use super::activation::Activation;
use super::requests::{self, any_address, beginning, fulfil, key, lease, settlement};
use super::{Crowd, Question};
use crate::check::Record;
use crate::workload::{Plan, Role};

impl Crowd {
    fn any_plan(&mut self) -> Plan {
        Plan::any(&mut self.random, self.salt, self.has_native_workers)
    }

    /// Mostly one that is pending, with the version of its task.
    fn any_promise(&mut self, record: &Record) -> (Key, Plan, u64) {
        let (is_picky, plan) = (self.random.u8(..3) > 0, self.any_plan());
        let all = record.promises.current().filter(|view| !is_picky || view.is_pending());
        match self.random.choice(all.collect::<Vec<_>>()).filter(|_| self.random.u8(..6) > 0) {
            Some(view) => {
                (view.promise.key.clone(), Plan::of_input(&view.promise.input), view.version())
            }
            None => (key(&plan.0), plan, 0),
        }
    }

    pub fn race(&mut self, now: Millis, record: &Record) {
        let (root, (promise, plan, version)) = (self.any_plan(), self.any_promise(record));
        let (task, of_task, task_version) = self.any_promise(record);
        let random = &mut self.random;
        let mut guess = |version: u64| (version + random.u64(..3)).saturating_sub(1);
        let own = Fence { task: promise.clone(), version: guess(version) };
        // A task that has made a call can no longer go to a native worker.
        let is_free = task != promise && !of_task.is_native();
        let fence = Some(Fence { task: task.clone(), version: guess(task_version) })
            .filter(|fence| is_free && fence.task != key(&root.0) && random.bool());
        let value = (random.u8(..4) > 0).then(|| plan.value());
        let request = match random.u8(..if record.has_meddlers { 20 } else { 15 }) {
            0 | 1 if root.role() == Role::Task => {
                let worker = random.usize(..2);
                let lease = lease(random, self.workers[worker].name);
                let ask = OpenAsk::CreateAndAcquire(beginning(random, &root, now, None), lease);
                let activation = Activation::new(worker, (key(&root.0), ask));
                return self.resting.push((self.now, activation));
            }
            0..5 => {
                let beginning = beginning(random, &root, now, fence.as_ref());
                (key(&root.0), OpenAsk::Create(beginning, fence))
            }
            5..8 => (promise, OpenAsk::Listen(any_address(random))),
            8 if is_free => (promise, OpenAsk::Callback(task)),
            9 => (promise, OpenAsk::Continue),
            10 => (promise, OpenAsk::Acquire(own.version, lease(random, "nobody"))),
            11 => (promise, OpenAsk::Release(own.version)),
            // It must not wait for a task, which could be waiting for it.
            12 if is_free && plan.stages().is_empty() => {
                (task, OpenAsk::Suspend(Suspension::new(task_version, vec![promise])))
            }
            13 if plan.role() == Role::External => {
                (promise, OpenAsk::Settle(settlement(random, value, None), None))
            }
            15 | 16 => (promise, OpenAsk::Settle(settlement(random, value, fence.as_ref()), fence)),
            17 => (promise, fulfil(random, value, &own)),
            18 | 19 => (promise, OpenAsk::Halt),
            _ if random.u8(..4) == 0 => (promise, OpenAsk::Inspect),
            _ => (promise, OpenAsk::Get),
        };
        self.unsent.push(Question::Open(request, None));
    }

    /// A request through the native door.
    pub fn operate(&mut self, record: &Record) -> (Key, Ask) {
        let (promise, ..) = self.any_promise(record);
        let ask = match self.random.u8(..if record.has_meddlers { 7 } else { 3 }) {
            0..3 => Ask::Purge { only: None, is_childless: self.random.bool() },
            3 => Content::Cancel.into(),
            4 => Content::Terminate("meddling".into(), 0).into(),
            5 => Ask::Resume { accept_changes: false },
            _ => {
                let rejection = Err(Failure::new(FailureKind::Failed, "meddling"));
                Content::Post(Topic { is_promise: true, name: "".into() }, rejection).into()
            }
        };
        (promise, ask)
    }

    pub fn change_schedule(&mut self, now: Millis) -> (Key, Ask) {
        let plan = self.any_plan();
        match self.random.bool() {
            true => requests::create_promise_schedule(&mut self.random, &plan, now),
            false => requests::delete_promise_schedule(),
        }
    }

    /// Settles the promises that nothing else would, and returns whether there were any.
    pub fn settle_strays(&mut self, record: &Record) -> bool {
        for view in record.promises.current().filter(|view| view.is_pending()) {
            if view.task.is_none() && view.promise.terms.deadline == requests::NEVER {
                let value = Plan::of_input(&view.promise.input).value();
                let ask = OpenAsk::Settle(settlement(&mut self.random, Some(value), None), None);
                self.unsent.push(Question::Open((view.promise.key.clone(), ask), None));
            }
        }
        !self.unsent.is_empty()
    }
}
