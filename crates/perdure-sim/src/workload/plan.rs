//! What an open promise is for. All of it follows from its name, so everyone who races for it agrees.

use fastrand::Rng;
use perdure::{Context, Result, StepContext};
use perdure_core::Payload;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

/// The group of the workers that take tasks.
pub const POLYGLOT: &str = "polyglot";

/// A name is its root's depth, `w` if there are native workers, four digits of salt, and the rest.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan(pub String);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Its caller computes it.
    Local,
    Timer,
    /// Nobody computes it, and anybody may settle it.
    External,
    Task,
    /// A task for [`echo`].
    NativeStep,
    /// A task for [`bridge`].
    NativeFunction,
}

impl Plan {
    /// One of the few that clients race for.
    pub fn any(random: &mut Rng, salt: u16, has_workers: bool) -> Self {
        let workers = if has_workers { 'w' } else { 'e' };
        Self(format!("{}{workers}{salt:04x}-{}", random.u8(..3), random.u8(..3)))
    }

    pub fn of_input(input: &Payload) -> Self {
        #[derive(Deserialize)]
        struct Invocation {
            args: (String,),
        }
        Self(serde_json::from_slice::<Invocation>(input).expect("an invocation").args.0)
    }

    fn random(&self, purpose: u64) -> Rng {
        Rng::with_seed(xxh3_64(self.0.as_bytes()) ^ purpose)
    }

    fn depth(&self) -> i32 {
        i32::from(self.0.as_bytes()[0] - b'0') - self.0.matches([':', '.']).count() as i32
    }

    pub fn role(&self) -> Role {
        let (is_root, has_workers) = (!self.0.contains([':', '.']), self.0.as_bytes()[1] == b'w');
        match self.random(0).u8(if is_root { 3 } else { 0 }..14) {
            0..4 => Role::Local,
            4 => Role::Timer,
            5 => Role::External,
            6 if has_workers => Role::NativeStep,
            _ if self.depth() < 0 => [Role::Local, Role::Timer][self.random(1).usize(..2)],
            7 | 8 if has_workers => Role::NativeFunction,
            _ => Role::Task,
        }
    }

    pub fn is_native(&self) -> bool {
        matches!(self.role(), Role::NativeStep | Role::NativeFunction)
    }

    /// The calls of each stage are awaited together. Each is less deep, so none waits for itself.
    pub fn stages(&self) -> Vec<Vec<Self>> {
        if !matches!(self.role(), Role::Task | Role::NativeFunction) {
            return Vec::new();
        }
        let (random, depth, salt) = (&mut self.random(2), self.depth(), &self.0[1..6]);
        let call = |random: &mut Rng, place: u8| match random.u8(..8) {
            0 if depth > 0 => Self(format!("{}{salt}-{}", depth - 1, random.u8(..3))),
            1 | 2 if depth > 0 => Self(format!("{}{salt}x{:x}", depth - 1, random.u32(..))),
            choice => Self(format!("{}{}{place}", self.0, [':', '.'][usize::from(choice % 2)])),
        };
        (0..random.u8(1..3))
            .map(|stage| (0..random.u8(1..3)).map(|at| call(random, 2 * stage + at)).collect())
            .collect()
    }

    /// What it resolves to, given the sum of its calls' values.
    pub fn value_after(&self, calls: u64) -> u64 {
        if self.role() == Role::Timer { 0 } else { self.random(3).u64(..1 << 32) + calls }
    }

    pub fn value(&self) -> u64 {
        self.value_after(self.stages().iter().flatten().map(Self::value).sum())
    }
}

#[perdure::step]
pub async fn echo(_cx: StepContext, name: String) -> Result<u64> {
    Ok(Plan(name).value())
}

/// Takes a task's work, and hands it back to the workers that take tasks.
#[perdure::function]
pub async fn bridge(cx: Context, name: String) -> Result<u64> {
    cx.call_by_name("foreign", name).group(POLYGLOT).await
}
