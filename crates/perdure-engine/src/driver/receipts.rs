//! Drops the answers that partitions keep for clients who may ask again.
//!
//! A connection that loses a reply sends its request again under the same ticket, and gets the first
//! answer. It says when it will not ask again. Any other receipt is dropped with time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use perdure_core::{Event, Key, Outcome, Ticket, event};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Driver;
use crate::{Letter, Rare};

/// The result of a call with a request id is kept on for any client, so there could be many. Without
/// its receipt a repeat gets an error, and still does not act twice.
const MAX_KEYED: usize = 100_000;
const MAX_KEYED_BYTES: usize = 32 << 20;

/// Marks the ticket of such a call.
const KEYED: Ticket = 1;

#[derive(Default)]
pub(super) struct Receipts {
    answered: foldhash::HashMap<Ticket, Kept>,
    /// Those of them that are kept only for their request ids, in the order in which that came to be.
    keyed: VecDeque<Ticket>,
    keyed_bytes: usize,
    /// Those that no client will send again, though they have no answer yet.
    given_up: foldhash::HashSet<Ticket>,
    sweep_at: Option<Duration>,
    /// By partition. They go to the log with whatever else does.
    dropped: BTreeMap<usize, Vec<Ticket>>,
}

struct Kept {
    partition: usize,
    since: Duration,
    bytes: usize,
    is_confirmed: bool,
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
        let kept = Kept {
            partition,
            since: now,
            bytes: perdure_core::outcome_bytes(outcome),
            is_confirmed: false,
        };
        self.answered.entry(ticket).or_insert(kept);
        if self.given_up.remove(&ticket) {
            self.confirm(ticket);
        }
    }

    /// For an answer that leaves no receipt.
    pub fn forget(&mut self, ticket: Ticket) {
        if !self.given_up.is_empty() {
            self.given_up.remove(&ticket);
        }
    }

    fn confirm(&mut self, ticket: Ticket) {
        let Some(kept) = self.answered.get_mut(&ticket).filter(|kept| !kept.is_confirmed) else {
            return;
        };
        if ticket & KEYED == 0 {
            return self.discard(ticket);
        }
        kept.is_confirmed = true;
        self.keyed.push_back(ticket);
        self.keyed_bytes += kept.bytes;
        while (self.keyed.len() > MAX_KEYED || self.keyed_bytes > MAX_KEYED_BYTES)
            && let Some(oldest) = self.keyed.pop_front()
        {
            self.discard(oldest);
        }
    }

    fn discard(&mut self, ticket: Ticket) {
        if let Some(Kept { partition, bytes, is_confirmed, .. }) = self.answered.remove(&ticket) {
            self.keyed_bytes -= if is_confirmed { bytes } else { 0 };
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

    pub(super) fn confirm_receipt(&mut self, run: &Key, receipt: u64) {
        let kept = &self.partitions.0[self.partition_of(run)].head.receipts;
        for ticket in [None, Some(receipt)].map(|request| ticket_of(run, receipt, request)) {
            match kept.get(&ticket) {
                Some(Some(_)) => self.receipts.confirm(ticket),
                Some(None) => _ = self.receipts.given_up.insert(ticket),
                None => {}
            }
        }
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
        let expired = receipts.answered.iter().filter(|(_, kept)| kept.since + life <= now);
        for ticket in expired.map(|(ticket, _)| *ticket).collect::<Vec<_>>() {
            receipts.discard(ticket);
            self.reached[Rare::ReceiptExpired as usize] += 1;
        }
        receipts.keyed.retain(|ticket| receipts.answered.contains_key(ticket));
        receipts.sweep_at = (!receipts.answered.is_empty()).then(|| now + life / 10);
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
