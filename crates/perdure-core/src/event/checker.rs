//! The replay checker: an event must do the same to the state as to a stored and reloaded copy.
//!
//! It finds state that an event depends on and a checkpoint leaves out.

use minicbor::{Decode, Encode};

use super::Changed;
use crate::{Effect, Event, Partition, codec};

/// A state with more calls, deliveries and messages than this is checked at every second event,
/// one with twice as many at every third, and so on. Else a wide join would take quadratic time.
const ITEMS_PER_CHECK: usize = 64;

fn reloaded<T: Encode<()> + for<'a> Decode<'a, ()>>(value: &T) -> T {
    codec::decode(&codec::encode(value)).expect("what was encoded can be decoded")
}

#[cold]
pub(super) fn apply_and_check<'a, L: Default>(
    partition: &'a mut Partition<L>,
    event: Event,
    effects: &mut Vec<Effect>,
) -> Changed<'a, L> {
    let key = event.subject().cloned();
    let run = key.as_ref().and_then(|key| Some(&partition.runs.get(key)?.run));
    let items = run.map_or(0, |run| run.items());
    let interval = 1 + (items + partition.head.channels.unacknowledged()) / ITEMS_PER_CHECK;
    if !partition.head.position.is_multiple_of(interval as u64) {
        return partition.fold(event, effects);
    }

    let mut twin = Partition::<()>::from_head(reloaded(&partition.head));
    if let (Some(key), Some(run)) = (&key, run) {
        twin.install(key.clone(), reloaded(run));
    }
    let (mut twin_effects, earlier_effects) = (Vec::new(), effects.len());
    let logged = reloaded(&event);
    assert!(logged == event, "the log would change {event:?}");
    twin.fold(logged, &mut twin_effects);
    let has_changed = partition.fold(event, effects).is_some();

    assert_eq!(effects[earlier_effects..], twin_effects, "a replay would have other effects");
    let is_same = codec::encode(&partition.head) == codec::encode(&twin.head);
    assert!(is_same, "a replay would give {:?}, not {:?}", twin.head, partition.head);
    let key = key?;
    let (ours, theirs) = (partition.runs.get_mut(&key), twin.runs.get(&key));
    assert_eq!(ours.is_some(), theirs.is_some(), "a replay would differ on whether {key} exists");
    let (ours, theirs) = (ours?, &theirs?.run);
    let is_same = codec::encode(&ours.run) == codec::encode(theirs)
        && ours.run.journal.unstored().ends_with(theirs.journal.unstored())
        && ours.run.wake() == theirs.wake();
    assert!(is_same, "a replay would give {theirs:?}, not {:?}", ours.run);
    has_changed.then_some(ours)
}
