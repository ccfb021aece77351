//! Transfers between locked accounts, in real processes that are killed with SIGKILL.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use futures_util::{StreamExt, stream};
use perdure::{Engine, Filter, Result, Stage};

use crate::accounts::{Account, transfer};
use crate::support::*;
use crate::with;

const ACCOUNTS: u64 = 8;

async fn open(directory: &Path) -> Result<Engine> {
    let builder = with!(transfer, echo).entity::<Account>().checkpoint_bytes(64 << 10);
    builder.open(directory.join("store")).await
}

/// A run that is under way at several kills in a row may be taken for their cause.
async fn resume_parked(engine: &Engine) {
    for run in engine.list(&Filter::new().stage(Stage::Parked)).await.unwrap().runs {
        engine.resume(run.id).await.unwrap();
    }
}

async fn transfer_until_killed(directory: &Path) -> Result<()> {
    let engine = open(directory).await?;
    resume_parked(&engine).await;
    let done = File::options().create(true).append(true).open(directory.join("done"))?;
    let one = async |id: u64| {
        let from = fastrand::u64(..ACCOUNTS);
        let input = (from, (from + fastrand::u64(1..ACCOUNTS)) % ACCOUNTS, fastrand::i64(1..100));
        engine.run(id.to_string(), transfer, input).await.unwrap();
        (&done).write_all(b".").unwrap();
    };
    let ids = stream::iter(fastrand::u64(..1 << 60)..).take_until(tokio::time::sleep(PATIENCE));
    ids.for_each_concurrent(30, one).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn kills_under_load_conserve_the_total_and_leave_no_lock() -> Result<()> {
    if let Some(directory) = as_child() {
        return transfer_until_killed(&directory).await;
    }
    let directory = tempfile::tempdir()?;
    let done = || fs::metadata(directory.path().join("done")).map_or(0, |file| file.len());
    for _ in 0..6 {
        let (before, mut child) = (done(), spawn_child(directory.path()));
        until("transfers", async || {
            assert_eq!(child.0.try_wait().unwrap(), None, "the child ended by itself");
            done() > before + 80
        })
        .await;
    }

    let engine = open(directory.path()).await?;
    let count = async |filter| engine.count(&filter).await.unwrap();
    let runs = count(Filter::new()).await;
    assert!(runs > done(), "the kills hit no work");
    until("every transfer", async || {
        resume_parked(&engine).await;
        count(Filter::new().stage(Stage::Completed)).await == runs
    })
    .await;
    let (mut total, mut writes) = (0, 0);
    for number in 0..ACCOUNTS {
        let status = engine.entity_status(&Account::entity(number.to_string())).await?;
        assert_eq!((status.holder, status.backlog), (None, 0));
        let account = status.state.unwrap();
        (total, writes) = (total + account.balance, writes + account.writes);
    }
    assert_eq!((total, writes), (0, 2 * runs));
    Ok(())
}
