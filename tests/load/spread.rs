//! `--config FILE` with no target.

use serde_json::Value;
use tollgate_test_support::redis::RedisServer;

use crate::command::{Load, SQLITE, load, number};

const COUNTING: [&str; 5] = ["--config", "a.toml", "--each", "incr hits", "--put"];

/// Resources `t0`, `t1` and so on, each with a Redis database of its own.
fn tenants(server: &RedisServer, count: usize, more: &str) -> Load {
    let port = server.port();
    let resources =
        (0..count).map(|n| format!("[resources.t{n}]\nurl = 'redis://127.0.0.1:{port}/{n}'\n"));
    Load::new().file("a.toml", resources.collect::<String>() + more)
}

fn hits(server: &RedisServer, tenant: usize) -> f64 {
    let hits = server.cli(&["-n", &tenant.to_string(), "get", "hits"]);
    hits.parse().unwrap()
}

fn resources(run: &Value) -> &[Value] {
    run["resources"].as_array().unwrap()
}

#[tokio::test]
async fn an_even_spread_gives_resources_of_any_type_the_same_share() {
    let server = RedisServer::start();
    let load = tenants(&server, 3, &format!("[resources.local]\nurl = '{SQLITE}'"));
    let ended = load.run(&[], "--config a.toml --requests 400").await;
    ended
        .exits(0)
        .prints("Pings on 4 resources of a.toml: 64 callers, spread evenly");
    let (_, table) = ended.stdout.split_once("\nresource ").unwrap();
    let rows: Vec<_> = table
        .lines()
        .skip(1)
        .take_while(|row| !row.is_empty())
        .collect();
    assert_eq!(rows.len(), 4);
    for (row, name) in rows.iter().zip(["t0", "t1", "t2", "local"]) {
        let cells: Vec<_> = row.split_whitespace().collect();
        assert_eq!(
            [cells[0], cells[1], cells[3], cells[4]],
            [name, "25.0%", "100", "0"]
        );
        assert!(row.chars().count() <= 80, "{row}");
    }
}

#[tokio::test]
async fn among_many_resources_a_share_has_more_decimals_and_the_table_is_cut_short() {
    let resources = (0..160).map(|n| format!("[resources.t{n}]\nurl = 'sqlite::memory:'\n"));
    let load = Load::new().file("a.toml", resources.collect::<String>());
    let ended = load.run(&[], "--config a.toml --requests 160").await;
    assert_eq!(ended.exits(0).stdout.matches(" 0.62% ").count(), 25);
    ended.prints("and 135 more, which --json and --html list");
}

#[tokio::test]
async fn connections_that_only_served_the_first_pings_do_not_lower_the_reuse_ratio() {
    let server = RedisServer::start();
    let load = tenants(
        &server,
        12,
        "[budgets.b]\nmax = 1\n[defaults]\nbudget = 'b'",
    );
    // At this skew all of them go to the first resource.
    let flags = "--config a.toml --skew 10 --requests 10 --concurrency 1 --json";
    let [run] = load.run(&[], flags).await.exits(0).runs();
    assert!(number(&run["connections_opened"]) >= 12.0, "{run}");
    assert!(number(&run["reuse_ratio"]) >= 0.8, "{run}");
}

#[tokio::test]
async fn skewed_shares_follow_the_order_of_the_file_and_are_what_the_server_counts() {
    let server = RedisServer::start();
    let load = tenants(&server, 3, "");
    let ended = load.run(&COUNTING, "--skew --requests 1100 --json").await;
    let [run] = ended.exits(0).runs();
    for (nth, expected) in [600.0, 300.0, 200.0].into_iter().enumerate() {
        let (resource, hits) = (&resources(&run)[nth], hits(&server, nth));
        assert_eq!(resource["name"], format!("t{nth}"));
        assert_eq!(number(&resource["requests"]), hits);
        assert_eq!(number(&resource["share"]), hits / 1100.0);
        assert!((hits - expected).abs() < 50.0, "{resource}");
    }
}

