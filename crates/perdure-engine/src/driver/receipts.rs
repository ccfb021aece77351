//! Drops the answers that partitions keep for clients who may ask again.
//!
//! A connection that loses a reply sends its request again under the same ticket, and gets the first
//! answer. It says when it has an answer for good. Any other receipt is dropped with time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use perdure_core::{Event, Key, Outcome, Ticket, event};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Driver;
use crate::{Letter, Rare};

/// Nobody says that they have the answer to a call with a request id, so there could be many. Without
/// its receipt a repeat gets an error, and still does not act twice.
const MAX_KEYED: usize = 100_000;
const MAX_KEYED_BYTES: usize = 32 << 20;

/// Marks the ticket of such a call.
const KEYED: Ticket = 1;

#[derive(Default)]
pub(super) struct Receipts {
    /// The answered ones, each with its partition and its time.
    unconfirmed: foldhash::HashMap<Ticket, (usize, Duration)>,
    keyed: VecDeque<(Ticket, usize, Duration, usize)>,
    keyed_bytes: usize,
    sweep_at: Option<Duration>,
    /// By partition. They go to the log with whatever else does.
    dropped: BTreeMap<usize, Vec<Ticket>>,
}

/// No client can name the receipt of another run, let alone of another namespace.
pub(super) fn ticket_of(run: &Key, receipt: u64, request: Option<u64>) -> Ticket {
    xxh3_64_with_seed(run.as_bytes(), receipt) & !KEYED | Ticket::from(request == Some(receipt))
}

impl Receipts {
    pub fn deadline(&self) -> Option<Duration> {
        self.sweep_at
    }

    pub fn note_answer(
        &mut self,
        partition: usize,
        ticket: Ticket,
        outcome: &Outcome,
        now: Duration,
        life: Duration,
    ) {
        self.sweep_at.get_or_insert(now + life);
        if ticket & KEYED == 0 {
            self.unconfirmed.insert(ticket, (partition, now));
            return;
        }
        let bytes = perdure_core::outcome_bytes(outcome);
        self.keyed.push_back((ticket, partition, now, bytes));
        self.keyed_bytes += bytes;
        while self.keyed.len() > MAX_KEYED || self.keyed_bytes > MAX_KEYED_BYTES {
            self.drop_oldest_keyed();
        }
    }

    fn drop_oldest_keyed(&mut self) {
        if let Some((ticket, partition, _, bytes)) = self.keyed.pop_front() {
            self.keyed_bytes -= bytes;
            self.dropped.entry(partition).or_default().push(ticket);
        }
    }

    pub fn confirm(&mut self, run: &Key, receipt: u64) {
        let ticket = ticket_of(run, receipt, None);
        if let Some((partition, _)) = self.unconfirmed.remove(&ticket) {
            self.dropped.entry(partition).or_default().push(ticket);
        }
    }
}

impl Driver {
    pub(super) fn has_receipt(&self, run: &Key, letter: &Letter) -> bool {
        let kept = &self.partitions.0[self.partition_of(run)].head.receipts;
        let ticket = letter.receipt.map(|receipt| ticket_of(run, receipt, letter.request));
        ticket.is_some_and(|ticket| kept.contains_key(&ticket))
    }

    /// Their time begins again, since no client could come while the engine was down.
    pub(super) fn take_up_receipts(&mut self) {
        for (index, partition) in self.partitions.0.iter().enumerate() {
            for (ticket, outcome) in &partition.head.receipts {
                let note = |outcome| {
                    self.receipts.note_answer(
                        index,
                        *ticket,
                        outcome,
                        self.now.steady,
                        self.settings.receipt_life,
                    )
                };
                outcome.iter().for_each(note);
            }
        }
    }

    pub(super) fn expire_receipts(&mut self) {
        let (receipts, now, life) =
            (&mut self.receipts, self.now.steady, self.settings.receipt_life);
        if receipts.sweep_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        while receipts.keyed.front().is_some_and(|(_, _, since, _)| *since + life <= now) {
            receipts.drop_oldest_keyed();
        }
        for (ticket, (partition, _)) in
            receipts.unconfirmed.extract_if(|_, (_, since)| *since + life <= now)
        {
            receipts.dropped.entry(partition).or_default().push(ticket);
            self.reached[Rare::ReceiptExpired as usize] += 1;
        }
        receipts.sweep_at =
            (receipts.unconfirmed.len() + receipts.keyed.len() > 0).then(|| now + life / 10);
        self.drop_receipts();
    }

    pub(super) fn drop_receipts(&mut self) {
        for (partition, mut tickets) in std::mem::take(&mut self.receipts.dropped) {
            // One that waits for its answer belongs to a later request with the same ticket.
            let kept = &self.partitions.0[partition].head.receipts;
            tickets.retain(|ticket| kept.get(ticket).is_some_and(Option::is_some));
            tickets.sort();
            self.submit(partition, Event::ReceiptsDropped(event::ReceiptsDropped { tickets }));
        }
    }
}
