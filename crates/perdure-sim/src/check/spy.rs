//! Stands between the engine and its log, and tells the record what has become durable.

use std::sync::Arc;

use parking_lot::Mutex;
use perdure_storage::{Appended, Log, LogPosition, Pieces, Result, Storage, Verdict};

use super::Record;
use crate::Mishap;
use crate::machine::SharedFaults;

struct Spy {
    log: Box<dyn Log>,
    record: Arc<Mutex<Record>>,
    faults: SharedFaults,
    /// A trim only allows, so the simulation decides when it happens.
    trim: Option<LogPosition>,
}

pub fn spy_on(storage: Storage, record: Arc<Mutex<Record>>, faults: SharedFaults) -> Storage {
    Storage { log: Box::new(Spy { log: storage.log, record, faults, trim: None }), ..storage }
}

impl Log for Spy {
    fn replay(
        &mut self,
        from: Option<LogPosition>,
        read: &mut dyn FnMut(&[u8]) -> Verdict,
    ) -> Result<u64> {
        let mut batches = Vec::new();
        let bytes = self.log.replay(from, &mut |batch| {
            batches.push(batch.to_vec());
            read(batch)
        })?;
        for batch in batches {
            if self.record.lock().add(&batch, true) {
                self.faults.lock().note(Mishap::UnacknowledgedBatchSurvived);
            }
        }
        Ok(bytes)
    }

    fn append_pieces(&mut self, pieces: Pieces<'_>) -> Result<Appended> {
        if let Some(position) = self.trim.take_if(|_| self.faults.lock().random.u8(..3) > 0) {
            self.log.trim(position)?;
        } else if self.trim.is_some() {
            self.faults.lock().note(Mishap::TrimPutOff);
        }
        let (appended, mut batch) = (self.log.append_pieces(pieces)?, Vec::new());
        pieces(&mut |piece| batch.extend_from_slice(piece));
        self.record.lock().add(&batch, false);
        Ok(appended)
    }

    fn trim(&mut self, position: LogPosition) -> Result<()> {
        self.trim = Some(position);
        Ok(())
    }
}
