//! `tollgate proxy` beside PgBouncer in transaction mode. `docs/internals/benchmarks.md` has the method
//! and the results. `TOLLGATE_BIN` names another build of the command.

mod common;
#[path = "../tests/listener/wire.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod wire;

use std::process::Command;
use std::time::Duration;

use common::{Options, Spread, interleave};
use futures_util::StreamExt;
use tempfile::TempDir;
use tollgate_test_support::postgres::{
    DATABASE, PASSWORD, PgBouncer, PostgresServer, USER, client, url_at,
};
use tollgate_test_support::process::{Process, free_port, run};

const POOL: usize = 16;
const IDLE: usize = 10_000;

/// A pooler's port and process.
#[derive(Clone, Copy)]
struct Pooler(u16, u32);

struct Rig {
    /// Ours, PgBouncer, and PgBouncer with a reset after each transaction.
    poolers: [Pooler; 3],
    _running: (Process, [PgBouncer; 2], TempDir),
}

impl Rig {
    fn start(server: &PostgresServer) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let mut command = Command::new(
            std::env::var_os("TOLLGATE_BIN").unwrap_or(env!("CARGO_BIN_EXE_tollgate").into()),
        );
        command.args([
            "proxy",
            &server.url(),
            "--max",
            &POOL.to_string(),
            "--listen",
            &format!("127.0.0.1:{port}"),
        ]);
        command
            .args(["--metrics-listen", "127.0.0.1:0"])
            .current_dir(&folder);
        let ours = Process::spawn(&mut command, &folder.path().join("log"));
        let ours = ours.wait_until(|log| log.contains("listening on")).unwrap();
        let theirs = [0, 1].map(|always| {
            let settings = format!(
                "pool_mode = transaction\ndefault_pool_size = {POOL}\nmax_client_conn = {}\n\
                 server_reset_query_always = {always}",
                IDLE + 100
            );
            PgBouncer::with_settings(server.port(), &settings)
        });
        let [usual, clean] = theirs.each_ref().map(|one| Pooler(one.port(), one.id()));
        Self {
            poolers: [Pooler(port, ours.id()), usual, clean],
            _running: (ours, theirs, folder),
        }
    }
}

fn pgbench(port: u16, flags: &str) -> String {
    run(Command::new(client("pgbench"))
        .args(flags.split(' '))
        .arg(url_at(port)))
}

fn rates(server: &PostgresServer, options: &Options) {
    pgbench(server.port(), "-i -q -s 20");
    let rig = Rig::start(server);
    println!(
        "Transactions a second: medians of {} rounds\n",
        options.rounds
    );
    println!("| script, protocol, clients | Tollgate | PgBouncer | ratio | with a reset | ratio |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for script in ["select-only", "tpcb-like"]
        .into_iter()
        .filter(|script| options.wants(script))
    {
        for clients in [POOL, 1000] {
            // Not a time, which would include their signing in.
            let each = if script == "select-only" {
                48_000
            } else {
                8000
            } / clients;
            for protocol in ["simple", "extended", "prepared"] {
                let samples = interleave(options.rounds, 3, |nth| {
                    // PgBouncer 1.18 has no prepared statements.
                    let protocol = if nth > 0 && protocol == "prepared" {
                        "extended"
                    } else {
                        protocol
                    };
                    let report = pgbench(
                        rig.poolers[nth].0,
                        &format!("-n -j 2 -t {each} -b {script} -c {clients} -M {protocol}"),
                    );
                    let rate = report
                        .lines()
                        .find_map(|line| line.strip_prefix("tps = ")?.split(' ').next());
                    rate.unwrap().parse::<f64>().unwrap()
                });
                let [ours, usual, clean] =
                    [0, 1, 2].map(|nth| Spread::of(samples[nth].clone()).median);
                let [to_usual, to_clean] =
                    [1, 2].map(|nth| Spread::of_ratios(&samples[0], &samples[nth]).median);
                println!(
                    "| {script}, {protocol}, {clients} | {ours:.0} | {usual:.0} | {to_usual:.2} | {clean:.0} | {to_clean:.2} |"
                );
            }
        }
    }
    let balanced = "select coalesce(sum(delta), 0) = (select sum(abalance) from pgbench_accounts) from pgbench_history";
    assert_eq!(server.sql(balanced), "t");
}

/// The bytes that a process has in memory, and the nanoseconds for which its threads have run.
fn usage(process: u32) -> [f64; 2] {
    let number = |path: std::path::PathBuf, after| {
        let text = std::fs::read_to_string(path).unwrap();
        text.split_once(after)
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let time = threads
        .map(|thread| number(thread.unwrap().path().join("schedstat"), ""))
        .sum();
    [
        number(format!("/proc/{process}/status").into(), "VmRSS:") * 1024.0,
        time,
    ]
}

async fn idle(server: &PostgresServer) {
    println!(
        "\n| {IDLE} idle clients | bytes each | ms of processor time a second |\n| --- | --- | --- |"
    );
    let rig = Rig::start(server);
    for (name, Pooler(port, process)) in ["Tollgate", "PgBouncer"].into_iter().zip(rig.poolers) {
        let sign_in = async |_| {
            let login = [
                ("user", USER),
                ("database", DATABASE),
                ("application_name", "idle"),
            ];
            let mut client = wire::Wire::sign_in(&format!("127.0.0.1:{port}"), PASSWORD, &login)
                .await
                .unwrap();
            assert_eq!(client.sql("select 1").await, "1");
            client
        };
        let first = sign_in(0).await;
        let [before, _] = usage(process);
        let clients: Vec<_> = futures_util::stream::iter(0..IDLE)
            .map(sign_in)
            .buffer_unordered(8)
            .collect()
            .await;
        tokio::time::sleep(Duration::from_secs(2)).await;
        let [_, began] = usage(process);
        tokio::time::sleep(Duration::from_secs(10)).await;
        let [after, ended] = usage(process);
        println!(
            "| {name} | {:.0} | {:.2} |",
            (after - before) / IDLE as f64,
            (ended - began) / 1e7
        );
        drop((first, clients));
    }
}

fn main() {
    let options = Options::parse(&["select-only", "tpcb-like", "idle"], 5);
    rlimit::increase_nofile_limit(2 * IDLE as u64).unwrap();
    let server = PostgresServer::builder()
        .config("shared_buffers = 1GB")
        .start();
    if options.wants("select-only") || options.wants("tpcb-like") {
        rates(&server, &options);
    }
    if options.wants("idle") {
        common::runtime().block_on(idle(&server));
    }
}
