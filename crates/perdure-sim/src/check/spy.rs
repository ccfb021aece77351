//! Stands between the engine and its log, and tells the record what has become durable.

use std::sync::Arc;

use parking_lot::Mutex;
use perdure_engine::BatchReader;
use perdure_storage::{Appended, Log, LogPosition, Result, Storage, Verdict};

use super::Record;
use crate::Mishap;
use crate::machine::SharedFaults;

struct Spy {
    log: Box<dyn Log>,
    record: Arc<Mutex<Record>>,
    faults: SharedFaults,
    reader: BatchReader,
    /// A trim only allows, so the simulation decides when it happens.
    trim: Option<LogPosition>,
}

pub fn spy_on(storage: Storage, record: Arc<Mutex<Record>>, faults: SharedFaults) -> Storage {
    let spy = Spy { log: storage.log, record, faults, reader: BatchReader::default(), trim: None };
    Storage { log: Box::new(spy), ..storage }
}

impl Spy {
    fn add(&mut self, batch: &[u8], is_replayed: bool) -> bool {
        let records = self.reader.records(batch).map(|record| record.expect("it is readable"));
        self.record.lock().add(records.collect(), is_replayed)
    }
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
        for batch in &batches[usize::from(from.is_some())..] {
            if self.add(batch, true) {
                self.faults.lock().note(Mishap::UnacknowledgedBatchSurvived);
            }
        }
        Ok(bytes)
    }

    fn append(&mut self, batch: &[u8]) -> Result<Appended> {
        if let Some(position) = self.trim.take_if(|_| self.faults.lock().random.u8(..3) > 0) {
            self.log.trim(position)?;
        } else if self.trim.is_some() {
            self.faults.lock().note(Mishap::TrimPutOff);
        }
        let appended = self.log.append(batch)?;
        self.add(batch, false);
        Ok(appended)
    }

    fn trim(&mut self, position: LogPosition) -> Result<()> {
        self.trim = Some(position);
        Ok(())
    }
}
