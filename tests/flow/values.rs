//! The same input means the same on each SQL type.

use std::sync::{Arc, Mutex, Weak};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::TempDir;
use tollgate::flow::{After, Counts, Destination, Flow, Source};
use tollgate::{Broker, Cause, Record, Request, Resource, Result, Value};
use tollgate_test_support::mysql::MySqlServer;
use tollgate_test_support::postgres::PostgresServer;

pub const TYPES: [&str; 3] = ["postgres", "mysql", "sqlite"];

type Servers = (PostgresServer, MySqlServer);

/// A resource of each SQL type, named after it, the SQLite database `other` and the folder `files`. The tests that run at one
/// time share the servers, so each has tables of its own.
pub struct Databases {
    broker: Broker,
    folder: TempDir,
    _servers: Arc<Servers>,
}

impl Databases {
    pub async fn start() -> Self {
        static SERVERS: Mutex<Weak<Servers>> = Mutex::new(Weak::new());
        let servers = {
            let mut shared = SERVERS.lock().expect("an earlier start of the servers");
            shared.upgrade().unwrap_or_else(|| {
                let options = [
                    "--character-set-server=utf8mb4",
                    "--default-time-zone=+00:00",
                ];
                let servers =
                    Arc::new((PostgresServer::start(), MySqlServer::start_with(&options)));
                *shared = Arc::downgrade(&servers);
                servers
            })
        };
        let folder = TempDir::new().unwrap();
        let path = folder.path().display();
        let sqlite = Resource::new(format!("sqlite:{path}/shop.db?mode=rwc"));
        let broker = Broker::builder()
            .adapter(tollgate::postgres::Postgres::default())
            .adapter(tollgate::mysql::MySql::default())
            .adapter(tollgate::sqlite::Sqlite::default())
            .adapter(tollgate::file::File::default())
            .resource("postgres", Resource::new(servers.0.url()))
            .resource("mysql", Resource::new(servers.1.url()))
            .resource("sqlite", sqlite.on_connect(["pragma synchronous = off"]))
            .resource(
                "other",
                Resource::new(format!("sqlite:{path}/other.db?mode=rwc")),
            )
            .resource("files", Resource::new(format!("file:{path}")));
        let all = Self {
            broker: broker.start().await.unwrap(),
            folder,
            _servers: servers,
        };
        all.sql("mysql", "alter database character set utf8mb4")
            .await;
        all
    }

    pub async fn sql(&self, db: &str, statement: &str) {
        let done = self.broker.put(db, statement).await;
        done.unwrap_or_else(|error| panic!("{statement}: {error}"));
    }

    pub async fn rows(&self, db: &str, query: &str) -> Vec<Record> {
        self.broker
            .get(db, query)
            .await
            .unwrap()
            .records()
            .await
            .unwrap()
    }

    pub async fn run(&self, flow: Flow) -> Counts {
        let name = flow.name().to_owned();
        let flow = flow.data(self.folder.path().join(format!("data_{name}")));
        let status = flow.exit_if_empty(true).run(&self.broker).await;
        status
            .unwrap_or_else(|error| panic!("{name}: {error}"))
            .counts
    }

    async fn create(&self, db: &str, table: &str, columns: &str) {
        let columns = match db {
            "postgres" => (columns
                .replace("blob", "bytea")
                .replace("datetime", "timestamp"))
            .replace("json", "jsonb"),
            _ => columns.to_owned(),
        };
        self.sql(db, &format!("drop table if exists {table}")).await;
        self.sql(db, &format!("create table {table} ({columns})"))
            .await;
    }

    async fn put(&self, db: &str, request: Request) -> Result<()> {
        self.broker.put(db, request).await.map(drop)
    }

    /// As `get` prints them.
    async fn printed(&self, db: &str, query: &str) -> Vec<String> {
        let rows = self.rows(db, query).await;
        rows.iter().map(|row| row.to_json().unwrap()).collect()
    }
}

fn from_json(text: &str) -> Record {
    match Value::from_json(text) {
        Ok(Value::Record(record)) => record,
        other => panic!("{text}: {other:?}"),
    }
}

