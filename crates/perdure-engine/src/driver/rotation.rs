//! What waits for a slot for a step: the most urgent first, and among those tenant by tenant.

use std::collections::{BTreeMap, VecDeque};

use perdure_core::Text;

pub(super) struct Rotation<T> {
    ranks: BTreeMap<i16, Rank<T>>,
    len: usize,
}

struct Rank<T> {
    order: VecDeque<Text>,
    queues: BTreeMap<Text, VecDeque<T>>,
}

impl<T> Default for Rotation<T> {
    fn default() -> Self {
        Self { ranks: BTreeMap::new(), len: 0 }
    }
}

impl<T> Rotation<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, rank: i16, tenant: Text, item: T) {
        let rank = self
            .ranks
            .entry(rank)
            .or_insert_with(|| Rank { order: VecDeque::new(), queues: BTreeMap::new() });
        let queue = rank.queues.entry(tenant.clone()).or_default();
        rank.order.extend(queue.is_empty().then_some(tenant));
        queue.push_back(item);
        self.len += 1;
    }

    /// The rank and the tenant of what is next.
    pub fn peek(&self) -> Option<(i16, &Text)> {
        let (rank, Rank { order, .. }) = self.ranks.first_key_value()?;
        Some((*rank, order.front()?))
    }

    pub fn pop(&mut self) -> Option<T> {
        let mut first = self.ranks.first_entry()?;
        let rank = first.get_mut();
        let tenant = rank.order.pop_front()?;
        let queue = rank.queues.get_mut(&tenant)?;
        let item = queue.pop_front();
        if !queue.is_empty() {
            rank.order.push_back(tenant);
        } else if rank.order.is_empty() {
            first.remove();
        } else {
            rank.queues.remove(&tenant);
        }
        self.len -= 1;
        item
    }
}
