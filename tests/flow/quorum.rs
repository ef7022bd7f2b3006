//! A quorum queue as the source: its order, its delivery limit, and each message once.

use std::sync::{Arc, Mutex};

use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use tollgate::amqp::Amqp;
use tollgate::flow::{Counts, Decision, Next, Put, State, Step};
use tollgate::{Broker, Item, Message, Request};
use tollgate_test_support::amqp::AmqpServer;
use tollgate_test_support::postgres::{PostgresServer, url_at};
use tollgate_test_support::{Relay, eventually};

use crate::queues::{declare, depth, queue};
use crate::rig::{Rig, TO, ids, until};

/// A queue of the messages 1 to `count`, each of which may go back `limit` times.
async fn filled(rig: &Rig, name: &str, limit: i32, count: i64) -> Broker {
    let broker = declare(rig, &[]).await;
    let mut arguments = FieldTable::default();
    arguments.insert(
        "x-queue-type".into(),
        AMQPValue::LongString("quorum".into()),
    );
    arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(limit));
    let durable = QueueDeclareOptions {
        durable: true,
        ..Default::default()
    };
    let pool = broker.pool::<Amqp>("mq").await.unwrap();
    let mut lease = pool.lease().await.unwrap();
    let channel = lease.channel().await.unwrap();
    channel
        .queue_declare(name.into(), durable, arguments)
        .await
        .unwrap();
    let message = |id| {
        let mut message = Message::new(format!(r#"{{"id":{id},"price":5}}"#));
        message.meta.insert("message_id".into(), format!("m-{id}"));
        Item::from(message)
    };
    let all = Request::new(name.to_owned()).body(Vec::from_iter((1..=count).map(message)));
    broker.put("mq", all).await.unwrap();
    broker
}

/// Cuts a link once, at the first batch of more than one message.
#[derive(Clone)]
struct Cutter(Arc<Mutex<Option<Arc<Relay>>>>);

impl Cutter {
    fn new(relay: &Arc<Relay>) -> Self {
        Self(Arc::new(Mutex::new(Some(relay.clone()))))
    }
}

impl Step for Cutter {
    async fn before_commit(&mut self, batch: Counts) -> Decision {
        if let Some(relay) = self.0.lock().unwrap().take_if(|_| batch.read > 1) {
            relay.cut();
        }
        Decision::Commit
    }
}

/// Sends the destination's link to this port under the first batch of more than one message.
struct Outage(Arc<Relay>, Option<u16>);

impl Step for Outage {
    async fn after_put(&mut self, put: Put<'_>) -> Next {
        if let Some(port) = self.1.take_if(|_| put.parcels.len() > 1) {
            self.0.redirect(port);
            self.0.cut();
        }
        Next::Continue
    }
}

#[tokio::test]
async fn an_outage_of_the_destination_changes_no_order_and_drops_no_message() {
    let database = PostgresServer::start();
    database.sql("create table item (nth serial, id int, price int)");
    let relay = Arc::new(Relay::start(database.port()).await);
    let rig = Rig::new().with("mq", &AmqpServer::shared().url());
    let rig = rig.with("db", &url_at(relay.port()));
    // The stop returns them once, and a second return would drop them.
    filled(&rig, "outage", 1, 120).await;
    let to = r#"to = { resource = "db", what = "item" }"#;
    rig.flow(&[&queue("from", "outage"), to, "batch = 50"]);
    let hangs_up = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let down = hangs_up.local_addr().unwrap().port();
    tokio::spawn(async move { while hangs_up.accept().await.is_ok() {} });
    for stops in [true, false] {
        let (broker, flow) = rig.open().await;
        let running = flow.start(&broker, Outage(relay.clone(), Some(down)));
        until(&running, State::Waiting).await;
        let tries = relay.accepted();
        eventually("it tries again", async || relay.accepted() > tries + 1).await;
        if stops {
            running.stop();
            running.wait().await.unwrap();
            relay.redirect(database.port());
        } else {
            relay.redirect(database.port());
            running.wait().await.unwrap();
        }
    }
    let arrived = database.sql("select id from item order by nth");
    let arrived = arrived.lines().map(|id| id.parse::<i64>().unwrap());
    assert_eq!(Vec::from_iter(arrived), ids(1..=120));
}

#[tokio::test]
async fn a_link_that_fails_between_the_commit_and_the_acknowledgement_repeats_no_message() {
    let server = AmqpServer::shared();
    let relay = Arc::new(Relay::start(server.port()).await);
    let url = format!("amqp://127.0.0.1:{}", relay.port());
    let named = |name| queue("from", name).replace(" }", r#", id = "message_id" }"#);
    let repeated = [ids(1..=51), ids(2..=120)].concat();
    for (name, from, expected) in [
        ("unnamed", queue("from", "unnamed"), repeated),
        ("named", named("named"), ids(1..=120)),
    ] {
        let rig = Rig::new().with("mq", &url);
        filled(&rig, name, 5, 120).await;
        rig.flow(&[&from, TO, "batch = 50", r#"batch_time = "1m""#]);
        let (broker, flow) = rig.open().await;
        flow.start(&broker, Cutter::new(&relay))
            .wait()
            .await
            .unwrap();
        assert_eq!((rig.ids(), depth(&broker, name).await), (expected, 0));
    }
}

#[tokio::test]
async fn kills_leave_each_named_message_once_in_a_table_without_a_key() {
    let database = PostgresServer::start();
    database.sql("create table item (id int, price int)");
    let rig = Rig::new().with("mq", &AmqpServer::shared().url());
    let rig = rig.with("db", &database.url());
    filled(&rig, "kills", 20, 600).await;
    let from = queue("from", "kills").replace(" }", r#", id = "message_id" }"#);
    let flow = [
        &from,
        r#"to = { resource = "db", what = "item" }"#,
        "batch = 10",
    ];
    rig.flow(&[&flow[..], &["exit_if_empty = false"]].concat());
    let landed = || database.sql("select count(*) from item");
    for _ in 0..6 {
        let (before, mut process) = (landed(), rig.command(&["run"]).spawn().unwrap());
        eventually("it goes on", async || landed() != before || before == "600").await;
        process.kill().unwrap();
        process.wait().unwrap();
    }
    rig.flow(&flow);
    let counts = || database.sql("select count(*), count(distinct id) from item");
    // The server may still hold the last process's messages for it.
    eventually("all have come", async || {
        rig.go().done();
        counts().ends_with("|600")
    })
    .await;
    assert_eq!(counts(), "600|600");
}

#[tokio::test]
async fn neither_a_dry_run_nor_a_load_takes_from_a_quorum_queue() {
    let rig = Rig::new().with("mq", &AmqpServer::shared().url());
    let broker = filled(&rig, "rehearsed", 0, 20).await;
    rig.flow(&[&queue("from", "rehearsed"), TO]);
    rig.run(&["run", "--dry-run"]).failed(1, "delivery limit");
    let load = ["load", "mq", "rehearsed", "--requests", "5"];
    rig.run(&load).failed(2, "--consume");
    assert_eq!(depth(&broker, "rehearsed").await, 20);
    rig.run(&[&load[..], &["--consume"]].concat()).done();
    assert_eq!(depth(&broker, "rehearsed").await, 15);
}

#[tokio::test]
async fn a_message_that_stops_each_run_uses_up_no_other_s_delivery_limit() {
    let rig = Rig::new().with("mq", &AmqpServer::shared().url());
    filled(&rig, "stopping", 2, 20).await;
    rig.sql("drop table item");
    rig.sql("create table item (id integer check (id <> 7), price integer)");
    rig.flow(&[&queue("from", "stopping"), TO]);
    // The server drops the bad one at its limit.
    let is_drained = async || rig.go().status == Some(0) && rig.ids().contains(&20);
    eventually("the others arrive", is_drained).await;
    let mut arrived = rig.ids();
    arrived.sort_unstable();
    assert_eq!(arrived, ids((1..=20).filter(|id| *id != 7)));
}
