//! Three listeners under one budget, with PostgreSQL as the judge.

use futures_util::future::join_all;
use tokio::task::JoinSet;
use tollgate_test_support::etcd::Etcd;
use tollgate_test_support::eventually;
use tollgate_test_support::postgres::{PASSWORD, PostgresServer, STORED_PASSWORD};

use crate::rig::Proxy;
use crate::wire::{Wire, query};

const BUDGET: usize = 9;

/// More clients than the budget allows, each with one short sleep after another.
async fn load(proxy: &Proxy) -> JoinSet<()> {
    let mut clients = JoinSet::new();
    for _ in 0..=BUDGET {
        let login = [("user", "fleet"), ("database", "shop")];
        let mut client = Wire::sign_in(&proxy.address, PASSWORD, &login)
            .await
            .unwrap();
        clients.spawn(async move {
            while client
                .ask(&[query("select pg_sleep(0.05)")])
                .await
                .ends_with("Z I")
            {}
        });
    }
    clients
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_never_counts_more_than_the_budget_though_one_listener_is_killed() {
    let (etcd, server) = (Etcd::start(1), PostgresServer::start());
    // The server counts at each connect, and logs the one that is too many.
    server.sql(&format!(
        "create user fleet password '{STORED_PASSWORD}' connection limit {BUDGET}"
    ));
    let settings = format!(
        "[fleet]\netcd = {:?}\nname = 'prod'\nshare_ttl = '6s'\n\
         [budgets.shop]\nmax = {BUDGET}\nshared = true\nfloor = 1\n[defaults]\nbudget = 'shop'",
        etcd.urls()
    );
    let (url, flags) = (
        server.url().replace("//app:", "//fleet:"),
        format!("--max {BUDGET}"),
    );
    let proxies = join_all((0..3).map(|_| Proxy::start(&url, &flags, &settings))).await;
    let loads = join_all(proxies.iter().map(load)).await;
    let until_each = async |proxies: &[Proxy], leased: u64| {
        let holds = async || {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            join_all(proxies.iter().map(Proxy::pool))
                .await
                .iter()
                .all(|pool| pool["leased"] == leased)
        };
        eventually(&format!("each has {leased}"), holds).await;
    };
    until_each(&proxies, 3).await;
    proxies[2].signal("KILL");
    // Its floor stays taken.
    until_each(&proxies[..2], 4).await;
    assert!(
        !server.log().contains("too many connections"),
        "{}",
        server.log()
    );
    for mut clients in loads.into_iter().take(2) {
        assert!(clients.try_join_next().is_none(), "a client has failed");
    }
}
