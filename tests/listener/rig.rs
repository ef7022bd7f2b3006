//! `tollgate proxy` in front of a server of its own.

use std::fs::File;

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Child;
use tollgate_test_support::eventually;
use tollgate_test_support::postgres::{DATABASE, PASSWORD, PostgresServer, USER, url_at};

use crate::server::{Client, tollgate};
use crate::wire::Wire;

pub struct Proxy {
    pub child: Child,
    pub address: String,
    metrics: Client,
    pub folder: TempDir,
}

/// Signs in as the servers' usual user, with more start-up parameters.
pub async fn sign_in(address: &str, more: &[(&str, &str)]) -> Result<Wire, String> {
    Wire::sign_in(
        address,
        PASSWORD,
        &[&[("user", USER), ("database", DATABASE)], more].concat(),
    )
    .await
}

pub async fn direct(server: &PostgresServer, more: &[(&str, &str)]) -> Wire {
    sign_in(&format!("127.0.0.1:{}", server.port()), more)
        .await
        .unwrap()
}

pub async fn start(flags: &str) -> (PostgresServer, Proxy) {
    let server = PostgresServer::start();
    let proxy = Proxy::start(&server.url(), flags, "").await;
    (server, proxy)
}

/// Waits until so many of the server's sessions are as `condition` says.
pub async fn until_sessions(server: &PostgresServer, count: usize, condition: &str) {
    let sql =
        format!("select count(*) from pg_stat_activity where usename = '{USER}' and {condition}");
    eventually(condition, async || server.sql(&sql) == count.to_string()).await;
}

impl Proxy {
    pub async fn start(url: &str, flags: &str, settings: &str) -> Self {
        let folder = TempDir::new().unwrap();
        if !settings.is_empty() {
            std::fs::write(folder.path().join("tollgate.toml"), settings).unwrap();
        }
        let words = [
            "proxy",
            url,
            "--listen",
            "127.0.0.1:0",
            "--metrics-listen",
            "127.0.0.1:0",
        ];
        let mut command = tollgate(&folder, words.into_iter().chain(flags.split_whitespace()));
        let log = folder.path().join("log");
        let mut child = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        let read = || std::fs::read_to_string(&log).unwrap();
        let after = |start| {
            Some(
                read()
                    .split_once(start)?
                    .1
                    .split_once(['\n', '/'])?
                    .0
                    .to_owned(),
            )
        };
        eventually("it listens", async || {
            assert!(child.try_wait().unwrap().is_none(), "{}", read());
            after("listening on ").is_some()
        })
        .await;
        Self {
            child,
            address: after("listening on ").unwrap(),
            metrics: Client {
                address: after("metrics at http://").unwrap(),
                token: String::new(),
            },
            folder,
        }
    }

    pub fn url(&self) -> String {
        url_at(self.address.rsplit_once(':').unwrap().1.parse().unwrap())
    }

    pub async fn client(&self) -> Wire {
        sign_in(&self.address, &[]).await.unwrap()
    }

    /// The figures of its pool.
    pub async fn pool(&self) -> Value {
        let stats = self.metrics.get("/stats").await.is(200);
        let mut types = stats["types"].as_array().unwrap().iter();
        types.find(|one| one["name"] == "postgres").unwrap()["pools"][0].clone()
    }

    /// Waits until a figure of its pool has this value.
    pub async fn until_pool(&self, figure: &str, value: u64) {
        eventually(figure, async || self.pool().await[figure] == value).await;
    }

    /// The series `tollgate_listener_NAME`.
    pub async fn metric(&self, name: &str) -> u64 {
        self.series(&format!("listener_{name}")).await
    }

    /// The series `tollgate_NAME`.
    pub async fn series(&self, name: &str) -> u64 {
        let (page, start) = (
            self.metrics.get("/metrics").await,
            format!("tollgate_{name} "),
        );
        let value = page
            .text()
            .lines()
            .find_map(|line| line.strip_prefix(&start));
        value.map_or(0, |value| value.parse().unwrap())
    }

    pub fn signal(&self, name: &str) {
        let mut kill = std::process::Command::new("sh");
        kill.args([
            "-c",
            r#"kill -s "$0" "$1""#,
            name,
            &self.child.id().unwrap().to_string(),
        ]);
        assert!(kill.status().unwrap().success());
    }
}
