//! Records that are refused, and outages.

use std::fs;

use serde_json::json;
use tollgate::flow::State;
use tollgate_test_support::mysql::MySqlServer;
use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::redis::RedisServer;

use crate::rig::{FAILED, FROM, Rig, TO, csv, ids, until};

const TO_SERVER: &str = r#"to = { resource = "server", what = "item" }"#;

fn postgres() -> (PostgresServer, Rig) {
    let server = PostgresServer::start();
    server.sql("create table item (id int, price int check (price > 0))");
    let rig = Rig::new().with("server", &server.url());
    (server, rig)
}

#[test]
fn of_a_hundred_records_with_one_refused_the_others_land_once_and_it_goes_to_failed() {
    let (server, rig) = postgres();
    rig.drop_in("a.csv", csv(1..=100, &[37]));
    rig.flow(&[FROM, TO_SERVER, FAILED]);
    rig.counts(&[], [100, 99, 1])
        .failed(1, "inbox/a.csv, line 38: server: ");
    let landed = server.sql("select count(*), count(distinct id), sum(id) from item");
    assert_eq!(landed.trim(), "99|99|5013");
    let [entry] = &rig.rejected()[..] else {
        panic!()
    };
    assert_eq!(entry["origin"], "inbox/a.csv, line 38");
    assert_eq!(entry["record"], json!({"id": "37", "price": "-1"}));
    assert!(
        entry["reason"]
            .as_str()
            .unwrap()
            .contains("item_price_check"),
        "{entry}"
    );
    assert!(rig.files("inbox").is_empty());

    rig.counts(&["--replay"], [1, 0, 1])
        .failed(1, "inbox/a.csv, line 38");
    assert_eq!(rig.rejected().len(), 1);
    server.sql("alter table item drop constraint item_price_check");
    rig.counts(&["--replay"], [1, 1, 0]).done();
    assert_eq!(
        server.sql("select count(*), sum(id) from item").trim(),
        "100|5050"
    );
    assert!(rig.rejected().is_empty());
}

#[test]
fn a_refusal_that_comes_with_the_commit_is_isolated_too() {
    let (server, rig) = postgres();
    server.sql("alter table item add unique (id) deferrable initially deferred");
    rig.drop_in("a.csv", csv([1, 2, 3, 2, 4], &[]));
    (rig.flow(&[FROM, TO_SERVER]).go()).failed(1, "line 2: this record or a later one");
    rig.flow(&[FROM, TO_SERVER, FAILED])
        .counts(&[], [5, 4, 1])
        .failed(1, "a.csv, line 5");
}

#[tokio::test]
async fn an_outage_is_waited_out_and_sends_nothing_to_failed() {
    let (mut server, rig) = postgres();
    let (broker, flow) = rig
        .flow(&[FROM, TO_SERVER, FAILED, "wait = '10ms'"])
        .open()
        .await;
    let running = flow.exit_if_empty(false).attempts(1).start(&broker, ());
    until(&running, State::Idle).await;
    server.stop();
    rig.drop_in("a.csv", csv(1..=10, &[]));
    until(&running, State::Waiting).await;
    assert!(
        running
            .status()
            .error
            .unwrap()
            .to_string()
            .starts_with("server: ")
    );
    assert_eq!(rig.files("inbox"), ["a.csv"]);
    server.restart();
    until(&running, State::Idle).await;
    assert_eq!(server.sql("select count(*) from item").trim(), "10");
    assert!(rig.files("inbox").is_empty() && rig.rejected().is_empty());
}

#[test]
fn an_outage_stops_the_flow_only_at_its_timeout() {
    let (mut server, rig) = postgres();
    server.stop();
    rig.drop_in("a.csv", csv(1..=2, &[]));
    let ran = rig
        .flow(&[FROM, TO_SERVER, FAILED, "outage_timeout = '600ms'"])
        .go();
    ran.failed(
        1,
        "import: the outage has lasted the `outage_timeout` of 600ms: server: ",
    );
    assert_eq!((rig.files("inbox").len(), rig.rejected().len()), (1, 0));
}

