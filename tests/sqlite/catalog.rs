//! The list of tables and views, and their schemas.

use serde_json::json;
use tollgate::adapter::CatalogItem;
use tollgate::{Record, Request};

use crate::fixture::{Db, assert_refused};

#[tokio::test]
async fn a_view_of_a_table_that_another_client_dropped_is_broken_and_hides_no_other() {
    let db = Db::file().await;
    let tables = "create table item (id integer primary key autoincrement); create table old (a);
        create view stale as select * from old; create view fine as select * from item;
        create virtual table words using fts5 (word)";
    db.outsider().execute_batch(tables).unwrap();
    db.get("select * from stale").await;
    db.outsider().execute_batch("drop table old").unwrap();
    let items = db.broker.catalog("db").await.unwrap();
    let line = |item: &CatalogItem| format!("{}: {} {:?}", item.name, item.kind, item.status);
    let lines: Vec<_> = items.iter().map(line).collect();
    let expected = [
        "fine: view Ok",
        "item: table Ok",
        "stale: view Broken",
        "words: virtual table Ok",
    ];
    assert_eq!(lines, expected);
    assert_eq!(items[2].reason.as_deref(), Some("no such table: main.old"));
    assert_refused(db.broker.schema("db", "stale").await, "no such table");
    db.broker.schema("db", "words").await.unwrap();
}

#[tokio::test]
async fn a_listed_name_is_one_that_put_and_schema_take_whatever_it_holds() {
    let db = Db::file_with(|resource| {
        resource
            .max(1)
            .on_connect(["attach '' as \"my aux\"; create table \"my aux\".t (a)"])
    })
    .await;
    for name in ["Item", "[order]", "[a.b \"c\"; --']", "Größe", "[1st]"] {
        db.put(format!("create table {name} (a)")).await;
    }
    let items = db.broker.catalog("db").await.unwrap();
    assert_eq!(items.len(), 6);
    for CatalogItem { name, .. } in items {
        db.put(Request::new(name.clone()).body(Record::new().with("a", 1)))
            .await;
        db.broker.schema("db", &name).await.unwrap();
    }
    assert_refused(db.broker.schema("db", "none").await, "no such table");
    assert_refused(
        db.broker.schema("db", "item; --").await,
        "as the catalog lists",
    );
}

#[tokio::test]
async fn a_schema_gives_each_column_as_a_get_prints_it() {
    let db = Db::file().await;
    db.put("create table item (id integer primary key, data blob not null, o boolean as (id > 1), any)").await;
    db.put("create table coded (code text primary key)").await;
    let schema =
        async |name| serde_json::to_value(db.broker.schema("db", name).await.unwrap()).unwrap();
    let item = schema("item").await;
    let expected = json!({
        "id": {"type": "integer", "x-sql-type": "INTEGER"},
        "data": {"type": "string", "contentEncoding": "base64", "x-sql-type": "BLOB"},
        "o": {"type": ["boolean", "null"], "readOnly": true, "x-sql-type": "boolean"},
        "any": {},
    });
    assert_eq!(
        (&item["properties"], &item["x-primary-key"]),
        (&expected, &json!(["id"]))
    );
    let code = &schema("coded").await["properties"]["code"];
    assert_eq!(code["type"], json!(["string", "null"]));
}
