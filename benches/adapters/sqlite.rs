//! Beside a `rusqlite` connection with cached statements. It blocks, so an async program calls it
//! through `spawn_blocking`. The rows marked "inline" call it on the caller's thread instead.

use std::hint::black_box;
use std::sync::{Arc, Mutex};

use tollgate::sqlite::Sqlite;
use tollgate::sqlite::rusqlite::Connection;
use tollgate::{Columns, Record, Request, Resource};

use crate::harness::{Bench, broker, drain};

const TABLES: &str = "
    pragma journal_mode = wal;
    create table item (id integer primary key, name text, price real);
    with recursive each(n) as (select 1 union all select n + 1 from each where n < 100)
        insert into item select n, 'item ' || n, n / 4.0 from each;
    create table sale (id integer, name text, price real)";
const SELECT: &str = "select id, name, price from item where id <= ?";
const INSERT: &str = "insert into sale (id, name, price) values (?, ?, ?)";

/// Waiting for the disk would hide everything else.
const NO_SYNC: &str = "pragma synchronous = off";

fn select(connection: &mut Connection, rows: i64) {
    let mut select = connection.prepare_cached(SELECT).unwrap();
    let read = select.query_map([rows], |row| <(i64, String, f64)>::try_from(row));
    black_box(Vec::from_iter(read.unwrap().map(Result::unwrap)));
}

fn insert(connection: &mut Connection, rows: i64) {
    let insert = |connection: &Connection| {
        let mut insert = connection.prepare_cached(INSERT).unwrap();
        for id in 0..rows {
            insert.execute((id, "bolt", 0.25)).unwrap();
        }
    };
    if rows == 1 {
        return insert(connection);
    }
    let transaction = connection.transaction().unwrap();
    insert(&transaction);
    transaction.commit().unwrap();
}

pub async fn run(bench: &Bench<'_>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bench.db");
    let bare = Connection::open(&path).unwrap();
    bare.execute_batch(&format!("{NO_SYNC}; {TABLES}")).unwrap();
    let bare = Arc::new(Mutex::new(bare));
    let resource = Resource::new(format!("sqlite://{}", path.display())).on_connect([NO_SYNC]);
    let broker = broker(Sqlite::default(), resource).await;
    let columns = Columns::from_iter(["id", "name", "price"]);

    for (size, rows) in [("1 row", 1), ("100 rows", 100)] {
        let off_thread = async |work: fn(&mut Connection, i64)| {
            let bare = bare.clone();
            let task = tokio::task::spawn_blocking(move || work(&mut bare.lock().unwrap(), rows));
            task.await.unwrap();
        };
        let get = async || {
            drain(broker.get("sqlite", Request::new(SELECT).arg(rows)).await).await;
        };
        let put = async || {
            let row = |id: i64| {
                Record::from_columns(columns.clone(), vec![id.into(), "bolt".into(), 0.25.into()])
            };
            let request = Request::new("sale").body(Vec::<Record>::from_iter((0..rows).map(row)));
            drain(broker.put("sqlite", request).await).await;
        };
        let name = format!("get {size}");
        bench
            .compare(&name, async || off_thread(select).await, get)
            .await;
        let inline = async || select(&mut bare.lock().unwrap(), rows);
        bench.compare(&format!("{name}, inline"), inline, get).await;
        let name = format!("put {size}");
        bench
            .compare(&name, async || off_thread(insert).await, put)
            .await;
        let inline = async || insert(&mut bare.lock().unwrap(), rows);
        bench.compare(&format!("{name}, inline"), inline, put).await;
    }
}
