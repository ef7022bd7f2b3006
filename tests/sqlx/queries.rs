//! What a program that was written for sqlx's own pool does.

use futures_util::TryStreamExt;
use sqlx::{Connection, Executor, Row};

use super::rig::{Rig, insert, number};
use super::{MANY, SESSION};

#[derive(sqlx::FromRow, Debug, PartialEq)]
struct Item {
    id: i64,
    name: String,
}

#[tokio::test]
async fn queries_streams_and_errors_share_one_session_with_gets() {
    let Rig {
        pool,
        server: _server,
        ..
    } = Rig::new().await;
    let session = number(&pool, SESSION).await;
    assert_eq!(insert(&pool, 7).await.unwrap(), 1);
    let item: Item = (sqlx::query_as("select * from item").fetch_one(&pool).await).unwrap();
    assert_eq!((item.id, &*item.name), (7, "bolt"));
    let none = sqlx::query("select 1 from item where id = 8");
    assert!(none.fetch_optional(&pool).await.unwrap().is_none());

    let twice = insert(&pool, 7).await.unwrap_err();
    assert!(twice.as_database_error().unwrap().is_unique_violation());
    assert!(pool.execute("nonsense").await.is_err());

    let all: Vec<_> = sqlx::query(MANY).fetch(&pool).try_collect().await.unwrap();
    assert_eq!(
        all.iter().map(|row| row.get::<i64, _>(0)).sum::<i64>(),
        500_500
    );
    let mut unfinished = sqlx::query(MANY).fetch(&pool);
    assert!(unfinished.try_next().await.unwrap().is_some());
    drop(unfinished);
    assert_eq!(number(&pool, "select count(*) from item").await, 1);

    let reply = pool
        .broker()
        .get("sqlx", "select name from item")
        .await
        .unwrap();
    assert_eq!(
        reply.records().await.unwrap()[0].get("name"),
        Some(&"bolt".into())
    );
    assert_eq!(number(&pool, SESSION).await, session);
}

#[tokio::test]
async fn a_transaction_owns_its_connection_and_nests() {
    let rig = Rig::new().await;
    let mut transaction = rig.pool.begin().await.unwrap();
    let work = tokio::spawn(async move {
        insert(&mut *transaction, 1).await?;
        let mut dropped = transaction.begin().await?;
        insert(&mut *dropped, 2).await?;
        drop(dropped);
        let mut kept = Connection::begin(&mut *transaction).await?;
        insert(&mut *kept, 3).await?;
        kept.commit().await?;
        transaction.commit().await
    });
    work.await.unwrap().unwrap();
    let mut undone = rig.pool.begin().await.unwrap();
    insert(&mut *undone, 4).await.unwrap();
    undone.rollback().await.unwrap();
    assert_eq!(rig.ids().await, [1, 3]);
}

#[tokio::test]
async fn code_that_is_generic_over_acquire_begins_on_a_connection() {
    let rig = Rig::new().await;
    let error = sqlx::Acquire::begin(&rig.pool).await.unwrap_err();
    assert!(
        error.to_string().contains("call `acquire` first"),
        "{error}"
    );
    let mut connection = sqlx::Acquire::acquire(&rig.pool).await.unwrap();
    let transaction = sqlx::Acquire::begin(&mut connection).await.unwrap();
    let mut transaction = tollgate::sqlx::Transaction::from(transaction);
    insert(&mut *transaction, 1).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(rig.ids().await, [1]);
}

#[tokio::test]
async fn migrations_run_once() {
    let rig = Rig::new().await;
    for _ in 0..2 {
        let migrator = sqlx::migrate!("tests/sqlx/migrations");
        migrator.run(&rig.pool).await.unwrap();
    }
    let notes = "select count(*) from note where body = 'first'";
    assert_eq!(number(&rig.witness, notes).await, 1);
}

#[tokio::test]
async fn a_full_and_a_closed_pool_fail_as_sqlx_s_do() {
    let brief = std::time::Duration::from_millis(50);
    let rig = Rig::new().await;
    let held = rig.pool.acquire().await.unwrap();
    let error = rig
        .pool
        .deadline(brief)
        .execute("select 1")
        .await
        .unwrap_err();
    assert!(matches!(error, sqlx::Error::PoolTimedOut), "{error}");
    drop(held);
    rig.pool.close().await;
    assert_eq!((rig.pool.is_closed(), rig.pool.size()), (true, 0));
    let error = rig.pool.execute("select 1").await.unwrap_err();
    assert!(matches!(error, sqlx::Error::PoolClosed), "{error}");
}
