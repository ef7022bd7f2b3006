//! `tollgate load` beside pgbench, on pgbench's own scripts. `docs/internals/benchmarks.md` has the
//! method and the results. `TOLLGATE_BIN` names another build of the command.

mod common;

use std::path::PathBuf;
use std::process::Command;

use common::{Options, Spread};
use serde_json::Value;
use tempfile::TempDir;
use tollgate_test_support::postgres::{PostgresServer, client};

const SIZES: [u64; 7] = [8, 12, 16, 24, 32, 48, 64];

const BALANCED: &str = "select (select sum(delta) from pgbench_history) = all (values \
    ((select sum(abalance) from pgbench_accounts)), ((select sum(tbalance) from pgbench_tellers)), \
    ((select sum(bbalance) from pgbench_branches)))";

struct Rig {
    server: PostgresServer,
    folder: TempDir,
}

impl Rig {
    fn start() -> Self {
        let server = PostgresServer::builder().config("shared_buffers = 1GB");
        let rig = Self {
            server: server.start(),
            folder: TempDir::new().unwrap(),
        };
        for name in ["tpcb-like", "select-only"] {
            let script = rig.run(client("pgbench"), &format!("--show-script {name}"));
            std::fs::write(rig.folder.path().join(name), &script).unwrap();
            if name == "tpcb-like" {
                std::fs::write(
                    rig.folder.path().join("slow"),
                    script.replace("END;", "\\sleep 20 ms\nEND;"),
                )
                .unwrap();
            }
        }
        rig
    }

    /// A new one at scale 10.
    fn database(&self, name: &str) -> String {
        self.server
            .sql(&format!("create database {name} owner app"));
        let url = format!("{}/{name}", self.server.url().rsplit_once('/').unwrap().0);
        self.run(client("pgbench"), &format!("-i -q -s 10 {url}"));
        url
    }

    /// Its stdout, or else its stderr.
    fn run(&self, program: PathBuf, words: &str) -> String {
        let output = Command::new(program)
            .args(words.split(' '))
            .current_dir(&self.folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(if output.stdout.is_empty() {
            output.stderr
        } else {
            output.stdout
        })
        .unwrap()
    }

    fn pgbench(&self, url: &str, flags: &str) -> f64 {
        let report = self.run(
            client("pgbench"),
            &format!("-n -D scale=10 -j 2 {flags} {url}"),
        );
        let rate = report
            .lines()
            .find_map(|line| line.strip_prefix("tps = ")?.split(' ').next());
        rate.unwrap().parse().unwrap()
    }

    fn load(&self, url: &str, flags: &str) -> Value {
        let program =
            std::env::var_os("TOLLGATE_BIN").unwrap_or(env!("CARGO_BIN_EXE_tollgate").into());
        serde_json::from_str(&self.run(
            program.into(),
            &format!("load {url} --json --define scale=10 {flags}"),
        ))
        .unwrap()
    }

    fn assert_balanced(&self, url: &str) {
        let output = Command::new(client("psql"))
            .args(["-XAtc", BALANCED, url])
            .output()
            .unwrap();
        assert_eq!(output.stdout, b"t\n", "{output:?}");
    }
}

fn rates(rig: &Rig, rounds: usize) {
    let url = rig.database("rates");
    println!("Transactions a second: medians of {rounds} rounds\n");
    println!(
        "| script, protocol, clients, `max` | `load` | pgbench | ratio |\n| --- | --- | --- | --- |"
    );
    for script in ["select-only", "tpcb-like"] {
        let sizes = [(64, 10), (8, 8)].into_iter();
        for (protocol, (clients, max)) in
            sizes.flat_map(|size| [("simple", size), ("prepared", size)])
        {
            let ours = || {
                let flags = format!(
                    "--script {script} --protocol {protocol} --concurrency {clients} --max {max} --warmup 300ms --duration 2s"
                );
                rig.load(&url, &flags)["runs"][0]["per_second"]
                    .as_f64()
                    .unwrap()
            };
            let theirs = || {
                rig.pgbench(
                    &url,
                    &format!("-f {script} -M {protocol} -c {clients} -T 2"),
                )
            };
            let round = |nth: usize| match nth % 2 {
                0 => (ours(), theirs()),
                _ => {
                    let theirs = theirs();
                    (ours(), theirs)
                }
            };
            let (ours, theirs): (Vec<_>, Vec<_>) = (0..rounds).map(round).unzip();
            let ratio = Spread::of_ratios(&ours, &theirs).median;
            let [ours, theirs] = [ours, theirs].map(|rounds| Spread::of(rounds).median);
            println!(
                "| {script}, {protocol}, {clients}, {max} | {ours:.0} | {theirs:.0} | {ratio:.2} |"
            );
        }
    }
    rig.assert_balanced(&url);
}

fn sweeps(rig: &Rig) {
    let url = rig.database("sweeps");
    let curve =
        SIZES.map(|size| rig.pgbench(&url, &format!("-f slow -M prepared -c {size} -T 15")));
    let best = curve.into_iter().fold(0.0, f64::max);
    let plateau = curve.iter().position(|rate| *rate >= 0.95 * best).unwrap();
    println!(
        "\npgbench with {SIZES:?} clients: {curve:.0?} a second, so within 5% from {}",
        SIZES[plateau]
    );
    let sweep = |_| rig.load(&url, "--script slow --sweep 8..64")["sweep"].take();
    let sweeps = Vec::from_iter((0..10).map(sweep).inspect(|sweep| println!("{sweep}")));
    let near = &SIZES[plateau.saturating_sub(1)..SIZES.len().min(plateau + 2)];
    let hits = sweeps
        .iter()
        .filter(|sweep| near.iter().any(|size| sweep["recommended"] == *size));
    println!(
        "{} of {} sweeps are within one step of that",
        hits.count(),
        sweeps.len()
    );
    rig.assert_balanced(&url);
}

fn main() {
    let (options, rig) = (Options::parse(&["rates", "sweeps"], 5), Rig::start());
    if options.wants("rates") {
        rates(&rig, options.rounds);
    }
    if options.wants("sweeps") {
        sweeps(&rig);
    }
}
