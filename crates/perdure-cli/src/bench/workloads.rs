//! The measured programs. Their steps are ordinary ones, not speculative.

use std::time::{Duration, SystemTime};

use clap::ValueEnum;
use perdure::{Client, Context, EngineBuilder, Error, Result};
use serde::Serialize;

use super::cliffs::wait;
use super::entities;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const CITIES: [&str; 5] = ["Tokyo", "Seattle", "London", "Lisbon", "Nairobi"];

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// Five steps in sequence; throughput
    Hello5,
    /// Three steps in sequence, one run at a time; latency
    Hello3,
    /// A hundred steps in sequence, one run at a time; latency
    Sequence100,
    /// A thousand steps in parallel, summed; latency
    Fanout1000,
    /// Locks two of 100 accounts, reads one and moves money; throughput
    Bank,
    /// Entities signal each word of --text to others, which count them; throughput
    Wordcount,
    /// Splits a range ten ways, down to 1,000 steps that hash for 1 ms; beside plain threads
    Collision,
    /// Five steps of 50 ms, two of them in parallel; beside the same without an engine
    Images,
    /// Reads pages of lists among --runs runs; latency
    List,
    /// Starts --runs runs that each sleep for a day; memory
    Waiting,
    /// One run of --runs steps, then its replay; cost per step, early and late
    Long,
    /// Opens a store with --runs timers due, and times small runs meanwhile
    Timers,
    /// Opens a store with --runs steps pending, and times small runs meanwhile
    Pending,
    /// Times small runs beside --runs that each have a result of 64 MiB
    Payload,
    /// Offers ten times as many runs as the engine can finish
    Overload,
    /// With --url: --runs clients wait, each on a connection of its own, beside 200 workers
    Crowd,
    /// With --url: requests that do nothing, for what HTTP/1.1 itself costs
    Empty,
}

impl Workload {
    pub fn concurrency(self) -> u32 {
        match self {
            Self::Hello5 | Self::Waiting => 2000,
            Self::Bank | Self::Empty => 256,
            Self::Wordcount => 16,
            _ => 1,
        }
    }

    /// How many steps it has, if it is one of those that greet.
    pub fn greetings(self) -> Option<usize> {
        match self {
            Self::Hello5 => Some(5),
            Self::Hello3 => Some(3),
            Self::Sequence100 => Some(100),
            _ => None,
        }
    }

    pub async fn run_and_check(self, client: &Client, id: &str) -> Result<()> {
        let is_right = match self {
            Self::Hello5 | Self::Hello3 | Self::Sequence100 => {
                let steps = self.greetings().unwrap_or_default();
                are_greetings(&client.run(id, hello, steps).await?, steps)
            }
            Self::Fanout1000 => {
                client.run(id, fan_out, 1000).await? == (0..1000).map(|i| i * i).sum::<u64>()
            }
            Self::Bank => entities::run_transfer(client, id).await?,
            Self::Wordcount => entities::run_count(client, id).await?,
            Self::Waiting => {
                client.start(id, wait, Some(SystemTime::now() + DAY)).await.map(|_| true)?
            }
            _ => unreachable!("it is not a closed loop"),
        };
        if is_right { Ok(()) } else { Err(Error::new(format!("run {id} has a wrong result"))) }
    }
}

pub fn are_greetings(greetings: &[String], count: usize) -> bool {
    let greeted = greetings.iter().map(|text| text.strip_prefix("Hello ")?.strip_suffix('!'));
    greeted.eq(CITIES.into_iter().cycle().take(count).map(Some))
}

pub fn register(builder: EngineBuilder) -> EngineBuilder {
    builder.register(greet).register(hello).register(square).register(fan_out)
}

#[perdure::step]
async fn greet(city: String) -> Result<String> {
    Ok(format!("Hello {city}!"))
}

#[perdure::function]
async fn hello(cx: Context, steps: usize) -> Result<Vec<String>> {
    let mut greetings = Vec::with_capacity(steps);
    for city in CITIES.into_iter().cycle().take(steps) {
        greetings.push(cx.call(greet, city.into()).await?);
    }
    Ok(greetings)
}

#[perdure::step]
pub async fn square(i: u64) -> Result<u64> {
    Ok(i * i)
}

#[perdure::function]
async fn fan_out(cx: Context, width: u64) -> Result<u64> {
    let squares = cx.try_join_all((0..width).map(|i| cx.call(square, i))).await?;
    Ok(squares.into_iter().sum())
}
