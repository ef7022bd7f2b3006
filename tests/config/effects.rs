//! What sound settings do.

use std::fs;

use tollgate::config::Config;
use tollgate::{ErrorKind, Priority};
use tollgate_test_support::eventually;

use crate::probe::{Probe, open, reader, start};

const MANUAL: &str = include_str!("../../docs/reference/settings.md");

#[tokio::test]
async fn a_resource_outranks_its_type_which_outranks_the_defaults() {
    let broker = open(
        "[resources.own]\nurl = 'probe:'\nmax = '3'\ncolour = 7\n\
         [resources.typed]\nurl = 'probe:'\n\
         [resources.plain]\nurl = 'sqlite::memory:'\n\
         [types.probe]\nmax = 0x10\ncolour = 'red'\n\
         [defaults]\nmax = 1_000\nmetrics_label = 'all'",
    );
    let broker = broker.await.unwrap();
    for (target, colour) in [("own", "7"), ("typed", "red"), ("probe:direct", "red")] {
        let pool = broker.pool::<Probe>(target).await.unwrap();
        assert_eq!(pool.lease().await.unwrap().colour.as_deref(), Some(colour));
    }
    broker.ready("plain").await.unwrap();
    let stats = broker.stats();
    for (name, max) in [
        ("own", 3),
        ("typed", 16),
        ("probe:direct", 16),
        ("plain", 1000),
    ] {
        let pool = stats.pool(name).unwrap();
        assert_eq!((pool.max, &*pool.metrics_label), (max, "all"), "{name}");
    }
}

#[tokio::test]
async fn sizes_times_and_statements_reach_the_pool() {
    let broker = open(
        "[resources.a]\nurl = 'probe:'\nmin = 1\nmax = 1\nwait_timeout = '20 MS'\n\
         on_connect = ['first', 'second']\nmax_lifetime = 'Off'",
    );
    let broker = broker.await.unwrap();
    let idle = async || broker.stats().pool("a").is_some_and(|pool| pool.idle == 1);
    eventually("`min` is open", idle).await;
    let pool = broker.pool::<Probe>("a").await.unwrap();
    let lease = pool.lease().await.unwrap();
    assert_eq!(lease.statements, ["first", "second"]);
    let error = pool.lease().await.err().unwrap().to_string();
    assert!(error.contains("no connection within 20ms"), "{error}");
}

#[tokio::test]
async fn a_budget_limits_the_pools_that_a_layer_puts_in_it_and_no_other() {
    let broker = open(
        "[defaults]\nbudget = 'db'\nwait_timeout = '300ms'\n\
         [resources.member]\nurl = 'probe:'\n\
         [resources.apart]\nurl = 'probe:'\nbudget = false\n\
         [budgets.db]\nmax = 1",
    );
    let broker = broker.await.unwrap();
    let pool = broker.pool::<Probe>("member").await.unwrap();
    let _lease = pool.lease().await.unwrap();
    let error = broker.ping("probe:direct").await.unwrap_err().to_string();
    assert!(error.contains("budget `db`"), "{error}");
    broker.ping("apart").await.unwrap();
}

#[tokio::test]
async fn a_reserved_connection_is_for_high_priority_and_a_leak_is_counted() {
    let broker = open(
        "[resources.a]\nurl = 'probe:'\nmax = 2\nreserved = 1\n\
         wait_timeout = '300ms'\nleak_after = '1ms'",
    );
    let broker = broker.await.unwrap();
    let pool = broker.pool::<Probe>("a").await.unwrap();
    let _lease = pool.lease().await.unwrap();
    assert_eq!(pool.lease().await.err().unwrap().kind(), ErrorKind::Timeout);
    let leaked = async || broker.stats().pool("a").is_some_and(|pool| pool.leaks == 1);
    eventually("the leak is counted", leaked).await;
    drop(pool.lease().priority(Priority::High).await.unwrap());
}

#[tokio::test]
async fn fallbacks_are_tried_in_the_order_of_the_list() {
    let broker = open(
        "[resources.a]\nurl = 'probe:down'\n\
         fallbacks = ['probe:down', 'probe:second', 'probe:third']",
    );
    let pool = broker.await.unwrap().pool::<Probe>("a").await.unwrap();
    assert_eq!(pool.lease().await.unwrap().url, "probe:second");
}

