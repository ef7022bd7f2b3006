//! Host names that come to mean another address.

use std::fs;

use tollgate_test_support::postgres::{PostgresServer, url_at};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{Relay, eventually};

use crate::command::{Load, number};

/// `tcp` stands for the types that share its way to connect.
#[tokio::test]
async fn a_name_is_resolved_again_at_each_connect() {
    let (postgres, redis) = (PostgresServer::start(), RedisServer::start());
    for scheme in ["postgres", "redis", "tcp"] {
        let is_postgres = scheme == "postgres";
        let relay = Relay::start(if is_postgres {
            postgres.port()
        } else {
            redis.port()
        })
        .await;
        let url = match is_postgres {
            true => url_at(relay.port()).replace("127.0.0.1", "localhost"),
            false => format!("{scheme}://localhost:{}", relay.port()),
        };
        let settings = format!(
            "[resources.db]\nurl = '{url}'\nmax_lifetime = '100ms'\nwait_timeout = '200ms'"
        );
        let load = (Load::new().with_own_hosts())
            .file("a.toml", settings)
            .file("hosts", "127.0.0.1 localhost\n");
        let flags = "--config a.toml --duration 1m --concurrency 1 --rate 50 --json -v";
        let mut running = load.start(&["db"], flags);
        eventually("connects", async || relay.accepted() >= 3).await;

        // The relay listens on the first address alone.
        let load = load.file("moved", "127.0.0.2 localhost\n");
        fs::rename(load.folder().join("moved"), load.folder().join("hosts")).unwrap();
        running.mentions("Connection refused").await;
        let [run] = running.ctrl_c().await.runs();
        assert!(number(&run["connections_opened"]) >= 2.0, "{run}");
    }
}
