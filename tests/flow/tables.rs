//! SQL as a source: cursors and outboxes.

use std::time::Duration;

use tollgate::Resource;
use tollgate::flow::{Output, Parcel, State};
use tollgate_test_support::mysql::MySqlServer;
use tollgate_test_support::postgres::{PostgresServer, url_at};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{Relay, eventually};

use crate::rig::{FAILED, FROM, Rig, TO, ids, until, until_delivered};

const OUTBOX: &str = r#"from = { resource = "db", what = "event", after = "delete" }"#;

fn cursor(what: &str, columns: &str) -> String {
    format!(r#"from = {{ resource = "db", what = "{what}", cursor = {columns} }}"#)
}

fn sql(rig: &Rig, statement: &str) {
    rig.run(&["put", "db", statement]).done();
}

/// Runs `check` with the resource `db` on each SQL type, and the name of its type of times.
fn on_each_type(check: impl Fn(&Rig, &str)) {
    let (postgres, mysql) = (PostgresServer::start(), MySqlServer::start());
    for (url, time) in [
        ("sqlite:events.db?mode=rwc".to_owned(), "datetime"),
        (postgres.url(), "timestamptz"),
        (mysql.url(), "datetime(6)"),
    ] {
        let rig = Rig::new().with("db", &url);
        rig.flow(&[OUTBOX, TO]);
        check(&rig, time);
    }
}

#[test]
fn a_cursor_goes_on_where_it_stopped_even_among_rows_that_tie() {
    on_each_type(|rig, time| {
        sql(
            rig,
            &format!("create table event (id bigint, at {time}, tag varchar(9))"),
        );
        let add = |id: i64, micros: u32| {
            let at = format!("2026-05-01 09:30:00.{micros:06}");
            sql(
                rig,
                &format!("insert into event values ({id}, '{at}', 't{micros}')"),
            );
        };
        let far = 1 << 60;
        for (id, micros) in [(1, 1), (2, 2), (3, 2), (4, 2), (far, 3)] {
            add(id, micros);
        }
        let to = TO.replace(" }", r#", fields = ["id"] }"#);
        let sources = [
            cursor("event", r#""id""#),
            cursor("event", r#""at""#),
            cursor("event", r#""tag", window = 100"#),
            cursor("select * from event where id > 0; ", r#"["at", "id"]"#),
        ];
        let expect = |wanted: &[i64]| {
            for (from, data) in sources.iter().zip(["a", "b", "c", "d"]) {
                let count = wanted.len() as u64;
                rig.flow(&[from, &to, "batch = 2"])
                    .counts(&["--data", data], [count, count, 0])
                    .done();
                let mut got = rig.ids();
                got.sort_unstable();
                assert_eq!(got, wanted, "{time} {from}");
                rig.take_items();
            }
        };
        expect(&[1, 2, 3, 4, far]);
        add(far + 1, 4);
        expect(&[far + 1]);
    });
}

#[test]
fn an_outbox_s_rows_are_deleted_once_delivered_and_never_by_a_key_that_is_not_unique() {
    on_each_type(|rig, _| {
        sql(rig, "create table event (id int, price int)");
        sql(
            rig,
            "insert into event values (3, 1), (1, 1), (2, 1), (4, -1), (5, 1)",
        );
        let left = || {
            rig.run(&["get", "db", "select id from event"])
                .done()
                .lines()
                .count()
        };
        rig.run(&["run", "--dry-run"]).done();
        rig.flow(&[OUTBOX, TO, "batch = 3"])
            .go()
            .failed(1, "db/event, id = 4: orders: ");
        assert_eq!((rig.ids(), left()), (ids(1..=3), 2));
        sql(rig, "update event set price = 1");
        rig.flow(&[
            &OUTBOX.replace(" }", r#", key = "price" }"#),
            TO,
            "batch = 1",
        ]);
        rig.go().failed(2, "`price` is not unique");
        assert_eq!(left(), 2);
        // One of the two was delivered before its delete failed.
        let counts = rig.flow(&[OUTBOX, TO]).go().done();
        assert_eq!(counts, "import: 2 read, 1 delivered, 0 failed, 1 dropped\n");
        assert_eq!((rig.ids(), left()), (ids(1..=5), 0));
    });
}

#[tokio::test]
async fn a_row_committed_late_is_delivered_from_an_outbox_and_by_a_cursor() {
    let server = PostgresServer::start();
    for from in [OUTBOX.to_owned(), cursor("event", r#""id""#)] {
        server.sql("drop table if exists event; create table event (id int)");
        let rig = Rig::new().with("db", &server.url());
        let (broker, flow) = rig.flow(&[&from, TO]).open().await;
        let mut late = broker.scope();
        late.put("db", "insert into event values (1)")
            .await
            .unwrap();
        server.sql("insert into event values (2)");
        flow.clone().run(&broker).await.unwrap();
        late.commit().await.unwrap();
        flow.run(&broker).await.unwrap();
        assert_eq!(rig.ids(), [2, 1]);
    }
}

#[tokio::test]
async fn flows_share_an_outbox_and_deliver_each_row_once() {
    let server = PostgresServer::start();
    server.sql("create table event as select generate_series(1, 600) as id");
    let rig = Rig::new().with("db", &server.url());
    let (broker, flow) = rig.flow(&[OUTBOX, TO, "batch = 20"]).open().await;
    // Neither goes on with its first batch until the other has claimed one too.
    let both = std::sync::Arc::new(tokio::sync::Barrier::new(2));
    let start = || {
        let mut meeting = Some(both.clone());
        flow.clone().start(&broker, move |parcel: Parcel| {
            let meeting = meeting.take();
            async move {
                if let Some(both) = meeting {
                    both.wait().await;
                }
                Ok(Output::from(parcel))
            }
        })
    };
    for running in [start(), start()] {
        assert!(running.wait().await.unwrap().counts.delivered >= 20);
    }
    let mut got = rig.ids();
    got.sort_unstable();
    assert_eq!(got, ids(1..=600));
}

#[tokio::test]
async fn a_claimed_batch_of_a_mysql_outbox_blocks_no_insert() {
    let server = MySqlServer::start_with(&["--innodb-lock-wait-timeout=1"]);
    let rig = Rig::new().with("db", &server.url());
    let (broker, flow) = rig.flow(&[OUTBOX, TO]).open().await;
    broker
        .put("db", "create table event (id int primary key)")
        .await
        .unwrap();
    broker
        .put("db", "insert into event values (1)")
        .await
        .unwrap();
    let mut application = Some(broker.clone());
    let running = flow.start(&broker, move |parcel: Parcel| {
        let application = application.take();
        async move {
            if let Some(broker) = application {
                broker
                    .put("db", "insert into event values (2)")
                    .await
                    .unwrap();
            }
            Ok(Output::from(parcel))
        }
    });
    running.wait().await.unwrap();
    assert_eq!(rig.ids(), [1, 2]);
}

#[tokio::test]
async fn an_outbox_holds_no_transaction_through_an_outage() {
    let (server, mut cache) = (PostgresServer::start(), RedisServer::start());
    server.sql("create table event (id int)");
    let rig = Rig::new()
        .with("db", &server.url())
        .with("cache", &cache.url());
    let to = r#"to = { resource = "cache", what = "RPUSH out" }"#;
    let (broker, flow) = rig.flow(&[OUTBOX, to, "wait = '10ms'"]).open().await;
    let running = flow.exit_if_empty(false).start(&broker, ());
    until(&running, State::Idle).await;
    cache.stop();
    server.sql("insert into event values (1)");
    until(&running, State::Waiting).await;
    assert_eq!(
        server.sql("select id from event for update nowait").trim(),
        "1"
    );
    cache.restart();
    until(&running, State::Idle).await;
    assert_eq!(
        cache.cli(&["LRANGE", "out", "0", "-1"]).trim(),
        r#"{"id":1}"#
    );
    assert_eq!(server.sql("select count(*) from event").trim(), "0");
}

#[test]
fn an_acknowledgement_that_always_fails_does_not_repeat_the_batch_for_ever() {
    let server = PostgresServer::start();
    server.sql(
        "create table event as select 1 as id;
         create function busy() returns trigger language plpgsql as
             $$ begin raise sqlstate '55P03'; end $$;
         create trigger busy before delete on event execute function busy()",
    );
    let rig = Rig::new().with("db", &server.url());
    let ran = rig.flow(&[OUTBOX, TO, "attempts = 2"]).go();
    ran.failed(1, "batch after batch is delivered but not acknowledged");
    assert_eq!(rig.ids(), [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outbox_whose_link_is_swallowed_in_a_batch_delivers_every_row_in_order() {
    let server = PostgresServer::start();
    server.sql("create table event as select generate_series(1, 50) as id");
    let relay = std::sync::Arc::new(Relay::start(server.port()).await);
    let db = Resource::new(url_at(relay.port()))
        .request_timeout(Duration::from_secs(1))
        .ping_timeout(Duration::from_secs(1));
    let rig = Rig::new().with("db", &server.url());
    let (broker, flow) = rig.flow(&[OUTBOX, TO, "batch = 10"]).open().await;
    broker.update("db", db).await.unwrap();
    let mut swallowing = Some(relay.clone());
    let running = flow.start(&broker, move |parcel: Parcel| {
        if let Some(relay) = swallowing.take() {
            relay.swallow();
        }
        async move { Ok(Output::from(parcel)) }
    });
    running.wait().await.unwrap();
    assert_eq!(rig.ids(), ids(1..=50));
    assert_eq!(server.sql("select count(*) from event"), "0");
}

#[tokio::test]
async fn a_flow_does_not_end_while_rows_of_its_outbox_are_locked_by_another() {
    let server = PostgresServer::start();
    server.sql("create table event as select generate_series(1, 3) as id");
    let rig = Rig::new().with("db", &server.url());
    let (broker, flow) = rig.flow(&[OUTBOX, TO]).open().await;
    let mut other = broker.scope();
    let lock = "select id from event where id = 1 for update";
    other.put("db", lock).await.unwrap();
    let running = flow.start(&broker, ());
    until_delivered(&running, 2).await;
    let gets = || broker.stats().pool("db").unwrap().gets["ok"];
    let before = gets();
    eventually("it has looked again", async || gets() > before + 3).await;
    other.rollback().await.unwrap();
    running.wait().await.unwrap();
    assert_eq!(rig.ids(), [2, 3, 1]);
}

#[test]
fn a_table_s_text_stays_text_in_a_statement_and_its_null_stays_null_in_a_stream() {
    let (server, cache) = (PostgresServer::start(), RedisServer::start());
    server.sql(
        "create table event (id int, word text); insert into event values (1, 'user'), (2, null);
         create table raw (word bytea); create table back (like event)",
    );
    let rig = Rig::new()
        .with("db", &server.url())
        .with("cache", &cache.url());
    let from = cursor("event", "'id'");
    for (from, to, data) in [
        (
            &*from,
            "resource = 'db', what = 'insert into raw values ($1)', args = ['{word}']",
            "a",
        ),
        (&from, "resource = 'cache', what = 'XADD words *'", "b"),
        (
            "from = { resource = 'cache', what = 'words' }",
            "resource = 'db', what = 'back'",
            "c",
        ),
    ] {
        let flow = rig.flow(&[from, &format!("to = {{ {to} }}")]);
        flow.counts(&["--data", data], [2, 2, 0]).done();
    }
    assert_eq!(
        server.sql("select encode(word, 'escape') from raw where word is not null"),
        "user"
    );
    assert_eq!(
        server.sql("select count(*) from (table event except table back) _"),
        "0"
    );
}

#[test]
fn a_flow_stops_at_a_rollback_that_leaves_rows_behind() {
    let server = MySqlServer::start();
    let rig = Rig::new().with("db", &server.url());
    let to = "to = { resource = 'db', what = 'insert into old values (?)', args = ['{id}'] }";
    rig.flow(&[FROM, to, FAILED]);
    sql(&rig, "create table old (id int) engine = MyISAM");
    rig.drop_in("a.csv", "id\n1\n2\nx\n4\n");
    rig.go().failed(1, "could not roll the batch back");
    let stored = rig
        .run(&["get", "db", "select count(*) as n from old"])
        .done();
    assert_eq!(stored.trim(), r#"{"n":2}"#);
}