#[test]
fn promise_9_a_source_is_acknowledged_only_after_the_destination_or_the_failure_store_has_it() {
    let mut store = RedisServer::start();
    let rig = Rig::new().with("store", &store.url());
    rig.drop_in("a.csv", csv(1..=10, &[7]));
    rig.flow(&[
        FROM,
        TO,
        r#"failed = { resource = "store", what = "RPUSH bad" }"#,
    ]);
    store.stop();
    let ran = rig.counts(&[], [10, 0, 1]);
    ran.failed(1, "inbox/a.csv, line 8: orders: ");
    ran.failed(1, "the source keeps it; `failed` cannot take it: store: ");
    assert_eq!((rig.files("inbox").len(), rig.ids()), (1, vec![]));

    // It answers a ping, and then refuses the entry.
    store.restart();
    store.cli(&["SET", "bad", "no list"]);
    rig.go()
        .failed(1, "`failed` cannot take it: store: WRONGTYPE");
    assert_eq!((rig.files("inbox").len(), rig.ids().len()), (1, 9));

    store.cli(&["DEL", "bad"]);
    let ran = rig.go();
    ran.failed(1, "line 8");
    assert_eq!(
        ran.text(),
        "import: 10 read, 0 delivered, 1 failed, 9 dropped\n"
    );
    assert_eq!((rig.files("inbox").len(), rig.ids().len()), (0, 9));
    rig.counts(&["--replay"], [1, 0, 1])
        .failed(1, "the replay ends here");
    rig.sql("drop table item");
    rig.sql("create table item (id integer, price integer)");
    rig.counts(&["--replay"], [1, 1, 0]).done();
    assert_eq!((rig.ids(), store.cli(&["DBSIZE"]).trim()), (vec![7], "0"));
}

#[test]
fn without_failed_the_flow_stops_at_the_record_and_goes_on_from_there_once_it_is_mended() {
    let rig = Rig::new();
    rig.drop_in("a.csv", csv(1..=25, &[17, 19]));
    let ran = rig.flow(&[FROM, TO, "batch = 10"]).counts(&[], [20, 10, 1]);
    ran.failed(1, "import: inbox/a.csv, line 18: orders: ");
    assert_eq!(rig.ids(), ids(1..=10));
    rig.drop_in("a.csv", csv(1..=25, &[]));
    rig.counts(&[], [15, 15, 0]).done();
    assert_eq!(rig.ids(), ids(1..=25));
}

#[test]
fn a_bad_row_is_reported_with_its_file_and_line_and_can_be_mended_and_replayed() {
    let rig = Rig::new();
    rig.drop_in("a.csv", "id;price\n1;5\n\n2;5;stray\n3;5\n");
    rig.flow(&[FROM, TO])
        .go()
        .failed(1, "inbox/a.csv, line 4: ");
    assert!(rig.ids().is_empty());
    rig.flow(&[FROM, TO, FAILED])
        .counts(&[], [3, 2, 1])
        .failed(1, "inbox/a.csv, line 4: ");
    assert_eq!(rig.rejected()[0]["stage"], "read");
    let name = format!("spool/rejected/{}", rig.files("spool/rejected")[0]);
    rig.write(&name, rig.read(&name).replace(";stray", ""));
    rig.counts(&["--replay"], [1, 1, 0]).done();
    assert_eq!(rig.ids(), [1, 3, 2]);
}

