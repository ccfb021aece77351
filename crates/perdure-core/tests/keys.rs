use perdure_core::{Key, PromiseRef};

fn key(id: &str) -> Key {
    Key::new("", id).unwrap()
}

/// The expected values come from the reference implementation of xxHash.
#[test]
fn placement_and_identity_are_part_of_the_format() {
    let placed = ["order:1", "order:2", "é"].map(|id| [32, 1000].map(|n| key(id).partition(n)));
    assert_eq!(placed, [[31, 992], [4, 135], [8, 251]]);
    let promise = PromiseRef { run: key("order:1"), incarnation: 7, call: 3 };
    assert_eq!(promise.identity(), 0xb681770dac43c7896e647260027f430e);
}

#[test]
fn a_child_stays_with_its_root_and_can_be_found_by_its_id_at_any_depth() {
    let root = key("a#b");
    let mut child = root.clone();
    for call in 0..200 {
        child = child.child(call);
        assert_eq!(child.partition(1000), root.partition(1000));
        assert!(child.shares_root(&root) && child.id().len() <= 3 + 64);
        assert_eq!(Key::of_child("", &child.id()), Some(child.clone()));
        assert_ne!(key(&child.id()), child);
    }
}
