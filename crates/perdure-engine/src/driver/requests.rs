//! Serves clients' requests, once their runs are in memory.

use perdure_core::{
    Asker, Beginning, Content, Event, FIRST_VERSION, Key, Message, Options, Resident, Run, event,
};

use super::Driver;
use super::receipts::ticket_of;
use super::replies::{Watch, ending};
use crate::history::History;
use crate::job::pages::{ReadPage, Reader};
use crate::status::Whereabouts;
use crate::{Answer, Ask, Letter, Refusal, Reply, Request, Status};

impl Driver {
    pub(super) fn serve(&mut self, Request { run: key, ask, reply }: Request) {
        if let Ask::Open(ask) = ask {
            return self.serve_open(key, *ask, reply);
        } else if key.is_rooted() && self.is_overdue(&key) {
            return self.serve_overdue(Request { run: key, ask, reply });
        }
        self.open.pacing.hurry();
        let Some(resident) = self.partitions.get(&key) else {
            return self.serve_absent(key, ask, reply);
        };
        let (run, mut batch) = (&resident.run, resident.local.batch);
        let watch = match ask {
            Ask::Progress { after } => Some(Watch::Progress { after }),
            Ask::Read { is_patient } => {
                Some(Watch::Consumed { count: run.consumed + run.inbox.len() as u64, is_patient })
            }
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
            // Whoever guesses at the address of a webhook leaves no trace, and learns nothing.
            Ask::Send(letter) if is_unknown_webhook(run, &letter.content) => {
                Some(Err(Refusal::NotFound))
            }
            Ask::Send(letter) => match letter
                .start
                .as_ref()
                .and_then(|start| run.conflict(&key, &start.function, None))
            {
                Some(conflict) => Some(Err(Refusal::Conflict(conflict))),
                None => return self.pass_on(key, *letter, reply),
            },
            Ask::Open(_) => unreachable!("it was served above"),
            Ask::Result => ending(run),
            Ask::Progress { .. } | Ask::Read { .. } => {
                watch.and_then(|watch| watch.answer(resident, &self.remote.pools))
            }
            Ask::Journal { from } => {
                let (mut history, first_call) = (
                    Box::new(History::of(&key, run)),
                    run.extra.as_ref().map_or(0, |extra| extra.first_call),
                );
                history.skip_to(from);
                let reader = Reader::Client { reply, batch, first_call };
                return self.pages.push_back(ReadPage {
                    history,
                    bytes: self.settings.page_bytes,
                    reader,
                });
            }
            Ask::Purge { only, is_childless } => return self.purge(key, only, is_childless, reply),
            Ask::Status => Some(Ok(Answer::Status(Box::new(self.status(&key))))),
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

    fn status(&self, key: &Key) -> Status {
        let Resident { run, local, .. } = &*self.partitions.0[self.partition_of(key)].runs[key];
        let (age, pools) = (|since| self.now.steady - since, &self.remote.pools);
        let whereabouts = |call| match self.steps.running.get(&(run.incarnation, call)) {
            Some(running) => Whereabouts::Running(
                age(running.since),
                running.worker.and_then(|id| self.remote.name_of(id)),
            ),
            None => match run.pending.get(call).and_then(|call| pools.lack_of_call(key, call)) {
                Some(_) => Whereabouts::Stranded,
                None => Whereabouts::Waiting,
            },
        };
        let needs_worker = pools
            .lack_of_turn(key, run)
            .or_else(|| run.pending.iter().find_map(|(_, call)| pools.lack_of_call(key, call)))
            .or_else(|| self.lack_of_task(key))
            .filter(|_| run.parked.is_none());
        Status::of(key, run, local.turn_since.map(age), needs_worker, whereabouts)
    }

    fn serve_absent(&mut self, key: Key, ask: Ask, reply: Reply) {
        let ask = match ask {
            // The run that answered the first copy has been removed since.
            Ask::Send(letter) if self.has_receipt(&key, &letter) => {
                return self.pass_on(key, *letter, reply);
            }
            ask => ask,
        };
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
        let mut beginning = Beginning { time: self.now.wall, ..beginning };
        // This saves the event that would bind it before its first turn.
        if let Some(options) = &mut beginning.options
            && let Some((version, is_limited)) =
                self.remote.pools.binding(&run, &beginning.function, options)
        {
            (options.version, options.is_limited) = (
                Some(version).filter(|version| *version != FIRST_VERSION),
                options.is_limited || is_limited,
            );
            beginning.options.take_if(|options| **options == Options::default());
        }
        self.submit(
            partition,
            Event::Start(event::Start { run, incarnation, beginning, parent: None }),
        );
    }

    fn pass_on(
        &mut self,
        to: Key,
        Letter { mut content, request, receipt, .. }: Letter,
        reply: Reply,
    ) {
        if let Some(refusal) = self.commits.full_disk() {
            return drop(reply.send(Err(refusal)));
        } else if let Content::Terminate(_, time) = &mut content {
            *time = self.now.wall;
        }
        self.date_open(&to);
        let ticket = receipt.map(|receipt| ticket_of(&to, receipt, request));
        let (partition, asker) =
            (self.partition_of(&to), Asker::Client(self.issue_ticket(reply, ticket)));
        let message = Box::new(Message { to, asker, content });
        self.submit(
            partition,
            Event::Asked(event::Asked { message, request, has_receipt: receipt.is_some() }),
        );
    }

    pub(super) fn resume(&mut self, resume: event::Resume) {
        if let Some(resident) = self.partitions.get(&resume.run) {
            resident.local.awaits_trial &= resident.run.parked.is_none();
            resident.local.is_turn_outdated = resident.local.turn_since.is_some();
        }
        self.submit(self.partition_of(&resume.run), Event::Resume(resume));
    }
}

fn is_unknown_webhook(run: &Run, content: &Content) -> bool {
    let is_known = |topic| run.extra.as_ref().is_some_and(|extra| extra.mail.knows(topic));
    matches!(content, Content::Post(topic, _) if topic.is_webhook() && !is_known(topic))
}
