//! The cache of prepared statements, and what a user of deadpool-postgres expects of a lease.

use tollgate::postgres::tokio_postgres::IsolationLevel;
use tollgate::postgres::tokio_postgres::error::SqlState;
use tollgate::postgres::tokio_postgres::types::Type;
use tollgate::postgres::{Connection, GenericClient};
use tollgate::{Record, Request, Value};

use crate::fixture::{Database, Db, SLEEPING};

/// The server's list of the driver's statements, oldest first.
async fn prepared(connection: &Connection) -> Vec<String> {
    let list = "select statement from pg_prepared_statements where name like 's%' \
        order by prepare_time";
    let rows = connection.query_typed(list, &[]).await.unwrap();
    rows.iter().map(|row| row.get(0)).collect()
}

#[tokio::test]
async fn leases_transactions_gets_and_puts_share_one_statement() {
    let database = Database::new().await;
    let db = database.open().await;
    db.get("select 1").await.unwrap();
    db.put("select 1").await.unwrap();
    let mut lease = db.pool.lease().await.unwrap();
    let first = lease.prepare_cached("select 1").await.unwrap();
    let mut transaction = Connection::transaction(&mut lease).await.unwrap();
    let second = transaction.prepare_cached("select 1").await.unwrap();
    let nested = transaction.savepoint("nested").await.unwrap();
    let third = nested.prepare_cached("select 1").await.unwrap();
    nested.commit().await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(prepared(&lease).await, ["select 1"]);
    for statement in [first, second, third] {
        assert_eq!(
            lease
                .query_one(&statement, &[])
                .await
                .unwrap()
                .get::<_, i32>(0),
            1
        );
    }
}

#[tokio::test]
async fn the_types_are_part_of_the_key() {
    let database = Database::new().await;
    let lease = database.open().await.pool.lease().await.unwrap();
    for ty in [Type::INT8, Type::BOOL, Type::INT8] {
        let types = [ty];
        let statement = lease
            .prepare_typed_cached("select $1", &types)
            .await
            .unwrap();
        assert_eq!(statement.params(), types);
    }
    assert_eq!(prepared(&lease).await.len(), 2);
}

#[tokio::test]
async fn the_least_recently_used_statement_makes_room() {
    let database = Database::new().await;
    for (size, kept) in [("2", &["select 1", "select 3"][..]), ("0", &[])] {
        let db = Db::open(database.resource().option("statement_cache", size)).await;
        for n in [1, 2, 1, 3] {
            assert_eq!(db.value(format!("select {n}")).await, n.into());
        }
        assert_eq!(prepared(&db.pool.lease().await.unwrap()).await, kept);
    }
}

#[tokio::test]
async fn gets_and_puts_do_not_notice_a_change_of_the_schema() {
    let database = Database::with("create table item (id int)").await;
    let db = database.open().await;
    let insert = |id: Value| Request::new("insert into item values ($1)").arg(id);
    let find = |id: Value| Request::new("select * from item where id = $1").arg(id);
    db.put(insert(1.into())).await.unwrap();
    db.get(find(1.into())).await.unwrap();

    database
        .sql("alter table item add name text default 'x'")
        .await;
    let found = db.get(find(1.into())).await.unwrap();
    assert_eq!(found, [Record::new().with("id", 1).with("name", "x")]);

    db.put(insert(2.into())).await.unwrap();
    database.sql("alter table item alter id type text").await;
    db.put(insert("three".into())).await.unwrap();
    assert_eq!(db.value(find("1".into())).await, "1".into());
    assert_eq!(
        database.sql("select id from item order by id").await,
        "1\n2\nthree"
    );
}

