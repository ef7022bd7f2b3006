//! Puts of records.

use futures_util::{StreamExt, stream};
use tollgate::mysql::MySql;
use tollgate::{Body, Message, Record, Request, Settle};

use crate::fixture::*;

#[tokio::test]
async fn many_records_go_in_few_statements() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    assert_eq!(db.put(items([])).await.unwrap(), 0);
    let mut scope = db.broker.scope().settle(Settle::Request);
    let reply = scope.put("db", items(1..=1234)).await.unwrap();
    assert_eq!(reply.rows_affected(), Some(1234));
    drop(reply);
    let stored = database.sql("select count(*), sum(id) from item").await;
    assert_eq!(stored, "1234|761995");
    let connection = scope.connection::<MySql>("db").await.unwrap();
    let inserts = ask(connection, "show session status like 'Com_insert'").await;
    assert_eq!(inserts, "Com_insert|3");
}

#[tokio::test]
async fn a_put_that_fails_late_stores_nothing() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let session = db.session().await;
    let duplicate = db.put(items((1..=600).chain([1]))).await;
    assert_refused(duplicate, "record 601: Duplicate entry '1'");
    let good = stream::iter(1..=600).map(|id| Ok(Record::new().with("id", id)));
    let body = Body::from_stream(good.chain(stream::iter([Err("the disk failed")])));
    let put = db.put(Request::new("item").body(body)).await;
    assert_refused(put, "the disk failed");
    assert_eq!(db.session().await, session);
    assert_eq!(db.get("select * from item").await.unwrap(), []);
}

#[tokio::test]
async fn batches_stay_within_the_servers_packet() {
    let database = Database::with("create table t (b longblob)").await;
    let db = database.open().await;
    let put = |sizes: &[usize]| {
        let record = |size: &usize| Record::new().with("b", vec![0xff_u8; *size]);
        Request::new("t").body(Vec::from_iter(sizes.iter().map(record)))
    };
    let fit = [600_000, 600_000, 600_000, 600_000, MAX_PACKET - 32, 1];
    db.put(put(&fit)).await.unwrap();
    let too_large = db.put(put(&[1, MAX_PACKET])).await;
    assert_refused(too_large, "record 2: it would take");
    let stored = database.sql("select sum(length(b)) from t").await;
    assert_eq!(stored, fit.iter().sum::<usize>().to_string());
}

#[tokio::test]
async fn records_may_differ_in_their_fields_and_names_stay_names() {
    let database = Database::with(
        "create table `Order ``Lines?` (id int default 9, `a`` :b ?` int, twice int as (id * 2))",
    );
    let database = database.await;
    let db = database.open().await;
    let body = vec![
        Record::new().with("ID", 1).with("twice", 7).into(),
        Record::new().with("a` :b ?", 2).into(),
        Record::new().into(),
        tollgate::Item::from(Message::new(r#"{"id": 4}"#)),
    ];
    let table = format!("{}.`Order ``Lines?`", database.name);
    let put = Request::new(table.clone()).body(body);
    assert_eq!(db.put(put).await.unwrap(), 4);
    let stored = database.sql(&format!("select * from {table}")).await;
    assert_eq!(stored, "1|NULL|2 9|2|18 9|NULL|18 4|NULL|8");
}

#[tokio::test]
async fn a_put_that_cannot_be_done_names_the_cause() {
    let schema = format!(
        "{ITEM} create table old (id int) engine = MyISAM; create view seen as select * from old"
    );
    let database = Database::with(&schema).await;
    let db = database.open().await;
    let one = || Record::new().with("id", 1);
    let item = |record| Request::new("item").body(record);
    for (request, words) in [
        (Request::new("item; --").body(one()), "a table's name"),
        (Request::new("nowhere").body(one()), "doesn't exist"),
        (Request::new("old").body(one()), "MyISAM table"),
        (Request::new("seen").body(one()), "is a view"),
        (Request::new("item").body("text"), "bytes, not records"),
        (item(one()).arg(1), "no arguments"),
        (item(one().with("nmae", "a")), "did you mean `name`?"),
        (item(one().with("ID", 2)), "column `id`: it is given twice"),
        (item(one()).key(["name"]), "no unique index"),
        (item(Record::new()).key(["id"]), "the record lacks it"),
    ] {
        assert_refused(db.put(request).await, words);
    }
}

#[tokio::test]
async fn an_upsert_changes_only_the_row_with_its_key() {
    let database = Database::with(
        "create table item (id int primary key, mail varchar(9) unique, n int default 0);
         insert item values (1, 'a', 5)",
    );
    let database = database.await;
    let db = database.open().await;
    let upsert = |key, rows: &[(i64, &str)]| {
        let record = |(id, mail): &(i64, &str)| Record::new().with("id", *id).with("mail", *mail);
        let records = Vec::from_iter(rows.iter().map(record));
        Request::new("item").key([key]).body(records)
    };
    let all = "select * from item order by id";
    let changes = upsert("ID", &[(1, "b"), (2, "c"), (2, "d")]);
    assert_eq!(db.put(changes).await.unwrap(), 3);
    assert_eq!(database.sql(all).await, "1|b|5 2|d|0");
    for (key, row) in [("id", (3, "b")), ("mail", (1, "z"))] {
        let collision = db.put(upsert(key, &[(7, "y"), row])).await;
        assert_refused(collision, "a row with another key");
    }
    db.put(upsert("mail", &[(8, "b")])).await.unwrap();
    assert_eq!(database.sql(all).await, "2|d|0 8|b|5");
}

#[tokio::test]
async fn a_user_who_may_only_insert_can_put_records() {
    let database = Database::with(ITEM).await;
    let name = &database.name;
    let grants = format!("revoke all on {name}.* from {name}; grant insert on item to {name}");
    database.sql(&grants).await;
    let db = database.open().await;
    for id in 1..=3 {
        db.put(items([id])).await.unwrap();
    }
    assert_eq!(database.ids().await, "1 2 3");
}