#[tokio::test]
async fn a_value_is_stored_as_it_was_meant_or_refused_with_its_record_and_column() {
    let all = Databases::start().await;
    let columns = "n int, price decimal(5,2), f double precision, b boolean, d date, at datetime(3), t time(0)";
    // A column, a cell, what it is refused for, and the row's condition once it is stored.
    #[rustfmt::skip]
    let cases = [
        ("n", "3.0", "", "n = 3"),
        ("n", " 1e3", "", "n = 1000"),
        ("n", "1.5", "would round", "n = 2"),
        ("n", "-0.5", "would round", "n = -1"),
        ("n", "1e30", "range", ""),
        ("n", "0x10", "expected a number", ""),
        ("n", "12abc", "expected a number", ""),
        ("price", "1.500", "", "price = 1.5"),
        ("price", "125e-2", "", "price = 1.25"),
        ("price", "1.005", "2 decimal places", "price = 1.01"),
        ("price", "1000", "range", ""),
        ("f", "0.10000000000000001", "", "f = 0.1"),
        ("f", "9007199254740993", "would round", "f = 9007199254740992"),
        ("b", "Yes", "", "b"),
        ("b", "TRUE", "", "b"),
        ("b", "0", "", "not b"),
        ("d", "2026/03/04", "", "d = '2026-03-04'"),
        ("d", "4 Mar 2026", "", "d = '2026-03-04'"),
        ("d", "March 4, 2026", "", "d = '2026-03-04'"),
        ("d", "31.12.2026", "", "d = '2026-12-31'"),
        ("d", "20260304", "", "d = '2026-03-04'"),
        ("d", "03/04/2026", "more than one way", ""),
        ("d", "46085", "spreadsheet", ""),
        ("d", "12112011", "no such day", ""),
        ("d", "2026-03-04 00:00:00", "", "d = '2026-03-04'"),
        ("d", "2026-02-30", "no such day", ""),
        ("d", "today", "expected a date", ""),
        ("d", "2026-03-04 12:00", "time of day", "d = '2026-03-04'"),
        ("at", "2026-03-04T12:00:00+02:00", "", "{at} = '2026-03-04 10:00:00'"),
        ("at", "2026-03-01 01:00+0530", "", "{at} = '2026-02-28 19:30:00'"),
        ("at", "2026/03/04 2:05 PM", "", "{at} = '2026-03-04 14:05:00'"),
        ("at", "2026-12-31 23:59:59.9996", "3 digits", "{at} = '2027-01-01 00:00:00'"),
        ("at", "2026-03-04 12:00 EST", "expected a date", ""),
        ("t", "12:00:00.5", "0 digits", "t = '12:00:01'"),
        ("t", "2026-03-04 12:00", "without a date", ""),
    ];
    for db in TYPES {
        all.create(db, "cell", columns).await;
        for (column, text, cause, condition) in cases {
            let records = [Value::Null, text.into()].map(|value| Record::new().with(column, value));
            let put = || Request::new("cell").body(records.to_vec());
            let mut outcome = all.put(db, put()).await;
            if !cause.is_empty() {
                let error = outcome.expect_err(text);
                assert!(error.reason().contains(cause), "{db} {text}: {error}");
                assert_eq!(
                    (error.records(), error.column()),
                    (Some(2..=2), Some(column))
                );
                assert_eq!(error.cause(), Some(Cause::ThisRecord));
                outcome = all.put(db, put().meta("round", column)).await;
            }
            assert_eq!(
                outcome.is_ok(),
                !condition.is_empty(),
                "{db} {text}: {outcome:?}"
            );
            if outcome.is_ok() {
                let at = if db == "sqlite" { "datetime(at)" } else { "at" };
                let delete = format!("delete from cell where {}", condition.replace("{at}", at));
                let deleted = all.broker.put(db, delete).await.unwrap().rows_affected();
                assert_eq!(deleted, Some(1), "{db} {text}");
            }
        }
    }
}

