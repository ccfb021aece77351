use perdure_core::event::{Acknowledged, Received, Start, StepSettled, Turn};
use perdure_core::{Beginning, Call, Effect, Event, Key, Partition};

fn key() -> Key {
    Key::new("", "a").unwrap()
}

fn apply(partition: &mut Partition<()>, event: Event) -> Vec<Effect> {
    let mut effects = Vec::new();
    partition.apply(partition.head.position + 1, event, &mut effects);
    effects
}

fn turn(calls: Vec<Call>) -> Event {
    let (cancels, returned) = (Vec::new(), None);
    Event::Turn(Turn {
        run: key(),
        number: 0,
        time: 0,
        consumed: 0,
        calls,
        cancels,
        returned,
        notes: None,
        seen: None,
    })
}

fn started() -> Partition<()> {
    let mut partition = Partition::new(0, 1);
    let beginning =
        Beginning { function: "f".into(), input: Default::default(), time: 0, options: None };
    apply(
        &mut partition,
        Event::Start(Start { run: key(), incarnation: 1, beginning, parent: None }),
    );
    partition
}

#[test]
fn an_old_position_a_stale_turn_and_a_second_result_change_nothing() {
    let step = Call::Step {
        name: "s".into(),
        input: Default::default(),
        speculative: false,
        options: None,
    };
    let (mut partition, turn) = (started(), turn(vec![step]));
    let mut effects = Vec::new();
    assert!(partition.apply(1, turn.clone(), &mut effects).is_none());
    assert_eq!(apply(&mut partition, turn.clone()).len(), 1);
    let result =
        Event::StepSettled(StepSettled { run: key(), call: 0, outcome: Ok(Default::default()) });
    assert_eq!(apply(&mut partition, result.clone()), [Effect::Turn { run: key(), deliveries: 1 }]);
    assert_eq!(apply(&mut partition, result), []);
    assert_eq!(apply(&mut partition, turn), []);
}

#[test]
fn a_message_is_resent_until_acknowledged_and_taken_once_in_order() {
    let child =
        Call::Function { name: "f".into(), input: Default::default(), id: None, options: None };
    let mut partition = started();
    let sent = apply(&mut partition, turn(vec![child.clone(), child]));
    assert_eq!(apply(&mut partition, Event::Opened), sent);
    let [first, second] = [&sent[0], &sent[1]].map(|effect| match effect {
        Effect::Send { from, sequence, message, .. } => {
            Event::Received(Received { from: *from, sequence: *sequence, message: message.clone() })
        }
        other => panic!("{other:?}"),
    });
    let arrivals = [&second, &first, &first, &second, &second];
    assert_eq!(arrivals.map(|event| apply(&mut partition, event.clone()).len()), [0, 1, 0, 1, 0]);
    apply(&mut partition, Event::Acknowledged(Acknowledged { to: 0, count: 1 }));
    assert_eq!(apply(&mut partition, Event::Opened), sent[1..]);
}
