//! Sources and services that give more than the command has memory for.

use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::redis::RedisServer;

use crate::folder::Ran;
use crate::rig::{FAILED, FROM, Rig, TO, csv, ids};

const TO_ID: &str = r#"to = { resource = "orders", what = "item", fields = ["id"] }"#;

/// Without it, a slow machine would close each batch before it is large.
const PATIENT: &str = r#"batch_time = "1m""#;

#[must_use]
fn capped(rig: &Rig, mib: usize, lines: &[&str]) -> Ran {
    rig.flow(&[lines, &[PATIENT]].concat());
    Ran::of(&mut rig.capped(mib, &["run"]))
}

#[test]
fn rows_of_a_table_that_turn_large_are_delivered_unless_they_tie() {
    let server = PostgresServer::start();
    let rig = Rig::new().with("db", &server.url());
    server.sql(
        "create table base as select generate_series(1, 320) as id;
         create index on base (id);
         create view event as select id, 1 as at,
           repeat('x', case when id > 20 then 1000000 else 1 end) as text from base",
    );
    let from = |cursor| format!(r#"from = {{ resource = "db", what = "event", {cursor} }}"#);
    let ran = capped(&rig, 256, &[&from(r#"cursor = "at""#), TO_ID]);
    ran.failed(1, "the rows with at = 1 take more than 72 MiB");
    assert_eq!(rig.ids(), ids([]));

    capped(&rig, 256, &[&from(r#"cursor = "id""#), TO_ID]).done();
    assert_eq!(rig.ids(), ids(1..=320));

    rig.sql("delete from item");
    capped(&rig, 256, &[&from(r#"after = "delete""#), TO_ID]).done();
    assert_eq!(rig.ids(), ids(1..=320));
    assert_eq!(server.sql("select count(*) from base"), "0");

    rig.drop_in("a.csv", csv(1..=500, &[]));
    let through = r#"through = { resource = "db", what = "select repeat('x', 1000000)" }"#;
    let ran = capped(&rig, 448, &[FROM, through, TO_ID, "batch = 500"]);
    ran.failed(1, "take more than 264 MiB; lower `batch`");
    assert_eq!(rig.files("inbox"), ["a.csv"]);
}

#[test]
fn entries_of_redis_that_turn_large_arrive_once_and_in_order() {
    let server = RedisServer::start();
    let rig = Rig::new().with("cache", &server.url());
    let fill = "for id = 1, 110 do
        redis.call('XADD', 'jobs', '*', 'id', id, 'text', string.rep('x', id > 20 and 1e6 or 1))
    end";
    server.cli(&["EVAL", fill, "0"]);
    let from = r#"from = { resource = "cache", what = "jobs" }"#;
    capped(&rig, 256, &[from, TO_ID]).done();
    assert_eq!(rig.ids(), ids(1..=110));
}

#[test]
fn a_json_line_that_grows_as_it_is_read_is_set_aside() {
    let rig = Rig::new();
    let objects = "{},".repeat(550_000);
    rig.drop_in("a.jsonl", format!("{{\"v\":[{objects}0]}}\n{{\"id\":2}}\n"));
    let ran = capped(&rig, 256, &[&FROM.replace("csv", "jsonl"), TO, FAILED]);
    ran.failed(
        1,
        "line 1: the record is larger than 64 MiB once it is decoded",
    );
    assert_eq!(
        (rig.ids(), rig.files("spool/rejected").len()),
        (ids([2]), 1)
    );
}

#[test]
fn a_batch_of_wide_rows_closes_by_the_memory_that_it_takes() {
    let rig = Rig::new();
    let name = "n".repeat(1 << 20);
    rig.drop_in("a.csv", format!("id,{name}\n{}", "1,\n".repeat(10)));
    let from = FROM.replace(" }", r#", format = "csv" }"#);
    let to = r#"to = { resource = "spool", what = "out/a.jsonl" }"#;
    capped(&rig, 256, &[&from, to]).done();
    assert_eq!(rig.files("spool/out").len(), 2);
}
