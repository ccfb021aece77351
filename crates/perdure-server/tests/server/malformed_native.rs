//! Clients and workers that send what ours never would. They may spoil their own namespace, and no more.

use std::time::Duration;

use fastrand::Rng;
use perdure::{Engine, Filter};
use perdure_core::event::EntityWork;
use perdure_core::{
    Asker, Beginning, Call, Content, Failure, FailureKind, Key, Kind, Message, Operation, Options,
    Outcome, Payload, PromiseRef, Round, Text, Topic, codec,
};
use perdure_engine::{
    Ask, AttemptId, Command, Craft, Cursor, Introduction, Letter, Order, Produced, Progressed,
    Query, Report, Sequel, Skill, StepResult,
};
use perdure_protocol::{FromClient, FromWorker, ToClient};
use serde_json::json;

use crate::app::Counter;
use crate::malformed_http::{damage, pick};
use crate::native::{key, open, payload, receive, send};
use crate::site::{Site, seeds, watch_panics};

const NUMBERS: &[u64] = &[0, 0, 1, 1, 2, 3, 100, u32::MAX as u64, i64::MAX as u64, u64::MAX];

/// Makes items that decode, and are often wrong.
struct Wild {
    random: Rng,
    /// One for each seed, so that what an earlier seed has spoilt hides nothing.
    namespace: String,
}

