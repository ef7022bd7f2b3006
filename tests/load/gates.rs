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
    let ended = load(&words, "--requests 5 --max-errors 5").await;
    ended
        .exits(1)
        .tells("no request succeeded")
        .hides("--max-errors is");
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

#[tokio::test]
async fn errors_may_be_allowed_as_a_share() {
    let server = RedisServer::start();
    for (limit, status) in [("10%", 0), ("9.9%", 1), ("2", 0), ("1", 1)] {
        server.cli(&["set", "hits", &(i64::MAX - 18).to_string()]);
        let flags = format!("--put --requests 20 --max-errors {limit}");
        load(&[&server.url(), "incr hits"], &flags)
            .await
            .exits(status);
    }
    load(&[SQLITE], "--max-errors 101%")
        .await
        .exits(2)
        .tells("such as 0.5%");
}

#[tokio::test]
async fn a_gated_run_that_is_cut_short_fails() {
    let load = Load::new();
    let mut running = load.start(&[SQLITE], "--duration 1m --rate 100 --max-p99 1h");
    running.line("pooled: ").await;
    running
        .ctrl_c()
        .await
        .exits(1)
        .tells("gate missed: the run was cut short");
}

#[tokio::test]
async fn a_run_fails_if_it_is_worse_than_its_baseline() {
    let flags = |hold| format!("--requests 2 --concurrency 2 --hold {hold}");
    let measure = async |hold| load(&[SQLITE], &(flags(hold) + " --json")).await.stdout;
    let mut slow = serde_json::from_str::<serde_json::Value>(&measure("1ms").await).unwrap();
    slow["runs"][0]["per_second"] = json!(0.01);
    slow["runs"][0]["latency_ms"] = json!({"p50": 60_000, "p99": 60_000});
    let mut fast = slow.clone();
    fast["runs"][0]["per_second"] = json!(100);
    fast["runs"][0]["latency_ms"] = json!({"p50": 20, "p99": 20});
    let mut noisy = fast.clone();
    noisy["runs"][0]["noise"] = json!({"per_second": 1e4, "p50": 1e4, "p99": 1e4});
    fast["runs"][0].as_object_mut().unwrap().remove("noise");
    let load = (Load::new()
        .file("slow", slow.to_string())
        .file("fast", fast.to_string()))
    .file("noisy", noisy.to_string())
    .file("text", "Pings on sqlite");
    let against = async |file| {
        load.run(&[SQLITE], &format!("{} --baseline {file}", flags("30ms")))
            .await
    };
    against("slow").await.exits(0);
    against("noisy").await.exits(0);
    let ended = against("fast").await;
    ended
        .exits(1)
        .tells("the baseline's 100 a second")
        .tells("p99 was");
    against("text")
        .await
        .exits(2)
        .tells("not a report of `tollgate load --json`");
    let ended = load.run(&[SQLITE], "--requests 1 --baseline fast").await;
    ended
        .exits(2)
        .tells("made with pings on sqlite, --concurrency 2, and this run has pings on sqlite, --concurrency 64");
}
