//! An agent loop: take a question, ask a model what to do, call the tool that it picks, and go on
//! until it is done. Every reply is in the journal, so a restart does not ask for it again.
//!
//! There is no language model here. The "model" is a plain local function that follows the Collatz
//! rule, and a question is a number to bring down to 1.
//!
//! Run `cargo run --example agent -- ./data`, and type one number a line: 837799 takes over a
//! thousand calls. Kill it and run it again, and the conversation goes on. The end of input ends it.

use std::num::NonZeroU32;

use perdure::{Context, Engine, Result};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
enum Tool {
    Halve(u64),
    TripleAndAddOne(u64),
}

/// Stands in for a model: picks the next tool, or none when it is done.
fn model(number: u64) -> Option<Tool> {
    match number {
        1 => None,
        _ if number.is_multiple_of(2) => Some(Tool::Halve(number)),
        _ => Some(Tool::TripleAndAddOne(number)),
    }
}

fn apply(tool: Tool) -> u64 {
    match tool {
        Tool::Halve(number) => number / 2,
        Tool::TripleAndAddOne(number) => 3 * number + 1,
    }
}

/// Returns each question with the number of tools that it took.
#[perdure::function]
async fn converse(cx: Context) -> Result<Vec<(u64, usize)>> {
    let mut transcript = Vec::new();
    // Questions that come while it is busy wait in order.
    while let Some(question) = cx.signal::<Option<u64>>("question").await? {
        let (mut number, mut tools) = (question, 0);
        while let Some(tool) = cx.call(ask_model, number).await? {
            number = cx.call(use_tool, tool).await?;
            tools += 1;
            if tools % 100 == 0 {
                cx.publish(format!("thinking about {question}: {tools} tools so far"));
            }
        }
        cx.call(say, format!("{question} reaches 1 after {tools} tools")).await?;
        transcript.push((question, tools));
    }
    Ok(transcript)
}

#[perdure::step]
async fn ask_model(number: u64) -> Result<Option<Tool>> {
    Ok(model(number))
}

#[perdure::step]
async fn use_tool(tool: Tool) -> Result<u64> {
    Ok(apply(tool))
}

#[perdure::step]
async fn say(line: String) -> Result<()> {
    println!("{line}");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = std::env::args_os().nth(1).unwrap_or("data".into());
    let builder = Engine::builder().register(converse).register(ask_model).register(use_tool);
    let engine = builder.register(say).open(directory).await?;
    let run = engine.start("conversation", converse, ()).await?;

    let mut progress = run.follow::<String>();
    tokio::spawn(async move {
        while let Ok(Some(line)) = progress.next().await {
            eprintln!("{line}");
        }
    });

    // This blocks only the main thread. Steps and the task above run on the runtime's others.
    for line in std::io::stdin().lines() {
        let line = line?;
        match line.trim().parse::<NonZeroU32>() {
            Ok(question) => run.signal("question", Some(question)).await?,
            Err(_) => eprintln!("{line:?} is not a number from 1 to {}", u32::MAX),
        }
    }
    run.signal("question", None::<u64>).request_id("end").await?;

    let transcript = run.result().await?;
    for &(question, tools) in &transcript {
        let numbers = std::iter::successors(Some(question), |&number| model(number).map(apply));
        assert_eq!(tools, numbers.count() - 1);
    }
    println!(
        "questions: {}, calls in the journal: {}",
        transcript.len(),
        run.status().await?.calls
    );
    engine.purge(run.id()).await?; // so that the next start is a new conversation
    engine.shutdown().await
}
