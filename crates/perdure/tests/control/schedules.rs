//! Cron and interval schedules.

use std::time::{Duration, SystemTime};

use perdure::Stage::{Cancelled, Completed, Running};
use perdure::{CatchUp, Client, Context, ErrorKind, Filter, Overlap, Result, Schedule, Stage};

use crate::clock::*;
use crate::support::*;
use crate::with;

const NIGHT: &str = "2030-01-01T00:30";

fn utc(time: &str) -> SystemTime {
    format!("{time}:00Z").parse::<jiff::Timestamp>().unwrap().try_into().unwrap()
}

fn hourly() -> Schedule {
    Schedule::cron("0 * * * *", "UTC")
}

async fn scheduled(now: &str, schedule: Schedule, length: Duration) -> TestEngine {
    let engine = skipping(with!());
    engine.set_clock(utc(now)).await.unwrap();
    engine.schedule("s", schedule, nap, length).await.unwrap();
    engine
}

/// Each run's time, to the minute, and its stage.
async fn runs(engine: &Client) -> Vec<(String, Stage)> {
    let page = engine.list(&Filter::new().tag("schedule:s")).await.unwrap();
    let mut runs: Vec<_> = page.runs.iter().map(|run| (run.id[2..18].into(), run.stage)).collect();
    runs.sort();
    runs
}

async fn times(engine: &Client) -> Vec<String> {
    runs(engine).await.into_iter().map(|(time, _)| time).collect()
}

async fn hours_of_runs(engine: &Client) -> Vec<u8> {
    times(engine).await.iter().map(|time| time[11..13].parse().unwrap()).collect()
}

#[tokio::test]
async fn a_run_is_named_after_its_time_and_the_status_tells_of_the_next() {
    #[perdure::function]
    async fn report(cx: Context) -> Result<Option<SystemTime>> {
        Ok(cx.scheduled_for())
    }
    let engine = skipping(with!(report));
    engine.set_clock(utc(NIGHT)).await.unwrap();
    engine.schedule("s", Schedule::cron("0 9 * * *", "Asia/Kolkata"), report, ()).await.unwrap();
    engine.advance(DAY).await.unwrap();
    let due = Some(utc("2030-01-01T03:30"));
    let run = engine.attach::<Option<SystemTime>>("s@2030-01-01T03:30:00Z").await.unwrap();
    assert_eq!(run.result().await.unwrap(), due);
    let status = engine.schedule_status("s").await.unwrap();
    assert_eq!((status.last, status.next), (due, Some(utc("2030-01-02T03:30"))));
    assert_eq!((&*status.function, status.started, status.running), ("report", 1, None));
    assert_eq!(engine.count(&Filter::new()).await.unwrap(), 1, "a schedule is not a run");
}

#[tokio::test]
async fn an_interval_keeps_its_phase_when_it_is_set_again_at_each_start() {
    let mut engine = scheduled(NIGHT, Schedule::every(3 * HOUR), MINUTE).await;
    for _ in 0..5 {
        engine.restart(Duration::ZERO).unwrap();
        engine.schedule("s", Schedule::every(3 * HOUR), nap, MINUTE).await.unwrap();
        engine.advance(2 * HOUR).await.unwrap();
    }
    assert_eq!(hours_of_runs(&engine).await, [3, 6, 9]);
}

#[tokio::test]
async fn each_overlap_policy_does_as_it_says() {
    for (overlap, expected, skipped_and_queued) in [
        (Overlap::Skip, &[(1, Completed), (4, Running)][..], (2, 0)),
        (Overlap::Queue, &[(1, Completed), (2, Running)], (0, 2)),
        (Overlap::Replace, &[(1, Cancelled), (2, Cancelled), (3, Cancelled), (4, Running)], (0, 0)),
        (Overlap::Allow, &[(1, Completed), (2, Running), (3, Running), (4, Running)], (0, 0)),
    ] {
        let mut engine = scheduled(NIGHT, hourly().overlap(overlap), 140 * MINUTE).await;
        engine.advance(2 * HOUR).await.unwrap();
        engine.restart(Duration::ZERO).unwrap();
        engine.advance(100 * MINUTE).await.unwrap();
        let stages = runs(&engine).await.into_iter().map(|(_, stage)| stage);
        let found: Vec<_> = hours_of_runs(&engine).await.into_iter().zip(stages).collect();
        assert_eq!(found, expected, "{overlap:?}");
        let status = engine.schedule_status("s").await.unwrap();
        assert_eq!((status.skipped, status.queued), skipped_and_queued, "{overlap:?}");
    }
}

