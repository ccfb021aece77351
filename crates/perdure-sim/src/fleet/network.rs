//! What lies between the workers and the server.

use std::time::Duration;

use fastrand::Rng;
use perdure_engine::WorkerId;

use super::pipe::Connection;
use super::session::Session;

pub const LEASE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Network {
    /// Every connection that this life of the server has had and can still hear from.
    pub sessions: Vec<Session>,
    last_id: WorkerId,
    /// One frame in this many is held up.
    pub delays: Option<u32>,
}

impl Network {
    pub fn dial(&mut self) -> Connection {
        let connection = Connection::default();
        self.last_id += 1;
        self.sessions.push(Session::new(self.last_id, connection.clone()));
        connection
    }

    /// When a frame that is sent now arrives.
    pub fn arrival(&self, random: &mut Rng, now: Duration) -> Duration {
        let is_delayed = self.delays.is_some_and(|one_in| random.u32(..one_in) == 0);
        let millis = if is_delayed { random.choice([1, 5, 30, 250, 600]).unwrap() } else { 0 };
        now + Duration::from_millis(millis)
    }

    /// When one end acts on what has just happened at the other: mostly at once.
    pub fn notice(&self, random: &mut Rng, now: Duration) -> Duration {
        let [soon, later] = [2, 100].map(Duration::from_millis);
        now + random.choice([Duration::ZERO, Duration::ZERO, soon, soon, later, LEASE]).unwrap()
    }

    pub fn cut(&self, connection: &Connection, random: &mut Rng, now: Duration) {
        for pipe in [&connection.orders, &connection.reports] {
            let due = self.notice(random, now);
            pipe.cut(random, due);
        }
    }

    /// The next server numbers its connections afresh.
    pub fn lose_server(&mut self, random: &mut Rng, now: Duration) {
        for session in std::mem::take(&mut self.sessions) {
            self.cut(&session.connection, random, now);
        }
        self.last_id = 0;
    }
}
