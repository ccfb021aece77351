//! The server's end of one worker's connection. It also checks the orders that pass through it.

use std::collections::BTreeMap;
use std::time::Duration;

use perdure_core::Text;
use perdure_engine::{AttemptOrder, Input, Introduction, News, Order, Report, WorkerId};
use tokio::sync::mpsc::{self, error::TryRecvError};

use super::pipe::{Connection, Frame, items};

pub struct Session {
    id: WorkerId,
    pub connection: Connection,
    /// Absent until the worker has introduced itself.
    max_steps: Option<u32>,
    line: Option<mpsc::UnboundedReceiver<Vec<Order>>>,
    /// The attempts whose reports the server awaits, by serial, each with its step's name.
    pub attempts: BTreeMap<u64, Text>,
}

impl Session {
    pub fn new(id: WorkerId, connection: Connection) -> Self {
        Self { id, connection, max_steps: None, line: None, attempts: BTreeMap::new() }
    }

    /// Reports go on to the driver even after the end, since it must not trust them to stop.
    pub fn receive(&mut self, now: Duration) -> Option<Input> {
        let news = match self.connection.reports.receive(now)? {
            Frame::Items(frame) if self.max_steps.is_none() => {
                let introduction: Box<Introduction> = items(&frame).remove(0);
                let (sender, orders) = mpsc::unbounded_channel();
                let line = Box::new(move |orders| drop(sender.send(orders)));
                (self.max_steps, self.line) = (Some(introduction.max_steps), Some(orders));
                News::Joined { namespace: Text::default(), introduction, line }
            }
            Frame::Items(frame) => {
                let reports = items(&frame);
                for report in &reports {
                    if let Report::Attempt(id, ..) = report {
                        self.attempts.remove(&id.serial);
                    }
                }
                News::Reports(reports)
            }
            Frame::End => {
                self.hang_up(now);
                News::Gone
            }
        };
        Some(Input::Worker(self.id, news))
    }

    pub fn send_orders(
        &mut self,
        mut due: impl FnMut() -> Duration,
        check: impl Fn(&AttemptOrder),
    ) {
        while let Some(line) = &mut self.line {
            let orders = match line.try_recv() {
                Ok(orders) => orders,
                Err(TryRecvError::Empty) => return,
                Err(TryRecvError::Disconnected) => return self.hang_up(due()),
            };
            for order in &orders {
                match order {
                    Order::Attempt(attempt) => {
                        check(attempt);
                        self.attempts.insert(attempt.serial, attempt.name.clone());
                    }
                    Order::Abandon(id) => drop(self.attempts.remove(&id.serial)),
                    _ => {}
                }
            }
            let is_within = Some(self.attempts.len() as u32) <= self.max_steps;
            assert!(is_within, "a worker has more steps than it gave credit for");
            self.connection.orders.send(orders, due());
        }
    }

    fn hang_up(&mut self, due: Duration) {
        self.line = None;
        self.attempts.clear();
        self.connection.orders.close(due);
    }
}