impl Wild {
    fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), namespace: format!("wild{seed}") }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        pick(&mut self.random, choices)
    }

    fn rarely(&mut self) -> bool {
        self.random.u8(..12) == 0
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.random.u8(..4) == 0).then(|| make(self))
    }

    fn some<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.random.u8(..4)).map(|_| make(self)).collect()
    }

    fn number(&mut self) -> u64 {
        self.pick(NUMBERS)
    }

    fn name(&mut self, usual: &[&str]) -> Text {
        let odd = ["", "$webhook", "$webhook:0", "$schedule", "$delete", "alarm", "ended", "\0"];
        if self.rarely() { self.pick(&odd) } else { self.pick(usual) }.into()
    }

    fn payload(&mut self) -> Payload {
        let odd: [&[u8]; 4] = [b"", b"{", b"\xff", b"18446744073709551615"];
        if self.rarely() {
            self.pick(&odd).into()
        } else {
            payload(self.pick(&["null", "1", "0", "true"]))
        }
    }

    fn outcome(&mut self) -> Outcome {
        use FailureKind::*;
        match self
            .maybe(|wild| wild.pick(&[Failed, Cancelled, Terminated, NotFound, Parked, Withdrawn]))
        {
            Some(kind) => Err(Failure::new(kind, "no")),
            None => Ok(self.payload()),
        }
    }

    fn key(&mut self, usual: Kind) -> Key {
        let kind = if self.rarely() {
            self.pick(&[Kind::Run, Kind::Entity, Kind::Schedule, Kind::Gate])
        } else {
            usual
        };
        let namespace = if self.rarely() { String::new() } else { self.namespace.clone() };
        let ids = if kind == Kind::Entity { ["Counter/a", "E/a", "E/b"] } else { ["a", "b", "c"] };
        let id = if self.rarely() {
            self.pick(&["", "/", "a\0", "a#0", "$schedule/a"])
        } else {
            self.pick(&ids)
        };
        let key = key(kind, &namespace, id);
        if self.rarely() { key.child(self.number()) } else { key }
    }

    fn topic(&mut self) -> Topic {
        Topic { is_promise: self.random.bool(), name: self.name(&["number", "approval"]) }
    }

    fn options(&mut self) -> Option<Box<Options>> {
        self.maybe(|wild| {
            Box::new(Options {
                timeout: wild.maybe(Self::number),
                attempt_timeout: wild.maybe(Self::number),
                heartbeat_timeout: wild.maybe(Self::number),
                start_at: wild.maybe(Self::number),
                version: wild.maybe(|wild| wild.number() as u32),
                priority: wild.maybe(|wild| wild.random.i8(..)),
                at_most_once: wild.random.bool(),
                is_limited: wild.random.bool(),
                is_detached: wild.random.bool(),
                ..Options::default()
            })
        })
    }

    fn beginning(&mut self) -> Beginning {
        let function = self.name(&["collect", "twice", "approve", "f"]);
        Beginning { function, input: self.payload(), time: self.number(), options: self.options() }
    }

    fn operation(&mut self, methods: &[&str]) -> Content {
        let mut operation = Operation::signal(self.name(methods), self.payload());
        (operation.is_call, operation.is_untyped) = (self.random.bool(), self.random.bool());
        operation.not_before = self.maybe(Self::number);
        if self.rarely() {
            (operation.inputs, operation.under) =
                (self.some(Self::payload), self.maybe(Self::number));
        }
        Content::Operate(operation.into())
    }

    fn message(&mut self) -> (Key, Content) {
        let (kind, content) = match self.random.u8(..12) {
            0 => (Kind::Run, Content::Start(self.beginning())),
            1 => (Kind::Run, Content::Settle(self.number(), self.number(), self.outcome())),
            2 => (Kind::Run, Content::Terminate("why".into(), self.number())),
            3 => (Kind::Run, self.pick(&[Content::Cancel, Content::Suspend, Content::Release])),
            4..=6 => (Kind::Run, Content::Post(self.topic(), self.outcome())),
            7 | 8 => {
                (Kind::Schedule, self.operation(&["set", "pause", "resume", "alarm", "ended"]))
            }
            _ => (Kind::Entity, self.operation(&["add"])),
        };
        (self.key(kind), content)
    }

    fn request(&mut self, id: u64) -> FromClient {
        let (run, flag) = (self.key(Kind::Run), self.random.bool());
        let ask = match self.random.u8(..20) {
            0..=2 => Ask::Start { beginning: self.beginning(), wait: flag },
            3 => self.pick(&[Ask::Result, Ask::Status]),
            4 => Ask::Progress { after: self.maybe(Self::number) },
            5 => Ask::Journal { from: self.number() },
            6 => Ask::Resume { accept_changes: flag },
            7 => Ask::Purge { only: self.maybe(Self::number), is_childless: flag },
            8 => {
                return FromClient::Request(
                    id,
                    self.key(Kind::Entity),
                    Ask::Read { is_patient: flag },
                );
            }
            9 if flag => return FromClient::Withdrawn(self.number()),
            9 => return FromClient::Received(run, self.number()),
            10 => return FromClient::Command(id, Command::Query(self.query(run).into())),
            _ => {
                let (to, content) = self.message();
                let (request, receipt) = (self.maybe(Self::number), self.maybe(Self::number));
                let letter =
                    Letter { content, request, receipt, start: self.maybe(Self::beginning) };
                return FromClient::Request(id, to, Ask::Send(letter.into()));
            }
        };
        FromClient::Request(id, run, ask)
    }

    fn query(&mut self, key: Key) -> Query {
        let all = Query::all(self.key(Kind::Run).kind(), &self.namespace);
        let cursors =
            [None, Some(Cursor::Id(key.clone())), Some(Cursor::Time(self.number(), Some(key)))];
        Query {
            after: self.pick(&cursors),
            limit: self.pick(&[None, Some(0), Some(1), Some(100)]),
            prefix: self.name(&["", "a"]),
            since: self.number(),
            ..all
        }
    }

    fn call(&mut self) -> Call {
        let (input, options, flag) = (self.payload(), self.options(), self.random.bool());
        match self.random.u8(..13) {
            0..=2 => {
                Call::Step { name: self.name(&["s", "double"]), input, speculative: flag, options }
            }
            3 => Call::Function {
                name: self.name(&["f", "twice"]),
                input,
                id: self.maybe(|wild| wild.name(&["a", "b"])),
                options,
            },
            4 => Call::Sleep { duration: self.number() },
            5 => Call::SleepUntil { time: self.number() },
            6 | 7 => {
                let (entity, method, under) =
                    (self.key(Kind::Entity), self.name(&["add"]), self.maybe(Self::number));
                Call::Operation { entity, method, input, is_call: flag, under, options }
            }
            8 => Call::Lock { entities: self.some(|wild| wild.key(Kind::Entity)), options },
            9 => Call::Receive { topic: self.topic(), options },
            10 => Call::Post { run: self.key(Kind::Run), topic: self.topic(), input, options },
            11 => Call::Round(Round { state: input, folds: flag, randoms: self.number() }),
            _ => Call::Renew(self.some(|wild| wild.name(&["approval"]))),
        }
    }

    fn turn(&mut self, entity: Option<&Key>) -> Produced {
        let Some(entity) = entity else {
            let mut cancels = self.maybe(|wild| wild.some(Self::number)).unwrap_or_default();
            cancels.sort();
            let returned = self.rarely().then(|| self.outcome());
            return Produced::Function(Progressed {
                calls: self.some(Self::call),
                cancels,
                returned,
                notes: None,
            });
        };
        let send = |wild: &mut Self| {
            let (to, content) = wild.message();
            let caller =
                PromiseRef { run: entity.clone(), incarnation: wild.number(), call: wild.number() };
            let asker =
                if let Content::Start(_) = content { Asker::Run(caller) } else { Asker::Nobody };
            Message { to, asker, content }
        };
        let (results, sends) = (self.some(Self::outcome), self.maybe(send).into_iter().collect());
        Produced::Entity(
            EntityWork { results, sends, state: self.maybe(Self::payload), ..Default::default() }
                .into(),
        )
    }

    fn step_result(&mut self) -> StepResult {
        match self.random.u8(..12) {
            0 => StepResult::Failed(Failure::cancelled(), self.maybe(Self::number)),
            1 => StepResult::Park("why".into()),
            2 => StepResult::Stopped,
            3 => StepResult::Withheld,
            4 => StepResult::Lost,
            _ => StepResult::Settled(self.outcome()),
        }
    }

    /// `entities` remembers which stays are those of entities.
    fn reports(&mut self, order: Order, entities: &mut Vec<(u64, Key)>) -> Vec<Report> {
        match order {
            Order::Turn(turn) => {
                let opened = turn.opening.map(|opening| opening.0.key);
                entities.extend(
                    opened.filter(|key| key.kind() == Kind::Entity).map(|key| (turn.stay, key)),
                );
                let entity =
                    entities.iter().find(|(stay, _)| *stay == turn.stay).map(|(_, key)| key);
                let consumed =
                    if self.rarely() { self.number() as u32 } else { turn.deliveries.len() as u32 };
                let odd = match self.random.u8(..30) {
                    0 => Some(Report::Stuck(turn.stay, "why".into())),
                    1 => Some(Report::Missing(turn.stay)),
                    2 => Some(Report::WantsPage(turn.stay)),
                    3 => Some(Report::Misbehaved(self.key(Kind::Run), self.number(), "why".into())),
                    4 => Some(Report::Turn(turn.stay, 0, self.turn(None), true)),
                    _ => None,
                };
                odd.into_iter()
                    .chain([Report::Turn(turn.stay, consumed, self.turn(entity), false)])
                    .collect()
            }
            Order::Attempt(attempt) => {
                let id = AttemptId::of(&attempt);
                let sequel = attempt.sequel.filter(|_| self.random.bool()).map(|sequel| match self
                    .rarely()
                {
                    true => Sequel {
                        number: self.number(),
                        time: self.number(),
                        now: self.number(),
                        ..sequel
                    },
                    false => sequel,
                });
                let mut reports =
                    self.some(|wild| Report::Heartbeat(id, wild.maybe(Self::payload)));
                reports.push(Report::Attempt(id, self.step_result(), sequel));
                reports.extend(
                    sequel.map(|sequel| Report::Turn(sequel.stay, 1, self.turn(None), true)),
                );
                reports
            }
            _ => Vec::new(),
        }
    }

    fn perhaps_damage(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.random.u8(..40) == 0 {
            damage(&mut self.random, &mut bytes);
        }
        bytes
    }
}