#[tokio::test]
async fn a_budget_holds_on_a_server_that_takes_no_more() {
    let server = RedisServer::builder().config("maxclients 3").start();
    let load = tenants(
        &server,
        8,
        "[budgets.db]\nmax = 3\n[defaults]\nbudget = 'db'",
    );
    let flags = "--requests 80 --hold 2ms --compare --json";
    let ended = load.run(&COUNTING, flags).await;
    for run in ended.exits(0).runs::<2>() {
        assert_eq!(run["connect_errors"], 0, "{run}");
        assert!(
            (1.0..=3.0).contains(&number(&run["peak_connections"])),
            "{run}"
        );
        let served = |one: &&Value| one["budget"] == "db" && one["requests"] == 10;
        assert_eq!(resources(&run).iter().filter(served).count(), 8, "{run}");
    }
    assert_eq!(server.info("rejected_connections").unwrap(), "0");

    let ended = load
        .run(&["t0"], "--config a.toml --requests 50 --hold 5ms")
        .await;
    ended
        .exits(0)
        .prints("at most 10 connections, a budget of 3")
        .hides("failed");
}

#[tokio::test]
async fn errors_are_put_down_to_their_resource() {
    let server = RedisServer::start();
    server.cli(&["-n", "1", "set", "hits", "no number"]);
    let ended = tenants(&server, 2, "")
        .run(&COUNTING, "--requests 10 --json")
        .await;
    let [run] = ended.exits(1).runs();
    assert!(
        resources(&run).iter().map(|one| &one["errors"]).eq(&[0, 5]),
        "{run}"
    );
}

#[tokio::test]
async fn reserved_connections_are_left_alone_unless_a_size_is_given() {
    let server = RedisServer::start();
    let load = tenants(&server, 1, "max = 3\nreserved = 2");
    let flags = "--config a.toml --requests 6 --hold 50ms";
    let ended = load.run(&[], flags).await;
    ended.exits(0).prints("at most 3 connections (2 reserved)");
    let [run] = load.run(&["--json"], flags).await.exits(0).runs();
    assert!(number(&run["seconds"]) >= 0.3, "one at a time: {run}");
    load.run(&["--max", "1"], flags)
        .await
        .exits(0)
        .hides("reserved");
    load.run(&["--sweep", "1,2"], flags).await.exits(0);
}

#[tokio::test]
async fn a_fault_anywhere_in_the_file_is_reported_before_any_server_is_reached() {
    let server = RedisServer::start();
    let received = || {
        number(
            &server
                .info("total_connections_received")
                .unwrap()
                .parse()
                .unwrap(),
        )
    };
    let before = received();
    for (more, flags, cause) in [
        (
            "url_env = 'UNSET'",
            "",
            "a.toml, line 5: b: the environment variable",
        ),
        ("url = 'sqlite:a?mode=x'", "", "a.toml, line 5: b: "),
        (
            "url = 'sqlite:a'",
            "--fault cut",
            "before b: `sqlite` has no TCP address",
        ),
    ] {
        let load = tenants(&server, 1, &format!("min = 2\n[resources.b]\n{more}"));
        load.run(&["--config", "a.toml"], flags)
            .await
            .exits(2)
            .tells(cause);
    }
    assert_eq!(received(), before + 1.0, "only the one that asks");
    let ended = tenants(&server, 0, "").run(&[], "--config a.toml").await;
    ended.exits(2).tells("a.toml has no [resources.NAME]");
}

#[tokio::test]
async fn no_flag_but_config_makes_the_bare_command_read_the_folders_settings() {
    for flags in ["--skew", "--each ping"] {
        load(&[], flags)
            .await
            .exits(2)
            .tells("name it with --config FILE");
    }
    let load = Load::new().file("tollgate.toml", "not even TOML");
    let ended = load
        .run(&[], "--sweep 1,2 --requests 5 --html a.html")
        .await;
    ended.exits(0).prints("temporary SQLite database");
    load.run(&[], "--fault cut")
        .await
        .exits(2)
        .tells("no TCP address");
    load.run(&[], "--config tollgate.toml")
        .await
        .exits(2)
        .tells("not valid TOML");
}
