//! Serves clients' requests, once their runs are in memory.

use perdure_core::{Asker, Beginning, Content, Event, Key, Message, event};

use super::Driver;
use super::replies::{Watch, ending};
use crate::{Answer, Ask, Letter, Refusal, Reply, Request, Status};

impl Driver {
    pub(super) fn serve(&mut self, Request { run: key, ask, reply }: Request) {
        let Some(resident) = self.partitions.get(&key) else {
            return self.serve_absent(key, ask, reply);
        };
        let (run, mut batch) = (&resident.run, resident.local.batch);
        let watch = match ask {
            Ask::Progress { after } => Some(Watch::Progress { after }),
            Ask::Read => Some(Watch::Consumed(run.consumed + run.inbox.len() as u64)),
            _ => None,
        };
        let answer = match ask {
            Ask::Start { beginning, wait } => {
                match run.conflict(&key, &beginning.function, Some(&beginning.input)) {
                    Some(conflict) => Some(Err(Refusal::Conflict(conflict))),
                    None if wait => ending(run),
                    None => Some(Ok(Answer::Done)),
                }
            }
            Ask::Send(letter) => match letter
                .start
                .as_ref()
                .and_then(|start| run.conflict(&key, &start.function, None))
            {
                Some(conflict) => Some(Err(Refusal::Conflict(conflict))),
                None => return self.pass_on(key, *letter, reply),
            },
            Ask::Result => ending(run),
            Ask::Progress { .. } | Ask::Read => watch.and_then(|watch| watch.answer(run)),
            Ask::Purge { only, is_childless } => return self.purge(key, only, is_childless, reply),
            Ask::Status => {
                let age = |since| self.now.steady - since;
                let running_for =
                    |call| Some(age(self.steps.running.get(&(run.incarnation, call))?.since));
                let status = Status::of(&key, run, resident.local.turn_since.map(age), running_for);
                Some(Ok(Answer::Status(Box::new(status))))
            }
            Ask::Resume { accept_changes } => {
                // Opening has just resumed a parked run, and it must still hear of the acceptance.
                if run.outcome().is_none()
                    && (run.parked.is_some() || run.is_suspended() || accept_changes)
                {
                    self.resume(event::Resume { run: key.clone(), accept_changes, is_asked: true });
                    batch = self.commits.open_number();
                }
                Some(Ok(Answer::Done))
            }
        };
        match (answer, watch) {
            (Some(answer), _) => self.commits.reply(batch, reply, answer),
            (None, Some(watch)) => self.replies.watch(key, watch, reply),
            (None, None) => self.replies.wait_for_result(key, reply),
        }
    }

    fn serve_absent(&mut self, key: Key, ask: Ask, reply: Reply) {
        let creates = match &ask {
            Ask::Start { .. } => true,
            Ask::Send(letter) => {
                letter.start.is_some() || matches!(letter.content, Content::Operate(_))
            }
            _ => false,
        };
        match (ask, self.room.shortage.as_ref()) {
            (_, Some(shortage)) if creates => drop(reply.send(Err(shortage.clone()))),
            (Ask::Start { beginning, wait }, _) => {
                self.start(key.clone(), beginning);
                match wait {
                    true => self.replies.wait_for_result(key, reply),
                    false => {
                        self.commits.reply(self.commits.open_number(), reply, Ok(Answer::Done))
                    }
                }
            }
            // Both events are in one batch, so neither commits without the other.
            (Ask::Send(mut letter), _) if creates => {
                letter
                    .start
                    .take()
                    .into_iter()
                    .for_each(|beginning| self.start(key.clone(), beginning));
                self.pass_on(key, *letter, reply);
            }
            _ => self.commits.reply(self.removal.batch, reply, Err(Refusal::NotFound)),
        }
    }

    #[inline]
    fn start(&mut self, run: Key, beginning: Beginning) {
        let (partition, incarnation) = (self.partition_of(&run), self.random.u64(..));
        let beginning = Beginning { time: self.now.wall, ..beginning };
        self.submit(partition, Event::Start(event::Start { run, incarnation, beginning }));
    }

    fn pass_on(&mut self, to: Key, Letter { mut content, request, .. }: Letter, reply: Reply) {
        if let Some(refusal) = self.commits.full_disk() {
            return drop(reply.send(Err(refusal)));
        } else if let Content::Terminate(_, time) = &mut content {
            *time = self.now.wall;
        }
        let (partition, asker) = (self.partition_of(&to), Asker::Client(self.issue_ticket(reply)));
        let message = Box::new(Message { to, asker, content });
        self.submit(partition, Event::Asked(event::Asked { message, request }));
    }

    pub(super) fn resume(&mut self, resume: event::Resume) {
        if let Some(resident) = self.partitions.get(&resume.run) {
            resident.local.awaits_trial &= resident.run.parked.is_none();
            resident.local.is_turn_outdated = resident.local.turn_since.is_some();
        }
        self.submit(self.partition_of(&resume.run), Event::Resume(resume));
    }
}
