//! What sound settings do.

use std::fs;

use tollgate::ErrorKind;
use tollgate::config::Config;
use tollgate_test_support::eventually;

use crate::probe::{Probe, open, reader, start};

const MANUAL: &str = include_str!("../../docs/settings.md");

#[tokio::test]
async fn a_resource_outranks_its_type_which_outranks_the_defaults() {
    let broker = open(
        "[resources.own]\nurl = 'probe:'\nmax = 3\ncolour = 7\n\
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
    for table in ["", "[broker]", "[resources.a]"] {
        let error = Config::parse(&format!("{table}\nzzz = 1"))
            .unwrap_err()
            .to_string();
        let (_, keys) = error.split_once("the keys are ").unwrap();
        for key in keys.split(", ") {
            let spellings = [format!("| `{key}`"), format!("| `[{key}")];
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
    assert_eq!(pairs.len(), 14);
    let broker = open(&format!("[defaults]\n{}", pairs.concat())).await;
    broker.unwrap().ping("probe:").await.unwrap();
}
