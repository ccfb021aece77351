//! The loop of the thread that feeds the driver.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use perdure_storage::Error;

use super::relay::{Relay, Team};
use super::{Shared, State};
use crate::{Attempt, Input, Job, Refusal, Services, panic_message};

/// Steps and commits are handed out after this many jobs, so that other cores have work meanwhile.
const JOBS_PER_ROUND: usize = 256;
/// A result's turn follows soon after it, while its run is still in the processor's cache.
const INPUTS_PER_ROUND: usize = 64;
/// A smaller load is over sooner than another thread would wake.
const KEYS_FOR_LOADER: usize = 16;

/// About a round trip to a worker nearby.
const PROMPT: Duration = Duration::from_micros(250);

impl Team for Shared {
    type State = State;

    fn relay(&self) -> &Relay<State> {
        &self.relay
    }

    fn lead(&self) {
        let panicked =
            |panic: Box<_>| Some(Refusal::from(&Error::Panicked(panic_message(&*panic).into())));
        if let Some(refusal) =
            catch_unwind(AssertUnwindSafe(|| Leader::new(self).lead())).unwrap_or_else(panicked)
        {
            finish(self, refusal);
        }
    }

    fn leave_job_behind(state: &mut State) {
        state.driver.leave_job_behind();
    }
}

fn finish(shared: &Shared, refusal: Refusal) {
    shared.relay.mailbox.close(refusal);
    let state = shared.relay.state.lock().take();
    if let Some(State { driver, loader, searcher, committer, checkpointer, .. }) = state {
        searcher.join();
        loader.join();
        committer.join();
        checkpointer.join();
        let answer = driver.finish();
        shared.store.close();
        answer();
    }
    shared.relay.announce_end();
}

struct Leader<'a> {
    shared: &'a Shared,
    state: MutexGuard<'a, Option<State>>,
    inputs: Vec<Input>,
    attempts: Vec<Attempt>,
    was_prompt: bool,
}

impl<'a> Leader<'a> {
    fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
            state: shared.relay.state.lock(),
            inputs: Vec::new(),
            attempts: Vec::new(),
            was_prompt: false,
        }
    }

    /// Returns why the engine stopped, or nothing if the lead has passed to another thread.
    fn lead(mut self) -> Option<Refusal> {
        let shared = self.shared;
        let services = self.state.as_ref()?.services.clone();
        loop {
            let driver = &mut self.state.as_mut()?.driver;
            driver.set_time(shared.clock.now());
            shared.relay.mailbox.take(INPUTS_PER_ROUND, &mut self.inputs);
            let is_trickle = (1..INPUTS_PER_ROUND).contains(&self.inputs.len());
            self.inputs.drain(..).for_each(|input| driver.handle(input));
            driver.advance();
            self.start_steps()?;
            self.run_short_jobs(&services)?;
            self.start_steps()?;
            self.write(&services)?;

            let driver = &self.state.as_ref()?.driver;
            if let Some(refusal) = driver.stopped() {
                return Some(refusal);
            }
            let idle = driver.idle_for();
            if !idle.is_zero() {
                let (is_lone, lull) = (driver.has_only_a_remote_step(), driver.lull());
                shared.lull.set(lull);
                match lull.filter(|lull| *lull < idle && is_trickle) {
                    Some(lull) => {
                        MutexGuard::unlocked(&mut self.state, || std::thread::sleep(lull))
                    }
                    None => self.wait(idle, is_lone),
                }
            }
        }
    }

    /// While a lone run's steps keep coming back from a worker at once, it stays awake for the next.
    /// Waking would take a tenth of the step's time.
    fn wait(&mut self, idle: Duration, is_lone: bool) {
        let (mailbox, began) = (&self.shared.relay.mailbox, is_lone.then(Instant::now));
        let is_prompt = || began.is_some_and(|began| began.elapsed() < PROMPT);
        MutexGuard::unlocked(&mut self.state, || {
            while self.was_prompt && is_prompt() && mailbox.is_empty() {
                std::thread::yield_now();
            }
            mailbox.wait(idle);
        });
        self.was_prompt = if is_lone { is_prompt() } else { self.was_prompt };
    }

    fn run_short_jobs(&mut self, services: &Services) -> Option<()> {
        for _ in 0..JOBS_PER_ROUND {
            let State { driver, loader, searcher, .. } = self.state.as_mut()?;
            let job = driver.next_job().or_else(|| {
                driver.advance();
                driver.next_job()
            });
            match job {
                Some(Job::Load(load)) if load.keys.len() >= KEYS_FOR_LOADER => {
                    loader.run(Job::Load(load))
                }
                Some(job @ Job::Search(_)) => searcher.run(job),
                Some(job) => self.run_here(job, services)?,
                None => break,
            }
        }
        Some(())
    }

    fn start_steps(&mut self) -> Option<()> {
        let State { driver, steps, .. } = self.state.as_mut()?;
        driver.take_attempts(&mut self.attempts);
        steps.start(&mut self.attempts);
        Some(())
    }

    fn write(&mut self, services: &Services) -> Option<()> {
        let State { driver, committer, checkpointer, .. } = self.state.as_mut()?;
        if let Some(job) = driver.next_checkpoint() {
            checkpointer.run(job);
        }
        // With nothing else to do, syncing here saves waking two threads.
        let here = driver.has_only_a_small_commit() && self.shared.commit_delay.is_zero();
        match driver.next_commit() {
            Some(job) if here && self.shared.relay.mailbox.is_empty() => {
                self.run_here(job, services)?;
                self.start_steps()?;
            }
            Some(job) => committer.run(job),
            None => {}
        }
        Some(())
    }

    /// Returns nothing if the job took so long that another thread leads now.
    #[inline]
    fn run_here(&mut self, job: Job, services: &Services) -> Option<()> {
        let done = self.shared.relay.run(&mut self.state, || job.run(services))?;
        self.state.as_mut()?.driver.on_done(done);
        Some(())
    }
}
