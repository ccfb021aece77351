//! A program is a tree. Running it gives a trace of what each part returned.

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::entities::ACCOUNTS;

/// The input of a top-level run. Each may call those before it by their ids.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Program {
    pub seed: u64,
    pub number: u8,
    /// With few slots for steps, one that waits to be cancelled could keep out its race's winner.
    pub may_hang: bool,
    pub has_workers: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Node {
    Step(Step),
    /// A step that is called and never awaited.
    Forgotten(Step),
    Sleep(u64),
    Random,
    /// Panics while the deployed code is broken.
    Glitch,
    /// These two end only by being cancelled.
    SleepForEver,
    Hang,
    Transfer(u8, u8),
    /// Sends a diary this many notes, and asks how many it has.
    Diary(u8),
    /// Waits this long for a client to resolve a promise, or for a standalone one.
    Promise(u64),
    /// A step in a function of which only a few may run at once.
    Limited(Step),
    Detached(Step),
    /// Signals the listener under a name that it never reads.
    Post,
    /// Gives up on a child that never ends.
    Timeout(Box<Node>),
    Sequence(Vec<Node>),
    /// The same, as the rounds of a loop that saves its state.
    Rounds(Vec<Node>),
    Join(Vec<Node>),
    Race(Vec<Node>),
    /// A child that `fails` returns its trace in a final error.
    Child {
        has_own_id: bool,
        fails: bool,
        continues: bool,
        body: Box<Node>,
    },
    Shared(Program),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Step {
    pub manner: Manner,
    pub failures: u32,
    pub max_attempts: Option<u32>,
    pub is_declined: bool,
    pub kills: bool,
    /// How long each attempt takes.
    pub millis: u64,
    /// Whether only some of the workers may run it.
    pub is_grouped: bool,
    /// Makes the journal long enough to be cut into chunks.
    pub padding: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Manner {
    #[default]
    Plain,
    Speculative,
    Limited,
    AtMostOnce,
    /// Its first attempt gives a heartbeat and then hangs.
    Stalling,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trace {
    Value(u64),
    Error(String),
    All(Vec<Trace>),
    Won(usize, Box<Trace>),
    Shared(Box<Finish>),
}

/// What a top-level run returns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finish {
    pub start: Place,
    pub trace: Trace,
    pub padding: String,
}

/// Where in which run a node is, and a digest of all that it follows from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub label: u64,
    pub causes: u64,
}

impl Place {
    pub fn branch(self, index: usize) -> Self {
        Self { label: xxh3_64_with_seed(&index.to_le_bytes(), self.label), ..self }
    }

    pub fn after(self, trace: &Trace) -> Self {
        let trace = serde_json::to_vec(trace).expect("a trace is JSON");
        Self { causes: xxh3_64_with_seed(&trace, self.causes), ..self }
    }
}

impl Program {
    pub fn id(self) -> String {
        format!("run-{}", self.number)
    }

    pub fn tree(self) -> Node {
        let random = &mut Rng::with_seed(xxh3_64_with_seed(&[self.number], self.seed));
        let depth = random.u32(1..4);
        self.node(random, depth)
    }

    fn node(self, random: &mut Rng, depth: u32) -> Node {
        let nodes = |random: &mut Rng, count| {
            (0..random.usize(1..=count)).map(|_| self.node(random, depth - 1)).collect::<Vec<_>>()
        };
        if depth == 0 && random.u8(..3) == 0 {
            return feature(random);
        }
        match random.u8(if depth == 0 { 0..16 } else { 12..32 }) {
            0 => Node::Forgotten(step(random)),
            1..=2 => Node::Sleep(random.choice([0, 1, 5, 50, 3000]).unwrap()),
            3 => Node::Random,
            4 => Node::Glitch,
            5..=6 if self.number > 0 => {
                Node::Shared(Self { number: random.u8(..self.number), ..self })
            }
            // Only a run that waits for one step alone is given sequels.
            7..=9 if self.has_workers => {
                let step = |millis| Node::Step(Step { millis, ..Step::default() });
                Node::Sequence((0..4).map(|_| step(random.u64(..3) * 5)).collect())
            }
            5..16 => Node::Step(Step {
                is_grouped: self.has_workers && random.u8(..4) == 0,
                ..step(random)
            }),
            16..19 => Node::Sequence(nodes(random, 4)),
            19..21 => Node::Rounds(nodes(random, 4)),
            21..24 => Node::Join(nodes(random, 4)),
            24..27 => {
                let mut racers = nodes(random, 3);
                let mut loser =
                    if self.may_hang && random.bool() { Node::Hang } else { Node::SleepForEver };
                while random.bool() {
                    loser = child(random, loser);
                }
                racers.insert(random.usize(..=racers.len()), loser);
                Node::Race(racers)
            }
            _ => {
                let body = self.node(random, depth - 1);
                child(random, body)
            }
        }
    }
}

fn child(random: &mut Rng, body: Node) -> Node {
    Node::Child {
        has_own_id: random.bool(),
        fails: random.u8(..5) == 0,
        continues: random.u8(..5) == 0,
        body: body.into(),
    }
}

fn feature(random: &mut Rng) -> Node {
    let from = random.u8(..ACCOUNTS);
    match random.u8(..12) {
        0..3 => Node::Transfer(from, (from + random.u8(1..ACCOUNTS)) % ACCOUNTS),
        3..5 => Node::Diary(random.u8(1..5)),
        5..7 => Node::Promise(random.choice([0, 20, 5000]).unwrap()),
        7..9 => Node::Limited(step(random)),
        9 => Node::Detached(step(random)),
        10 => Node::Post,
        _ => Node::Timeout(Node::SleepForEver.into()),
    }
}

fn step(random: &mut Rng) -> Step {
    use Manner::*;
    Step {
        manner: random
            .choice([Plain, Plain, Plain, Speculative, Speculative, Limited, AtMostOnce, Stalling])
            .unwrap(),
        failures: random.u32(..10).saturating_sub(6),
        max_attempts: (random.u8(..4) == 0).then(|| random.u32(1..4)),
        is_declined: random.u8(..10) == 0,
        kills: random.u8(..100) == 0,
        millis: random.choice([0, 0, 0, 0, 2, 10, 50, 1500]).unwrap(),
        is_grouped: false,
        padding: match random.u32(..1000) {
            0 => perdure_core::codec::LARGE_BYTES,
            1..125 => random.usize(..12_000),
            _ => 0,
        },
    }
}
