//! What only PostgreSQL has.

use std::process::Command;

use sqlx::Executor;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use tollgate::sqlx::PgPool;
use tollgate_test_support::Authority;
use tollgate_test_support::postgres::PgBouncer;

use super::rig::{Rig, insert, number, open};
use super::{SESSION, Server, start};

/// It is checked against the description in `.sqlx`.
#[tokio::test]
async fn a_checked_query_runs() {
    let rig = Rig::new().await;
    insert(&rig.pool, 7).await.unwrap();
    let item = sqlx::query!("select name from item where id = $1", 7i64);
    assert_eq!(item.fetch_one(&rig.pool).await.unwrap().name, "bolt");
}

#[tokio::test]
async fn statements_stay_prepared_through_dropped_transactions_and_resets() {
    let rig = Rig::new().await;
    let since = "select (extract(epoch from prepare_time) * 1e6)::int8 from pg_prepared_statements \
        where statement like 'insert into item%'";
    let mut times = Vec::new();
    for _ in 0..3 {
        let mut transaction = rig.pool.begin().await.unwrap();
        insert(&mut *transaction, 1).await.unwrap();
        drop(transaction);
        rig.pool.execute("set lock_timeout = 5").await.unwrap();
        times.push(number(&rig.pool, since).await);
    }
    assert_eq!(times, [times[0]; 3]);
}

#[tokio::test]
async fn a_query_that_ignores_a_cancel_is_gone_before_the_next_connection() {
    let rig = Rig::with(|resource| resource.ping_timeout(std::time::Duration::from_secs(2))).await;
    let stubborn = "do $$ begin loop begin perform pg_sleep(600); \
        exception when query_canceled then null; end; end loop; end $$";
    tokio::select! {
        outcome = rig.pool.execute(stubborn) => panic!("{outcome:?}"),
        () = rig.until_sleepers(1) => {}
    }
    assert_eq!(number(&rig.pool, super::SLEEPERS).await, 0);
}

#[tokio::test]
async fn a_copy_goes_through_and_one_that_is_dropped_stores_nothing() {
    let rig = Rig::new().await;
    for (row, finishes) in [("1,nut\n", false), ("2,nut\n", true)] {
        let mut connection = rig.pool.acquire().await.unwrap();
        let copy = connection.copy_in_raw("copy item from stdin (format csv)");
        let mut copy = copy.await.unwrap();
        copy.send(row.as_bytes()).await.unwrap();
        if finishes {
            assert_eq!(copy.finish().await.unwrap(), 1);
        }
    }
    assert_eq!(insert(&rig.pool, 3).await.unwrap(), 1);
    assert_eq!(rig.ids().await, [2, 3]);
}

#[tokio::test]
async fn it_has_the_adapter_s_tls() {
    let authority = Authority::new();
    let server = Server::builder()
        .tls(&authority, &authority.server(&["127.0.0.1"]))
        .start();
    let root = authority.certificate().display();
    let url = format!("{}?sslmode=verify-full&sslrootcert={root}", server.url());
    let is_encrypted = "select count(*) from pg_stat_ssl where pid = pg_backend_pid() and ssl";
    assert_eq!(number(&open(&url, |one| one).await, is_encrypted).await, 1);
}

#[tokio::test]
async fn prepared_queries_run_behind_a_transaction_pooler() {
    let rig = Rig::new().await;
    let pooler = PgBouncer::start(&rig.server, 3);
    let pool = open(&pooler.url(), |resource| resource.max(3)).await;
    let held = [pool.begin().await.unwrap(), pool.begin().await.unwrap()];
    for transaction in held {
        transaction.commit().await.unwrap();
    }
    let mut sessions = std::collections::HashSet::new();
    for id in 0..6 {
        insert(&pool, id).await.unwrap();
        sessions.extend([number(&pool, SESSION).await, number(&pool, SESSION).await]);
    }
    assert!(sessions.len() > 1);
    assert_eq!(rig.ids().await, [0, 1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn sqlx_s_options_keep_their_settings() {
    let server = start();
    let options: PgConnectOptions = server.url().parse().unwrap();
    let options = options
        .options([("lock_timeout", "7")])
        .application_name("a b");
    let pool = PgPool::connect_with(options).await.unwrap();
    let both = "select current_setting('lock_timeout'), current_setting('application_name')";
    let both: (String, String) = sqlx::query_as(both).fetch_one(&pool).await.unwrap();
    assert_eq!(both, ("7ms".into(), "a b".into()));
}

#[sqlx::test(migrations = "tests/sqlx/migrations")]
#[ignore = "the next test runs it, with a server in DATABASE_URL"]
async fn recipe(_: PgPoolOptions, options: PgConnectOptions) -> sqlx::Result<()> {
    let pool = PgPool::connect_with(options).await?;
    assert_eq!(number(&pool, "select count(*) from note").await, 1);
    pool.close().await;
    Ok(())
}

#[test]
fn the_recipe_for_sqlx_test_passes_and_leaves_no_database() {
    let server = start();
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.args(["--ignored", "--exact", "postgres::own::recipe"]);
    let output = test.env("DATABASE_URL", server.url()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{output:?}");
    let left = "select count(*) from pg_database where datname like '_sqlx_test%'";
    assert_eq!(server.sql(left), "0");
}
