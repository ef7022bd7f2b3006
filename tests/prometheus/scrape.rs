//! What a scrape holds.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use tollgate::prometheus::{BUCKETS, serve};
use tollgate::{ErrorKind, Resource};

use crate::fixture::{Fake, broker, fetch, is_alone, scrape_with};

fn line(metric: &str, pool: &str, labels: &str, value: u64) -> String {
    format!(r#"tollgate_{metric}{{type="fake",pool="{pool}"{labels}}} {value}"#)
}

#[tokio::test]
async fn a_scrape_has_every_metric_with_its_value_and_passes_promtool() {
    let server = serve("127.0.0.1:0").await.unwrap();
    let broker = broker("all", Resource::new("fake:flaky").min(1).max(2)).await;
    let pool = broker.pool::<Fake>("all").await.unwrap();
    broker.get("all", "right").await.unwrap();
    broker.get("all", "right").await.unwrap();
    broker.get("all", "wrong").await.unwrap_err();
    broker.put("all", "right").await.unwrap();
    broker.ping("all").await.unwrap();
    pool.lease().await.unwrap().discard();
    let _held = (pool.lease().await.unwrap(), pool.lease().await.unwrap());
    let late = pool.lease().timeout(Duration::from_millis(1)).await;
    assert_eq!(late.err().map(|e| e.kind()), Some(ErrorKind::Timeout));
    let _waiter = tokio::spawn(async move { pool.lease().await.map(drop) });

    let expected = [
        ("connections", r#",state="opening""#, 0),
        ("connections", r#",state="idle""#, 0),
        ("connections", r#",state="leased""#, 2),
        ("connections", r#",state="checking""#, 0),
        ("connections", r#",state="closing""#, 0),
        ("connections_min", "", 1),
        ("connections_max", "", 2),
        ("waiting", "", 1),
        ("leases_total", "", 8),
        ("connections_opened_total", "", 3),
        ("connect_errors_total", "", 1),
        ("connections_closed_total", r#",reason="discarded""#, 1),
        ("refused_total", r#",reason="timeout""#, 1),
        ("pings_total", r#",result="ok""#, 1),
        ("pings_total", r#",result="error""#, 0),
        ("requests_total", r#",op="get",result="ok""#, 2),
        ("requests_total", r#",op="get",result="error""#, 1),
        ("requests_total", r#",op="put",result="ok""#, 1),
        ("actor_restarts_total", r#",actor="connection""#, 0),
        ("connect_seconds_count", "", 3),
        ("wait_seconds_count", "", 8),
        ("hold_seconds_count", "", 6),
        ("request_seconds_count", "", 4),
    ];
    let expected = expected.map(|(metric, labels, value)| line(metric, "all", labels, value));
    let scrape = scrape_with(server.address(), &expected).await;

    for histogram in ["wait", "hold", "connect", "request"] {
        let start = format!(r#"tollgate_{histogram}_seconds_bucket{{type="fake",pool="all",le=""#);
        let bounds: Vec<f64> = (scrape.lines())
            .filter_map(|line| line.strip_prefix(&start)?.split('"').next()?.parse().ok())
            .collect();
        assert_eq!(bounds, [BUCKETS, &[f64::INFINITY]].concat(), "{histogram}");
    }

    let mut promtool = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .spawn()
        .expect("promtool is missing: run `scripts/test`");
    let mut input = promtool.stdin.take().unwrap();
    input.write_all(scrape.as_bytes()).unwrap();
    drop(input);
    assert!(promtool.wait().unwrap().success(), "{scrape}");
}

#[tokio::test]
async fn a_server_started_after_the_work_shows_its_counts_at_once() {
    if is_alone("scrape::a_server_started_after_the_work_shows_its_counts_at_once") {
        let broker = broker("early", Resource::new("fake:")).await;
        broker.get("early", "right").await.unwrap();
        // From here on the pool publishes nothing by itself.
        broker.shutdown(Duration::from_secs(10)).await.unwrap();
        let server = serve("127.0.0.1:0").await.unwrap();
        let (_, scrape) = fetch(server.address(), "GET /metrics").await;
        let leases = line("leases_total", "early", "", 1);
        assert!(scrape.contains(&leases), "{scrape}");
    }
}

#[tokio::test]
async fn two_servers_show_the_same_counts() {
    let first = serve("127.0.0.1:0").await.unwrap();
    let broker = broker("twice", Resource::new("fake:")).await;
    broker.get("twice", "right").await.unwrap();
    let second = serve("127.0.0.1:0").await.unwrap();
    for server in [first, second] {
        scrape_with(server.address(), &[line("leases_total", "twice", "", 1)]).await;
    }
}

#[tokio::test]
async fn stats_are_served_as_json_only_when_asked_for() {
    let broker = broker("told", Resource::new("fake://app:marker@host").max(3)).await;
    broker.get("told", "right").await.unwrap();
    let with = serve("127.0.0.1:0").stats(&broker).await.unwrap();
    let (head, body) = fetch(with.address(), "GET /stats").await;
    assert!(head.contains("content-type: application/json"), "{head}");
    assert!(!body.contains("marker"), "{body}");
    let stats: serde_json::Value = serde_json::from_str(&body).unwrap();
    let pool = &stats["types"][0]["pools"][0];
    assert_eq!(pool["name"], "told");
    assert_eq!((&pool["max"], &pool["leases"]), (&3.into(), &1.into()));

    let without = serve("127.0.0.1:0").await.unwrap();
    let (head, _) = fetch(without.address(), "GET /stats").await;
    assert!(head.starts_with("HTTP/1.1 404"), "{head}");
}
