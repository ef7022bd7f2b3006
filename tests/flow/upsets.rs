//! Seeded runs of the real binary with kills, cut links, late commits and slow writers, from each
//! kind of source into each kind of SQL table without a key. `TOLLGATE_SEEDS=0..1000` runs more.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::process::{Child, Stdio};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;
use tollgate::mysql::MySql;
use tollgate::postgres::Postgres;
use tollgate::redis::Redis;
use tollgate::sqlite::Sqlite;
use tollgate::{Broker, Record, Request, Scope};
use tollgate_test_support::mysql::{self, MySqlServer};
use tollgate_test_support::postgres::{self, PostgresServer};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{Relay, eventually};

use crate::rig::{FAILED, Rig};

const ROUNDS: i64 = 6;
const ROWS_OF_A_ROUND: i64 = 25;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Files(&'static str),
    /// With the number of its database.
    Cursor(usize),
    Outbox(usize),
    Stream,
    Queue,
}

const SOURCES: [Source; 10] = [
    Source::Files("delete"),
    Source::Files("keep"),
    Source::Cursor(0),
    Source::Cursor(1),
    Source::Cursor(2),
    Source::Outbox(0),
    Source::Outbox(1),
    Source::Outbox(2),
    Source::Stream,
    Source::Queue,
];

/// PostgreSQL's, MySQL's and SQLite's.
const SERIAL: [&str; 3] = [
    "bigserial primary key",
    "bigint auto_increment primary key",
    "integer primary key autoincrement",
];

struct Servers {
    broker: Broker,
    ports: [u16; 3],
    relays: [Relay; 3],
}

/// The URL of a database, or with 3 of Redis. Each SQLite database has a file of its own.
fn url(kind: usize, ports: [u16; 3], file: std::path::PathBuf) -> String {
    match kind {
        0 => postgres::url_at(ports[0]),
        1 => mysql::url_at(ports[1]),
        2 => format!("sqlite:{}?mode=rwc", file.display()),
        _ => format!("redis://127.0.0.1:{}", ports[2]),
    }
}

/// A process that is killed when this is dropped.
struct Run(Child);

impl Drop for Run {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// What fills the source, and may be caught in the middle of a row or a transaction.
struct Writer<'a> {
    source: Source,
    rig: &'a Rig,
    broker: &'a Broker,
    url: String,
    name: String,
    file: Option<(File, String)>,
    late: Option<Scope>,
}

