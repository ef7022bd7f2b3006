//! The figures against the servers' own, and servers that fail.

use tokio::net::TcpSocket;
use tollgate_test_support::Relay;
use tollgate_test_support::postgres::{self, PostgresServer};
use tollgate_test_support::redis::RedisServer;

use crate::command::{Ended, Load, SQLITE, load, number};

/// Runs that end by a count, by the clock and on a schedule.
const LOADS: [&str; 3] = [
    "--requests 30 --max 4 --compare --json",
    "--duration 200ms --warmup 100ms --concurrency 8 --max 4 --compare --json",
    "--duration 200ms --rate 50 --compare --json",
];

fn opened(ended: &Ended) -> usize {
    let runs = ended.exits(0).runs::<2>();
    let opened = runs.iter().map(|run| number(&run["connections_opened"]));
    opened.sum::<f64>() as usize
}

#[tokio::test]
async fn connections_opened_is_what_postgres_counts() {
    let server = PostgresServer::builder()
        .config("log_connections = on")
        .start();
    let sessions = || server.log().matches("authorized: user=app").count();
    for flags in LOADS {
        let before = sessions();
        let ended = load(&[&server.url()], flags).await;
        ended.hides(postgres::PASSWORD);
        assert_eq!(opened(&ended), sessions() - before, "{flags}");
    }
}

#[tokio::test]
async fn a_comparison_has_a_third_run_when_requests_share_connections() {
    let server = RedisServer::start();
    let words = [&server.url(), "incr hits"];
    let ended = load(&words, "--put --requests 500 --compare --json").await;
    let runs = ended.exits(0).runs::<3>();
    let shares = runs
        .each_ref()
        .map(|run| (run["mode"].as_str().unwrap(), run["requests_shared"] != 0));
    assert_eq!(
        shares,
        [("pooled", false), ("unpooled", false), ("shared", true)]
    );
    assert_eq!(server.cli(&["get", "hits"]), "1500");
    let ended = load(&words, "--put --requests 500 --compare").await;
    for words in ["requests shared", "Sharing gave ", "Pooling gave "] {
        assert!(ended.exits(0).stdout.contains(words), "{}", ended.stdout);
    }
}

#[tokio::test]
async fn a_soft_open_file_limit_is_raised_and_a_hard_one_is_reported() {
    let server = RedisServer::start();
    let flags = "--duration 3s --concurrency 100 --max 100 --hold 500ms";
    for (limit, is_met) in [("-Sn 64", false), ("-n 64", true)] {
        let ended = Load::new()
            .under_ulimit(limit)
            .run(&[&server.url()], flags)
            .await;
        let said = format!("{}{}", ended.stdout, ended.stderr);
        assert_eq!(said.contains("open-file limit"), is_met, "{limit}: {said}");
        ended.exits(0);
    }
}

#[tokio::test]
async fn sqlite_does_not_blame_permissions_at_the_open_file_limit() {
    let flags = "--duration 1s --concurrency 60 --max 60 --hold 1ms --compare";
    let ended = Load::new()
        .under_ulimit("-n 40")
        .run(&[SQLITE], flags)
        .await;
    let said = format!("{}{}", ended.stdout, ended.stderr);
    assert!(
        said.contains("open-file limit") && !said.contains("permissions"),
        "{said}"
    );
}

#[tokio::test]
async fn connections_opened_is_what_redis_counts() {
    let server = RedisServer::start();
    let received = || -> usize {
        let count = server.info("total_connections_received");
        count.unwrap().parse().unwrap()
    };
    for flags in LOADS {
        let before = received();
        let ended = load(&[&server.url()], flags).await;
        // Asking is a connection too.
        assert_eq!(opened(&ended), received() - before - 1, "{flags}");
    }
}

#[tokio::test]
async fn puts_on_postgres_land_once_each_over_the_connections_reported() {
    let server = PostgresServer::start();
    server.sql("create table hit (n numeric, name text, pid int default pg_backend_pid())");
    let args = r#"[9007199254740993, "it's"] [0.10, null]"#;
    let load = Load::new().file("args", args);
    let words = [&server.url(), "insert into hit values ($1, $2)"];
    let flags = "--put --args-from args --requests 100 --max 3 --hold 5ms --json";
    let [run] = load.run(&words, flags).await.exits(0).runs();
    assert_eq!(
        server.sql("select n, name, count(*) from hit group by 1, 2 order by 1"),
        "0.10||50\n9007199254740993|it's|50"
    );
    let used: f64 = server
        .sql("select count(distinct pid) from hit")
        .parse()
        .unwrap();
    assert!(used <= number(&run["peak_connections"]), "{run}");
    assert!(number(&run["peak_connections"]) <= 3.0, "{run}");
}

#[tokio::test]
async fn peak_connections_is_what_the_server_had_at_once() {
    let server = RedisServer::start();
    let relay = Relay::start(server.port()).await;
    let url = format!("redis://127.0.0.1:{}", relay.port());
    let ended = load(&[&url], "--requests 15 --max 5 --hold 300ms --json").await;
    let [run] = ended.exits(0).runs();
    assert_eq!((&run["peak_connections"], relay.peak()), (&5.into(), 5));
}

#[tokio::test]
async fn a_named_resource_brings_its_settings_and_no_other_is_touched() {
    let server = RedisServer::start();
    let other = Relay::start(server.port()).await;
    let settings = format!(
        "[resources.cache]\nurl = '{}'\nmax = 2\non_connect = ['incr connects']\n\
         [resources.other]\nurl = 'redis://127.0.0.1:{}'\nmin = 1\n\
         [resources.unset]\nurl_env = 'UNSET'",
        server.url(),
        other.port()
    );
    let load = Load::new().file("tollgate.toml", settings);
    let ended = load.run(&["cache"], "--requests 1").await;
    ended.exits(0).prints("at most 2 connections");
    assert_eq!(server.cli(&["get", "connects"]), "1");
    let ended = load.run(&["cache"], "--requests 1 --max 7").await;
    ended.exits(0).prints("at most 7 connections");
    assert_eq!(other.accepted(), 0);
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_one_error_and_the_run_goes_on() {
    let server = RedisServer::start();
    let relay = Relay::start(server.port()).await;
    relay.cut_after("hits");
    let url = format!("redis://127.0.0.1:{}", relay.port());
    let ended = load(&[&url, "incr hits"], "--put --requests 20 --max 1 --json").await;
    let [run] = ended.exits(1).runs();
    assert_eq!((&run["requests"], &run["errors"]), (&20.into(), &1.into()));
    assert_eq!(run["errors_by_kind"]["outcome_unknown"]["count"], 1);
    assert_eq!(run["connections_opened"], 2);
    assert_eq!(server.cli(&["get", "hits"]), "20");
}

#[tokio::test]
async fn a_wrong_password_ends_the_command_before_any_load() {
    let server = RedisServer::builder().password("right").start();
    let url = format!("redis://:marker@127.0.0.1:{}", server.port());
    let ended = load(&[&url], "--duration 1h").await;
    ended.exits(1).tells("password").hides("marker");
    assert_eq!(ended.stdout, "");
}

#[tokio::test]
async fn a_server_that_is_down_ends_the_command_before_any_load() {
    // Bound, so that the port is nobody else's, but not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = postgres::url_at(socket.local_addr().unwrap().port());
    let ended = load(&[&url], "--duration 1h").await;
    ended.exits(1).tells("refused").hides(postgres::PASSWORD);
}
