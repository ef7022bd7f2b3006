//! RabbitMQ. It is slow to start, so each test has several steps.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lapin::options::QueueDeclareOptions;
use tollgate::amqp::Amqp;
use tollgate::flow::{Next, Put, Step};
use tollgate::{Broker, Record, Request};
use tollgate_test_support::amqp::AmqpServer;
use tollgate_test_support::eventually;
use tollgate_test_support::postgres::PostgresServer;

use crate::folder::Ran;
use crate::rig::{FAILED, FROM, Rig, TO, csv, ids};

pub fn queue(end: &str, name: &str) -> String {
    format!(r#"{end} = {{ resource = "mq", what = "{name}" }}"#)
}

pub async fn declare(rig: &Rig, names: &[&str]) -> Broker {
    let (broker, _) = rig.flow(&[FROM, TO]).open().await;
    let pool = broker.pool::<Amqp>("mq").await.unwrap();
    for name in names {
        pool.lease()
            .await
            .unwrap()
            .declare_queue(name)
            .await
            .unwrap();
    }
    broker
}

pub async fn depth(broker: &Broker, name: &str) -> u32 {
    let pool = broker.pool::<Amqp>("mq").await.unwrap();
    let mut lease = pool.lease().await.unwrap();
    let passive = QueueDeclareOptions {
        passive: true,
        ..Default::default()
    };
    let channel = lease.channel().await.unwrap();
    let found = channel.queue_declare(name.into(), passive, Default::default());
    found.await.unwrap().message_count()
}

/// Notes the first byte of each message, batch by batch.
#[derive(Clone, Default)]
struct Batches(Arc<Mutex<Vec<Vec<u8>>>>);

impl Step for Batches {
    async fn after_put(&mut self, put: Put<'_>) -> Next {
        let firsts = put.parcels.iter().map(|one| one.bytes().unwrap()[0]);
        self.0.lock().unwrap().push(firsts.collect());
        Next::Continue
    }
}

#[tokio::test]
async fn one_run_acquires_processes_and_delivers() {
    let server = AmqpServer::shared();
    let rig = Rig::new().with("mq", &server.url());
    let broker = declare(&rig, &["raw", "ready", "bad", "routed"]).await;
    rig.drop_in("a.csv", csv(1..=30, &[9]));
    let from_csv = FROM.replace(" }", r#", format = "csv" }"#);
    rig.flow(&[&from_csv, &queue("to", "nowhere"), FAILED])
        .go()
        .failed(1, "nowhere");
    assert!(rig.rejected().is_empty());

    let ran = rig
        .flow(&[&from_csv, &queue("to", "raw")].map(String::as_str))
        .counts(&[], [30, 30, 0]);
    ran.done();
    broker
        .put(
            "mq",
            Request::new("raw").body("junk").meta("message_id", "m-1"),
        )
        .await
        .unwrap();
    rig.drop_in("b.csv", csv(31..=32, &[]));
    rig.flow(&[
        &from_csv,
        &queue("to", "raw"),
        "[flows.deliver]",
        &queue("from", "ready"),
        TO,
        &queue("failed", "bad"),
        "[flows.process]",
        &queue("from", "raw"),
        &queue("to", "ready"),
    ]);
    assert_eq!(
        rig.run(&["run", "process", "--dry-run"])
            .done()
            .lines()
            .count(),
        10
    );
    let ran = rig.go();
    ran.failed(1, "deliver: failed: mq/ready, message `m-1`: ");
    assert_eq!(
        ran.text(),
        "import: 2 read, 2 delivered, 0 failed\nprocess: 33 read, 33 delivered, 0 failed\n\
         deliver: 33 read, 31 delivered, 2 failed\n"
    );
    assert_eq!(rig.ids(), ids((1..=32).filter(|id| *id != 9)));
    for (name, left) in [("raw", 0), ("ready", 0), ("bad", 2)] {
        assert_eq!(depth(&broker, name).await, left, "{name}");
    }

    // Of a commit that is partly stored, only the rest is published again.
    let key = |id| if id == 40 { "nowhere" } else { "routed" };
    let rows = String::from_iter((1..=100).map(|id| format!("{id},{}\n", key(id))));
    rig.drop_in("c.csv", format!("id,key\n{rows}"));
    let routed = r#"to = { resource = "mq", what = "", args = ["{key}"] }"#;
    let nowhere = routed.replace(r#""""#, r#""no.such""#);
    rig.flow(&[FROM, &nowhere, FAILED])
        .go()
        .failed(1, "no.such");
    let mut lease = broker
        .pool::<Amqp>("mq")
        .await
        .unwrap()
        .lease()
        .await
        .unwrap();
    let (name, channel) = (|text: &str| text.into(), lease.channel().await.unwrap());
    let bound = channel.queue_bind(
        name("routed"),
        name("amq.direct"),
        name("routed"),
        Default::default(),
        Default::default(),
    );
    bound.await.unwrap();
    let routed = routed.replace(r#""""#, r#""amq.direct""#);
    rig.flow(&[FROM, &routed, FAILED])
        .counts(&[], [100, 99, 1])
        .failed(1, "c.csv, line 41");
    assert_eq!(depth(&broker, "routed").await, 99);

    // With no `failed`, the queue keeps the message.
    broker
        .put("mq", Request::new("ready").body("junk"))
        .await
        .unwrap();
    rig.flow(&[&queue("from", "ready"), TO])
        .go()
        .failed(1, "the source keeps it");
    eventually("it is back", async || depth(&broker, "ready").await == 1).await;

    // A header cannot choose the folder.
    let sly = Request::new("raw")
        .body("x")
        .meta("file_name", "rejected/a.jsonl");
    broker.put("mq", sly).await.unwrap();
    broker
        .put(
            "mq",
            Request::new("raw").body("y").meta("file_name", "b.txt"),
        )
        .await
        .unwrap();
    rig.flow(&[
        &queue("from", "raw"),
        r#"to = { resource = "spool", what = "." }"#,
        FAILED,
    ]);
    rig.counts(&[], [2, 1, 1]).failed(1, "must be a name alone");
    assert_eq!(rig.contents("spool"), "y");

    // Messages that turn large are given back and taken a few at a time.
    let message = |id: u8| vec![id; if id < 20 { 1 } else { 3 << 20 }];
    for id in 0..50 {
        let put = broker.put("mq", Request::new("raw").body(message(id)));
        put.await.unwrap();
    }
    let to = r#"to = { resource = "spool", what = "large/" }"#;
    rig.flow(&[&queue("from", "raw"), to, r#"batch_time = "1m""#]);
    let noted = Batches::default();
    let (other, flow) = rig.open().await;
    flow.start(&other, noted.clone()).wait().await.unwrap();
    let batches = noted.0.lock().unwrap().clone();
    assert!(batches.len() > 1, "{batches:?}");
    assert_eq!(batches.concat(), Vec::from_iter(0..50));
    assert_eq!(depth(&broker, "raw").await, 0);
}

#[tokio::test]
async fn no_record_is_lost_and_none_is_there_twice_through_twenty_kills_and_both_servers_restarts()
{
    let (mut queues, mut database) = (AmqpServer::start(), PostgresServer::start());
    database.sql("create table item (id int primary key, price int not null)");
    let rig = Rig::new()
        .with("mq", &queues.url())
        .with("db", &database.url());
    let broker = declare(&rig, &["jobs"]).await;
    let to = r#"to = { resource = "db", what = "item", key = ["id"] }"#;
    let flow = [&queue("from", "jobs"), to, FAILED, "batch = 200"];
    rig.flow(&[&flow[..], &["exit_if_empty = false"]].concat());
    let landed = async || {
        let count = Request::new("select count(*) from item").idempotent();
        let rows = async { broker.get("db", count).await?.records().await };
        rows.await
            .map_or(0, |rows| rows[0].values()[0].as_i64().unwrap())
    };
    let mut records = 0;
    let mut goes_on = async || {
        // The queue is kept ahead of the flow, however fast that is, so that kills find it at work.
        let before = landed().await;
        let record = |id: i64| Record::new().with("id", id).with("price", id % 97);
        let more = Vec::from_iter((records + 1..=before + 2000).map(record));
        records += more.len() as i64;
        let put = || Request::new("jobs").body(more.clone());
        eventually("they are queued", async || {
            broker.put("mq", put()).await.is_ok()
        })
        .await;
        eventually("the flow goes on", async || landed().await > before).await;
    };

    let mut random = fastrand::Rng::with_seed(6);
    for round in 0..20 {
        let mut process = rig.command(&["run"]).spawn().unwrap();
        goes_on().await;
        match round {
            5 => queues.restart(),
            12 => database.restart(),
            _ => {}
        }
        if [5, 12].contains(&round) {
            goes_on().await;
        }
        tokio::time::sleep(Duration::from_millis(random.u64(0..60))).await;
        process.kill().unwrap();
        let ran = Ran::after(process);
        assert_eq!(
            ran.status, None,
            "it ended before it was killed: {}",
            ran.stderr
        );
    }
    rig.flow(&flow).go().done();

    let check =
        "select count(*), min(id), max(id), count(*) filter (where price <> id % 97) from item";
    assert_eq!(database.sql(check), format!("{records}|1|{records}|0"));
    assert_eq!((depth(&broker, "jobs").await, rig.rejected().len()), (0, 0));
}