impl Writer<'_> {
    async fn begin(&mut self, rows: &[(i64, i64)], random: &mut Rng) {
        let (name, url) = (&self.name, &*self.url);
        match self.source {
            Source::Files(_) => {
                let lines = rows.iter().map(|(id, price)| format!("{id},{price}\n"));
                let mut text = "id,price\n".to_owned() + &lines.collect::<String>();
                let rest = text.split_off(random.usize(0..=text.len()));
                let path = self.rig.path(&format!("inbox/{:04}.csv", rows[0].0));
                let mut file = File::create(path).unwrap();
                file.write_all(text.as_bytes()).unwrap();
                self.file = Some((file, rest));
            }
            Source::Cursor(kind) | Source::Outbox(kind) => {
                let insert = |rows: &[(i64, i64)]| {
                    let values = Vec::from_iter(rows.iter().map(|row| format!("{row:?}")));
                    format!(
                        "insert into {name} (id, price) values {}",
                        values.join(", ")
                    )
                };
                let (first, rest) = rows.split_at(random.usize(1..rows.len()));
                let late = self.late.insert(self.broker.scope());
                late.put(url, insert(first)).await.unwrap();
                // SQLite has one writer.
                if kind == 2 {
                    self.late.take().unwrap().commit().await.unwrap();
                }
                self.broker.put(url, insert(rest)).await.unwrap();
            }
            Source::Stream | Source::Queue => {
                for (id, price) in rows {
                    let request = match self.source {
                        Source::Stream => {
                            Request::new(format!("XADD {name} * id {id} price {price}"))
                        }
                        _ => Request::new(format!("RPUSH {name}"))
                            .arg(format!(r#"{{"id":{id},"price":{price}}}"#)),
                    };
                    self.broker.put(url, request).await.unwrap();
                }
            }
        }
    }

    async fn finish(&mut self) {
        if let Some((mut file, rest)) = self.file.take() {
            file.write_all(rest.as_bytes()).unwrap();
        }
        if let Some(late) = self.late.take() {
            late.commit().await.unwrap();
        }
    }
}

async fn upset(seed: u64, servers: &Servers) {
    let Servers {
        broker,
        ports,
        relays,
    } = servers;
    let mut random = Rng::with_seed(seed);
    let (source, to) = (SOURCES[seed as usize % SOURCES.len()], seed as usize % 3);
    let (name, table) = (format!("event_{seed}"), format!("item_{seed}"));
    let (kind, settings) = match source {
        Source::Files(after) => (
            2,
            format!("resource = 'inbox', what = '*.csv', after = '{after}', settle = '5ms'"),
        ),
        Source::Cursor(kind) => (
            kind,
            format!("resource = 'from', what = '{name}', cursor = 'n'"),
        ),
        Source::Outbox(kind) => (
            kind,
            format!("resource = 'from', what = '{name}', after = 'delete', key = 'n'"),
        ),
        Source::Stream => (3, format!("resource = 'from', what = '{name}'")),
        Source::Queue => (3, format!("resource = 'from', what = '{name}', id = 'id'")),
    };
    let rig = Rig::new();
    let relayed = [0, 1, 2].map(|at| relays[at].port());
    let [from_url, to_url] = [(kind, "from.db"), (to, "to.db")]
        .map(|(kind, file)| [*ports, relayed].map(|ports| url(kind, ports, rig.path(file))));
    let rig = rig.with("from", &from_url[1]).with("to", &to_url[1]);
    let create = format!("create table {table} (id int, price int check (price > 0))");
    broker.put(&to_url[0], create).await.unwrap();
    if kind < 3 {
        let create = format!(
            "create table {name} (n {}, id int, price int)",
            SERIAL[kind]
        );
        broker.put(&from_url[0], create).await.unwrap();
    }
    rig.flow(&[
        &format!("from = {{ {settings} }}"),
        &format!("to = {{ resource = 'to', what = '{table}', fields = ['id', 'price'] }}"),
        FAILED,
        &format!("batch = {}\nbatch_time = '2ms'", random.usize(3..20)),
        "wait = '5ms'\nexit_if_empty = false",
    ]);
    let log = File::create(rig.path("log")).unwrap();
    let start = || {
        let mut command = rig.command(&["run"]);
        Run(command
            .stdout(Stdio::null())
            .stderr(log.try_clone().unwrap())
            .spawn()
            .unwrap())
    };
    let stored = async || {
        let rows = broker.get(&to_url[0], format!("select id from {table} order by id"));
        let rows = rows.await.unwrap().records().await.unwrap();
        Vec::from_iter(
            rows.iter()
                .map(|row: &Record| row.values()[0].as_i64().unwrap()),
        )
    };
    let about = || format!("seed {seed}, {source:?} into {to}: {}", rig.read("log"));
    let mut writer = Writer {
        source,
        rig: &rig,
        broker,
        url: from_url[0].clone(),
        name,
        file: None,
        late: None,
    };
    let processes = if matches!(source, Source::Outbox(0 | 1)) {
        2
    } else {
        1
    };
    let mut runs = Vec::from_iter((0..processes).map(|_| start()));
    let (mut good, mut bad) = (Vec::new(), BTreeSet::new());
    let reach = async |count: usize, runs: &mut Vec<Run>| {
        let what = format!("seed {seed}, {source:?} into {to}, has {count} rows");
        let is_reached = async || {
            let are_alive = runs
                .iter_mut()
                .all(|run| run.0.try_wait().unwrap().is_none());
            assert!(are_alive, "{}", about());
            stored().await.len() >= count
        };
        eventually(&what, is_reached).await;
    };
    for round in 0..ROUNDS {
        let ids = round * ROWS_OF_A_ROUND..(round + 1) * ROWS_OF_A_ROUND;
        let rows = Vec::from_iter(ids.map(|id| (id, if random.u8(..40) == 0 { -1 } else { 1 })));
        let before = good.len();
        good.extend(rows.iter().filter(|row| row.1 > 0).map(|row| row.0));
        bad.extend(
            rows.iter()
                .filter(|row| row.1 < 0)
                .map(|row| row.0.to_string()),
        );
        writer.begin(&rows, &mut random).await;
        // Every other round shows that the process is at work, and so sees the next one's pause.
        if round % 2 == 0 {
            writer.finish().await;
            reach(good.len(), &mut runs).await;
            continue;
        }
        sleep(Duration::from_millis(random.u64(0..60))).await;
        writer.finish().await;
        // The upset comes while the round is being delivered.
        reach(random.usize(before..good.len()), &mut runs).await;
        std::thread::sleep(Duration::from_micros(random.u64(0..4000)));
        match random.u8(..4) {
            0 => relays.iter().for_each(Relay::cut),
            _ => {
                runs.swap_remove(random.usize(..processes));
                runs.push(start());
            }
        }
    }
    reach(good.len(), &mut runs).await;
    drop(runs);
    let settings = rig
        .read("tollgate.toml")
        .replace("exit_if_empty = false", "");
    rig.write("tollgate.toml", settings);
    let last = rig.go();
    assert!(
        matches!(last.status, Some(0 | 1)),
        "{}{}",
        about(),
        last.stderr
    );
    assert_eq!(stored().await, good, "{}{}", about(), last.stderr);
    let id = |entry: &serde_json::Value| entry["record"]["id"].to_string().replace('"', "");
    assert_eq!(
        BTreeSet::from_iter(rig.rejected().iter().map(id)),
        bad,
        "{}",
        about()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn every_row_arrives_exactly_once() {
    let seeds = std::env::var("TOLLGATE_SEEDS").unwrap_or_else(|_| "0..10".to_owned());
    let (first, end) = seeds.split_once("..").expect("seeds such as 7..8");
    let (postgres, mysql, redis) = (
        PostgresServer::start(),
        MySqlServer::start(),
        RedisServer::start(),
    );
    let ports = [postgres.port(), mysql.port(), redis.port()];
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let servers = Servers {
            broker: (Broker::builder()
                .adapter(Postgres::default())
                .adapter(MySql::default())
                .adapter(Sqlite::default())
                .adapter(Redis::default()))
            .start()
            .await
            .unwrap(),
            ports,
            relays: [
                Relay::start(ports[0]).await,
                Relay::start(ports[1]).await,
                Relay::start(ports[2]).await,
            ],
        };
        upset(seed, &servers).await;
    }
}
