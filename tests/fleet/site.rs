//! Five `tollgate serve` on one PostgreSQL and three members of etcd, with a budget of 40. The
//! tests and the benchmark both use it.

#![allow(dead_code, reason = "each of its two users needs a part")]

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinSet;
use tollgate_test_support::etcd::Etcd;
use tollgate_test_support::postgres::{PASSWORD, PostgresServer, STORED_PASSWORD};
use tollgate_test_support::{Relay, eventually};

use crate::server::{Server, serve};

pub const MAX: usize = 40;

pub struct Site {
    pub servers: Vec<Server>,
    /// The first server reaches etcd through these, if they were asked for.
    pub relays: Vec<Relay>,
    pub etcd: Etcd,
    pub postgres: PostgresServer,
}

impl Site {
    /// `budget` is the budget's table, and `fleet` more lines of `[fleet]`.
    pub async fn start(budget: &str, fleet: &str, relayed: bool) -> Self {
        let (etcd, postgres) = (Etcd::start(3), PostgresServer::start());
        // PostgreSQL itself counts at each connect, and logs the one that is too many.
        postgres.sql(&format!(
            "create user fleet password '{STORED_PASSWORD}' connection limit {MAX}"
        ));
        let ports = etcd.ports().into_iter().filter(|_| relayed);
        let relays = join_all(ports.map(Relay::start)).await;
        let start = async |nth| {
            let relayed = relays
                .iter()
                .map(|relay| format!("http://127.0.0.1:{}", relay.port()));
            let urls = match nth {
                0 if !relays.is_empty() => relayed.collect(),
                _ => etcd.urls(),
            };
            let fleet = match budget.contains("shared") {
                true => format!("[fleet]\netcd = {urls:?}\nname = 'prod'\n{fleet}"),
                false => String::new(),
            };
            let settings = format!(
                "{fleet}\n[budgets.orders]\n{budget}\n\
                 [resources.db]\nurl = 'postgres://fleet:{PASSWORD}@127.0.0.1:{}/shop'\n\
                 budget = 'orders'\nmax = {MAX}",
                postgres.port()
            );
            let folder = TempDir::new().unwrap();
            fs::write(folder.path().join("tollgate.toml"), settings).unwrap();
            let server = Server::run(serve(&folder, ""), folder).await;
            let serves = async || server.admin().ask("db/get", "select 1").await.status == 200;
            eventually("it serves", serves).await;
            server
        };
        let servers = join_all((0..5).map(start)).await;
        Self {
            servers,
            relays,
            etcd,
            postgres,
        }
    }

    pub async fn budget(&self, nth: usize) -> Value {
        self.servers[nth].admin().get("/v1/stats").await.is(200)["budgets"][0].take()
    }

    /// How many connections a server has.
    pub async fn holds(&self, nth: usize) -> usize {
        self.budget(nth).await["used"].as_u64().unwrap() as usize
    }

    /// PostgreSQL's own count. Panics if that has ever been about to pass the budget.
    pub fn connections(&self) -> usize {
        let log = self.postgres.log();
        assert!(!log.contains("too many connections"), "{log}");
        let count = "select count(*) from pg_stat_activity where usename = 'fleet'";
        self.postgres.sql(count).parse().unwrap()
    }

    /// Has more callers than the budget allows keep a server busy, each with one query of this
    /// length after another.
    pub fn load(&self, nth: usize, query: Duration) -> Callers {
        let body = json!({"what": format!("select 1 from pg_sleep({})", query.as_secs_f64())});
        let counts = Arc::<[AtomicUsize; 2]>::default();
        let caller = |_| {
            let (client, body, counts) =
                (self.servers[nth].admin(), body.to_string(), counts.clone());
            async move {
                let request = || http::Request::post("/v1/resources/db/get");
                while let Some(answer) = client.try_send(request(), body.clone().into()).await {
                    counts[usize::from(answer.status != 200)].fetch_add(1, SeqCst);
                }
            }
        };
        Callers {
            _tasks: (0..MAX + 8).map(caller).collect(),
            counts,
        }
    }
}

/// They stop on drop.
pub struct Callers {
    _tasks: JoinSet<()>,
    counts: Arc<[AtomicUsize; 2]>,
}

impl Callers {
    pub fn served(&self) -> usize {
        self.counts[0].load(SeqCst)
    }

    pub fn failed(&self) -> usize {
        self.counts[1].load(SeqCst)
    }
}