#[tokio::test]
async fn each_catch_up_policy_does_as_it_says() {
    for (catch_up, expected) in
        [(CatchUp::Skip, &[5][..]), (CatchUp::Latest, &[4, 5]), (CatchUp::All, &[1, 2, 3, 4, 5])]
    {
        let mut engine = scheduled(NIGHT, hourly().catch_up(catch_up), MINUTE).await;
        engine.restart(4 * HOUR).unwrap();
        engine.advance(HOUR).await.unwrap();
        assert_eq!(hours_of_runs(&engine).await, expected, "{catch_up:?}");
    }
}

#[tokio::test]
async fn a_schedule_is_paused_resumed_changed_and_deleted() {
    let mut engine = scheduled(NIGHT, hourly().catch_up(CatchUp::All), MINUTE).await;
    engine.advance(HOUR).await.unwrap();
    engine.pause_schedule("s").await.unwrap();
    engine.restart(HOUR).unwrap();
    engine.advance(HOUR).await.unwrap();
    let status = engine.schedule_status("s").await.unwrap();
    assert!(status.is_paused && status.next.is_none());
    engine.resume_schedule("s").await.unwrap();
    engine.advance(HOUR).await.unwrap();
    engine.schedule("s", Schedule::cron("0 7 * * *", "UTC"), nap, 2 * HOUR).await.unwrap();
    engine.advance(3 * HOUR).await.unwrap();
    assert_eq!(engine.schedules().await.unwrap(), ["s"]);
    engine.delete_schedule("s").await.unwrap();
    assert_eq!(runs(&engine).await[2].1, Running);
    engine.advance(3 * DAY).await.unwrap();
    assert_eq!(hours_of_runs(&engine).await, [1, 4, 7]);
    assert_eq!(runs(&engine).await[2].1, Completed);
    assert_error(engine.schedule_status("s").await, ErrorKind::NotFound, &["schedule", "\"s\""]);
    assert_error(engine.pause_schedule("s").await, ErrorKind::NotFound, &["schedule", "\"s\""]);
    assert!(engine.schedules().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_schedule_goes_on_after_its_run_is_terminated_and_purged() {
    let engine = scheduled(NIGHT, hourly(), DAY).await;
    engine.advance(HOUR).await.unwrap();
    let id = engine.schedule_status("s").await.unwrap().running.unwrap();
    engine.terminate(&id, "stuck").await.unwrap();
    settle(&engine).await;
    engine.purge(&id).await.unwrap();
    engine.advance(HOUR).await.unwrap();
    assert_eq!(hours_of_runs(&engine).await, [2]);
}

#[tokio::test]
async fn a_schedule_that_is_made_anew_does_not_take_an_old_runs_end_for_its_own() {
    let engine = scheduled(NIGHT, hourly(), 90 * MINUTE).await;
    engine.advance(HOUR).await.unwrap();
    engine.delete_schedule("s").await.unwrap();
    engine.schedule("s", hourly(), nap, DAY).await.unwrap();
    engine.advance(4 * HOUR).await.unwrap();
    assert_eq!(hours_of_runs(&engine).await, [1, 2]);
}

#[tokio::test]
async fn a_bad_schedule_is_refused_and_leaves_the_old_one() {
    let engine = scheduled(NIGHT, hourly(), MINUTE).await;
    for (bad, parts) in [
        (Schedule::cron("61 * * * *", "UTC"), ["61 * * * *", "not a cron line"]),
        (Schedule::cron("daily", "UTC"), ["daily", "not a cron line"]),
        (Schedule::cron("0 0 30 2 *", "UTC"), ["0 0 30 2 *", "never due"]),
        (Schedule::cron("0 * * * *", "Europe/Berlim"), ["Berlim", "not a time zone"]),
        (Schedule::every(Duration::ZERO), ["interval", "at least 1 ms"]),
    ] {
        for id in ["s", "new"] {
            let refused = engine.schedule(id, bad.clone(), nap, MINUTE).await;
            assert_error(refused, ErrorKind::Invalid, &parts);
        }
    }
    assert_eq!(engine.schedules().await.unwrap(), ["s"]);
    assert_eq!(engine.schedule_status("s").await.unwrap().schedule, hourly());
}

/// An engine that is up, and one that was down, agree.
async fn assert_three_nights_in_berlin(from: &str, expected: [&str; 3]) {
    for downtime in [Duration::ZERO, 3 * DAY] {
        let schedule = Schedule::cron("30 2 * * *", "Europe/Berlin").catch_up(CatchUp::All);
        let mut engine = scheduled(from, schedule, MINUTE).await;
        engine.restart(downtime).unwrap();
        engine.advance(3 * DAY + HOUR - downtime).await.unwrap();
        assert_eq!(times(&engine).await, expected, "down for {downtime:?}");
    }
}

#[tokio::test]
async fn a_time_that_is_skipped_in_spring_runs_when_the_clocks_go_forward() {
    let expected = ["2030-03-30T01:30", "2030-03-31T01:00", "2030-04-01T00:30"];
    assert_three_nights_in_berlin("2030-03-29T12:00", expected).await;
}

#[tokio::test]
async fn a_time_that_happens_twice_in_autumn_runs_the_first_time() {
    let expected = ["2030-10-26T00:30", "2030-10-27T00:30", "2030-10-28T01:30"];
    assert_three_nights_in_berlin("2030-10-25T12:00", expected).await;
}

#[tokio::test]
async fn an_hourly_line_runs_each_real_hour_through_both_changes() {
    for night in ["2030-03-30T23:30", "2030-10-26T23:30"] {
        let engine = scheduled(night, Schedule::cron("0 * * * *", "Europe/Berlin"), MINUTE).await;
        engine.advance(4 * HOUR).await.unwrap();
        assert_eq!(hours_of_runs(&engine).await, [0, 1, 2, 3], "{night}");
    }
}

#[tokio::test]
async fn a_time_does_not_run_twice_when_the_clock_steps_back_an_hour() {
    let engine = scheduled(NIGHT, hourly(), MINUTE).await;
    engine.advance(HOUR).await.unwrap();
    engine.set_clock(engine.now() - HOUR).await.unwrap();
    engine.advance(2 * HOUR).await.unwrap();
    assert_eq!(hours_of_runs(&engine).await, [1, 2]);
}

#[tokio::test]
async fn a_schedule_goes_on_after_the_clock_leapt_a_year_and_was_corrected() {
    for restarts in ["never", "before the correction", "after it"] {
        let mut engine = scheduled(NIGHT, hourly(), Duration::ZERO).await;
        engine.set_clock(utc(NIGHT) + YEAR).await.unwrap();
        if restarts == "before the correction" {
            engine.checkpoint().await.unwrap();
            engine.restart(Duration::ZERO).unwrap();
        }
        engine.set_clock(utc(NIGHT)).await.unwrap();
        if restarts == "after it" {
            engine.restart(Duration::ZERO).unwrap();
        }
        engine.advance(2 * HOUR).await.unwrap();
        let expected = ["2030-01-01T01:00", "2030-01-01T02:00", "2031-01-01T00:00"];
        assert_eq!(times(&engine).await, expected, "restarts {restarts}");
    }
}
