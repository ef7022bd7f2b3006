//! The list of tables and views, and their schemas.

use serde_json::json;
use tollgate::adapter::{CatalogItem, ItemStatus};
use tollgate::{ErrorKind, Record, Request};

use crate::fixture::{Database, Db, assert_says};

/// Those in this test's schema.
async fn listed(database: &Database, db: &Db) -> Vec<CatalogItem> {
    let mut items = db.broker.catalog("db").await.unwrap();
    assert!(items.is_sorted_by_key(|item| &item.name));
    assert!(!items.iter().any(|item| item.name.starts_with("pg_")));
    items.retain(|item| item.name.starts_with(&format!("{}.", database.role)));
    items
}

#[tokio::test]
async fn each_item_has_the_status_that_a_get_of_it_meets() {
    let database = Database::with(
        "create table open (a int) partition by list (a); create table part partition of open default;
         create table secret (a int); create table half (a int, b int);
         create view window_on as table secret; create view orphan as table secret;
         create view invoker with (security_invoker = on) as table secret;
         create materialized view unfilled as table open with no data",
    )
    .await;
    let role = &database.role;
    let grants = format!(
        "alter role {role} nosuperuser; grant usage on schema {role} to {role};
         grant select on open, part, window_on, invoker, unfilled to {role};
         grant select (a) on half to {role}; alter view orphan owner to {role}"
    );
    database.sql(&grants).await;
    let db = database.open().await;
    let mut lines = Vec::new();
    for item in listed(&database, &db).await {
        let got = db.get(format!("table {}", item.name)).await;
        assert_eq!(got.is_ok(), item.status == ItemStatus::Ok, "{item:?}");
        assert_eq!(got.is_ok(), item.reason.is_none());
        let name = &item.name[role.len() + 1..];
        lines.push(format!("{name}: {} {:?}", item.kind, item.status));
    }
    let expected = [
        "half: table Denied",
        "invoker: view Denied",
        "open: table Ok",
        "orphan: view Broken",
        "part: partition Ok",
        "secret: table Denied",
        "unfilled: materialized view Broken",
        "window_on: view Ok",
    ];
    assert_eq!(lines, expected);
}

#[tokio::test]
async fn a_listed_name_is_one_that_put_and_schema_take_whatever_it_holds() {
    let database = Database::with(
        r#"create table "Item" (a int); create table item (a int); create table "order" (a int);
           create table "a.b ""c""; --'" (a int); create table "größe" (a int)"#,
    )
    .await;
    let db = database.open().await;
    let items = listed(&database, &db).await;
    assert_eq!(items.len(), 5);
    for CatalogItem { name, .. } in items {
        let put = Request::new(name.clone()).body(Record::new().with("a", 1));
        db.put(put).await.unwrap();
        assert_eq!(db.get(format!("table {name}")).await.unwrap().len(), 1);
        db.broker.schema("db", &name).await.unwrap();
    }
    for (name, says) in [
        ("none", "does not exist"),
        ("item; drop table item", "as the catalog lists"),
    ] {
        let error = db.broker.schema("db", name).await.unwrap_err();
        assert_says(&error, ErrorKind::Request, says);
    }
}

#[tokio::test]
async fn a_schema_gives_each_column_as_a_get_prints_it() {
    let database = Database::with(
        "create type mood as enum ('sad');
         create table item (id int8, gone int, code varchar(8), m mood, data bytea not null,
           twice int8 generated always as (id * 2) stored, primary key (code, id));
         alter table item drop gone; comment on column item.id is 'Ours.'",
    )
    .await;
    let db = database.open().await;
    db.get("table item").await.unwrap();
    database.sql("alter type mood add value 'glad'").await;
    let schema = db.broker.schema("db", "item").await.unwrap();
    let expected = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "item",
        "type": "object",
        "properties": {
            "id": {"type": "integer", "description": "Ours.", "x-sql-type": "bigint"},
            "code": {"type": "string", "maxLength": 8, "x-sql-type": "character varying(8)"},
            "m": {"type": ["string", "null"], "enum": ["sad", "glad", null], "x-sql-type": "mood"},
            "data": {"type": "string", "contentEncoding": "base64", "x-sql-type": "bytea"},
            "twice": {"type": ["integer", "null"], "readOnly": true, "x-sql-type": "bigint"},
        },
        "required": ["id", "code", "m", "data", "twice"],
        "additionalProperties": false,
        "x-primary-key": ["code", "id"],
    });
    assert_eq!(serde_json::to_value(schema).unwrap(), expected);
}