#[test]
fn a_file_that_cannot_be_read_stays_and_the_error_names_the_setting() {
    let rig = Rig::new();
    rig.sql("alter table item add name text");
    rig.drop_in("a.csv", b"id,name\n1,Ren\xe9\n");
    let ran = rig.flow(&[FROM, TO, FAILED]).go();
    ran.failed(1, "inbox/a.csv, line ");
    ran.failed(1, "`encoding`");
    let from = FROM.replace(" }", r#", encoding = "windows-1252" }"#);
    rig.flow(&[&from, TO, FAILED]).counts(&[], [1, 1, 0]).done();
    assert!(rig.items().contains("René"));
}

#[test]
fn a_destination_that_can_take_nothing_stops_the_flow_and_fails_no_record() {
    let (server, rig) = postgres();
    let (mysql, cache) = (MySqlServer::start(), RedisServer::start());
    let frozen = format!("sqlite:{}?mode=ro", rig.path("shop.db").display());
    let rig = (rig.with("frozen", &frozen).with("my", &mysql.url())).with("cache", &cache.url());
    let rig = rig.with(
        "reader",
        &format!(
            "{}'\non_connect = ['set default_transaction_read_only = on'] #",
            server.url()
        ),
    );
    let statement = |resource: &str, parameter: &str| {
        let what = format!("insert into itme values ({parameter})");
        format!("to = {{ resource = '{resource}', what = '{what}', args = ['{{id}}'] }}")
    };
    rig.drop_in("a.csv", csv(1..=3, &[]));
    rig.write("spool/file", "");
    for (to, cause) in [
        (TO.replace("item", "itme"), "itme"),
        (TO.replace("orders", "frozen"), "readonly"),
        (TO.replace("orders", "reader"), "read-only"),
        (TO.replace("orders", "cache"), "unknown command"),
        (statement("orders", "$1"), "itme"),
        (statement("server", "$1"), "itme"),
        (statement("my", "?"), "itme"),
        (TO_SERVER.replace("item", "itme"), "itme"),
        (
            r#"to = { resource = "spool", what = "file/" }"#.to_owned(),
            "cannot write",
        ),
    ] {
        rig.flow(&[FROM, &to, FAILED]).go().failed(1, cause);
        assert_eq!(
            (rig.files("inbox").len(), rig.rejected().len()),
            (1, 0),
            "{to}"
        );
    }
}

#[test]
fn a_table_keeps_failures_and_gives_them_back() {
    let rig = Rig::new();
    rig.sql(
        "create table bad (id text primary key, flow text, origin text, reason text, entry text)",
    );
    rig.drop_in("a.csv", csv(1..=4, &[2, 3]));
    rig.flow(&[
        FROM,
        TO,
        r#"failed = { resource = "orders", what = "bad" }"#,
    ]);
    let reason = "inbox/a.csv, line 3: orders: CHECK constraint failed: price > 0\nimport: failed";
    rig.counts(&[], [4, 2, 2]).failed(1, reason);
    rig.sql(r#"update bad set entry = replace(entry, '"-1"', '"1"')"#);
    rig.counts(&["--replay"], [2, 2, 0]).done();
    rig.counts(&["--replay"], [0, 0, 0]).done();
    assert_eq!(rig.ids(), [1, 4, 2, 3]);
}

#[test]
fn an_entry_of_version_1_is_replayed_and_one_of_a_later_version_is_left() {
    let rig = Rig::new();
    rig.flow(&[FROM, TO, FAILED])
        .counts(&["--replay"], [0, 0, 0])
        .done();
    let name = "spool/rejected/import-20260501T093000123456Z-5be01f3a.jsonl";
    let entry = r#"{"version":1,"flow":"import","time":"2026-05-01T09:30:00.123Z","origin":"inbox/may.csv, line 3","stage":"to","reason":"no","record":{"id":"2","price":"1"},"meta":{}}"#;
    rig.write(name, entry.replace(":1,", ":3,"));
    rig.run(&["run", "--replay"])
        .failed(1, "this entry is version 3");
    assert!(fs::exists(rig.path(name)).unwrap());
    rig.write(name, entry);
    rig.counts(&["--replay"], [1, 1, 0]).done();
    assert_eq!(rig.ids(), [2]);
}

#[test]
fn a_failure_store_that_can_take_nothing_lets_none_of_the_batch_land() {
    let rig = Rig::new();
    rig.drop_in("a.csv", csv(1..=3, &[2]));
    rig.sql("create table narrow (id text)");
    for table in ["nowhere", "narrow"] {
        let failed = format!("failed = {{ resource = 'orders', what = '{table}' }}");
        let ran = rig.flow(&[FROM, TO, &failed]).counts(&[], [3, 0, 1]);
        ran.failed(1, "`failed` cannot take it: orders: ");
        assert!(rig.ids().is_empty());
    }
}

#[test]
fn a_replay_applies_an_option_that_was_set_on_the_error_s_advice_and_applies_it_once() {
    let rig = Rig::new();
    rig.sql("create table stock (id integer, kilos real check (kilos < 10))");
    rig.drop_in("a.csv", "id;kilos\n1;1,500\n2;12,345\n");
    let to = TO.replace("item", "stock");
    rig.flow(&[FROM, &to, FAILED])
        .counts(&[], [2, 0, 2])
        .failed(1, "`decimal`");
    rig.flow(&[&FROM.replace(" }", r#", decimal = "," }"#), &to, FAILED]);
    rig.counts(&["--replay"], [2, 1, 1]).failed(1, "line 3");
    rig.counts(&["--replay"], [1, 0, 1]).failed(1, "line 3");
    assert_eq!(rig.rejected()[0]["record"]["kilos"], 12.345);
    let stock = rig
        .run(&["get", "orders", "select kilos from stock"])
        .done();
    assert_eq!(stock, "{\"kilos\":1.5}\n");
}

#[test]
fn a_record_that_always_outlasts_the_statement_timeout_goes_to_failed() {
    let (server, rig) = postgres();
    server.sql(
        "alter table item add check (id <> 2 or pg_sleep(60) is not null);
         alter database shop set statement_timeout = '500ms'",
    );
    rig.drop_in("a.csv", csv(1..=3, &[]));
    let ran = rig
        .flow(&[FROM, TO_SERVER, FAILED, "attempts = 2"])
        .counts(&[], [3, 2, 1]);
    ran.failed(1, "a.csv, line 3: server: ");
}
