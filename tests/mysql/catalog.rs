//! Listing tables and views, and their structure.

use serde_json::json;
use tollgate::adapter::ItemStatus::{Broken, Denied, Ok};

use crate::fixture::*;

#[tokio::test]
async fn the_catalog_gives_each_table_and_view_its_status() {
    let database = Database::with(&format!(
        "{ITEM} create table `Order Lines` (a int); create table gone (a int);
         create view fine as select 1; create view stale as select a from gone; drop table gone"
    ))
    .await;
    let name = &database.name;
    let grants = format!(
        "revoke all on {name}.* from {name}; grant insert on {name}.* to {name};
         grant select on `Order Lines` to {name}; grant select on fine to {name};
         create table gone (a int); grant select on stale to {name}; drop table gone"
    );
    database.sql(&grants).await;
    let db = database.open().await;
    let items = db.broker.catalog("db").await.unwrap();
    let found = Vec::from_iter(items.iter().map(|one| (&*one.name, &*one.kind, one.status)));
    let expected = [
        ("`Order Lines`", "table", Ok),
        ("fine", "view", Ok),
        ("item", "table", Denied),
        ("stale", "view", Broken),
    ];
    assert_eq!(found, expected);
    db.broker.schema("db", "`Order Lines`").await.unwrap();

    let url = database.url();
    let everywhere = Db::open(patient(url.trim_end_matches(name.as_str()))).await;
    let items = everywhere.broker.catalog("db").await.unwrap();
    assert_eq!(items[1].name, format!("{name}.fine"));
}

#[tokio::test]
async fn a_schema_describes_the_rows_that_a_get_gives() {
    let database = Database::with(
        "create table t (a bigint unsigned, b varchar(9), c blob, d date as (null),
         e int invisible, primary key (b, a))",
    );
    let database = database.await;
    let db = database.open().await;
    let schema = serde_json::to_value(db.broker.schema("db", "t").await.unwrap()).unwrap();
    assert_eq!(schema["required"], json!(["a", "b", "c", "d"]));
    assert_eq!(schema["x-primary-key"], json!(["b", "a"]));
    let columns = &schema["properties"];
    assert_eq!(columns["a"]["type"], json!(["integer", "string"]));
    let b = json!({"type": "string", "maxLength": 9, "x-sql-type": "varchar(9)"});
    assert_eq!(columns["b"], b);
    assert_eq!(columns["c"]["type"], json!(["string", "null"]));
    assert_eq!(columns["c"]["contentEncoding"], "base64");
    assert_eq!(columns["d"]["readOnly"], true);
    assert_refused(db.broker.schema("db", "nowhere").await, "doesn't exist");
    assert_refused(db.broker.schema("db", "t; do 1").await, "as the catalog");
}
