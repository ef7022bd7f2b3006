//! Rows that appear below a cursor's position, and sources that are not the checkpoint's.

use std::ops::RangeInclusive;
use std::sync::Mutex;

use tollgate::flow::{After, Destination, Flow, Output, Parcel, Source, State};
use tollgate::{Broker, Resource, Result, Scope};
use tollgate_test_support::mysql::MySqlServer;
use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::redis::RedisServer;

use crate::rig::{FROM, Rig, TO, ids, until, until_delivered};

const NOON: &str = "'2026-05-01 12:00:00'";

/// A database, which flows read as `db` with no right but `SELECT`, and tests change as `owner`.
struct Db {
    rig: Rig,
    broker: Broker,
    /// Its type of times in whole seconds.
    time: &'static str,
    sources: Mutex<Vec<Source>>,
}

impl Db {
    async fn at(owner: &str, reader: &str, time: &'static str) -> Self {
        let rig = Rig::new().with("owner", owner).with("db", reader);
        let (broker, _) = rig.flow(&[FROM, TO]).open().await;
        Self {
            rig,
            broker,
            time,
            sources: Mutex::default(),
        }
    }

    async fn postgres(server: &PostgresServer) -> Self {
        server.sql(
            "create user reader password 'plain';
             alter default privileges for role app grant select on tables to reader",
        );
        let reader = format!("postgres://reader:plain@127.0.0.1:{}/shop", server.port());
        Self::at(&server.url(), &reader, "timestamptz").await
    }

    async fn mysql(server: &MySqlServer) -> Self {
        let port = server.port();
        let reader = format!("mysql://reader:plain@127.0.0.1:{port}/shop?ssl-mode=DISABLED");
        let db = Self::at(&server.url(), &reader, "datetime").await;
        db.sql("create user reader identified by 'plain'; grant select on shop.* to reader")
            .await;
        db
    }

    async fn sqlite(folder: &tempfile::TempDir) -> Self {
        let url = format!("sqlite:{}/events.db?mode=rwc", folder.path().display());
        Self::at(&url, &url, "datetime").await
    }

    async fn sql(&self, statements: &str) {
        for statement in statements.split(';') {
            self.broker.put("owner", statement).await.unwrap();
        }
    }

    /// `id` tells the rows apart at the destination.
    async fn create(&self, table: &str) {
        let columns = format!("id int, pos int, at {}, note varchar(9)", self.time);
        self.sql(&format!("create table {table} ({columns})")).await;
    }

    /// Inserts a row, and leaves its transaction open.
    async fn begin(&self, table: &str, row: &str) -> Scope {
        let mut scope = self.broker.scope();
        let insert = format!("insert into {table} values ({row})");
        scope.put("owner", insert).await.unwrap();
        scope
    }

    /// Rows whose `pos` is their `id`, all at noon.
    async fn fill(&self, table: &str, ids: RangeInclusive<i64>) {
        let rows = Vec::from_iter(ids.map(|id| format!("({id}, {id}, {NOON}, 'new')"))).join(",");
        self.sql(&format!("insert into {table} values {rows}"))
            .await;
    }

    /// Each source has a flow of its own.
    fn flow(&self, from: &Source) -> Flow {
        let (mut sources, source) = (self.sources.lock().unwrap(), from.clone().window(1));
        sources.push(source.clone());
        let nth = sources.iter().position(|one| *one == source).unwrap();
        self.named(&format!("copy{nth}"), from)
    }

    fn named(&self, name: &str, from: &Source) -> Flow {
        let to = Destination::new("orders", "item").fields(["id"]);
        Flow::new(name, from.clone(), to).data(self.rig.path("tollgate-data"))
    }

    /// What has arrived since the last call, sorted.
    async fn take(&self) -> Vec<i64> {
        let reply = self.broker.get("orders", "select id from item order by id");
        let rows: Vec<(i64,)> = reply.await.unwrap().rows().await.unwrap();
        self.broker.put("orders", "delete from item").await.unwrap();
        rows.into_iter().map(|(id,)| id).collect()
    }

    async fn run(&self, flow: Flow) -> Result<Vec<i64>> {
        flow.run(&self.broker).await?;
        Ok(self.take().await)
    }

    async fn expect(&self, from: &Source, wanted: impl IntoIterator<Item = i64>) {
        let got = self.run(self.flow(from)).await;
        assert_eq!(got.unwrap(), ids(wanted), "{}", self.time);
    }

    async fn refuses(&self, from: &Source, cause: &str) {
        let error = self.run(self.flow(from)).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(self.take().await, ids([]));
    }
}