#[tokio::test]
async fn the_breaker_opens_when_the_file_says_and_not_when_it_is_off() {
    let broker = open(
        "[defaults]\nwait_timeout = '1s'\nbreaker_after = '1ms'\n\
         [resources.on]\nurl = 'probe:down'\n\
         [resources.off]\nurl = 'probe:down'\nbreaker_after = 'off'",
    );
    let broker = broker.await.unwrap();
    let (on, off) = tokio::join!(broker.ping("on"), broker.ping("off"));
    assert_eq!(on.unwrap_err().kind(), ErrorKind::Connection);
    assert_eq!(off.unwrap_err().kind(), ErrorKind::Timeout);
}

#[tokio::test]
async fn the_broker_table_limits_the_pools_of_direct_urls() {
    let broker = open("[broker]\nmax_direct_pools = 1").await.unwrap();
    let pool = broker.pool::<Probe>("probe:").await.unwrap();
    let _lease = pool.lease().await.unwrap();
    let error = broker.ping("sqlite::memory:").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Overloaded, "{error}");
}

#[tokio::test]
async fn a_password_file_is_read_again_at_each_connect() {
    let folder = tempfile::tempdir().unwrap();
    let (settings, secret) = (folder.path().join("a.toml"), folder.path().join("secret"));
    let text = "[resources.a]\nurl = 'probe:'\npooled = false\npassword_file = 'secret'";
    fs::write(&settings, text).unwrap();
    let broker = start(reader().read(settings).unwrap()).await.unwrap();
    let pool = broker.pool::<Probe>("a").await.unwrap();
    for (written, password) in [("one\n", "one"), (" two \r\n", " two ")] {
        fs::write(&secret, written).unwrap();
        let lease = pool.lease().await.unwrap();
        assert_eq!(lease.password.as_deref(), Some(password));
    }
    fs::write(&secret, vec![b'a'; (1 << 20) + 1]).unwrap();
    let error = pool.lease().await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Settings);
    assert!(error.to_string().contains("larger than 1 MiB"), "{error}");
}

#[tokio::test]
async fn open_takes_a_file_as_windows_saves_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{feff}version = 1\r\n[resources.\"eu.shop\"] # é\r\nurl = 'SQLite::memory:' ";
    fs::write(&file, text).unwrap();
    let broker = tollgate::open(&file).await.unwrap();
    let rows = broker.get("eu.shop", "select 7").await.unwrap();
    assert_eq!(rows.rows::<(i64,)>().await.unwrap(), [(7,)]);
}

#[test]
fn the_manual_has_every_key_and_its_examples_are_valid() {
    for table in ["", "[broker]", "[budgets.a]", "[resources.a]"] {
        let error = Config::parse(&format!("{table}\nzzz = 1"))
            .unwrap_err()
            .to_string();
        let (_, keys) = error.split_once("the keys are ").unwrap();
        for key in keys.split(", ") {
            let spellings = [
                format!("| `{key}`"),
                format!("`, `{key}`"),
                format!("| `[{key}"),
            ];
            assert!(spellings.iter().any(|row| MANUAL.contains(row)), "{key}");
        }
    }
    let examples: Vec<_> = MANUAL.split("```toml").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        Config::parse(example.split("```").next().unwrap()).unwrap();
    }
}

#[tokio::test]
async fn each_default_in_the_manual_can_be_written_out() {
    let (_, table) = MANUAL.split_once("## Pool settings").unwrap();
    let rows = table.split("\n## ").next().unwrap().lines();
    let pairs = rows.filter_map(|row| {
        let (key, rest) = row.strip_prefix("| `")?.split_once("` | `")?;
        Some(format!("{key} = {}\n", rest.split_once('`')?.0))
    });
    let pairs: Vec<_> = pairs.collect();
    assert_eq!(pairs.len(), 25);
    let broker = open(&format!("[defaults]\n{}", pairs.concat())).await;
    broker.unwrap().ping("probe:").await.unwrap();
}