/// Has a run and an entity in the default namespace, with the ids that the wild items use.
async fn site_with_bystanders() -> Site {
    let site = Site::new().await;
    site.start("a", "collect").await;
    site.engine.ask(Counter::entity("a").add(5)).await.unwrap();
    site
}

async fn assert_unharmed(site: Site) {
    site.ask("GET /v1/count").await.is(200, json!({ "count": 1 }));
    site.ask("POST /v1/runs/a/signals/number 0").await.expect_done();
    site.ask("GET /v1/runs/a/result").await.is(200, json!({ "result": [] }));
    site.ask("POST /v1/entities/Counter/a/ask/add 0").await.is(200, json!({ "result": 5 }));
    site.still_serves_and_verifies().await;
}

/// Whatever has been recorded can be shown, and an operator can end it.
async fn look_and_clear(site: &Site, namespace: &str) {
    let (header, engine): (_, &Engine) = ([("perdure-namespace", namespace)], &site.engine);
    for path in [
        "runs",
        "runs/a",
        "runs/a/journal",
        "runs/b",
        "schedules",
        "schedules/a",
        "entities/E",
        "entities/E/a",
    ] {
        let reply = site.ask_with(&header, &format!("GET /v1/{path}")).await;
        assert!(reply.status < 500, "{namespace}, {path}: {reply:?}");
    }
    let client = engine.namespace(namespace).unwrap();
    for run in client.list(&Filter::new()).await.unwrap().runs {
        let _ = client.terminate(run.id, "the test is over").await;
    }
}