fn by(what: &str, columns: &[&str]) -> Source {
    Source::new("db", what).cursor(columns.iter().copied())
}

async fn on_servers(check: impl AsyncFn(&Db)) {
    let (postgres, mysql) = (PostgresServer::start(), MySqlServer::start());
    check(&Db::postgres(&postgres).await).await;
    check(&Db::mysql(&mysql).await).await;
}

async fn on_each_type(check: impl AsyncFn(&Db)) {
    let folder = tempfile::tempdir().unwrap();
    check(&Db::sqlite(&folder).await).await;
    on_servers(check).await;
}

#[tokio::test]
async fn a_row_whose_transaction_outlasts_the_window_arrives_and_the_window_then_shrinks() {
    on_servers(async |db| {
        for (table, what, columns) in [
            ("one", "one", &["pos"][..]),
            ("two", "two", &["at", "pos"]),
            ("three", "select * from three", &["at", "id"]),
        ] {
            db.create(table).await;
            let from = by(what, columns).window(10);
            let late = db.begin(table, &format!("1, 1, {NOON}, 'late'")).await;
            db.fill(table, 2..=1500).await;
            assert_eq!(
                db.run(db.flow(&from).batch(300)).await.unwrap(),
                ids(2..=1500)
            );
            db.expect(&from, []).await;
            late.commit().await.unwrap();
            db.expect(&from, [1]).await;
            db.expect(&from, []).await;
        }
        let stored = "select sum(length(value)) from tollgate_checkpoints";
        let reply = db.broker.get("orders", stored).await.unwrap();
        let bytes: Vec<(i64,)> = reply.rows().await.unwrap();
        assert!(bytes[0].0 < 3 * 20_000, "{bytes:?}");
    })
    .await;
}

