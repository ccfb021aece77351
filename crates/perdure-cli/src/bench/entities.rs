//! The workloads that use entities: `bank` and `wordcount`.

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use perdure::{Client, Context, EngineBuilder, EntityContext, Error, Result};
use serde::{Deserialize, Serialize};

use super::check;
use super::load::{Load, Measured};
use super::report::Extra;

const ACCOUNTS: u32 = 100;
/// How far an account may be overdrawn.
const CREDIT: i64 = 1_000_000;
const MAPPERS: u32 = 64;
const REDUCERS: u32 = 16;
const WORDS_PER_PAGE: usize = 2000;
const DEFAULT_TEXT: &str = include_str!("../../LICENSE-APACHE");

static PAGES: OnceLock<Vec<String>> = OnceLock::new();

pub fn register(builder: EngineBuilder) -> EngineBuilder {
    builder
        .register(transfer)
        .register(count_words)
        .entity::<Account>()
        .entity::<Mapper>()
        .entity::<Reducer>()
}

#[derive(Default, Serialize, Deserialize)]
struct Account {
    balance: i64,
}

#[perdure::entity]
impl Account {
    fn balance(&self) -> i64 {
        self.balance
    }

    fn add(&mut self, amount: i64) {
        self.balance += amount;
    }
}

#[perdure::function]
async fn transfer(cx: Context, from: u32, to: u32, amount: i64) -> Result<bool> {
    let [from, to] = [from, to].map(|number| Account::entity(number.to_string()));
    let _locks = cx.lock([&from, &to]).await?;
    if cx.ask(from.balance()).await? - amount < -CREDIT {
        return Ok(false);
    }
    let (paid, received) = (cx.ask(from.add(-amount)), cx.ask(to.add(amount)));
    paid.await.and(received.await).map(|()| true)
}

pub async fn run_transfer(client: &Client, id: &str) -> Result<bool> {
    let from = fastrand::u32(..ACCOUNTS);
    let to = (from + fastrand::u32(1..ACCOUNTS)) % ACCOUNTS;
    client.run(id, transfer, (from, to, fastrand::i64(1..=100))).await
}

pub async fn bank(client: &Client, load: Load) -> Result<(Measured, Extra)> {
    let (measured, mut balances) = (load.apply(client).await?, Vec::new());
    for number in 0..ACCOUNTS {
        balances.push(client.ask(Account::entity(number.to_string()).balance()).await?);
    }
    check(balances.iter().sum::<i64>() == 0 && balances.iter().any(|balance| *balance != 0))?;
    Ok((measured, Extra::new()))
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|letter: char| !letter.is_alphabetic())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
}

fn reducers() -> Vec<ReducerRef> {
    (0..REDUCERS).map(|number| Reducer::entity(number.to_string())).collect()
}

#[derive(Default, Serialize, Deserialize)]
struct Mapper;

#[perdure::entity]
impl Mapper {
    fn map(&self, cx: &mut EntityContext, page: String) -> Result<()> {
        let reducers = reducers();
        words(&page).try_for_each(|word| {
            let hash = word
                .bytes()
                .fold(0, |hash: u32, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
            cx.send(reducers[(hash % REDUCERS) as usize].add(word))
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Reducer {
    counts: HashMap<String, u64>,
}

#[perdure::entity]
impl Reducer {
    fn add(&mut self, word: String) {
        *self.counts.entry(word).or_default() += 1;
    }
}

#[perdure::function]
async fn count_words(cx: Context, pages: Vec<String>) -> Result<()> {
    let mapper = || Mapper::entity((cx.random() % u64::from(MAPPERS)).to_string());
    cx.try_join_all(pages.into_iter().map(|page| cx.ask(mapper().map(page)))).await.map(drop)
}

pub async fn run_count(client: &Client, id: &str) -> Result<bool> {
    client.run(id, count_words, PAGES.get().cloned().unwrap_or_default()).await.map(|()| true)
}

/// Each run counts the text once more. The time ends when the reducers have had every word.
pub async fn wordcount(
    client: &Client,
    load: Load,
    text: Option<&std::path::Path>,
) -> Result<(Measured, Extra)> {
    let read = |path| {
        std::fs::read_to_string(path)
            .map_err(|error| Error::new(format_args!("cannot read {path:?}: {error}")))
    };
    let text = text.map_or(Ok(DEFAULT_TEXT.into()), read)?;
    let pieces: Vec<&str> = text.split_whitespace().collect();
    PAGES.get_or_init(|| pieces.chunks(WORDS_PER_PAGE).map(|page| page.join(" ")).collect());
    for reducer in reducers() {
        client.delete(&reducer).await?;
    }

    let began = Instant::now();
    let mut measured = load.apply(client).await?;
    let mut expected = BTreeMap::<String, u64>::new();
    words(&text).for_each(|word| *expected.entry(word).or_default() += measured.latencies.len());
    let (signals, patience) =
        (expected.values().sum::<u64>(), Instant::now() + Duration::from_secs(60));
    let mut counts = BTreeMap::new();
    while counts.values().sum::<u64>() < signals && Instant::now() < patience {
        for reducer in reducers() {
            counts.extend(client.read(&reducer).await?.unwrap_or_default().counts);
        }
    }
    measured.elapsed = began.elapsed();
    check(counts == expected)?;
    let per_second = signals as f64 / measured.elapsed.as_secs_f64();
    Ok((
        measured,
        vec![("signals_per_second", per_second), ("distinct_words", counts.len() as f64)],
    ))
}
