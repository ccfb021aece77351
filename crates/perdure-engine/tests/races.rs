//! Orders of events between a driver and a worker that are too narrow to be left to chance.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use perdure_core::{Beginning, Call, Content, Delivery, Key, Payload};
use perdure_engine::{
    Activation, Ask, Attempt, AttemptId, AttemptOrder, Coroutine, Craft, Driver, Host, Input,
    Introduction, Mailbox, News, Now, Order, Produced, Progressed, Report, Request, Services,
    Settings, Skill, StepResult, Work, WorkerId, recover,
};
use perdure_storage::Identity;
use perdure_storage::memory::Memory;
use tokio::sync::oneshot;

struct NoCode;

impl Host for NoCode {
    fn begin(&self, _: Activation, _: &Mailbox) -> Result<Box<dyn Coroutine>, String> {
        unreachable!("all code is on the worker")
    }

    fn attempt(&self, _: &Attempt, _: &Mailbox) -> Result<Work, String> {
        unreachable!("all code is on the worker")
    }
}

/// A server with one run, whose one step the test holds as its worker.
struct Server {
    driver: Driver,
    services: Services,
    orders: (mpsc::Sender<Vec<Order>>, mpsc::Receiver<Vec<Order>>),
}

fn turn(calls: Vec<Call>, returned: Option<&[u8]>) -> Produced {
    let returned = returned.map(|value| Ok(value.into()));
    Produced::Function(Progressed { calls, cancels: Vec::new(), returned, notes: None })
}

impl Server {
    fn with_step_under_way() -> (Self, AttemptOrder) {
        let storage =
            Memory::default().storage(Identity { fingerprint: 0, partitions: 1, world: None });
        let services = Services {
            store: storage.store.clone(),
            host: Arc::new(NoCode),
            mailbox: Mailbox::default(),
        };
        let settings = Settings { takes_workers: true, ..Settings::default() };
        let driver =
            recover(storage, settings, 0, Now { wall: 1, steady: Duration::ZERO }).unwrap();
        let mut server = Self { driver, services, orders: mpsc::channel() };
        server.join(0, Vec::new());
        let beginning = Beginning {
            function: "function".into(),
            input: Payload::null(),
            time: 0,
            options: None,
        };
        server.ask(Ask::Start { beginning, wait: false });
        let Some(Order::Turn(first)) = server.settle().pop() else { panic!("no turn was ordered") };
        let call = Call::Step {
            name: "step".into(),
            input: Payload::null(),
            speculative: false,
            options: None,
        };
        server.report(vec![Report::Turn(first.stay, 0, turn(vec![call], None), false)]);
        let Some(Order::Attempt(attempt)) = server.settle().pop() else {
            panic!("no step was ordered")
        };
        (server, attempt)
    }

    fn join(&mut self, id: WorkerId, orphans: Vec<(u64, u64, u64)>) {
        let skill = |craft, name: &str| Skill { craft, name: name.into(), version: 1, limit: None };
        let skills = vec![skill(Craft::Function, "function"), skill(Craft::Step, "step")];
        let introduction = Box::new(Introduction {
            name: "w".into(),
            skills,
            groups: Vec::new(),
            max_steps: 1,
            max_turns: 1,
            is_returning: true,
            orphans,
        });
        let sender = self.orders.0.clone();
        let line = Box::new(move |orders| sender.send(orders).unwrap());
        self.driver
            .handle(Input::Worker(id, News::Joined { namespace: "".into(), introduction, line }));
    }

    fn ask(&mut self, ask: Ask) {
        self.driver.handle(Input::Request(Request {
            run: Key::new("", "run").unwrap(),
            ask,
            reply: oneshot::channel().0,
        }));
    }

    fn report(&mut self, reports: Vec<Report>) {
        self.driver.handle(Input::Worker(0, News::Reports(reports)));
    }

    /// The step's result, and the turn that the worker has taken on it unasked.
    fn report_with_sequel(&mut self, attempt: &AttemptOrder) {
        let (step, sequel) = (AttemptId::of(attempt), attempt.sequel.unwrap());
        self.report(vec![
            Report::Attempt(step, StepResult::Settled(Ok(Payload::null())), Some(sequel)),
            Report::Turn(sequel.stay, 1, turn(Vec::new(), Some(b"1")), true),
        ]);
    }

    /// Does all that can be done, and returns the orders.
    fn settle(&mut self) -> Vec<Order> {
        loop {
            self.driver.advance();
            self.driver.take_attempts(&mut Vec::new());
            match self.driver.next_job().or_else(|| self.driver.next_commit()) {
                Some(job) => self.driver.on_done(job.run(&self.services)),
                None if self.driver.idle_for().is_zero() => {}
                None => return self.orders.1.try_iter().flatten().collect(),
            }
        }
    }

    fn has_finished(&mut self) -> bool {
        let (reply, mut answer) = oneshot::channel();
        self.driver.handle(Input::Request(Request {
            run: Key::new("", "run").unwrap(),
            ask: Ask::Result,
            reply,
        }));
        self.settle();
        answer.try_recv().is_ok()
    }
}

#[test]
fn a_sequel_needs_no_order() {
    let (mut server, attempt) = Server::with_step_under_way();
    server.report_with_sequel(&attempt);
    assert!(server.settle().is_empty() && server.has_finished());
}

#[test]
fn a_sequel_is_declined_if_something_came_before_its_result() {
    let (mut server, attempt) = Server::with_step_under_way();
    server.ask(Content::Cancel.into());
    server.report_with_sequel(&attempt);
    let Some(Order::Turn(next)) = server.settle().pop() else { panic!("no turn was ordered") };
    assert!(matches!(next.deliveries[..], [Delivery::Cancel, Delivery::Settled(..)]));
    assert!(!server.has_finished());
}

#[test]
fn a_sequel_is_not_taken_for_the_turn_that_was_ordered_meanwhile() {
    let (mut server, attempt) = Server::with_step_under_way();
    server.ask(Content::Cancel.into());
    assert!(matches!(server.settle()[..], [Order::Turn(_)]));
    server.report_with_sequel(&attempt);
    assert!(!server.has_finished());
}

#[test]
fn an_orphan_with_another_input_is_not_adopted() {
    let (mut server, attempt) = Server::with_step_under_way();
    server.driver.handle(Input::Worker(0, News::Gone));
    server.join(1, vec![(attempt.promise.incarnation, attempt.promise.call, 0)]);
    assert!(matches!(server.settle()[..], [Order::Welcome, Order::Attempt(_)]));
}