#[tokio::test]
async fn rows_that_come_in_any_order_arrive_once_whatever_is_updated_or_deleted() {
    on_each_type(async |db| {
        db.create("event").await;
        let sources = [
            by("event", &["pos"]),
            by("--note\n/* and */ select * from event; -- end", &["at"]),
            by("event", &["at", "id"]),
        ];
        // The highest row stays as it is, since a change to that may be another row.
        db.sql("insert into event values (0, 99, '2026-05-02 00:00:00', 'top')")
            .await;
        let (mut random, mut wanted) = (fastrand::Rng::with_seed(15), vec![0]);
        for round in 0..6 {
            for id in (1..=random.i64(1..9)).map(|nth| round * 10 + nth) {
                let (pos, second) = (random.u8(..12), random.u8(..4));
                let row = format!("{id}, {pos}, '2026-05-01 12:00:0{second}', 'new'");
                db.sql(&format!("insert into event values ({row})")).await;
                wanted.push(id);
            }
            for from in &sources {
                let got = db.run(db.flow(from).batch(random.usize(1..6))).await;
                assert_eq!(got.unwrap(), wanted, "{} {round}", db.time);
            }
            wanted.clear();
            db.sql(&format!(
                "update event set note = 'n{round}' where id % 2 = 1"
            ))
            .await;
            db.sql(&format!("delete from event where id % 10 = {round} + 1"))
                .await;
            for from in &sources {
                db.expect(from, []).await;
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_change_within_the_last_second_arrives_and_a_changing_or_new_column_repeats_nothing() {
    on_each_type(async |db| {
        db.create("event").await;
        db.fill("event", 1..=3).await;
        let (by_id, by_time) = (by("event", &["pos"]), by("event", &["at", "id"]));
        let stamped = by(
            "select e.*, current_timestamp as seen from event e",
            &["at", "id"],
        );
        for from in [&by_id, &by_time, &stamped] {
            db.expect(from, 1..=3).await;
        }
        db.sql("update event set note = 'changed' where id > 1")
            .await;
        db.expect(&by_time, [2, 3]).await;
        db.expect(&by_id, []).await;
        db.sql("alter table event add extra int default 7").await;
        db.expect(&by_time, []).await;
        db.sql("alter table event drop note").await;
        for from in [&by_id, &by_time, &stamped] {
            db.expect(from, []).await;
        }
    })
    .await;
}

#[tokio::test]
async fn below_the_window_a_skipped_id_arrives_and_any_other_row_stops_the_flow() {
    let server = PostgresServer::start();
    let db = Db::postgres(&server).await;
    db.sql(
        "create table event (id int generated always as identity (cache 20) primary key, at date)",
    )
    .await;
    let (by_id, by_time) = (by("event", &["id"]), by("event", &["at", "id"]));
    // This session keeps the ids up to 20.
    let slow = db
        .broker
        .pool::<tollgate::postgres::Postgres>("owner")
        .await
        .unwrap()
        .lease()
        .await
        .unwrap();
    let add = "insert into event (at) values ('2026-05-01')";
    slow.batch_execute(add).await.unwrap();
    server.sql("insert into event (at) select '2026-05-01' from generate_series(1, 16000)");
    for from in [&by_id, &by_time] {
        db.expect(from, [1].into_iter().chain(21..=16020)).await;
    }
    slow.batch_execute(add).await.unwrap();
    db.expect(&by_id, [2]).await;
    db.expect(&by_id, []).await;
    db.refuses(&by_time, "has missed 1 of the rows").await;
}

#[tokio::test]
async fn what_a_cursor_cannot_follow_is_refused_before_anything_is_delivered() {
    on_each_type(async |db| {
        db.create("event").await;
        db.fill("event", 1..=2).await;
        db.refuses(&by("event", &["note"]), "use such a column, or an outbox")
            .await;
        db.expect(&by("event", &["note"]).window(5), 1..=2).await;
        db.sql("insert into event (id, pos) values (3, 3)").await;
        db.refuses(&by("event", &["at", "id"]), "null in `at`")
            .await;
        db.refuses(&by("event", &["id", "at"]), "null in `at`")
            .await;
        let outbox = Source::new("owner", "event")
            .after(After::Delete)
            .key(["note"]);
        db.sql("delete from event where id < 3").await;
        db.refuses(&outbox, "null in `note`").await;
    })
    .await;
}

#[tokio::test]
async fn a_row_that_gets_the_rowid_of_a_deleted_one_arrives() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::sqlite(&folder).await;
    db.sql("create table event (pos integer primary key, id int, note text)")
        .await;
    db.sql("create table kept (pos integer primary key autoincrement, id int)")
        .await;
    let sources = [by("event", &["pos"]), by("select * from event", &["pos"])];
    for (statements, wanted) in [
        ("insert into event (id) values (0), (1), (2), (3)", 0..=3),
        (
            "update event set note = 'x' where id = 0; delete from event where id > 1; insert into event (id) values (4), (5), (6)",
            4..=6,
        ),
        (
            "delete from event where id > 4; insert into event (id) values (7)",
            7..=7,
        ),
        (
            "delete from event; insert into event (id) values (8), (9)",
            8..=9,
        ),
    ] {
        db.sql(statements).await;
        for from in &sources {
            db.expect(from, wanted.clone()).await;
        }
    }
    db.sql("insert into kept (id) values (1)").await;
    db.expect(&by("kept", &["pos"]), [1]).await;
    db.sql("update kept set id = 2").await;
    db.expect(&by("kept", &["pos"]), []).await;
}

#[tokio::test]
async fn after_an_edit_of_its_query_a_cursor_repeats_rows_only_when_told_or_with_a_key() {
    on_each_type(async |db| {
        let flow = |what| db.named("edited", &by(what, &["pos"]));
        db.create("event").await;
        db.fill("event", 1..=3).await;
        assert_eq!(db.run(flow("event")).await.unwrap(), ids(1..=3));
        let edited = "select id, pos, note from event";
        let error = db.run(flow(edited)).await.unwrap_err().to_string();
        assert!(error.contains("run edited --go-on"), "{error}");
        let by_id = db.named("edited", &by(edited, &["id"])).go_on();
        let error = db.run(by_id).await.unwrap_err().to_string();
        assert!(error.contains("other columns"), "{error}");
        db.fill("event", 4..=4).await;
        assert_eq!(db.run(flow(edited).go_on()).await.unwrap(), [4]);
        assert_eq!(db.run(flow(edited)).await.unwrap(), ids([]));
        let narrower = "select id, pos from event where pos > 3";
        assert_eq!(db.run(flow(narrower).start_over()).await.unwrap(), [4]);
        assert_eq!(db.run(flow(narrower)).await.unwrap(), ids([]));

        db.rig.sql("create unique index by_id on item (id)");
        let to = Destination::new("orders", "item")
            .fields(["id"])
            .key(["id"]);
        let keyed = Flow::new("edited", by("select * from event", &["pos"]), to);
        let keyed = keyed.data(db.rig.path("tollgate-data"));
        assert_eq!(db.run(keyed).await.unwrap(), ids(1..=4));
    })
    .await;
}

#[tokio::test]
async fn a_replaced_sqlite_file_is_refused_and_a_restored_one_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::sqlite(&folder).await;
    let (from, file) = (by("event", &["pos"]), |name| folder.path().join(name));
    let restore = async |copy| {
        std::fs::rename(file(copy), file("events.db")).unwrap();
        for name in ["owner", "db"] {
            db.broker.reset(name).await.unwrap();
        }
    };
    db.create("event").await;
    db.fill("event", 1..=3).await;
    db.expect(&from, 1..=3).await;
    db.fill("event", 4..=4).await;
    std::fs::copy(file("events.db"), file("same.db")).unwrap();
    db.sql("update event set id = id + 10").await;
    std::fs::copy(file("events.db"), file("other.db")).unwrap();

    restore("same.db").await;
    db.expect(&from, [4]).await;
    restore("other.db").await;
    db.refuses(&from, "--start-over").await;
}

#[tokio::test]
async fn a_table_that_is_made_anew_is_refused_until_the_flow_starts_over() {
    on_each_type(async |db| {
        // MySQL shows every user only the second in which a table was made.
        let sources =
            ["event", "select * from event"].map(|what| Source::new("owner", what).cursor(["pos"]));
        db.create("event").await;
        db.fill("event", 1..=3).await;
        for from in &sources {
            db.expect(from, 1..=3).await;
        }
        db.sql("drop table event").await;
        db.create("event").await;
        db.fill("event", 1..=4).await;
        db.sql("update event set id = id + 10").await;
        for from in &sources {
            db.refuses(from, "--start-over").await;
            assert_eq!(
                db.run(db.flow(from).start_over()).await.unwrap(),
                ids(11..=14)
            );
            db.expect(from, []).await;
        }
    })
    .await;
}

#[tokio::test]
async fn another_database_is_refused_and_a_restart_or_a_failover_is_not() {
    let (mut postgres, mut mysql) = (PostgresServer::start(), MySqlServer::start());
    let folder = tempfile::tempdir().unwrap();
    let sqlite = format!("sqlite:{}/shop.db?mode=rwc", folder.path().display());
    let from = by("event", &["pos"]);
    let mut all = Vec::new();
    for (url, time) in [
        (postgres.url(), "timestamptz"),
        (mysql.url(), "datetime"),
        (sqlite, "text"),
    ] {
        let db = Db::at(&url, &url, time).await;
        let lead_to = async |url: &str| {
            for name in ["owner", "db"] {
                db.broker.update(name, Resource::new(url)).await.unwrap();
            }
        };
        db.create("event").await;
        db.fill("event", 1..=3).await;
        db.expect(&from, 1..=3).await;
        if time != "text" {
            db.sql("create database other").await;
        }
        lead_to(&url.replace("/shop", "/other")).await;
        db.create("event").await;
        db.fill("event", 1..=5).await;
        db.refuses(&from, "belongs to another database").await;
        lead_to(&url).await;
        db.fill("event", 4..=4).await;
        all.push(db);
    }
    postgres.restart();
    mysql.restart();
    for db in &all {
        db.expect(&from, [4]).await;
    }
    let standby = postgres.standby();
    let db = &all[0];
    db.broker
        .update("db", Resource::new(standby.url()))
        .await
        .unwrap();
    db.expect(&from, []).await;
    standby.promote();
    standby.sql("insert into event values (5, 5)");
    db.expect(&from, [5]).await;
}

#[tokio::test]
async fn a_run_without_its_data_folder_finds_the_checkpoint_of_its_own_database() {
    on_servers(async |db| {
        db.create("event").await;
        db.fill("event", 1..=2).await;
        let from = by("event", &["pos"]);
        db.expect(&from, 1..=2).await;
        db.fill("event", 3..=3).await;
        let elsewhere = db.flow(&from).data(db.rig.path("elsewhere"));
        assert_eq!(db.run(elsewhere).await.unwrap(), [3]);
        db.expect(&from, []).await;
    })
    .await;
}

#[tokio::test]
async fn a_flow_that_keeps_running_finds_a_late_row() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::sqlite(&folder).await;
    db.create("event").await;
    db.fill("event", 2..=3).await;
    let flow = db.flow(&by("event", &["pos"])).exit_if_empty(false);
    let running = flow
        .wait(std::time::Duration::from_millis(10))
        .start(&db.broker, ());
    until_delivered(&running, 2).await;
    db.fill("event", 1..=1).await;
    until_delivered(&running, 3).await;
    assert_eq!(db.take().await, [1, 2, 3]);
}

#[tokio::test]
async fn a_cursor_of_two_columns_uses_its_index_on_mysql() {
    let server = MySqlServer::start();
    let db = Db::mysql(&server).await;
    db.sql("create table event (id int not null, pos int, at datetime not null, note text, key (at, id))").await;
    db.fill("event", 1..=6000).await;
    let reads = async || {
        let status = db
            .broker
            .get("owner", "show global status like 'Handler_read%next'");
        let rows: Vec<(String, String)> = status.await.unwrap().rows().await.unwrap();
        rows.iter()
            .map(|(_, count)| count.parse::<u64>().unwrap())
            .sum::<u64>()
    };
    db.sql("analyze table event").await;
    let before = reads().await;
    let flow = db
        .flow(&by("event", &["at", "id"]))
        .batch(50)
        .wait(std::time::Duration::from_secs(600));
    assert_eq!(db.run(flow).await.unwrap(), ids(1..=6000));
    let reads = reads().await - before;
    assert!(reads < 6000 * 20, "{reads}");
}

#[tokio::test]
async fn an_outbox_row_that_changes_while_it_is_not_locked_is_delivered_again() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::sqlite(&folder).await;
    db.create("event").await;
    db.fill("event", 1..=2).await;
    let from = Source::new("db", "event").after(After::Delete).key(["pos"]);
    let broker = db.broker.clone();
    let step = move |parcel: Parcel| {
        let broker = broker.clone();
        async move {
            broker
                .put("owner", "update event set id = 9 where id = 1")
                .await?;
            Ok(Output::from(parcel))
        }
    };
    db.flow(&from).start(&db.broker, step).wait().await.unwrap();
    assert_eq!(db.take().await, [1, 2, 9]);

    on_servers(async |db| {
        let mut cache = RedisServer::start();
        db.broker
            .add("cache", Resource::new(cache.url()))
            .await
            .unwrap();
        db.create("event").await;
        let from = Source::new("owner", "event")
            .after(After::Delete)
            .key(["pos"]);
        let to = Destination::new("cache", "RPUSH out").fields(["id"]);
        let flow = Flow::new("send", from, to).wait(std::time::Duration::from_millis(10));
        let running = flow.exit_if_empty(false).start(&db.broker, ());
        until(&running, State::Idle).await;
        cache.stop();
        db.fill("event", 1..=1).await;
        until(&running, State::Waiting).await;
        db.sql("update event set id = 9").await;
        cache.restart();
        until_delivered(&running, 2).await;
        let sent = cache.cli(&["LRANGE", "out", "0", "-1"]);
        assert_eq!(Vec::from_iter(sent.lines()), [r#"{"id":1}"#, r#"{"id":9}"#]);
    })
    .await;
}

#[tokio::test]
async fn a_table_that_is_emptied_and_filled_is_refused_to_a_user_who_may_only_read() {
    on_servers(async |db| {
        let from = by("event", &["pos"]);
        db.create("event").await;
        db.fill("event", 1..=3).await;
        db.expect(&from, 1..=3).await;
        db.sql("truncate table event").await;
        db.fill("event", 1..=4).await;
        db.sql("update event set id = id + 10").await;
        db.refuses(&from, "--start-over").await;
    })
    .await;
}

#[tokio::test]
async fn a_restarted_sequence_or_another_schema_is_noticed() {
    let server = PostgresServer::start();
    let db = Db::postgres(&server).await;
    db.sql("create table event (pos serial, id int); insert into event (id) values (1), (2)")
        .await;
    let (table, query) = (by("event", &["pos"]), by("select * from event", &["pos"]));
    db.expect(&table, 1..=2).await;
    db.expect(&query, 1..=2).await;
    db.sql(
        "create schema reader; create table reader.event as select pos, id + 10 as id from event",
    )
    .await;
    db.sql("grant usage on schema reader to reader").await;
    db.broker.reset("db").await.unwrap();
    db.refuses(&query, "--start-over").await;

    db.sql("drop schema reader cascade; delete from event; alter sequence event_pos_seq restart")
        .await;
    db.sql("insert into event (id) values (11), (12), (13)")
        .await;
    db.refuses(&table, "--start-over").await;
}

#[tokio::test]
async fn an_outbox_that_cannot_lock_its_rows_is_refused() {
    let server = MySqlServer::start();
    let db = Db::mysql(&server).await;
    db.sql("create table event (id int primary key) engine = MyISAM; insert into event values (1)")
        .await;
    let from = Source::new("owner", "event").after(After::Delete);
    db.refuses(&from, "InnoDB").await;
}
