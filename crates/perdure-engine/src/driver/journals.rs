//! Pages of journals, for clients and for workers that replay.

use super::Driver;
use crate::job::pages::{PageRead, ReadPage, Reader};
use crate::{Answer, JournalPage, Refusal, Standing};

impl Driver {
    pub(super) fn on_page(
        &mut self,
        PageRead { job: ReadPage { history, reader, .. }, entries }: PageRead,
    ) {
        match reader {
            Reader::Worker(worker, stay) => self.send_page(worker, stay, history, entries),
            // The run may have been purged meanwhile, so an error here does not stop the engine.
            Reader::Task { reply, batch, standing } => {
                let handed = |journal| Answer::Promise(Box::new(Standing { journal, ..*standing }));
                self.commits.reply(
                    batch,
                    reply,
                    entries.map(handed).map_err(|error| Refusal::from(&error)),
                );
            }
            Reader::Client { reply, batch, first_call } => {
                let page = |entries| {
                    Answer::Journal(JournalPage {
                        entries,
                        first_call,
                        next: history.next_number(),
                    })
                };
                self.commits.reply(
                    batch,
                    reply,
                    entries.map(page).map_err(|error| Refusal::from(&error)),
                );
            }
        }
    }
}