#[tokio::test]
async fn a_field_finds_its_column_by_its_words_and_a_key_takes_no_null() {
    let all = Databases::start().await;
    for db in TYPES {
        let columns = "a int, b int, updated_at int, x_y int, xy int, unique (a, b)";
        all.create(db, "named", columns).await;
        let put = |json| Request::new("named").body(from_json(json));
        all.put(db, put(r#"{"A":1,"Updated At":2,"XY":3}"#))
            .await
            .unwrap();
        let stored = all.printed(db, "select a, updated_at, xy from named").await;
        assert_eq!(stored, [r#"{"a":1,"updated_at":2,"xy":3}"#]);
        for (request, words) in [
            (put(r#"{"X Y":1}"#), "could be the column `x_y` or `xy`"),
            (
                put(r#"{"Remarks":1}"#),
                "add this one to the table, or leave it out",
            ),
            (
                put(r#"{"a":1,"b":null}"#).key(["a", "b"]),
                "column `b`: it is part of the key",
            ),
            (
                put(r#"{"a":1,"b":""}"#).key(["a", "b"]),
                "column `b`: it is part of the key",
            ),
            (put(r#"{"a":1}"#).meta("round", "c"), "`round`: "),
        ] {
            let error = all.put(db, request).await.unwrap_err();
            assert!(error.to_string().contains(words), "{db}: {error}");
        }
    }
}

#[tokio::test]
async fn given_ids_stay_and_the_next_one_follows_them() {
    let all = Databases::start().await;
    for (db, id) in [
        ("postgres", "serial primary key"),
        (
            "postgres",
            "bigint generated always as identity primary key",
        ),
        ("mysql", "int auto_increment primary key"),
        ("sqlite", "integer primary key"),
    ] {
        for key in [None, Some("id")] {
            all.create(db, "numbered", &format!("id {id}, n int")).await;
            for ids in [&[0, 1][..], &[4], &[7], &[2]] {
                let records = Vec::from_iter(ids.iter().map(|id| Record::new().with("id", *id)));
                all.put(db, Request::new("numbered").body(records).key(key))
                    .await
                    .unwrap();
            }
            all.sql(db, "insert into numbered (n) values (1)").await;
            let rows = all.rows(db, "select id from numbered order by id").await;
            let ids = Vec::from_iter(rows.iter().filter_map(|row| row.values()[0].as_i64()));
            assert_eq!(ids, [0, 1, 2, 4, 7, 8], "{db} {id}");
        }
    }
}

#[tokio::test]
async fn text_from_a_table_is_no_base64_even_when_renamed_or_replayed() {
    let all = Databases::start().await;
    for db in TYPES {
        all.create(db, "words", "id int primary key, word text")
            .await;
        all.sql(db, "insert into words values (1, 'user'), (2, 'name')")
            .await;
        all.create(db, "blobs", "id int, data blob").await;
        all.sql(db, "create unique index once on blobs (id)").await;
        all.sql(db, "insert into blobs (id) values (2)").await;
        let from = Source::new(db, "words").after(After::Delete).key(["id"]);
        let flow = Flow::new(
            format!("words_{db}"),
            from,
            Destination::new(db, "blobs").rename("word", "data"),
        );
        let flow = flow.failed(Destination::new("files", format!("refused_{db}/")));
        assert_eq!(all.run(flow.clone()).await.failed, 1);
        all.sql(db, "delete from blobs where id = 2").await;
        all.run(flow.replay()).await;
        let stored = all.rows(db, "select data from blobs order by id").await;
        assert_eq!(
            stored,
            [b"user", b"name"].map(|data| Record::new().with("data", &data[..])),
            "{db}"
        );
    }
}

#[tokio::test]
async fn json_keeps_its_type_from_a_file_through_serde_and_from_get_to_put() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Row<T> {
        id: i64,
        v: T,
    }
    let all = Databases::start().await;
    for db in TYPES {
        all.create(db, "docs", "id int, v json").await;
        let (put, query) = (
            |record| Request::new("docs").body(record),
            "select * from docs order by id",
        );
        let values = [
            r#""123""#,
            "123",
            r#""null""#,
            r#""""#,
            "true",
            "[1.5]",
            "null",
            r#"{"$json":"null"}"#,
        ];
        let lines = Vec::from_iter(
            (values.iter().zip(0..)).map(|(v, id)| format!(r#"{{"id":{id},"v":{v}}}"#)),
        );
        for line in &lines {
            all.put(db, put(from_json(line))).await.unwrap();
        }
        assert_eq!(all.printed(db, query).await, lines, "{db}");
        assert_eq!(
            all.rows(db, "select id from docs where v is null")
                .await
                .len(),
            1
        );

        all.sql(db, "delete from docs").await;
        let quoted = from_json(r#"{"id":1,"v":"[1]"}"#);
        let error = all.put(db, put(quoted.clone())).await.unwrap_err();
        assert!(
            error.reason().contains("as a string or as a document"),
            "{error}"
        );
        all.put(db, put(quoted).meta("json", "v")).await.unwrap();
        let as_text = Row {
            id: 2,
            v: "[1]".to_owned(),
        };
        all.put(db, put(Record::from_serde(&as_text).unwrap()))
            .await
            .unwrap();
        assert_eq!(
            all.printed(db, query).await,
            [r#"{"id":1,"v":[1]}"#, r#"{"id":2,"v":[1]}"#]
        );
        assert_eq!(
            all.rows(db, query).await[1]
                .to_serde::<Row<String>>()
                .unwrap(),
            as_text
        );

        for v in [
            json!("123"),
            json!("{}"),
            json!(123),
            json!({"a": [null, 1.5]}),
            json!(null),
        ] {
            all.sql(db, "delete from docs").await;
            let row = Row { id: 1, v };
            all.put(db, put(Record::from_serde(&row).unwrap()))
                .await
                .unwrap();
            let back = all.rows(db, query).await[0].to_serde::<Row<serde_json::Value>>();
            assert_eq!(back.unwrap(), row, "{db}");
        }
    }
}

#[tokio::test]
async fn a_record_without_an_id_gets_one_above_those_before_it() {
    let all = Databases::start().await;
    for (db, serial) in TYPES
        .into_iter()
        .zip(["serial", "int auto_increment", "integer"])
    {
        all.create(db, "mixed", &format!("id {serial} primary key, v text"))
            .await;
        let records = [r#"{"id":1,"v":"a"}"#, r#"{"v":"b"}"#].map(from_json);
        all.put(db, Request::new("mixed").body(records.to_vec()))
            .await
            .unwrap();
        let ids = all.printed(db, "select id from mixed order by v").await;
        assert_eq!(ids, [r#"{"id":1}"#, r#"{"id":2}"#], "{db}");
    }
}
