//! An engine takes the partition, or leaves it in good order.

use super::Changed;
use crate::{Effect, Partition};

pub(super) fn open<'a, L>(
    partition: &'a mut Partition<L>,
    effects: &mut Vec<Effect>,
) -> Changed<'a, L> {
    let head = &mut partition.head;
    head.crashes += u64::from(head.is_open);
    head.crashes_in_a_row += u64::from(head.is_open);
    head.epoch += 1;
    head.is_open = true;
    head.channels.resend(head.id, effects);
    None
}

pub(super) fn close<L>(partition: &mut Partition<L>) -> Changed<'_, L> {
    partition.head.is_open = false;
    partition.head.crashes_in_a_row = 0;
    None
}
