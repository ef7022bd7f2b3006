//! `--fault`. A slow machine only lengthens a time, so every bound here is a lower one.

use serde_json::Value;
use tokio::net::TcpSocket;
use tollgate_test_support::postgres::{self, DATABASE, PASSWORD, PostgresServer, USER};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{Authority, eventually};

use crate::command::{Ended, Load, load, number};

/// A short fault, with time on both sides of it.
pub const TIMES: &str = "--duration 3s --fault-for 500ms --concurrency 4 --max 2 --hold 5ms --json";

/// The run and its fault, which has left nothing behind.
#[track_caller]
pub fn survived(ended: &Ended) -> (Value, Value) {
    let [run] = ended.exits(0).runs();
    let fault = run["fault"].clone();
    assert_eq!(fault["connections_leaked"], 0, "{run}");
    assert!(number(&fault["recovery_ms"]) > 0.0, "{run}");
    let phases = ["before", "during", "after"].map(|phase| number(&fault[phase]["requests"]));
    assert_eq!(phases.iter().sum::<f64>(), number(&run["requests"]));
    assert_eq!(fault["before"]["errors"], 0, "{run}");
    (run, fault)
}

/// A port that is nobody else's, and refuses connections.
fn closed_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

#[tokio::test]
async fn a_cut_fails_the_writes_under_way_on_postgres_and_repeats_none() {
    let server = PostgresServer::start();
    server.sql("create table hit (pid int default pg_backend_pid(), pause text)");
    let words = [
        &server.url(),
        "insert into hit (pause) select pg_sleep(0.2)",
    ];
    let flags = "--put --fault cut --duration 3s --fault-for 500ms --concurrency 4 --json";
    let ended = load(&words, flags).await;
    let (run, _) = survived(ended.hides(PASSWORD));
    let unknown = number(&run["errors_by_kind"]["outcome_unknown"]["count"]);
    assert!(
        unknown <= 4.0 && number(&run["connect_errors"]) > 0.0,
        "{run}"
    );
    eventually("no session is left", async || server.connections() == 0).await;
    let rows: f64 = server.sql("select count(*) from hit").parse().unwrap();
    let successes = number(&run["requests"]) - number(&run["errors"]);
    assert!(
        (successes..=successes + unknown).contains(&rows),
        "{rows}: {run}"
    );
}

#[tokio::test]
async fn a_cut_under_shared_connections_repeats_no_write_and_leaks_nothing() {
    let (postgres, redis) = (PostgresServer::start(), RedisServer::start());
    postgres.sql("create table hit (id int)");
    let counts: [&dyn Fn() -> String; 2] = [&|| postgres.sql("select count(*) from hit"), &|| {
        redis.cli(&["get", "hits"])
    }];
    let works = [
        (postgres.url(), "insert into hit values (1)"),
        (redis.url(), "incr hits"),
    ];
    for ((url, what), count) in works.into_iter().zip(counts) {
        let flags = "--put --fault cut --duration 4s --fault-for 300ms --max 2 --json";
        let (run, _) = survived(&load(&[&url, what], flags).await);
        let unknown = run["errors_by_kind"]["outcome_unknown"]["count"]
            .as_f64()
            .unwrap_or(0.0);
        let successes = number(&run["requests"]) - number(&run["errors"]);
        let stored: f64 = count().parse().unwrap();
        assert!(
            (successes..=successes + unknown).contains(&stored),
            "{stored}: {run}"
        );
        assert!(number(&run["requests_shared"]) > 0.0, "{run}");
    }
}

#[tokio::test]
async fn a_stall_holds_requests_up_and_loses_none() {
    let server = RedisServer::start();
    let ended = load(
        &[&server.url(), "incr hits"],
        &format!("--put --fault STALL {TIMES}"),
    )
    .await;
    let (run, fault) = survived(&ended);
    assert_eq!(
        (&run["errors"], &fault["kind"]),
        (&0.into(), &"stall".into())
    );
    assert!(
        number(&fault["after"]["latency_ms"]["max"]) >= 250.0,
        "{run}"
    );
    assert_eq!(run["requests"].to_string(), server.cli(&["get", "hits"]));
}

#[tokio::test]
async fn a_stall_beyond_the_request_timeout_gives_errors_which_max_errors_counts() {
    let server = PostgresServer::start();
    let settings = "[defaults]\nrequest_timeout = '400ms'\nping_timeout = '400ms'";
    let load = Load::new().file("tollgate.toml", settings);
    let flags = "--fault stall --duration 3s --fault-for 1200ms --concurrency 2 --hold 5ms --json";
    let ended = load
        .run(&[&server.url(), "select 1", "--max-errors", "0"], flags)
        .await;
    let [run] = ended.exits(1).tells("--max-errors is 0").runs();
    assert!(number(&run["errors_by_kind"]["timeout"]["count"]) > 0.0);
    assert_eq!(ended.json()["gates_missed"].as_array().unwrap().len(), 1);
    assert_eq!(run["fault"]["connections_leaked"], 0);
    eventually("no session is left", async || server.connections() == 0).await;
}