#[tokio::test]
async fn one_refusal_of_a_stale_statement_heals_the_whole_pool() {
    let database = Database::with("create table item as select 1 as id").await;
    let db = Db::open(database.resource().max(2)).await;
    let (one, other) = (
        db.pool.lease().await.unwrap(),
        db.pool.lease().await.unwrap(),
    );
    let width = async |lease: &Connection| {
        let statement = lease.prepare_cached("select * from item").await?;
        lease.query_one(&statement, &[]).await.map(|row| row.len())
    };
    assert_eq!(
        (width(&one).await.unwrap(), width(&other).await.unwrap()),
        (1, 1)
    );

    database.sql("alter table item add b int").await;
    let stale = width(&one).await.unwrap_err();
    assert_eq!(stale.code(), Some(&SqlState::FEATURE_NOT_SUPPORTED));
    assert_eq!(
        (width(&one).await.unwrap(), width(&other).await.unwrap()),
        (2, 2)
    );

    // A change that the pool itself makes, or is told of, costs no failure at all.
    one.batch_execute("alter table item add c int")
        .await
        .unwrap();
    assert_eq!(width(&other).await.unwrap(), 3);
    database.sql("alter table item add d int").await;
    one.clear_statement_caches();
    assert_eq!(width(&other).await.unwrap(), 4);
}

#[tokio::test]
async fn a_composite_type_that_changed_is_never_misread() {
    let schema = "create type pair as (a int); create table item as select row(1)::pair as p";
    let database = Database::with(schema).await;
    let db = database.open().await;
    db.get("table item").await.unwrap();
    database.sql("alter type pair add attribute b text").await;
    let error = db.get("table item").await.unwrap_err();
    assert!(error.to_string().contains("has just changed"), "{error}");
    let pair = Record::new().with("a", 1).with("b", Value::Null);
    assert_eq!(db.value("table item").await, pair.into());
}

#[tokio::test]
async fn statements_survive_a_reset_and_their_loss_is_survived() {
    let database =
        Database::with("create type mood as enum ('sad'); create type size as enum ('s')").await;
    let db = database.open().await;
    db.get("select 'sad'::mood").await.unwrap();
    db.put("set timezone = 'Asia/Tokyo'").await.unwrap();
    let lease = db.pool.lease().await.unwrap();
    assert!(
        prepared(&lease)
            .await
            .contains(&"select 'sad'::mood".to_owned())
    );
    lease.batch_execute("discard all").await.unwrap();
    drop(lease);
    // Looking this type up takes the driver's own statements.
    assert_eq!(db.value("select 's'::size").await, "s".into());

    db.put("do $$ begin execute 'deallocate all'; end $$")
        .await
        .unwrap();
    assert_eq!(db.value("select 's'::size").await, "s".into());
}

#[tokio::test]
async fn one_function_serves_a_lease_and_a_transaction() {
    async fn isolation(client: &impl GenericClient) -> String {
        let show = client
            .prepare_cached("show transaction_isolation")
            .await
            .unwrap();
        client.query_one(&show, &[]).await.unwrap().get(0)
    }
    let database = Database::new().await;
    let mut lease = database.open().await.pool.lease().await.unwrap();
    let task = tokio::spawn(async move {
        assert_eq!(isolation(&lease).await, "read committed");
        let builder = lease
            .build_transaction()
            .isolation_level(IsolationLevel::Serializable);
        let transaction = builder
            .read_only(true)
            .deferrable(true)
            .start()
            .await
            .unwrap();
        assert_eq!(isolation(&transaction).await, "serializable");
        let refusal = transaction
            .execute("create table item ()", &[])
            .await
            .unwrap_err();
        assert_eq!(refusal.code(), Some(&SqlState::READ_ONLY_SQL_TRANSACTION));
    });
    task.await.unwrap();
}

#[tokio::test]
async fn a_token_cancels_the_running_query() {
    let database = Database::new().await;
    let lease = database.open().await.pool.lease().await.unwrap();
    let token = lease.cancel_token();
    let (slept, ()) = tokio::join!(lease.batch_execute("select pg_sleep(600)"), async {
        database.until_sessions(SLEEPING, 1).await;
        token.cancel_query().await.unwrap();
    });
    assert_eq!(slept.unwrap_err().code(), Some(&SqlState::QUERY_CANCELED));
}
