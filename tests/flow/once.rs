//! Delivery into SQL exactly once, at the moments where it is hardest.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tollgate::Broker;
use tollgate::flow::{Counts, Decision, Flow, Output, Parcel, Running, Step};
use tollgate_test_support::Relay;
use tollgate_test_support::postgres::{PostgresServer, url_at};
use tollgate_test_support::redis::RedisServer;

use crate::rig::{FAILED, FROM, Rig, TO, csv, ids};

const TO_DB: &str = r#"to = { resource = "db", what = "item" }"#;
const KEYED: &str = r#"to = { resource = "db", what = "item", key = "id" }"#;
const KEEP: &str = r#"from = { resource = "inbox", what = "*.csv", after = "keep" }"#;

fn shop() -> PostgresServer {
    let server = PostgresServer::start();
    server.sql("create table item (id int, price int check (price > 0))");
    server
}

fn stored(server: &PostgresServer) -> Vec<i64> {
    let rows = server.sql("select id from item order by id");
    rows.lines().map(|id| id.parse().unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_whose_reply_is_lost_is_not_repeated_whole_or_in_part() {
    let server = shop();
    let relay = Arc::new(Relay::start(server.port()).await);
    for bad in [&[][..], &[7]] {
        server.sql("truncate item");
        let rig = Rig::new().with("db", &url_at(relay.port()));
        rig.drop_in("a.csv", csv(1..=20, bad));
        let (broker, flow) = rig.flow(&[FROM, TO_DB, FAILED, "batch = 10"]).open().await;
        let status = flow.start(&broker, Cutter(relay.clone())).wait().await;
        relay.marker_seen().await;
        let wanted = ids((1..=20).filter(|id| !bad.contains(id)));
        assert_eq!(status.unwrap().counts.delivered, wanted.len() as u64);
        assert_eq!((stored(&server), rig.rejected().len()), (wanted, bad.len()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_whose_last_attempt_commits_unheard_is_delivered_and_not_failed() {
    let server = shop();
    let relay = Arc::new(Relay::start(server.port()).await);
    let rig = Rig::new().with("db", &url_at(relay.port()));
    rig.drop_in("a.csv", csv([1], &[]));
    let (broker, flow) = rig
        .flow(&[FROM, TO_DB, FAILED, "attempts = 1"])
        .open()
        .await;
    flow.start(&broker, Cutter(relay.clone()))
        .wait()
        .await
        .unwrap();
    relay.marker_seen().await;
    assert_eq!((stored(&server), rig.rejected().len()), (vec![1], 0));
}

/// Has the reply to the first commit of each batch lost.
struct Cutter(Arc<Relay>);

impl Step for Cutter {
    async fn before_commit(&mut self, _: Counts) -> Decision {
        self.0.cut_after("COMMIT");
        Decision::Commit
    }
}

#[test]
fn a_flow_without_its_data_folder_goes_on_and_starts_over_only_when_told() {
    let rig = Rig::new();
    rig.drop_in("größe.csv", csv(1..=3, &[]));
    rig.flow(&[KEEP, TO]).counts(&[], [3, 3, 0]).done();
    std::fs::remove_dir_all(rig.path("tollgate-data")).unwrap();
    rig.counts(&[], [0, 0, 0]).done();
    rig.counts(&["import", "--start-over"], [3, 3, 0]).done();
    rig.counts(&[], [0, 0, 0]).done();
    assert_eq!(rig.ids(), [1, 2, 3, 1, 2, 3]);
}

#[test]
fn a_destination_that_is_restored_from_a_backup_gets_what_it_lacks() {
    let rig = Rig::new();
    rig.drop_in("a.csv", csv(1..=3, &[]));
    rig.flow(&[KEEP, TO]).counts(&[], [3, 3, 0]).done();
    let backup = std::fs::read(rig.path("shop.db")).unwrap();
    rig.drop_in("a.csv", csv(1..=5, &[]));
    rig.counts(&[], [2, 2, 0]).done();
    rig.write("shop.db", backup);
    rig.counts(&[], [2, 2, 0]).done();
    assert_eq!(rig.ids(), ids(1..=5));
}

#[test]
fn a_flow_keeps_its_place_when_it_changes_between_the_two_deliveries() {
    let rig = Rig::new();
    for last in 1..=4 {
        rig.drop_in("a.csv", csv(1..=last, &[]));
        let delivery = ["delivery = 'at-least-once'", "delivery = 'exactly-once'"];
        rig.flow(&[KEEP, TO, delivery[last as usize % 2]]);
        rig.counts(&[], [1, 1, 0]).done();
    }
    assert_eq!(rig.ids(), ids(1..=4));
    let to_folder = r#"to = { resource = "spool", what = "out/" }"#;
    let ran = rig
        .flow(&[KEEP, to_folder, "delivery = 'exactly-once'"])
        .go();
    ran.failed(2, "only a SQL destination is delivered to exactly once");
}

#[test]
fn flows_of_one_name_in_two_places_do_not_take_each_other_s_checkpoint() {
    let server = shop();
    for _ in 0..2 {
        let rig = Rig::new().with("db", &server.url());
        rig.drop_in("a.csv", csv(1..=2, &[]));
        rig.flow(&[KEEP, TO_DB]).counts(&[], [2, 2, 0]).done();
    }
    assert_eq!(stored(&server), [1, 1, 2, 2]);
}

#[test]
fn without_the_right_to_its_table_only_a_keyed_flow_or_one_that_allows_repeats_runs() {
    let server = shop();
    server.sql(
        "alter table item add unique (id); create user loader password 'x';
         revoke create on schema public from public; grant all on item to loader",
    );
    let url = format!("postgres://loader:x@127.0.0.1:{}/shop", server.port());
    let rig = Rig::new().with("db", &url);
    rig.drop_in("a.csv", csv([1], &[]));
    let ran = rig.flow(&[FROM, TO_DB]).go();
    ran.failed(1, r#"allow repeats with `delivery = "at-least-once"`"#);
    ran.failed(1, "permission denied for schema public");
    assert_eq!((stored(&server), rig.files("inbox").len()), (vec![], 1));

    rig.flow(&[FROM, KEYED]).counts(&[], [1, 1, 0]).done();
    rig.drop_in("a.csv", csv([2], &[]));
    rig.flow(&[FROM, TO_DB, "delivery = 'at-least-once'"]);
    rig.counts(&[], [1, 1, 0]).done();

    let start = ran.stderr.find("create table").unwrap();
    server.sql(&ran.stderr[start..ran.stderr.find("or give `to`").unwrap()]);
    server.sql("grant select, insert, update on tollgate_checkpoints to loader");
    rig.drop_in("a.csv", csv([3], &[]));
    rig.flow(&[FROM, TO_DB]).go().failed(1, "permission denied");
    server.sql("grant delete on tollgate_checkpoints to loader");
    rig.counts(&[], [1, 1, 0]).done();
    assert_eq!(stored(&server), [1, 2, 3]);
}

#[test]
fn the_table_of_checkpoints_stands_beside_the_destination_and_stays_small() {
    let server = PostgresServer::start();
    server.sql(
        "create schema app; create table app.item (id int);
         create table event as select generate_series(1, 300) as id",
    );
    let rig = Rig::new().with("db", &server.url());
    let from = r#"from = { resource = "db", what = "event", after = "delete" }"#;
    rig.flow(&[from, &TO_DB.replace("item", "app.item"), "batch = 10"]);
    rig.counts(&[], [300, 300, 0]).done();
    // The same key and row once more is a new event.
    server.sql("insert into event values (300)");
    rig.counts(&[], [1, 1, 0]).done();
    assert_eq!(server.sql("select count(*) from app.item"), "301");
    assert_eq!(
        server.sql("select name from app.tollgate_checkpoints"),
        "head"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_has_lost_its_outbox_rows_to_another_does_not_deliver_them_too() {
    let server = shop();
    server.sql("create table event as select generate_series(1, 5) as id");
    let rig = Rig::new().with("db", &server.url());
    let from = r#"from = { resource = "db", what = "event", after = "delete" }"#;
    let (broker, flow) = rig.flow(&[from, TO_DB]).open().await;
    let (stalled, gate) = stall(flow, &broker).await;
    server.sql(
        "select pg_terminate_backend(pid, 9000) from pg_stat_activity
         where state = 'idle in transaction'",
    );
    rig.counts(&[], [5, 5, 0]).done();
    gate.add_permits(1);
    assert_eq!(stalled.wait().await.unwrap().counts.delivered, 0);
    assert_eq!(stored(&server), ids(1..=5));
}

#[test]
fn a_named_id_is_delivered_once_and_a_message_without_it_is_refused() {
    let server = RedisServer::start();
    let rig = Rig::new().with("cache", &server.url());
    let from = r#"from = { resource = "cache", what = "jobs", id = "id" }"#;
    let push = |item| server.cli(&["RPUSH", "jobs", item]);
    for item in [
        r#"{"id":1}"#,
        r#"{"id":2}"#,
        r#"{"id":1}"#,
        r#"{"price":3}"#,
    ] {
        push(item);
    }
    let ran = rig.flow(&[from, TO, FAILED]).go();
    ran.failed(1, "it has no `id`, which the source's `id` names");
    push(r#"{"id":2}"#);
    push(r#"{"id":3}"#);
    rig.go().done();
    assert_eq!(rig.ids(), [1, 2, 3]);
}

#[test]
fn a_failure_that_was_stored_twice_is_replayed_once() {
    let rig = Rig::new();
    rig.drop_in("a.csv", csv(1..=2, &[2]));
    let _ = rig.flow(&[FROM, TO, FAILED]).counts(&[], [2, 1, 1]);
    mend_and_replay(&rig, 2);
    assert_eq!(rig.ids(), [1, 2]);
}

#[tokio::test]
async fn the_parts_of_a_message_s_records_are_all_delivered() {
    let server = RedisServer::start();
    let rig = Rig::new().with("cache", &server.url());
    server.cli(&["XADD", "jobs", "*", "body", r#"[{"id":1},{"id":2}]"#]);
    let from = r#"from = { resource = "cache", what = "jobs", format = "json" }"#;
    let (broker, flow) = rig.flow(&[from, TO]).open().await;
    let twice = |parcel: Parcel| async move { Ok(Output::from_iter([parcel.clone(), parcel])) };
    flow.start(&broker, twice).wait().await.unwrap();
    assert_eq!(rig.ids(), [1, 1, 2, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_runs_under_one_consumer_s_name_deliver_a_stream_once() {
    let server = RedisServer::start();
    let rig = Rig::new().with("cache", &server.url());
    let from = r#"from = { resource = "cache", what = "jobs" }"#;
    server.cli(&["XADD", "jobs", "*", "id", "1"]);
    let (broker, flow) = rig.flow(&[from, TO]).open().await;
    let (stalled, gate) = stall(flow, &broker).await;
    rig.go().failed(1, "running already");
    rig.counts(&["--data", "elsewhere"], [1, 1, 0]).done();
    gate.add_permits(1);
    stalled.wait().await.unwrap();
    assert_eq!(rig.ids(), [1]);
}

#[test]
fn a_folder_s_checkpoint_is_found_from_any_data_folder() {
    let rig = Rig::new();
    rig.drop_in("a.csv", csv(1..=2, &[]));
    rig.flow(&[KEEP, TO]).counts(&[], [2, 2, 0]).done();
    rig.counts(&["--data", "elsewhere"], [0, 0, 0]).done();
}

#[test]
fn a_folder_is_known_however_the_settings_name_it() {
    let rig = Rig::new()
        .with("renamed", "file:inbox")
        .with("above", "file:.");
    rig.drop_in("a.csv", csv(1..=2, &[]));
    rig.flow(&[KEEP, TO]).counts(&[], [2, 2, 0]).done();
    for (resource, what) in [("renamed", "./*.csv"), ("above", "inbox/*.csv")] {
        let from = KEEP.replace("inbox", resource).replace("*.csv", what);
        rig.flow(&[&from, TO]).counts(&[], [0, 0, 0]).done();
    }
    assert_eq!(rig.ids(), [1, 2]);
}

#[test]
fn another_destination_misses_no_row_unless_the_flow_is_told_to_go_on() {
    let rig = Rig::new();
    rig.drop_in("a.csv", csv(1..=2, &[]));
    let to = |table: &str| TO.replace("item", table);
    // Nothing has been delivered to a table that does not exist.
    rig.flow(&[KEEP, &to("mistyped")])
        .go()
        .failed(1, "mistyped");
    for table in ["trial", "keyed"] {
        rig.sql(&format!(
            "create table {table} (id integer unique, price integer)"
        ));
    }
    rig.flow(&[KEEP, &to("trial")])
        .counts(&[], [2, 2, 0])
        .done();
    let keyed = to("keyed").replace(" }", r#", key = ["id"] }"#);
    rig.flow(&[KEEP, &keyed]).counts(&[], [2, 2, 0]).done();

    rig.flow(&[FROM, TO])
        .go()
        .failed(2, "to another destination");
    assert_eq!(rig.files("inbox"), ["a.csv"]);
    rig.flow(&[KEEP, TO])
        .counts(&["import", "--start-over"], [2, 2, 0])
        .done();

    // The same table in a database that is made anew.
    rig.sql("drop table tollgate_checkpoints");
    rig.drop_in("b.csv", csv([3], &[]));
    rig.go().failed(2, "to another destination");
    rig.counts(&["import", "--go-on"], [1, 1, 0]).done();
    assert_eq!(rig.ids(), [1, 2, 3]);
}

#[test]
fn a_kept_file_that_comes_back_is_known_and_its_namesake_is_not() {
    let rig = Rig::new();
    let (here, away) = (rig.path("inbox/a.csv"), rig.path("away"));
    rig.drop_in("a.csv", csv(1..=2, &[]));
    rig.flow(&[KEEP, TO]).counts(&[], [2, 2, 0]).done();
    for (from, to) in [(&here, &away), (&away, &here), (&here, &away)] {
        std::fs::rename(from, to).unwrap();
        rig.counts(&[], [0, 0, 0]).done();
    }
    rig.drop_in("a.csv", csv(1..=3, &[]));
    rig.counts(&[], [3, 3, 0]).done();
}

#[test]
fn a_copy_of_a_data_folder_has_a_checkpoint_of_its_own() {
    let rig = Rig::new();
    rig.sql("create table other (id integer, price integer)");
    rig.drop_in("a.csv", csv([1], &[]));
    rig.flow(&[KEEP, TO]).counts(&[], [1, 1, 0]).done();
    let mut copy = rig.program("cp");
    assert!(
        copy.args(["-R", "tollgate-data", "copy"])
            .status()
            .unwrap()
            .success()
    );
    rig.drop_in("a.csv", csv(1..=3, &[]));
    rig.flow(&[KEEP, &TO.replace("item", "other")]);
    rig.counts(&["import", "--go-on", "--data", "copy"], [2, 2, 0])
        .done();
    rig.flow(&[KEEP, TO]).counts(&[], [2, 2, 0]).done();
    assert_eq!(rig.ids(), [1, 2, 3]);
}

#[test]
fn a_record_that_fails_again_after_a_start_over_is_replayed_again() {
    let rig = Rig::new();
    rig.drop_in("a.csv", csv(1..=2, &[2]));
    for _ in 0..2 {
        let _ = (rig.flow(&[KEEP, TO, FAILED])).counts(&["import", "--start-over"], [2, 1, 1]);
        mend_and_replay(&rig, 1);
        assert_eq!(rig.ids(), [1, 2]);
        rig.take_items();
    }
}

#[test]
fn a_record_that_is_in_the_failure_store_is_not_delivered_by_the_next_run_too() {
    let rig = Rig::new().with("db", "sqlite:events.db?mode=rwc");
    let from = r#"from = { resource = "db", what = "event", after = "delete" }"#;
    rig.flow(&[from, TO, FAILED]);
    let sql = |statement| rig.run(&["put", "db", statement]).done();
    sql("create table event as select 1 as id, 1 as price union select 2, -1");
    sql("create trigger stuck before delete on event begin select raise(abort, 'no'); end");
    rig.go().failed(1, "delivered but not acknowledged");
    sql("drop trigger stuck");
    rig.sql("alter table item rename to old");
    rig.sql("create table item as select * from old");
    rig.go().done();
    rig.run(&["run", "--replay"]).done();
    assert_eq!(rig.ids(), [1, 2]);
}

#[test]
fn a_row_that_is_mended_in_its_file_after_its_batch_has_landed_repeats_no_other() {
    let rig = Rig::new();
    rig.sql("create table bin (id, flow, origin check (origin not like '%line%'), reason, entry)");
    rig.drop_in("a.csv", csv(1..=4, &[2]));
    rig.flow(&[
        FROM,
        TO,
        r#"failed = { resource = "orders", what = "bin" }"#,
    ]);
    rig.go().failed(1, "`failed` cannot take it");
    assert_eq!(rig.ids(), [1, 3, 4]);
    rig.drop_in("a.csv", csv(1..=4, &[]));
    rig.go().done();
    assert_eq!(rig.ids(), [1, 3, 4, 2]);
}

/// Mends the prices in the one file of failures, and has each entry there `times` times.
fn mend_and_replay(rig: &Rig, times: usize) {
    let name = format!("spool/rejected/{}", rig.files("spool/rejected")[0]);
    let mended = rig.read(&name).replace(r#""price":"-1""#, r#""price":"1""#);
    rig.write(&name, mended.repeat(times));
    rig.run(&["run", "--replay"]).done();
}

/// Starts a flow, which holds its first batch until the gate has a permit.
async fn stall(flow: Flow, broker: &Broker) -> (Running, Arc<Semaphore>) {
    let (arrived, gate) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let (tells, waits) = (arrived.clone(), gate.clone());
    let stalled = flow.start(broker, move |parcel: Parcel| {
        tells.add_permits(1);
        let waits = waits.clone();
        async move {
            drop(waits.acquire().await);
            Ok(Output::from(parcel))
        }
    });
    drop(arrived.acquire().await);
    (stalled, gate)
}

#[test]
fn changes_that_come_together_or_are_undone_repeat_no_row() {
    let rig = Rig::new().with("db", "sqlite:events.db?mode=rwc");
    let flow = |what: &str, table: &str| {
        let from = format!("from = {{ resource = 'db', what = '{what}', cursor = 'id' }}");
        rig.flow(&[&from, &TO.replace("item", table)])
    };
    let add = |id: i64| {
        rig.run(&["put", "db", &format!("insert into event values ({id})")])
            .done()
    };
    flow("event", "item")
        .run(&["put", "db", "create table event (id int)"])
        .done();
    add(1);
    rig.counts(&[], [1, 1, 0]).done();
    for (id, what, table) in [
        (2, "select id from event", "main.item"),
        (3, "select id from event", "item"),
        (4, "select id from event", "main.item"),
        (5, "event", "main.item"),
    ] {
        add(id);
        flow(what, table).go().failed(2, "--go-on");
        rig.counts(&["import", "--go-on"], [1, 1, 0]).done();
    }
    assert_eq!(rig.ids(), ids(1..=5));

    // As release 0.1.0 leaves it.
    let place = "sqlite:tollgate-data/flows/import.db";
    rig.run(&["put", place, "delete from place"]).done();
    let old = "insert into place values ('cursor db id event', 'cursor', '[{\"int\":5}]')";
    rig.run(&["put", place, old]).done();
    add(6);
    flow("select * from event", "item")
        .go()
        .failed(2, "--go-on");
    rig.counts(&["import", "--go-on"], [1, 1, 0]).done();
    assert_eq!(rig.ids(), ids(1..=6));
}
