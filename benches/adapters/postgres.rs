//! Beside a `tokio-postgres` client with prepared statements.

use std::hint::black_box;

use futures_util::future::try_join_all;
use tollgate::postgres::Postgres;
use tollgate::postgres::tokio_postgres::{self, NoTls};
use tollgate::{Columns, Record, Request, Resource};
use tollgate_test_support::postgres::PostgresServer;

use crate::harness::{Bench, broker, drain};

const TABLES: &str = "
    create table item (id bigint primary key, name text, price float8);
    insert into item select n, 'item ' || n, n / 4.0 from generate_series(1, 100) n;
    create table sale (id bigint, name text, price float8)";
const SELECT: &str = "select id, name, price from item where id <= $1";
const INSERT: &str = "insert into sale (id, name, price) values ($1, $2, $3)";

pub async fn run(bench: &Bench<'_>) {
    let server = PostgresServer::start();
    server.sql(TABLES);
    let broker = broker(Postgres::default(), Resource::new(server.url())).await;
    let (mut client, io) = tokio_postgres::connect(&server.url(), NoTls).await.unwrap();
    tokio::spawn(io);
    let select = client.prepare(SELECT).await.unwrap();
    let insert = client.prepare(INSERT).await.unwrap();
    let columns = Columns::from_iter(["id", "name", "price"]);

    let bare_put = async || {
        client
            .execute(&insert, &[&1i64, &"bolt", &0.25f64])
            .await
            .unwrap();
    };
    let put = async || {
        let request = Request::new(INSERT).arg(1).arg("bolt").arg(0.25);
        drain(broker.put("postgres", request).await).await;
    };
    bench.compare("put a statement", bare_put, put).await;

    for (size, rows) in [("1 row", 1i64), ("100 rows", 100)] {
        let bare_get = async || {
            for row in client.query(&select, &[&rows]).await.unwrap() {
                black_box::<(i64, String, f64)>((row.get(0), row.get(1), row.get(2)));
            }
        };
        let get = async || {
            drain(broker.get("postgres", Request::new(SELECT).arg(rows)).await).await;
        };
        bench.compare(&format!("get {size}"), bare_get, get).await;

        // One row needs no transaction. Several are pipelined in one.
        let bare_put = async || {
            if rows == 1 {
                client
                    .execute(&insert, &[&rows, &"bolt", &0.25f64])
                    .await
                    .unwrap();
                return;
            }
            let transaction = client.transaction().await.unwrap();
            let row = async |id: i64| {
                transaction
                    .execute(&insert, &[&id, &"bolt", &0.25f64])
                    .await
            };
            try_join_all((0..rows).map(row)).await.unwrap();
            transaction.commit().await.unwrap();
        };
        let put = async || {
            let row = |id: i64| {
                Record::from_columns(columns.clone(), vec![id.into(), "bolt".into(), 0.25.into()])
            };
            let request = Request::new("sale").body(Vec::<Record>::from_iter((0..rows).map(row)));
            drain(broker.put("postgres", request).await).await;
        };
        bench.compare(&format!("put {size}"), bare_put, put).await;
    }
}
