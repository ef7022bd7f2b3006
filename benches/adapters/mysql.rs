//! Beside a `mysql_async` connection with prepared statements.

use std::hint::black_box;

use tollgate::mysql::MySql;
use tollgate::mysql::mysql_async::prelude::Queryable;
use tollgate::mysql::mysql_async::{Conn, OptsBuilder, Value};
use tollgate::{Columns, Record, Request, Resource};
use tollgate_test_support::mysql::{DATABASE, MySqlServer, PASSWORD, USER};

use crate::harness::{Bench, broker, drain};

const TABLES: &str = "
    create table item (id bigint primary key, name text, price double);
    insert into item select seq, concat('item ', seq), seq / 4 from seq_1_to_100;
    create table sale (id bigint, name text, price double)";
const SELECT: &str = "select id, name, price from item where id <= ?";
const INSERT: &str = "insert into sale (id, name, price) values (?, ?, ?)";

pub async fn run(bench: &Bench<'_>) {
    let server = MySqlServer::start();
    let broker = broker(MySql::default(), Resource::new(server.url())).await;
    let options = (OptsBuilder::default().prefer_socket(false))
        .ip_or_hostname("127.0.0.1")
        .tcp_port(server.port())
        .user(Some(USER))
        .pass(Some(PASSWORD))
        .db_name(Some(DATABASE));
    let mut conn = Conn::new(options).await.unwrap();
    conn.query_drop(TABLES).await.unwrap();
    let select = conn.prep(SELECT).await.unwrap();

    for (size, rows) in [("1 row", 1_i64), ("100 rows", 100)] {
        let bare = async || {
            black_box::<Vec<(i64, String, f64)>>(conn.exec(&select, (rows,)).await.unwrap());
        };
        let get = async || {
            drain(broker.get("mysql", Request::new(SELECT).arg(rows)).await).await;
        };
        bench.compare(&format!("get {size}"), bare, get).await;
    }

    let insert = conn.prep(INSERT).await.unwrap();
    let bare = async || conn.exec_drop(&insert, (1, "bolt", 0.25)).await.unwrap();
    let put = async || {
        let request = Request::new(INSERT).arg(1).arg("bolt").arg(0.25);
        drain(broker.put("mysql", request).await).await;
    };
    bench.compare("put a statement", bare, put).await;

    let columns = Columns::from_iter(["id", "name", "price"]);
    for (size, rows) in [("1 record", 1_i64), ("100 records", 100)] {
        let sql = INSERT.to_owned() + &", (?, ?, ?)".repeat(rows as usize - 1);
        let insert = conn.prep(sql).await.unwrap();
        let bare = async || {
            let values = (0..rows).flat_map(|id| [Value::from(id), "bolt".into(), 0.25.into()]);
            let values = Vec::from_iter(values);
            conn.exec_drop(&insert, values).await.unwrap();
        };
        let put = async || {
            let row = |id: i64| {
                Record::from_columns(columns.clone(), vec![id.into(), "bolt".into(), 0.25.into()])
            };
            let request = Request::new("sale").body(Vec::<Record>::from_iter((0..rows).map(row)));
            drain(broker.put("mysql", request).await).await;
        };
        bench.compare(&format!("put {size}"), bare, put).await;
    }
}
