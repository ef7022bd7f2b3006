//! What reaches the recorder. Series belong to the process, so each test has labels of its own.

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use tokio::time::sleep;

use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::{ErrorKind, Priority, Resource};

fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new()
        .set_buckets(&[0.01, 1.0])
        .unwrap()
        .build_recorder()
}

/// The value of `tollgate_NAME` for this pool and these further labels.
#[track_caller]
fn value(recorder: &PrometheusRecorder, name: &str, pool: &str, labels: &str) -> f64 {
    let scrape = recorder.handle().render();
    let start = format!("tollgate_{name}{{type=\"fake\",pool=\"{pool}\"{labels}}} ");
    let line = scrape.lines().find_map(|line| line.strip_prefix(&start));
    line.unwrap_or_else(|| panic!("no {start}in\n{scrape}"))
        .parse()
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn every_metric_shows_what_happened_within_a_second() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let rig = Rig::start(db().min(1).max(2).metrics_label("every")).await;
    rig.server
        .next(Call::Connect, Act::Fail(ErrorKind::Connection));
    rig.broker.get("db", "read").await.unwrap();
    rig.server
        .next(Call::Request, Act::Fail(ErrorKind::Request));
    rig.broker.put("db", "wrong").await.unwrap_err();
    rig.pool.ready().await.unwrap();
    rig.lease().await.discard();
    let _held = rig.leases(2).await;
    rig.pool.lease().timeout(MS).await.unwrap_err();
    actors(&rig.broker, CONNECTIONS)[0].kill();
    let _waiter = rig.waiter().await;
    sleep(SECOND).await;

    for (name, labels, expected) in [
        ("connections", r#",state="leased""#, 2),
        ("connections", r#",state="idle""#, 0),
        ("connections_min", "", 1),
        ("connections_max", "", 2),
        ("waiting", "", 1),
        ("leases_total", "", 6),
        ("connections_opened_total", "", 3),
        ("connect_errors_total", "", 1),
        ("connections_closed_total", r#",reason="discarded""#, 1),
        ("refused_total", r#",reason="timeout""#, 1),
        ("pings_total", r#",result="ok""#, 1),
        ("requests_total", r#",op="get",result="ok""#, 1),
        ("requests_total", r#",op="put",result="error""#, 1),
        ("actor_restarts_total", r#",actor="connection""#, 1),
        ("wait_seconds_count", "", 6),
        ("hold_seconds_count", "", 4),
        ("connect_seconds_count", "", 3),
        ("request_seconds_count", "", 2),
    ] {
        assert_eq!(
            value(&recorder, name, "every", labels),
            f64::from(expected),
            "{name}{labels}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn counters_stay_exact_where_histograms_are_sampled() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let rig = Rig::start(db().metrics_label("sampled")).await;
    for _ in 0..10_000 {
        drop(rig.lease().await);
    }
    sleep(SECOND).await;
    assert_eq!(value(&recorder, "leases_total", "sampled", ""), 10_000.0);
    assert_eq!(value(&recorder, "hold_seconds_count", "sampled", ""), 256.0);

    // A lease that outlasts the pool's ticks is timed, and its return is published.
    let lease = rig.lease().await;
    sleep(MINUTE).await;
    drop(lease);
    sleep(SECOND).await;
    assert_eq!(value(&recorder, "hold_seconds_sum", "sampled", ""), 60.0);
    assert_eq!(
        value(&recorder, "connections", "sampled", r#",state="leased""#),
        0.0
    );
}

#[tokio::test(start_paused = true)]
async fn pools_that_share_a_label_are_summed_and_a_closed_one_leaves_the_gauges() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let one = Rig::start(db().min(2).metrics_label("shared")).await;
    let other = Rig::start(db().min(3).metrics_label("shared")).await;
    let figures = || {
        let idle = value(&recorder, "connections", "shared", r#",state="idle""#);
        let max = value(&recorder, "connections_max", "shared", "");
        [
            idle,
            max,
            value(&recorder, "connections_opened_total", "shared", ""),
        ]
    };
    settle().await;
    assert_eq!(figures(), [5.0, 20.0, 5.0]);
    one.finish().await;
    assert_eq!(figures(), [3.0, 10.0, 5.0]);
    other.finish().await;
    assert_eq!(figures(), [0.0, 0.0, 5.0]);
}

#[tokio::test(start_paused = true)]
async fn a_recorder_that_is_installed_late_gets_the_totals() {
    let rig = Rig::start(db().metrics_label("late")).await;
    drop(rig.leases(3).await);
    sleep(SECOND).await;

    let recorder = recorder();
    metrics::with_local_recorder(&recorder, crate::republish_metrics);
    assert_eq!(value(&recorder, "leases_total", "late", ""), 3.0);
}

#[tokio::test(start_paused = true)]
async fn direct_urls_share_one_label_and_so_do_the_pools_beyond_the_limit() {
    let builder = builder(&Fake::default()).max_metrics_labels(0);
    let broker = builder.resource("beyond", db()).start().await.unwrap();
    for url in ["fake://a", "fake://b"] {
        broker.ready(url).await.unwrap();
    }
    let labels: Vec<_> = broker
        .stats()
        .pools()
        .map(|pool| pool.metrics_label.clone())
        .collect();
    assert_eq!(labels, ["(other)", "(direct)", "(direct)"]);
}

#[tokio::test(start_paused = true)]
async fn budgets_breakers_leaks_and_changes_have_their_metrics() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let resource = || db().budget("metered").leak_after(SECOND);
    let builder = builder(&Fake::default()).budget("metered", 1);
    let builder = builder
        .resource("holding", resource())
        .resource("blocked", resource());
    let broker = builder.start().await.unwrap();
    broker.update("holding", resource()).await.unwrap();
    let _held = broker.get("holding", "100000 rows").await.unwrap();
    broker.suspend("holding").await.unwrap();
    broker.send_get("blocked", "read", drop).unwrap();

    let down = Rig::start(db().metrics_label("down")).await;
    down.server
        .always(Call::Connect, Act::Fail(ErrorKind::Connection));
    for _ in 0..2 {
        down.pool.lease().await.unwrap_err();
    }
    sleep(SECOND).await;

    for (name, pool, labels) in [
        ("leaks_total", "holding", ""),
        ("suspended", "holding", ""),
        ("updates_total", "holding", r#",result="ok""#),
        ("breaker_open", "down", ""),
        ("refused_total", "down", r#",reason="breaker""#),
    ] {
        assert_eq!(value(&recorder, name, pool, labels), 1.0, "{name}");
    }
    for name in ["connections", "connections_max", "waiting_pools"] {
        let line = format!("tollgate_budget_{name}{{budget=\"metered\"}} 1\n");
        assert!(recorder.handle().render().contains(&line), "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn fallbacks_and_the_highest_priority_have_their_figures() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let resource = Resource::new("fake://down,up").max(2).reserved(1);
    let server = Fake::default();
    server.next_at("down", Act::Fail(ErrorKind::Connection));
    let rig = Rig::on(server, resource.metrics_label("high")).await;
    let high = || rig.pool.lease().priority(Priority::High).into_future();
    let _held = tokio::try_join!(high(), high()).unwrap();
    let _waiter = rig.waiter().await;
    tokio::time::timeout(SECOND, async {
        tokio::join!(high(), async {
            sleep(SECOND / 2).await;
            for (name, expected) in [
                ("fallback_connects_total", 1.0),
                ("connections_reserved", 1.0),
                ("waiting", 2.0),
                ("waiting_high", 1.0),
            ] {
                assert_eq!(value(&recorder, name, "high", ""), expected, "{name}");
            }
        })
    })
    .await
    .unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn resolutions_and_missed_events_are_counted() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let builder = builder(&Fake::default()).resolver(async |name: String| match &*name {
        "ok" => Ok(Some(db().pooled(false))),
        "unknown" => Ok(None),
        _ => Err("the directory is down".into()),
    });
    let broker = builder.start().await.unwrap();
    // Other tests add to these too.
    let total = |series: &str| -> u64 {
        crate::republish_metrics();
        let scrape = recorder.handle().render();
        let line = scrape.lines().find_map(|line| line.strip_prefix(series));
        line.unwrap().trim().parse().unwrap()
    };
    for name in ["ok", "unknown", "error"] {
        let series = format!("tollgate_resolutions_total{{result=\"{name}\"}}");
        let before = total(&series);
        assert_eq!(broker.ready(name).await.is_ok(), name == "ok");
        assert!(total(&series) > before, "{name}");
    }

    let (mut events, before) = (broker.events(), total("tollgate_events_missed_total"));
    for _ in 0..600 {
        broker.ready("ok").await.unwrap();
    }
    events.next().await;
    assert!(total("tollgate_events_missed_total") >= before + 1199 - 1024);
}

#[tokio::test(start_paused = true)]
async fn a_pool_shows_what_it_holds_of_the_budget_that_it_is_in() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let member = |budget| db().min(2).budget(budget).metrics_label("holder");
    let builder = builder(&Fake::default())
        .budget("first", 5)
        .budget("second", 5);
    let broker = builder
        .resource("db", member("first"))
        .start()
        .await
        .unwrap();
    let holds = |budget: &str, count: usize| {
        let labels = format!(r#"budget="{budget}",type="fake",pool="holder""#);
        let line = format!("tollgate_budget_held{{{labels}}} {count}\n");
        recorder.handle().render().contains(&line)
    };
    sleep(SECOND).await;
    assert!(holds("first", 2));
    broker.update("db", member("second")).await.unwrap();
    sleep(SECOND).await;
    assert!(holds("first", 0) && holds("second", 2));
}

#[tokio::test(start_paused = true)]
async fn the_gauge_of_health_follows_the_evidence_as_it_comes_and_runs_out() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let rig = Rig::start(db().metrics_label("health")).await;
    let is = async |after, expected: &str| {
        sleep(after).await;
        assert_eq!(rig.stats().health.state(), expected);
        for state in ["healthy", "unknown", "degraded", "down", "suspended"] {
            let gauge = value(
                &recorder,
                "health",
                "health",
                &format!(",state=\"{state}\""),
            );
            assert_eq!(gauge, f64::from(state == expected), "{state}");
        }
    };
    is(SECOND, "unknown").await;
    rig.pool.ready().await.unwrap();
    is(SECOND, "healthy").await;
    is(5 * SECOND, "unknown").await;
    for call in [Call::Ping, Call::Connect] {
        rig.server.next(call, Act::Fail(ErrorKind::Connection));
    }
    rig.pool.ready().await.unwrap_err();
    is(SECOND, "down").await;
    is(30 * SECOND, "unknown").await;
    rig.broker.suspend("db").await.unwrap();
    is(SECOND, "suspended").await;
}

#[tokio::test(start_paused = true)]
async fn holders_have_a_bounded_number_of_labels_of_which_a_long_lease_still_gets_one() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let rig = Rig::start(db().metrics_label("holders")).await;
    for nth in 0..200 {
        let _lease = rig.pool.lease().label(format!("job {nth}")).await.unwrap();
        sleep(500 * MS).await;
    }
    let held = rig.pool.lease().label("export").await.unwrap();
    sleep(MINUTE).await;
    let value = |name, labels| value(&recorder, name, "holders", labels);
    assert_eq!(value("connections_held", r#",holder="export""#), 1.0);
    assert!((52.0..=60.0).contains(&value("held_seconds_total", r#",holder="export""#)));
    assert!((54.0..=60.1).contains(&value("oldest_lease_seconds", "")));
    let scrape = recorder.handle().render();
    assert_eq!(
        scrape
            .matches(r#"tollgate_connections_held{type="fake",pool="holders""#)
            .count(),
        18
    );
    drop(held);
    sleep(6 * SECOND).await;
    assert_eq!(value("connections_held", r#",holder="export""#), 0.0);
    assert_eq!(value("oldest_lease_seconds", ""), 0.0);
}
