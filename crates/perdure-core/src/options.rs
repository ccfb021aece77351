//! What can be set on a call or a start. None of it is compared on replay, so it may change freely.

use minicbor::{Decode, Encode};

use crate::{Millis, Shared, Terms, Text, after};

pub const FIRST_VERSION: u32 = 1;
/// Stands for the latest version, until the engine has learnt which that is.
pub const ANY_VERSION: u32 = 0;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Options {
    #[n(0)]
    pub retry: Option<Retry>,
    /// For the whole call, with all its attempts and waits.
    #[n(1)]
    pub timeout: Option<Millis>,
    #[n(2)]
    pub attempt_timeout: Option<Millis>,
    #[n(3)]
    pub heartbeat_timeout: Option<Millis>,
    #[n(4)]
    pub at_most_once: bool,
    /// Whether it needs a permit from the gate of its name.
    #[n(5)]
    pub is_limited: bool,
    #[n(6)]
    pub tenant: Option<Text>,
    #[n(7)]
    pub priority: Option<i8>,
    #[n(8)]
    pub version: Option<u32>,
    #[n(9)]
    pub start_at: Option<Millis>,
    #[n(10)]
    pub is_detached: bool,
    #[n(11)]
    pub tags: Vec<Text>,
    /// In place of `start_at`. A run's own time may be far ahead of the clock, so it cannot add this.
    #[n(12)]
    pub delay: Option<Millis>,
    /// Only a worker in this group may run it.
    #[n(13)]
    pub group: Option<Text>,
    /// With these, the run is an open promise.
    #[n(14)]
    pub terms: Option<Shared<Terms>>,
}

impl Options {
    #[inline]
    pub fn of(options: &Option<Box<Self>>) -> &Self {
        static NONE: Options = Options {
            retry: None,
            timeout: None,
            attempt_timeout: None,
            heartbeat_timeout: None,
            at_most_once: false,
            is_limited: false,
            tenant: None,
            priority: None,
            version: None,
            start_at: None,
            is_detached: false,
            tags: Vec::new(),
            delay: None,
            group: None,
            terms: None,
        };
        options.as_deref().unwrap_or(&NONE)
    }

    /// A run's tenant and priority pass to the calls that set none.
    #[inline]
    pub(crate) fn inherit(call: &mut Option<Box<Self>>, run: &Self) {
        if run.tenant.is_some() || run.priority.is_some() {
            let call = call.get_or_insert_default();
            call.tenant = call.tenant.take().or_else(|| run.tenant.clone());
            call.priority = call.priority.or(run.priority);
        }
    }

    pub(crate) fn start_time(&self, now: Millis) -> Option<Millis> {
        self.delay.map(|delay| after(now, delay)).or(self.start_at)
    }

    /// Sorts the most urgent first.
    pub fn rank(&self) -> i16 {
        -i16::from(self.priority.unwrap_or(0))
    }
}

/// When a failed step is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Retry {
    #[n(0)]
    pub first_delay: Millis,
    #[n(1)]
    pub max_delay: Millis,
    /// What each wait is multiplied by, to give the next.
    #[n(2)]
    pub backoff: f32,
    /// The share of a wait by which it may be shorter, at random.
    #[n(3)]
    pub jitter: f32,
    /// Without a limit, the run parks once the step has failed for [`Retry::PATIENCE`].
    #[n(4)]
    pub max_attempts: Option<u32>,
}

impl Retry {
    pub const DEFAULT: Self = Self {
        first_delay: 100,
        max_delay: 60_000,
        backoff: 2.0,
        jitter: 0.25,
        max_attempts: None,
    };
    pub const PATIENCE: Millis = 24 * 60 * 60 * 1000;

    /// The wait after the `failures`th failure. `chance` is from 0 to 1.
    pub fn delay(&self, failures: u32, chance: f64) -> Millis {
        let growth = f64::from(self.backoff).powf(failures.saturating_sub(1).into());
        let longest = (self.first_delay as f64 * growth.min(f64::MAX)).min(self.max_delay as f64);
        (longest * (1.0 - f64::from(self.jitter) * chance)).ceil() as Millis
    }
}

/// What a gate lets through, in all and for each tenant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Limit {
    #[n(0)]
    pub all: Quota,
    #[n(1)]
    pub each: Quota,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Quota {
    #[n(0)]
    pub concurrency: Option<u32>,
    /// The microseconds from one permit to the next.
    #[n(1)]
    pub interval: Option<u64>,
}
