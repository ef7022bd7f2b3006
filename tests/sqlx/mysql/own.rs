//! What only MySQL has.

use sqlx::Row;
use tollgate::mysql::MySql;
use tollgate::sqlx::MySqlPool;
use tollgate::{Broker, Resource};
use tollgate_test_support::Authority;

use super::rig::{number, open};
use super::{Server, start};

#[tokio::test]
async fn it_has_the_adapter_s_tls_and_refuses_a_stranger() {
    let authority = Authority::new();
    let server = Server::start_with_tls(&authority, &authority.server(&["127.0.0.1"]));
    let trusting = |authority: &Authority| {
        let mode = format!(
            "VERIFY_IDENTITY&ssl-ca={}",
            authority.certificate().display()
        );
        server.url().replace("DISABLED", &mode)
    };
    let pool = open(&trusting(&authority), |resource| resource).await;
    let cipher = sqlx::raw_sql("show session status like 'Ssl_cipher'").fetch_one(&pool);
    assert_ne!(cipher.await.unwrap().get_unchecked::<String, _>(1), "");
    let stranger = MySqlPool::connect(&trusting(&Authority::new())).await;
    let error = stranger.unwrap_err().to_string();
    assert!(error.contains("certificate"), "{error}");
}

#[tokio::test]
async fn values_longer_than_a_packet_pass_both_ways() {
    let server = Server::start_with(&["--max-allowed-packet=64M"]);
    let (pool, long) = (open(&server.url(), |one| one).await, "x".repeat(17 << 20));
    let echo = sqlx::query_scalar("select ?").bind(&long).fetch_one(&pool);
    let echo: String = echo.await.unwrap();
    assert!(echo == long);
    assert_eq!(number(&pool, "select cast(1 as signed)").await, 1);
}

#[tokio::test]
async fn a_resource_without_the_setting_names_it() {
    let server = start();
    let builder = Broker::builder().adapter(MySql::default());
    let broker = builder.resource("db", Resource::new(server.url())).start();
    let pool = MySqlPool::new(&broker.await.unwrap(), "db").await.unwrap();
    let error = pool.acquire().await.unwrap_err().to_string();
    assert!(error.contains("`sqlx = true`"), "{error}");
}

#[tokio::test]
async fn what_follows_the_row_of_a_fetch_one_is_done_too() {
    let server = start();
    let pool = MySqlPool::connect_with(server.url().parse().unwrap())
        .await
        .unwrap();
    let script = "select 1; do sleep(0.5); create table done (id int)";
    sqlx::raw_sql(script).fetch_one(&pool).await.unwrap();
    assert_eq!(number(&pool, "select count(*) from done").await, 0);
}
