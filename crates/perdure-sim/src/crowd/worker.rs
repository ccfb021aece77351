//! A process that takes tasks, and its streams of notices.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use perdure_core::Address;
use perdure_engine::{Input, Notice, Outlet, OutletId};
use tokio::sync::mpsc::{self, error::TryRecvError};

pub struct Worker {
    /// Without one, it serves a URL.
    pub group: Option<&'static str>,
    pub name: &'static str,
    pub frozen_until: Duration,
    /// Present while it holds a task.
    pub beats_at: Option<Duration>,
    dials_at: Option<Duration>,
    streams: Vec<Stream>,
}

struct Stream {
    id: OutletId,
    notices: mpsc::UnboundedReceiver<Notice>,
    /// Once it is cut, when the server notices that.
    ends_at: Option<Duration>,
}

fn delay(random: &mut Rng) -> Duration {
    Duration::from_millis(random.choice([0, 0, 1, 5, 50]).unwrap())
}

impl Worker {
    pub fn new(group: Option<&'static str>, name: &'static str) -> Self {
        let (frozen_until, beats_at, streams) = Default::default();
        Self { group, name, frozen_until, beats_at, dials_at: Some(Duration::ZERO), streams }
    }

    pub fn due(&self) -> Option<Duration> {
        let beats_at = self.beats_at.map(|at| at.max(self.frozen_until));
        let ends = self.streams.iter().filter_map(|stream| stream.ends_at);
        ends.chain(self.dials_at).chain(beats_at).min()
    }

    /// It may be back before the server has noticed.
    pub fn cut(&mut self, random: &mut Rng, now: Duration) {
        for stream in &mut self.streams {
            stream.ends_at.get_or_insert(now + delay(random));
        }
        self.dials_at = Some(now + delay(random) * random.u32(1..10));
    }

    /// Tells the server of the streams that have opened and ended.
    pub fn connect(&mut self, random: &mut Rng, now: Duration, news: &mut VecDeque<Input>) {
        let has_ended = |stream: &mut Stream| stream.ends_at.is_some_and(|at| at <= now);
        for stream in &mut self.streams {
            if has_ended(stream) {
                news.push_back(Input::Outlet(stream.id, None));
                stream.ends_at = Some(Duration::MAX);
            }
        }
        if self.dials_at.take_if(|at| *at <= now).is_some() {
            let (id, (sender, notices)) = (random.u64(..), mpsc::unbounded_channel());
            let outlet = Outlet {
                member: self.group.map(|group| ["", group, self.name].map(Into::into)),
                window: random.choice([1, 1, 2, 100]).unwrap(),
                line: Box::new(move |notice| drop(sender.send(notice))),
            };
            news.push_back(Input::Outlet(id, Some(outlet.into())));
            self.streams.push(Stream { id, notices, ends_at: None });
        }
    }

    /// What the server has sent, each with whether it arrived.
    pub fn receive(&mut self, random: &mut Rng, now: Duration) -> Vec<(Notice, bool)> {
        let mut sent = Vec::new();
        self.streams.retain_mut(|stream| {
            loop {
                match stream.notices.try_recv() {
                    Ok(notice) => sent.push((notice, stream.ends_at.is_none())),
                    Err(TryRecvError::Empty) => return true,
                    Err(TryRecvError::Disconnected) => {
                        self.dials_at =
                            self.dials_at.or(stream.ends_at.is_none().then(|| now + delay(random)));
                        return false;
                    }
                }
            }
        });
        for (Notice { to, .. }, _) in &sent {
            assert!(self.is_at(to), "{} was sent what is for {to}", self.name);
        }
        sent
    }

    fn is_at(&self, address: &Address) -> bool {
        match address {
            Address::Url(_) => self.group.is_none(),
            Address::Group(group, _) => self.group == Some(&group.to_string()),
            Address::Process(group, name) => {
                self.group == Some(&group.to_string()) && *name == self.name.into()
            }
        }
    }
}
