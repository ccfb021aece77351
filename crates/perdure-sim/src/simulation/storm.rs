//! Requests and faults, all at once.

use std::time::Duration;

use perdure_engine::{Command, Input};
use tokio::sync::oneshot;

use super::{HOUR, Simulation, YEAR};
use crate::process::Process;
use crate::workload::{self, Program};
use crate::{Mishap, clients};

const PROGRAMS: u8 = 8;
const STORM_TICKS: u32 = 3000;

impl Simulation {
    /// Each seed has its own mix of faults, so that rare orders are not drowned by common ones.
    pub fn storm(&mut self) {
        let mut rate = |rates: &[u32]| self.random.choice(rates).copied().filter(|rate| *rate > 0);
        self.faults.lock().one_in = rate(&[0, 30, 150, 1000]);
        let (crashes, requests) = (rate(&[25, 60, 200, 800]), rate(&[4, 15, 50]));
        let (jumps, deploys, space) = (rate(&[0, 0, 300]), rate(&[0, 400]), rate(&[0, 0, 300]));
        let (stalls, checkpoints, shutdowns) =
            (rate(&[0, 400]), rate(&[0, 20, 200]), rate(&[0, 500]));
        let (signals, queries, schedules) = (rate(&[0, 20]), rate(&[0, 40]), rate(&[0, 0, 300]));
        let (calls, lost_replies) = (rate(&[0, 60]), rate(&[0, 15]));
        let (troubles, delays) = (rate(&[0, 15, 50, 150, 600]), rate(&[0, 5, 50]));
        let troubles = troubles.filter(|_| !self.fleet.is_empty());
        let mut open = |rates: &[u32]| rate(rates).filter(|_| !self.crowd.is_empty());
        let (races, operators, upsets) =
            (open(&[6, 15, 40]), open(&[0, 25, 100]), open(&[0, 50, 300]));
        // A schedule of promises makes up for all the time that it has missed.
        let templates = open(&[0, 200]).filter(|_| jumps.is_none());
        let longest_stall = if templates.is_some() { 3 } else { 100 };
        (self.crowd.is_careless, self.crowd.has_frail_streams) =
            (open(&[0, 0, 0, 0, 1]).is_some(), open(&[0, 1]).is_some());
        self.may_lose_offers = self.crowd.is_careless;
        let requests = requests.map(|rate| if self.crowd.is_empty() { rate } else { rate * 8 });
        // Work takes longer on workers, and would seldom get far between such crashes.
        let is_embedded = self.fleet.is_empty() && self.crowd.is_empty();
        let crashes = crashes.map(|rate| if is_embedded { rate } else { rate * 3 });
        let programs = if self.fleet.is_empty() { PROGRAMS } else { 2 * PROGRAMS };
        self.fleet.delay_frames(delays);
        self.record.lock().has_meddlers = self.random.bool();
        self.outside.lock().has_killers = true;
        for _ in 0..STORM_TICKS {
            let is_short = self.faults.lock().is_nearly_full;
            if self.happens(crashes) {
                self.crash();
            } else if self.happens(requests) {
                let program = Program { number: self.random.u8(..programs), ..self.program };
                let request = clients::any_request(&mut self.random, program, &self.record.lock());
                self.ask(request);
            } else if self.happens(signals) {
                let signal = clients::signal(self.clients.signalled, self.random.u8(..5) == 0);
                self.ask(signal);
            } else if self.happens(queries) {
                let (now, has_open) = (self.now().wall, !self.crowd.is_empty());
                let query = clients::any_query(&mut self.random, now, has_open);
                let input = self.clients.query(query, &self.record.lock());
                self.send(input);
            } else if self.happens(schedules) {
                let request = clients::set_schedule(&mut self.random);
                self.ask(request);
            } else if self.happens(jumps) {
                self.set_clock();
            } else if self.happens(deploys) {
                workload::set_broken(self.random.bool());
                self.note(Mishap::BrokenDeploy);
            } else if self.happens(space.map(|rate| if is_short { 40 } else { rate })) {
                let faults = &mut *self.faults.lock();
                faults.is_nearly_full ^= true;
                faults.is_full = faults.is_nearly_full && self.random.bool();
            } else if self.happens(stalls)
                && self.process.as_ref().is_some_and(Process::is_waiting_for_storage)
            {
                self.time += Duration::from_secs(self.random.u64(..longest_stall));
                self.note(Mishap::SlowStorage);
            } else if self.happens(checkpoints) {
                self.send(Input::Command(Command::Checkpoint, oneshot::channel().0));
                self.note(Mishap::CheckpointInjected);
            } else if self.happens(shutdowns) {
                self.shut_down();
            } else if self.happens(troubles) {
                self.fleet.disturb(self.time);
            } else if self.happens(calls) {
                let call = clients::count(&mut self.random);
                self.ask(call);
            } else if self.happens(lost_replies) && self.clients.lose_reply(&mut self.random) {
                self.note(Mishap::ReplyLost);
            } else if self.happens(races) {
                self.crowd.race(self.now().wall, &self.record.lock());
            } else if self.happens(operators) {
                let request = self.crowd.operate(&self.record.lock());
                self.ask(request);
            } else if self.happens(templates) {
                let request = self.crowd.change_schedule(self.now().wall);
                self.ask(request);
            } else if self.happens(upsets) {
                self.crowd.disturb();
            }
            self.tick(Duration::ZERO);
        }
        let faults = &mut *self.faults.lock();
        (faults.one_in, faults.is_full, faults.is_nearly_full) = (None, false, false);
        (self.outside.lock().has_killers, self.skew) = (false, 0);
        workload::set_broken(false);
        self.fleet.delay_frames(None);
        self.crowd.is_careless = false;
        self.clients.miss_lost_replies();
    }

    fn set_clock(&mut self) {
        let [hour, year] = [HOUR, YEAR].map(|length| length.as_millis() as i64);
        let before = std::mem::replace(
            &mut self.skew,
            self.random.choice([0, 0, -hour, 20, -20, year]).unwrap(),
        );
        self.record.lock().is_clock_true = false;
        self.record.lock().promises.note_clock_jump();
        self.note(if self.skew < before { Mishap::ClockWentBack } else { Mishap::ClockLeapt });
    }

    fn happens(&mut self, one_in: Option<u32>) -> bool {
        one_in.is_some_and(|one_in| self.random.u32(..one_in) == 0)
    }
}