#[tokio::test]
async fn a_wild_client_harms_nobody_else() {
    let (site, panics) = (site_with_bystanders().await, watch_panics());
    for seed in seeds(60) {
        let mut wild = Wild::new(seed);
        for _ in 0..10 {
            let mut socket = open(&site, "client", &[("perdure-namespace", &wild.namespace)]).await;
            for id in 0..12 {
                let item = codec::encode(&wild.request(id));
                send(&mut socket, wild.perhaps_damage(item)).await;
            }
            send(&mut socket, codec::encode(&FromClient::Command(999, Command::Committed))).await;
            while let Some(items) = receive(&mut socket).await
                && !codec::sequence::<ToClient>(&items).flatten().any(|(id, _)| id == 999)
            {
            }
        }
        look_and_clear(&site, &wild.namespace).await;
        assert_eq!(panics(), 0, "seed {seed}");
    }
    assert_unharmed(site).await;
    assert_eq!(panics(), 0);
}

#[tokio::test]
async fn a_wild_worker_harms_nobody_else() {
    let (site, panics) = (site_with_bystanders().await, watch_panics());
    let mut answered = 0;
    for seed in seeds(40) {
        let mut wild = Wild::new(seed);
        let client = site.engine.namespace(&wild.namespace).unwrap();
        for id in ["a", "b", "c"] {
            client.start_by_name::<()>(id, "f", ()).await.unwrap();
            client.entity("E", id).send("add", 1).await.unwrap();
        }
        for _ in 0..4 {
            let skills = [(Craft::Function, "f"), (Craft::Step, "s"), (Craft::Entity, "E")]
                .map(|(craft, name)| Skill { craft, name: name.into(), version: 1, limit: None });
            let introduction = Introduction {
                name: "wild".into(),
                skills: skills.into(),
                groups: Vec::new(),
                max_steps: wild.pick(&[1, 8, u32::MAX]),
                max_turns: wild.pick(&[1, 8, u32::MAX]),
                is_returning: wild.random.bool(),
                orphans: wild.some(|wild| (wild.number(), wild.number(), wild.number())),
            };
            let mut socket = open(&site, "worker", &[("perdure-namespace", &wild.namespace)]).await;
            send(
                &mut socket,
                wild.perhaps_damage(codec::encode(&FromWorker::Introduction(introduction.into()))),
            )
            .await;
            let (mut entities, enough) = (Vec::new(), answered + 100);
            // Nothing says that no more orders will come, so a pause ends the connection.
            let mut pause = Duration::from_secs(1);
            while answered < enough
                && let Ok(Some(items)) = tokio::time::timeout(pause, receive(&mut socket)).await
            {
                pause = Duration::from_millis(20);
                for order in codec::sequence::<Order>(&items).flatten() {
                    for report in wild.reports(order, &mut entities) {
                        answered += 1;
                        send(
                            &mut socket,
                            wild.perhaps_damage(codec::encode(&FromWorker::Report(report))),
                        )
                        .await;
                    }
                }
            }
            for id in ["a", "b", "c"] {
                let _ =
                    tokio::join!(client.resume(id), client.signal(id, "number", 1).into_future());
            }
        }
        look_and_clear(&site, &wild.namespace).await;
        assert_eq!(panics(), 0, "seed {seed}");
    }
    assert!(answered > 0);
    assert_unharmed(site).await;
    assert_eq!(panics(), 0);
}
