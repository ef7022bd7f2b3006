//! `--sweep`.

use serde_json::{Value, json};
use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::redis::RedisServer;

use crate::command::{Ended, Load, SQLITE, load};

fn runs(ended: &Ended) -> Vec<Value> {
    ended.json()["runs"].as_array().unwrap().clone()
}

fn sizes(ended: &Ended) -> Value {
    runs(ended).iter().map(|run| run["max"].clone()).collect()
}

#[tokio::test]
async fn each_size_makes_the_whole_load_and_the_smallest_near_the_best_is_recommended() {
    let server = RedisServer::start();
    let flags = "--put --sweep 1,4..8 --concurrency 4 --requests 8 --hold 100ms --json";
    let ended = load(&[&server.url(), "incr hits"], flags).await;
    assert_eq!(sizes(ended.exits(0)), json!([1, 4, 6, 8]));
    assert_eq!(server.cli(&["get", "hits"]), "32");
    let runs = runs(&ended);
    assert_eq!(runs[0]["peak_connections"], 1);
    // Four callers cannot use more than four, whatever noise favours the larger sizes.
    let advice = json!({"recommended": 4, "best": 4, "interval": null, "bottleneck": "callers"});
    assert_eq!(ended.json()["sweep"], advice);
}

#[tokio::test]
async fn the_usual_sizes_end_at_the_callers_or_the_budget() {
    let settings = format!("[budgets.b]\nmax = 5\n[resources.db]\nurl = '{SQLITE}'\nbudget = 'b'");
    let load = Load::new().file("tollgate.toml", settings);
    let flags = "--sweep --concurrency 10 --requests 1 --json";
    assert_eq!(
        sizes(&load.run(&[SQLITE], flags).await),
        json!([1, 2, 3, 4, 6, 8, 10])
    );
    assert_eq!(
        sizes(&load.run(&["db"], flags).await),
        json!([1, 2, 3, 4, 5])
    );
}

#[tokio::test]
async fn a_sweep_that_ends_at_the_budget_does_not_suggest_a_larger_size() {
    let settings = format!("[budgets.b]\nmax = 1\n[resources.db]\nurl = '{SQLITE}'\nbudget = 'b'");
    let load = Load::new().file("tollgate.toml", settings);
    let ended = load.run(&["db"], "--sweep --requests 1").await;
    ended.exits(0).prints("Bottleneck: the budget.");
}

#[tokio::test]
async fn the_terminal_gets_bars_for_throughput_and_p99_and_the_gates_judge_the_recommended_size() {
    // With one connection the last request takes 2.4 s at least, which would miss the gate.
    let flags = "--sweep 1,12 --requests 12 --hold 200ms --max-p99 2300ms";
    let ended = load(&[SQLITE], flags).await;
    ended
        .exits(0)
        .prints("Recommended: max = 12, the smallest size within 5%");
    ended.prints("No larger size was measured");
    let bars = |size: &str| -> Vec<usize> {
        let row = ended
            .stdout
            .lines()
            .find(|line| line.starts_with(size))
            .unwrap();
        let bars = row
            .split(' ')
            .filter(|word| word.starts_with(|c| ('█'..='▏').contains(&c)));
        bars.map(|bar| bar.chars().count()).collect()
    };
    let (small, large) = (bars("1 "), bars("12 ◀"));
    assert!(
        small[0] < large[0] && small[1] > large[1],
        "{}",
        ended.stdout
    );
    assert!(ended.stdout.lines().all(|line| line.chars().count() <= 80));
}

#[tokio::test]
async fn no_size_is_recommended_when_every_request_fails() {
    let words = [SQLITE, "select * from missing"];
    let ended = load(&words, "--sweep 1,2 --requests 2").await;
    ended.exits(1).prints("No size is recommended").hides("◀");
}

#[tokio::test]
async fn ctrl_c_ends_a_sweep_and_the_run_that_it_cut_short_is_not_recommended() {
    let load = Load::new();
    let mut running = load.start(&[SQLITE], "--sweep 1,2 --duration 1m --rate 100 --json");
    running.line("size 1: ").await;
    let ended = running.ctrl_c().await;
    assert_eq!(sizes(ended.exits(0)), json!([1]));
    assert_eq!(ended.json()["sweep"]["recommended"], Value::Null);
}

#[tokio::test]
async fn at_a_set_rate_a_size_that_cannot_keep_up_is_not_recommended_though_it_meets_the_gates() {
    // Eight connections serve at most 80 a second, and no request waits as long as the gate allows.
    let flags = "--hold 100ms --rate 86 --sweep 8,24 --max-p99 5s --duration 2s --rounds 3 --json";
    let ended = load(&[SQLITE], flags).await;
    assert_eq!(ended.exits(0).json()["sweep"]["recommended"], 24);
    assert!(
        runs(&ended)
            .iter()
            .all(|run| run["not_started"] == 0 && run["requests"] == 3 * 172)
    );

    let ended = load(
        &[SQLITE],
        "--hold 100ms --rate 86 --sweep 4,6 --duration 1s --rounds 1",
    )
    .await;
    ended
        .exits(1)
        .prints("none kept up with --rate")
        .prints("Bottleneck: the pool");
}

#[tokio::test]
async fn a_hold_keeps_its_locks_and_a_sweep_names_them() {
    let server = PostgresServer::start();
    server.sql("create table hot as select 0 as n; grant all on hot to public");
    let words = [&server.url(), "update hot set n = n + 1"];
    let flags =
        "--put --hold 50ms --sweep 4,12 --concurrency 12 --duration 700ms --rounds 2 --json";
    let ended = load(&words, flags).await;
    let (sweep, runs) = (&ended.exits(0).json()["sweep"], runs(&ended));
    assert!(
        sweep["bottleneck"] == "locks" && sweep["interval"].is_array(),
        "{sweep}"
    );
    let figure = |key: &'static str| runs.iter().map(move |run| run[key].as_f64().unwrap());
    assert!(figure("per_second").all(|rate| rate <= 20.0), "{ended:?}");
    assert_eq!(
        figure("requests").sum::<f64>().to_string(),
        server.sql("select n from hot")
    );
}

#[tokio::test]
async fn a_faster_size_is_passed_over_only_for_a_gate_that_is_set_and_the_report_says_so() {
    let server = RedisServer::start();
    for (gate, status, recommended, bottleneck) in
        [("", 1, 12, "callers"), ("--max-errors 0", 0, 1, "gates")]
    {
        // The last request of the larger size overflows it.
        server.cli(&["set", "hits", &(i64::MAX - 23).to_string()]);
        let flags =
            format!("--put --hold 200ms --sweep 1,12 --concurrency 12 --requests 12 --json {gate}");
        let sweep = &load(&[&server.url(), "incr hits"], &flags)
            .await
            .exits(status)
            .json()["sweep"];
        assert!(
            sweep["recommended"] == recommended && sweep["bottleneck"] == bottleneck,
            "{sweep}"
        );
    }
}
