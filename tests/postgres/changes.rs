//! Passwords and URLs that change while requests run.

use std::sync::{Arc, Mutex};

use tollgate::{ErrorKind, Secret};
use tollgate_test_support::Crowd;
use tollgate_test_support::postgres::PASSWORD;

use crate::fixture::{Database, Db, assert_says, patient};

const ITEM: &str = "create table item (writer text default current_setting('application_name'))";

/// A pool of four that is full and busy.
async fn busy(database: &Database) -> (Db, Crowd) {
    let db = Db::open(database.resource().min(4).max(4)).await;
    let writer = db.clone();
    let crowd = Crowd::start(16, move || {
        let db = writer.clone();
        async move { assert_eq!(db.put("insert into item default values").await.unwrap(), 1) }
    });
    database.until_sessions("true", 4).await;
    crowd.calls(50).await;
    (db, crowd)
}

async fn set_password(database: &Database, password: &str) {
    let role = &database.role;
    database
        .sql(&format!("alter role {role} password '{password}'"))
        .await;
}

async fn rows(database: &Database) -> usize {
    database
        .sql("select count(*) from item")
        .await
        .parse()
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_password_and_then_the_url_change_under_load_with_no_failed_request() {
    let (old, new) = (Database::with(ITEM).await, Database::with(ITEM).await);
    let (db, crowd) = busy(&old).await;

    set_password(&old, "rotated").await;
    let url = old.url().replace(PASSWORD, "rotated") + "?application_name=rotated";
    db.broker.update("db", patient(url).max(4)).await.unwrap();
    old.until_sessions("application_name <> 'rotated'", 0).await;
    crowd.calls(50).await;

    db.broker.update("db", new.resource().max(4)).await.unwrap();
    old.until_sessions("true", 0).await;
    crowd.calls(50).await;

    let calls = crowd.stop().await;
    assert_eq!(
        old.sql("select bool_or(writer = 'rotated') from item")
            .await,
        "t"
    );
    assert!(rows(&new).await >= 34);
    assert_eq!(rows(&old).await + rows(&new).await, calls);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_with_a_wrong_password_leaves_the_old_settings() {
    let database = Database::with(ITEM).await;
    let (db, crowd) = busy(&database).await;
    let wrong = database.resource().max(2).password(Secret::fixed("marker"));
    let error = db.broker.update("db", wrong).await.unwrap_err();
    assert_says(
        &error,
        ErrorKind::Authentication,
        "password authentication failed",
    );

    let since = database.sql("select clock_timestamp()").await;
    db.pool.reset();
    database
        .until_sessions(&format!("backend_start > '{since}'"), 4)
        .await;
    crowd.calls(50).await;
    assert_eq!(crowd.stop().await, rows(&database).await);
}

#[tokio::test]
async fn a_secret_from_a_function_follows_a_rotated_password() {
    let database = Database::new().await;
    let vault = Arc::new(Mutex::new(PASSWORD));
    let reader = vault.clone();
    let secret =
        Secret::from_fn(move || std::future::ready(Ok(reader.lock().unwrap().to_string())));
    let db = Db::open(database.resource().password(secret)).await;
    let before = db.backend().await;

    set_password(&database, "rotated").await;
    assert_eq!(db.backend().await, before);
    db.pool.reset();
    database.until_sessions("true", 0).await;
    let error = db.get("select 1").await.unwrap_err();
    assert_says(
        &error,
        ErrorKind::Authentication,
        "password authentication failed",
    );

    *vault.lock().unwrap() = "rotated";
    assert_ne!(db.backend().await, before);
}
