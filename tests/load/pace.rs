//! When requests start, and what their latency includes. A slow machine only lengthens a time, so
//! every bound here is a lower one.

use tollgate_test_support::redis::RedisServer;

use crate::command::{SQLITE, load, number};

#[tokio::test]
async fn a_hold_keeps_the_connection_from_other_callers() {
    let flags = "--requests 10 --max 2 --hold 100ms --json";
    let cases: [&[&str]; 3] = [
        &[SQLITE],
        &[SQLITE, "select 1"],
        &[SQLITE, "create table if not exists t (n)", "--put"],
    ];
    for words in cases {
        let [run] = load(words, flags).await.exits(0).runs();
        assert!(number(&run["seconds"]) >= 0.5, "{words:?}: {run}");
        assert!(number(&run["latency_ms"]["p50"]) >= 100.0, "{run}");
    }
}

#[tokio::test]
async fn a_rate_spaces_the_requests_out() {
    let ended = load(&[SQLITE], "--rate 100 --requests 50 --json").await;
    let [run] = ended.exits(0).runs();
    assert_eq!(run["requests"], 50);
    assert!(number(&run["per_second"]) <= 100.0, "{run}");
    assert!(number(&run["latency_ms"]["p50"]) > 0.0, "{run}");
}

#[tokio::test]
async fn latency_counts_from_the_intended_start() {
    // The last is meant to start at 19 ms, and cannot end before 20 holds have passed.
    let flags = "--rate 1000 --requests 20 --concurrency 1 --hold 200ms --json";
    let ended = load(&[SQLITE], flags).await;
    let [run] = ended.exits(1).tells("behind its rate").runs();
    assert!(number(&run["latency_ms"]["max"]) >= 3981.0, "{run}");
    assert!(number(&run["latency_ms"]["p50"]) >= 1991.0, "{run}");
}

#[tokio::test]
async fn requests_that_a_run_fell_too_far_behind_to_start_fail_it() {
    for (rate, due) in [("1000", 300.0), ("1000000000", 3e8)] {
        let flags = format!("--rate {rate} --duration 300ms --concurrency 1 --hold 50ms --json");
        let ended = load(&[SQLITE], &flags).await;
        let [run] = ended
            .exits(1)
            .tells("fell behind --rate")
            .tells("% of the requests never started")
            .runs();
        assert!(number(&run["requests"]) <= 7.0, "{run}");
        assert_eq!(number(&run["requests"]) + number(&run["not_started"]), due);
    }
}

#[tokio::test]
async fn a_timed_run_lasts_its_duration_and_counts_what_the_server_did() {
    let server = RedisServer::start();
    let ended = load(
        &[&server.url(), "incr hits"],
        "--put --duration 500ms --json",
    )
    .await;
    let [run] = ended.exits(0).runs();
    assert!(number(&run["seconds"]) >= 0.5, "{run}");
    assert_eq!(run["requests"].to_string(), server.cli(&["get", "hits"]));
}

#[tokio::test]
async fn stages_set_the_rate_or_the_callers_in_turn() {
    let flags = "--stage 400ms:0..100/s --stage 200ms:0/s --stage 300ms:100/s --json";
    let [run] = load(&[SQLITE], flags).await.exits(0).runs();
    let stages = run["stages"].as_array().unwrap();
    let [first, second, third] = [0, 1, 2].map(|nth| number(&stages[nth]["requests"]));
    assert!(
        first + second <= 20.0 && first + second + third == 50.0,
        "{run}"
    );
    assert_eq!(stages[0]["name"], "400ms:0..100/s");

    let flags = "--stage 500ms:1 --stage 200ms:0 --stage 1s:6 --hold 100ms --json";
    let [run] = load(&[SQLITE], flags).await.exits(0).runs();
    let [one, none, six] = [0, 1, 2].map(|nth| number(&run["stages"][nth]["requests"]));
    assert!(one + none <= 5.0 && (6.0..=65.0).contains(&six), "{run}");

    let ended = load(&[SQLITE], "--stage 1s:5 --stage 1s:5/s").await;
    ended
        .exits(2)
        .tells("every --stage must give callers, or every one a rate");
    load(&[SQLITE], "--stage 5")
        .await
        .exits(2)
        .tells("such as 30s:64");
}

#[tokio::test]
async fn waiting_is_told_from_holding() {
    let flags = "--requests 12 --concurrency 6 --max 1 --hold 50ms --json";
    for words in [&[SQLITE][..], &[SQLITE, "select 1"]] {
        let [run] = load(words, flags).await.exits(0).runs();
        let [wait, hold] = ["waiting_ms", "holding_ms"].map(|key| number(&run[key]["p50"]));
        assert!(hold >= 50.0 && wait >= 200.0 && wait > hold, "{run}");
    }
}