#[tokio::test]
async fn a_slow_fault_adds_its_delay_to_each_round_trip() {
    let server = RedisServer::start();
    let flags = "--fault slow --fault-delay 200ms --duration 2s --fault-for 1s --concurrency 1";
    let ended = load(&[&server.url(), "--json", "--hold", "5ms"], flags).await;
    let (run, fault) = survived(&ended);
    assert_eq!(
        (
            number(&fault["from_seconds"]),
            number(&fault["until_seconds"])
        ),
        (0.5, 1.5)
    );
    assert!(
        number(&fault["during"]["latency_ms"]["p99"]) >= 200.0,
        "{run}"
    );
    assert_eq!(
        (&run["errors"], &run["connections_opened"]),
        (&0.into(), &1.into())
    );
}

#[tokio::test]
async fn tls_verifies_the_servers_own_name_through_the_relay() {
    let authority = Authority::new();
    let (identity, roots) = (
        authority.server(&["localhost"]),
        authority.certificate().display(),
    );
    let postgres = PostgresServer::builder().tls(&authority, &identity).start();
    let redis = RedisServer::builder().tls(&authority, &identity).start();
    let urls = |host: &str| {
        let place = format!("{USER}:{PASSWORD}@{host}:{}/{DATABASE}", postgres.port());
        [
            format!("postgres://{place}?sslmode=verify-full&sslrootcert={roots}"),
            format!("rediss://{host}:{}?cacert={roots}", redis.tls_port()),
        ]
    };
    let [orders, cache] = urls("localhost");
    let settings =
        format!("[resources.orders]\nurl = '{orders}'\n[resources.cache]\nurl = '{cache}'");
    let both = Load::new().file("a.toml", settings);
    let (run, _) = survived(
        &both
            .run(&[], &format!("--config a.toml --fault cut {TIMES}"))
            .await,
    );
    for resource in [&run["resources"][0], &run["resources"][1]] {
        assert!(
            number(&resource["connect_errors"]) > 0.0
                || number(&resource["connections_opened"]) > 1.0,
            "{run}"
        );
    }
    for url in urls("127.0.0.1") {
        let ended = load(&[&url], "--fault cut").await;
        ended.tells("not valid for name").hides(PASSWORD);
    }
}

#[tokio::test]
async fn a_fallback_goes_through_the_relay_too() {
    let (server, (_socket, port)) = (RedisServer::start(), closed_port());
    let url = server.url();
    let settings =
        format!("[resources.a]\nurl = 'redis://127.0.0.1:{port}'\nfallbacks = ['{url}']");
    let load = Load::new().file("tollgate.toml", settings);
    let (run, _) = survived(&load.run(&["a"], &format!("--fault cut {TIMES}")).await);
    assert!(
        number(&run["connections_opened"]) > number(&run["peak_connections"]),
        "{run}"
    );
}

#[tokio::test]
async fn a_run_that_ends_before_it_has_recovered_fails() {
    let server = RedisServer::start();
    // The one request outlasts the run, so none begins after the fault.
    let flags = "--fault cut --duration 600ms --concurrency 1 --hold 1s";
    let ended = load(&[&server.url()], flags).await;
    ended
        .exits(1)
        .tells("gate missed: the run ended before it had recovered");
    ended.prints("Fault: every connection cut from 200 ms to 400 ms");
    ended.prints("not recovered").prints("connections leaked");
}

#[tokio::test]
async fn ctrl_c_in_a_stall_still_gives_the_report() {
    let (server, load) = (RedisServer::start(), Load::new());
    let flags = "--fault stall --duration 1m --fault-for 59s --rate 100 --json";
    let mut running = load.start(&[&server.url()], flags);
    running.line("pooled: ").await;
    let [run] = running.ctrl_c().await.exits(0).runs();
    assert_eq!(run["fault"]["recovery_ms"], Value::Null);
    assert_eq!(run["fault"]["connections_leaked"], Value::Null);
}

#[tokio::test]
async fn a_target_that_the_relay_cannot_serve_is_reported_with_the_cause() {
    let (_socket, port) = closed_port();
    let ended = load(&[&postgres::url_at(port)], "--fault cut").await;
    ended.exits(1).hides(PASSWORD);
    ended.tells(&format!(
        "the relay cannot reach 127.0.0.1 port {port}: Connection refused"
    ));

    let load = Load::new();
    let folder = load
        .folder()
        .parent()
        .unwrap()
        .join("tollgate-no-such-folder");
    let folder = folder.display();
    for (url, cause) in [
        (format!("unix://{folder}/redis.sock"), "a Unix socket"),
        (
            format!("postgres://app:marker@/db?host={folder}"),
            "a Unix socket",
        ),
        (format!("redis://:mar/marker@127.0.0.1:{port}"), "ambiguous"),
    ] {
        let ended = load.run(&[&url], "--fault cut").await;
        ended.exits(2).tells(cause).hides("marker");
    }
}
