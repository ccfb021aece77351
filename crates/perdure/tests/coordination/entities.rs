//! Operations, their order, and what a failed one leaves behind.

use std::time::Duration;

use futures_util::future::try_join_all;
use perdure::{Client, Context, EngineBuilder, EntityContext, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::support::*;
use crate::waiting::MOMENT;
use crate::with;

#[derive(Default, Serialize, Deserialize)]
struct List {
    items: Vec<u32>,
    ratio: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Ending {
    Succeed,
    Fail,
    Panic,
    Unencodable,
}

#[perdure::entity]
impl List {
    fn push(&mut self, item: u32) -> usize {
        self.items.push(item);
        self.items.len()
    }

    fn items(&self) -> Vec<u32> {
        self.items.clone()
    }

    fn take(&mut self, cx: &mut EntityContext) -> Vec<u32> {
        cx.delete();
        self.items.clone()
    }

    fn forward(&self, cx: &mut EntityContext, to: String, items: Vec<u32>) -> Result<()> {
        items.into_iter().try_for_each(|item| cx.send(List::entity(&to).push(item)))
    }

    fn push_later(&self, cx: &mut EntityContext, item: u32, delay: Duration) -> Result<()> {
        cx.send(List::entity(cx.key()).push(item).after(delay))
    }

    fn announce(&self, cx: &mut EntityContext, id: String, text: String) -> Result<()> {
        cx.start(id, one_note, text)
    }

    fn try_all(&mut self, cx: &mut EntityContext, item: u32, ending: Ending) -> Result<u32> {
        self.items.push(item);
        cx.send(List::entity("copy").push(item))?;
        cx.start(format!("run-{item}"), one_note, item.to_string())?;
        match ending {
            Ending::Succeed => {}
            Ending::Fail => return Err(Error::new_final(item)),
            Ending::Panic => panic!("broken"),
            Ending::Unencodable => self.ratio = f64::NAN,
        }
        Ok(item)
    }
}

fn lists() -> EngineBuilder {
    with!().entity::<List>()
}

async fn items(engine: &Client, key: &str) -> Option<Vec<u32>> {
    engine.read(&List::entity(key)).await.unwrap().map(|list: List| list.items)
}

#[tokio::test]
async fn an_entity_exists_from_its_first_change_until_it_is_deleted() -> Result<()> {
    let world = World::new();
    let mut engine = world.open(lists()).await;
    let [a, b, c] = ["a", "b/é", "c"].map(List::entity);
    assert!(engine.ask(List::entity("only read").items()).await?.is_empty());
    assert_eq!(items(&engine, "a").await, None);
    for list in [&c, &a, &b] {
        engine.send(list.push(1)).await?;
        assert_eq!(engine.ask(list.push(2)).await?, 2);
    }
    assert_eq!(engine.entity_keys::<List>().await?, ["a", "b/é", "c"]);
    engine.checkpoint().await?;
    engine.delete(&a).await?;
    assert_eq!(engine.ask(c.take()).await?, [1, 2]);
    for _ in 0..2 {
        assert_eq!(engine.entity_keys::<List>().await?, ["b/é"]);
        assert_eq!(items(&engine, "a").await, None);
        assert_eq!(items(&engine, "b/é").await, Some(vec![1, 2]));
        drop(engine);
        engine = world.open(lists()).await;
    }
    assert_eq!(engine.ask(a.push(3)).await?, 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_senders_operations_run_once_and_in_order_through_a_restart() -> Result<()> {
    #[perdure::function]
    async fn sender(cx: Context, first: u32) -> Result<()> {
        for item in first..first + 300 {
            match item % 10 {
                9 => _ = cx.ask(List::entity("all").push(item)).await?,
                _ => cx.send(List::entity("all").push(item))?,
            }
        }
        Ok(())
    }
    let (world, builder) = (World::new(), || lists().register(sender).commit_delay(MOMENT / 4));
    let engine = world.open(builder()).await;
    let runs = |engine: &Client| [0, 1, 2].map(|n| engine.start(n.to_string(), sender, n * 1000));
    let from_entity = List::entity("relay").forward("all".into(), (3000..3300).collect());
    let from_client = (4000..4300).map(|item| engine.send(List::entity("all").push(item)));
    try_join_all(from_client.chain([engine.send(from_entity)])).await?;
    try_join_all(runs(&engine)).await?;
    drop(engine);

    let engine = world.open(builder()).await;
    for run in runs(&engine) {
        run.await?.result().await?;
    }
    until("every item", async || items(&engine, "all").await.unwrap().len() >= 1500).await;
    let mut found = items(&engine, "all").await.unwrap();
    found.sort_by_key(|item| item / 1000);
    assert_eq!(found, Vec::from_iter((0..5).flat_map(|n| n * 1000..n * 1000 + 300)));
    Ok(())
}

#[tokio::test]
async fn a_delayed_operation_waits_for_its_time_through_a_restart() -> Result<()> {
    #[perdure::function]
    async fn later(cx: Context) -> Result<()> {
        cx.send(List::entity("a").push(2).after(2 * DAY))
    }
    let (mut engine, a) = (TestEngine::open(lists().register(later))?, List::entity("a"));
    engine.send(a.push(3).at(engine.now() + 3 * DAY)).await?;
    engine.run("later", later, ()).await?;
    engine.ask(a.push_later(1, DAY)).await?;
    assert_error(engine.ask(a.push(9).after(DAY)).await, ErrorKind::Invalid, &["`send`"]);
    engine.send(a.push(0)).await?;
    engine.restart(DAY / 2)?;
    for due in 1..=4 {
        assert_eq!(items(&engine, "a").await, Some((0..due).collect()));
        engine.advance(DAY).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_failed_operation_in_a_batch_changes_sends_and_starts_nothing() -> Result<()> {
    use Ending::*;
    const ENDINGS: [Ending; 9] =
        [Fail, Succeed, Panic, Fail, Succeed, Unencodable, Succeed, Unencodable, Panic];
    #[perdure::function]
    async fn batch(cx: Context) -> Result<Vec<String>> {
        let ask = |(item, ending)| cx.ask(List::entity("a").try_all(item, ending));
        let results = cx.join_all((0..).zip(ENDINGS).map(ask)).await.into_iter();
        Ok(results.map(|result| format!("{result:?}")).collect())
    }
    let world = World::new();
    let engine = world.open(lists().register(batch)).await;
    let results = engine.run("batch", batch, ()).await?;
    assert_eq!(items(&engine, "a").await, Some(vec![1, 4, 6]));
    assert_eq!(items(&engine, "copy").await, Some(vec![1, 4, 6]));
    for (item, (ending, result)) in ENDINGS.into_iter().zip(results).enumerate() {
        match ending {
            Succeed => assert_eq!(result, format!("Ok({item})")),
            Fail => assert_eq!(result, format!("Err({item})")),
            Panic => assert_mentions(&result, &["try_all", "panicked", "broken"]),
            Unencodable => assert_mentions(&result, &["state", "NaN"]),
        }
        let is_started = engine.status(format!("run-{item}")).await.is_ok();
        assert_eq!(is_started, matches!(ending, Succeed), "{item}");
    }

    let b = List::entity("b");
    assert_eq!(engine.ask(b.try_all(10, Fail)).await.unwrap_err().value(), Some(10));
    engine.send(b.try_all(11, Panic)).await?;
    let status = engine.entity_status(&b).await?;
    assert!(status.state.is_none());
    assert_mentions(&status.last_error.unwrap(), &["try_all", "broken"]);
    Ok(())
}

#[tokio::test]
async fn an_entity_starts_a_run_once_and_shows_a_conflict() -> Result<()> {
    let (world, a) = (World::new(), List::entity("a"));
    let engine = world.open(lists()).await;
    for _ in 0..2 {
        engine.ask(a.announce("run".into(), "hello".into())).await?;
        assert_eq!(engine.attach::<String>("run").await?.result().await?, "hello");
    }
    assert_eq!(engine.entity_status(&a).await?.last_error, None);
    engine.ask(a.announce("run".into(), "other".into())).await?;
    let last_error = async || engine.entity_status(&a).await.unwrap().last_error;
    until("the conflict", async || last_error().await.is_some()).await;
    assert_mentions(&last_error().await.unwrap(), &["\"run\"", "input"]);
    assert_eq!(world.notes(), ["hello"]);
    Ok(())
}

#[tokio::test]
async fn changed_code_parks_an_entity_and_loses_nothing() -> Result<()> {
    #[derive(Default, Serialize, Deserialize)]
    struct Renamed {}
    #[perdure::entity(name = "List")]
    impl Renamed {}
    #[derive(Default, Serialize, Deserialize)]
    struct Retyped {
        items: String,
    }
    #[perdure::entity(name = "List")]
    impl Retyped {}

    let changes = [(with!().entity::<Renamed>(), "`push`"), (with!().entity::<Retyped>(), "state")];
    for (changed, cause) in changes {
        let (world, a) = (World::new(), List::entity("a"));
        world.open(lists()).await.ask(a.push(1)).await?;
        let engine = world.open(changed).await;
        engine.send(a.push(2)).await?;
        let status = engine.entity_status(&a).await?;
        assert_mentions(&status.parked.unwrap(), &["List", cause]);
        assert_error(engine.ask(a.push(9)).await, ErrorKind::Parked, &["List/a", cause]);
        engine.resume_entity(&a).await?;
        engine.send(a.push(3)).await?;
        assert_eq!(engine.entity_status(&a).await?.backlog, 2);
        engine.shutdown().await?;
        assert_eq!(world.open(lists()).await.ask(a.items()).await?, [1, 2, 3]);
    }
    Ok(())
}

#[tokio::test]
async fn a_repeated_request_id_acts_once_also_after_a_restart() -> Result<()> {
    let (world, a) = (World::new(), List::entity("a"));
    for is_clean in [false, true, false] {
        let engine = world.open(lists()).await;
        let send = |item: u32| engine.send(a.push(item)).request_id(item.to_string());
        try_join_all([1, 1, 2, 1].map(send)).await?;
        assert_eq!(items(&engine, "a").await, Some(vec![1, 2]));
        engine.send(List::entity("relay").forward("b".into(), vec![1])).request_id("1").await?;
        assert_eq!(items(&engine, "relay").await, None);
        assert_eq!(items(&engine, "b").await, Some(vec![1]), "an entity without state forgot");
        if is_clean {
            engine.shutdown().await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_empty_key_is_refused_and_so_is_an_unregistered_type_unless_a_worker_may_come() {
    let world = World::new();
    let engine = world.open(with!()).await;
    let unknown = engine.send(List::entity("a").push(1)).await;
    if IS_REMOTE {
        unknown.unwrap();
        assert!(engine.entity_status(&List::entity("a")).await.unwrap().needs_worker);
    } else {
        assert_error(unknown, ErrorKind::Invalid, &["List", "registered"]);
    }
    drop(engine);
    let empty = world.open(lists()).await.ask(List::entity("").items()).await;
    assert_error(empty, ErrorKind::Invalid, &["key", "empty"]);
}
