//! The exit status that gates a CI job.

use serde_json::json;
use tollgate_test_support::redis::RedisServer;

use crate::command::{Load, SQLITE, load};

#[tokio::test]
async fn one_error_more_than_allowed_fails_the_run() {
    let words = [SQLITE, "select * from missing"];
    let ended = load(&words, "--requests 1").await;
    ended
        .exits(1)
        .tells("1 request failed, and --max-errors is 0");
    load(&words, "--requests 5 --max-errors 5").await.exits(0);
    load(&words, "--requests 6 --max-errors 5").await.exits(1);
}

#[tokio::test]
async fn each_missed_gate_is_named_and_the_report_is_still_printed() {
    let slow = "--requests 2 --max 1 --hold 20ms --json";
    for (gates, missed) in [
        ("--max-p99 1h --min-rate 0.001", &[][..]),
        ("--max-p99 19ms", &["--max-p99 is 19ms"]),
        ("--min-rate 51", &["--min-rate is 51"]),
        ("--max-p99 19ms --min-rate 51", &["--max-p99", "--min-rate"]),
    ] {
        let ended = load(&[SQLITE], &format!("{slow} {gates}")).await;
        let [run] = ended.exits((!missed.is_empty()).into()).runs();
        assert_eq!(run["requests"], 2);
        assert_eq!(ended.stderr.matches("gate missed").count(), missed.len());
        for (nth, gate) in missed.iter().enumerate() {
            ended.tells(gate);
            assert!(ended.json()["gates_missed"][nth].to_string().contains(gate));
        }
    }
}

#[tokio::test]
async fn failing_fast_passes_no_gate_on_speed() {
    for gate in ["--max-p99 1h", "--min-rate 0.001"] {
        let flags = format!("--requests 5 --max-errors 5 {gate}");
        let ended = load(&[SQLITE, "select * from missing"], &flags).await;
        ended.exits(1).tells("gate missed");
    }
}

#[tokio::test]
async fn the_unpooled_run_is_not_gated() {
    let server = RedisServer::start();
    // The counter overflows just as the pooled run has ended.
    server.cli(&["set", "hits", &(i64::MAX - 3).to_string()]);
    let flags = "--put --requests 3 --concurrency 1 --compare --json";
    let ended = Load::new().run(&[&server.url(), "incr hits"], flags).await;
    let errors = ended.exits(0).runs::<2>().map(|run| run["errors"].clone());
    assert_eq!(errors, [0, 3]);
    assert_eq!(ended.json()["gates_missed"], json!([]));
}
