//! `LISTEN`.

use futures_util::future::join_all;

use crate::rig::{start, until_sessions};
use crate::wire::query;

#[tokio::test]
async fn any_number_of_clients_listen_on_one_connection_and_get_each_message_once_in_order() {
    let (server, proxy) = start("--max 2").await;
    let listen = async |_| {
        let mut client = proxy.client().await;
        client.sql("listen a; listen \"B \"\"b\"\"\"").await;
        client
    };
    let mut clients = join_all((0..20).map(listen)).await;
    proxy.until_pool("leased", 1).await;
    server.sql("notify a, '1'; select pg_notify('B \"b\"', '2'); notify a, '3'");
    for client in &mut clients {
        assert_eq!(
            client.until("A a:3").await,
            ["A a:1", "A B \"b\":2", "A a:3"]
        );
    }

    let client = &mut clients[0];
    assert_eq!(
        client.ask(&[query("notify a, 'own'")]).await,
        "C NOTIFY, A a:own, Z I"
    );
    client
        .sql("begin; listen never; unlisten a; rollback")
        .await;
    client.sql("unlisten \"B \"\"b\"\"\"; listen c").await;
    assert_eq!(
        client
            .sql("select * from pg_listening_channels() order by 1")
            .await,
        "a\nc"
    );
    server.sql("notify never; select pg_notify('B \"b\"', ''); notify c, '4'; notify a, '5'");
    assert_eq!(client.until("A a:5").await, ["A c:4", "A a:5"]);
    assert_eq!(
        proxy
            .client()
            .await
            .sql("select pg_listening_channels()")
            .await,
        ""
    );
    drop(clients);
    proxy.until_pool("leased", 0).await;
}

#[tokio::test]
async fn a_function_can_listen_and_a_gap_ends_the_clients_connection() {
    let (server, proxy) = start("--max 3").await;
    server.sql(
        "create function hear() returns void language plpgsql as $$ begin listen news; end $$",
    );
    let (mut plain, mut hidden) = (proxy.client().await, proxy.client().await);
    plain.sql("listen news").await;
    hidden.sql("select hear()").await;
    let mut eager = proxy.client().await;
    eager
        .sql("begin; listen news; commit; select 'the present state'")
        .await;
    let is_pinned = async || proxy.metric("pinned{cause=\"listen\"}").await == 2;
    tollgate_test_support::eventually("neither has left a gap", is_pinned).await;
    server.sql("notify news, 'first'");
    assert_eq!(eager.next().await, "A news:first");
    assert_eq!(
        [plain.next().await, hidden.next().await],
        ["A news:first"; 2]
    );

    until_sessions(&server, 0, "state <> 'idle'").await;
    server.sql("select pg_terminate_backend(pid) from pg_stat_activity where usename = 'app'");
    assert_eq!(plain.until("closed").await, ["E FATAL 08006", "closed"]);
    assert!(
        plain.said.contains("may have been missed"),
        "{}",
        plain.said
    );
    assert_eq!(hidden.until("closed").await, ["E FATAL 57P01", "closed"]);
}
