//! The bare command, and what the reports hold.

use tollgate_test_support::redis::RedisServer;

use crate::command::{Ended, Load, SQLITE, load, number};

fn row<'a>(ended: &'a Ended, name: &str) -> Vec<&'a str> {
    let mut lines = ended.stdout.lines();
    let cells = lines.find_map(|line| line.strip_prefix(name));
    cells.expect(name).split_whitespace().collect()
}

#[tokio::test]
async fn the_bare_command_compares_on_a_temporary_database_and_leaves_nothing() {
    let load = Load::new();
    let ended = load.run(&[], "").await;
    ended.exits(0).tells("pooled: ").tells("unpooled: ");
    ended.prints("Pings on a temporary SQLite database: 64 callers, at most 10 connections");
    ended.prints("Pooling gave ");
    assert_eq!(row(&ended, "errors"), ["0", "0"]);
    assert!(ended.stdout.lines().all(|line| line.chars().count() <= 80));
    assert_eq!(load.folder().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_settings_file_in_the_folder_never_turns_the_bare_command_on_a_server() {
    let redis = RedisServer::start();
    let received = || -> u64 {
        let count = redis.info("total_connections_received");
        count.unwrap().parse().unwrap()
    };
    let resource = |name| format!("[resources.{name}]\nurl = '{}'\nmin = 2\n", redis.url());
    let settings = resource("load") + &resource("default") + "[defaults]\nmax = 3";
    let before = received();
    for settings in [&settings, "not even TOML"] {
        let load = Load::new().file("tollgate.toml", settings);
        let ended = load.run(&[], "--requests 50").await;
        ended.exits(0).prints("temporary SQLite database");
        ended.prints("at most 10 connections");
    }
    assert_eq!(received(), before + 1, "only the one that asks");
}

#[tokio::test]
async fn json_has_each_run_with_figures_that_agree() {
    let ended = load(&[], "--requests 200 --max 4 --json").await;
    let [pooled, unpooled] = ended.exits(0).runs();
    for (run, mode) in [(&pooled, "pooled"), (&unpooled, "unpooled")] {
        assert_eq!(run["mode"], mode);
        assert_eq!(run["requests"], 200);
        assert_eq!(run["errors"], 0);
        assert_eq!(run["interrupted"], false);
        let made = number(&run["per_second"]) * number(&run["seconds"]);
        assert!((made - 200.0).abs() < 1e-6, "{run}");
        let latencies = ["p50", "p99", "p999", "max"].map(|p| number(&run["latency_ms"][p]));
        assert!(latencies[0] > 0.0 && latencies.is_sorted(), "{run}");
        assert!(latencies[3] <= number(&run["seconds"]) * 1000.0, "{run}");
        assert!((1.0..=4.0).contains(&number(&run["peak_connections"])));
        let reused = 200.0 - number(&run["connections_opened"]);
        assert_eq!(number(&run["reuse_ratio"]), reused / 200.0);
    }
    assert_eq!(pooled["connections_opened"], pooled["peak_connections"]);
    assert_eq!(unpooled["connections_opened"], 200);
}

#[tokio::test]
async fn the_table_and_histogram_account_for_every_request() {
    let flags = "--requests 1000 --concurrency 20 --max 20 --hold 2ms";
    let ended = load(&[SQLITE, "select 1"], flags).await;
    ended.exits(0).hides("unpooled");
    ended.prints("Gets on sqlite: 20 callers, at most 20 connections, each held for 2ms");
    assert_eq!(row(&ended, "requests"), ["1,000"]);
    assert_eq!(
        row(&ended, "connections opened"),
        row(&ended, "peak connections")
    );

    let (_, histogram) = ended.stdout.split_once("latency up to").unwrap();
    let shares = (histogram.split_whitespace()).filter_map(|word| word.strip_suffix('%'));
    let total: f64 = shares.map(|share| share.parse::<f64>().unwrap()).sum();
    assert!((total - 100.0).abs() < 1e-6, "{histogram}");
    assert!(histogram.contains('█'), "{histogram}");
    assert!(
        !histogram.contains("µs") && !histogram.contains(" 1 ms"),
        "{histogram}"
    );
}

#[tokio::test]
async fn errors_are_counted_by_kind_with_an_example_of_each() {
    let settings = format!("[resources.db]\nurl = '{SQLITE}'\nrequest_timeout = '2s'");
    let load = Load::new().file("tollgate.toml", settings);
    let load = load.file("args", r#"[1, "{"] [1, "{}"] [1, "["] [1e18, "{}"]"#);
    let query = "with recursive n(i) as (select 1 union all select i + 1 from n where i < ?1) \
                 select count(*), json(?2) from n";
    let flags = "--args-from args --requests 4 --concurrency 1";
    let ended = load.run(&["db", query], flags).await;
    ended.exits(1).prints("Gets on db (sqlite)");
    assert_eq!(row(&ended, "errors"), ["3"]);
    ended
        .prints("timeout: 1, such as")
        .prints("no progress for 2s");
    ended.prints("request: 2, such as").prints("malformed JSON");
}

#[tokio::test]
async fn an_error_at_the_end_of_a_long_reply_is_counted() {
    let query = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 20000) \
                 select json(iif(i < 20000, i, '{')) from n";
    let ended = load(&[SQLITE, query], "--requests 2 --json").await;
    let [run] = ended.exits(1).runs();
    assert_eq!(run["errors_by_kind"]["request"]["count"], 2);
    assert_eq!(run["per_second"], 0.0);
}

#[tokio::test]
async fn control_characters_in_an_error_never_reach_the_terminal() {
    let ended = load(&[SQLITE, "select * from \"a\x1b[2Jb\""], "--requests 1").await;
    ended.exits(1).prints("no such table").hides("\x1b");
}
