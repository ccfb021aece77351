//! The options that calls and starts share, and the checks on users' names.

use std::time::Duration;

use perdure_core::limits::check_id;
use perdure_core::{Call, Options, Text, Topic};

use crate::time::millis;
use crate::{Error, Limit, Result, Retry};

/// The calls that an option is for.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Step,
    Function,
    Work,
    Any,
}

impl Target {
    pub fn includes(self, call: &Call) -> bool {
        match call {
            Call::Step { .. } => !matches!(self, Self::Function),
            Call::Function { name, .. } if !name.as_bytes().is_empty() => {
                !matches!(self, Self::Step)
            }
            Call::Sleep { .. } | Call::SleepUntil { .. } => false,
            _ => matches!(self, Self::Any),
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Step => "a call to a step",
            Self::Function => "a call to a function",
            Self::Work => "a call to a step or a function",
            Self::Any => "anything but a sleep",
        })
    }
}

pub(crate) fn text(what: &'static str, text: &str) -> Result<Text> {
    check_id(what, text).map(|()| text.into()).map_err(Error::invalid)
}

pub(crate) fn topic(name: &str, is_promise: bool) -> Result<Topic> {
    Ok(Topic { is_promise, name: text("name", name)? })
}

/// For a type with the methods `set` and `refuse`.
macro_rules! run_options {
    () => {
        /// Names whom the work is for. [Limits](crate::Limit) can apply to each tenant, and tenants
        /// take turns wherever work waits. A run's calls inherit this.
        pub fn tenant(self, tenant: impl AsRef<str>) -> Self {
            match $crate::options::text("tenant", tenant.as_ref()) {
                Ok(tenant) => {
                    self.set("tenant", Target::Work, |options| options.tenant = Some(tenant))
                }
                Err(error) => self.refuse(error),
            }
        }

        /// Wherever work waits, a higher priority goes first. The default is 0, and a run's calls
        /// inherit this.
        pub fn priority(self, priority: i8) -> Self {
            self.set("priority", Target::Work, |options| options.priority = Some(priority))
        }

        /// Only a worker in this group may do the work. A run's calls do not inherit this, and an
        /// engine that accepts no workers ignores it.
        pub fn group(self, group: impl AsRef<str>) -> Self {
            match $crate::options::text("group", group.as_ref()) {
                Ok(group) => self.set("group", Target::Work, |options| options.group = Some(group)),
                Err(error) => self.refuse(error),
            }
        }

        /// Adds a tag that [lists](crate::Client::list) can find the run by. A run has up to 32.
        pub fn tag(self, tag: impl AsRef<str>) -> Self {
            use perdure_core::limits::MAX_TAGS;
            let (tag, mut count) = ($crate::options::text("tag", tag.as_ref()), 0);
            let tagged = self.set("tag", Target::Function, |options| {
                let new = tag.iter().find(|tag| !options.tags.contains(tag)).cloned();
                options.tags.extend(new);
                count = options.tags.len();
            });
            match tag {
                Ok(_) if count <= MAX_TAGS => tagged,
                Ok(_) => tagged
                    .refuse(Error::invalid(format_args!("a run may have at most {MAX_TAGS} tags"))),
                Err(error) => tagged.refuse(error),
            }
        }

        /// The run exists at once, and its function begins at this time.
        pub fn at(self, time: SystemTime) -> Self {
            self.set("at", Target::Function, |options| {
                (options.start_at, options.delay) = (Some($crate::time::epoch_millis(time)), None)
            })
        }

        /// The run exists at once, and its function begins after this long.
        pub fn after(self, delay: Duration) -> Self {
            self.set("after", Target::Function, |options| {
                options.delay = Some($crate::time::millis(delay))
            })
        }
    };
}

pub(crate) use run_options;

/// What an attribute sets. Its options are these methods.
#[doc(hidden)]
#[derive(Default)]
pub struct Defaults {
    pub(crate) options: Options,
    pub(crate) limit: Option<Limit>,
}

impl Defaults {
    pub fn retry(&mut self, policy: Retry) {
        self.options.retry = Some(policy.0);
    }

    pub fn timeout(&mut self, duration: Duration) {
        self.options.timeout = Some(millis(duration));
    }

    pub fn attempt_timeout(&mut self, duration: Duration) {
        self.options.attempt_timeout = Some(millis(duration));
    }

    pub fn heartbeat_timeout(&mut self, duration: Duration) {
        self.options.heartbeat_timeout = Some(millis(duration));
    }

    pub fn at_most_once(&mut self) {
        self.options.at_most_once = true;
    }

    pub fn limit(&mut self, limit: Limit) {
        self.limit = Some(limit);
    }
}
