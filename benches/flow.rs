//! A CSV file into PostgreSQL, by `tollgate run` and by `psql \copy`. `docs/internals/benchmarks.md` has the
//! method and the results. `TOLLGATE_BIN` names another build of the command.

mod common;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use common::{Options, Spread, interleave};
use serde_json::json;
use tempfile::TempDir;
use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::process::program;

const MILLION: u64 = 1_000_000;

/// A scenario's name, and what it adds to the flow and to its `to`.
type Scenario = (&'static str, &'static str, &'static str);

const SCENARIOS: [Scenario; 3] = [
    ("default", "", ""),
    ("batch-500", "batch = 500", ""),
    ("key", "", r#", key = ["id"]"#),
];

struct Run {
    seconds: f64,
    mib: f64,
}

/// A file of rows, and a server to load them into.
struct Load<'a> {
    server: &'a PostgresServer,
    folder: TempDir,
    /// The count and checksum that the table must end with.
    expected: String,
}

fn digest(server: &PostgresServer, rows: &str) -> String {
    server.sql(&format!(
        "select count(*), sum(hashtextextended(one::text, 0)) from {rows} one"
    ))
}

impl<'a> Load<'a> {
    fn new(server: &'a PostgresServer, rows: u64) -> Self {
        let rows = format!("purchases({rows})");
        let load = Self {
            server,
            folder: TempDir::new().unwrap(),
            expected: digest(server, &rows),
        };
        let inbox = load.folder.path().join("inbox");
        fs::create_dir(&inbox).unwrap();
        let export = format!("\\copy (select * from {rows}) to 'inbox/rows.csv' csv header");
        assert!(load.psql(&export).status().unwrap().success());
        let file = fs::File::open(inbox.join("rows.csv")).unwrap();
        file.sync_all().unwrap();
        load
    }

    /// The same rows in files of ten.
    fn in_files(server: &'a PostgresServer, files: u64) -> Self {
        let load = Self::new(server, files * 10);
        let inbox = load.folder.path().join("inbox");
        let all = fs::read_to_string(inbox.join("rows.csv")).unwrap();
        fs::remove_file(inbox.join("rows.csv")).unwrap();
        let lines = Vec::from_iter(all.split_inclusive('\n'));
        for (nth, rows) in lines[1..].chunks(10).enumerate() {
            let file = lines[0].to_owned() + &rows.concat();
            fs::write(inbox.join(format!("{nth:07}.csv")), file).unwrap();
        }
        load
    }

    fn psql(&self, command: &str) -> Command {
        let mut psql = Command::new(program("psql"));
        psql.args(["-Xq", &self.server.url(), "-c", command]);
        psql.current_dir(&self.folder);
        psql
    }

    fn by_psql(&self) -> Run {
        self.measure(self.psql("\\copy purchase from 'inbox/rows.csv' csv header"))
    }

    fn by_flow(&self, (_, flow, to): Scenario, after: &str) -> Run {
        let (folder, url) = (self.folder.path(), self.server.url());
        let settings = format!(
            r#"
            resources.inbox.url = "file:{}/inbox"
            resources.shop.url = "{url}"

            [flows.import]
            from = {{ resource = "inbox", what = "*.csv", after = "{after}", settle = "0s" }}
            to = {{ resource = "shop", what = "purchase"{to} }}
            {flow}
            "#,
            folder.display()
        );
        fs::write(folder.join("tollgate.toml"), settings).unwrap();
        let places = TempDir::new_in(folder).unwrap();
        let program =
            std::env::var_os("TOLLGATE_BIN").unwrap_or(env!("CARGO_BIN_EXE_tollgate").into());
        let mut tollgate = Command::new(program);
        tollgate
            .args(["run", "import", "--start-over", "--data"])
            .arg(places.path());
        tollgate.current_dir(folder);
        self.measure(tollgate)
    }

    /// Runs `command` on an empty table, and checks what it has stored.
    fn measure(&self, mut command: Command) -> Run {
        self.server.sql("truncate purchase");
        self.server.sql("checkpoint");
        let began = Instant::now();
        let mut child = command.stdout(Stdio::null()).spawn().unwrap();
        let id = child.id();
        let watcher = thread::spawn(move || {
            let mut mib = 0.0;
            while let Some(peak) = peak_mib(id) {
                mib = peak;
                thread::sleep(Duration::from_millis(20));
            }
            mib
        });
        assert!(child.wait().unwrap().success(), "{command:?}");
        let seconds = began.elapsed().as_secs_f64();
        let mib = watcher.join().unwrap();
        assert!(mib > 0.0, "the peak is read from Linux's /proc");
        assert_eq!(digest(self.server, "purchase"), self.expected);
        Run { seconds, mib }
    }
}

/// The most that a process has had resident so far, unless it has ended.
fn peak_mib(id: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<f64>().ok()? / 1024.0)
}

fn speed(million: &Load<'_>, scenarios: &[Scenario], options: &Options) {
    let mut peaks = vec![0.0_f64; scenarios.len()];
    let seconds = interleave(options.rounds, scenarios.len() + 1, |at| {
        let Some(scenario) = scenarios.get(at) else {
            return million.by_psql().seconds;
        };
        let run = million.by_flow(*scenario, "keep");
        peaks[at] = peaks[at].max(run.mib);
        run.seconds
    });
    if !options.json {
        let rounds = options.rounds;
        println!("Seconds for a million rows: median (middle half) of {rounds} rounds\n");
        println!("| scenario | psql | tollgate | tollgate ÷ psql | most MiB |");
        println!("|{}", " --- |".repeat(5));
    }
    let copies = &seconds[scenarios.len()];
    for (((name, ..), flows), mib) in scenarios.iter().zip(&seconds).zip(peaks) {
        let ratio = Spread::of_ratios(flows, copies);
        let [psql, flow] = [copies, flows].map(|rounds| Spread::of(rounds.iter().copied()));
        if options.json {
            let [psql, flow, ratio] = [psql, flow, ratio].map(|spread| spread.median);
            let row = json!({"scenario": name, "psql": psql, "tollgate": flow, "ratio": ratio, "mib": mib});
            println!("{row}");
        } else {
            println!("| `{name}` | {psql:.2} | {flow:.2} | {ratio:.2} | {mib:.1} |");
        }
    }
}

/// Time and memory for a load, and for ten times as much.
fn growth(name: &str, loads: [&Load<'_>; 2], after: &str, options: &Options) {
    let runs = loads.map(|load| load.by_flow(SCENARIOS[0], after));
    let (seconds, mib) = (
        runs.each_ref().map(|run| run.seconds),
        runs.map(|run| run.mib),
    );
    match options.json {
        true => println!(
            "{}",
            json!({"scenario": name, "seconds": seconds, "mib": mib})
        ),
        false => println!("\n`{name}`, and ten times that: {seconds:.2?} s, {mib:.1?} MiB"),
    }
}

fn main() {
    let mut names = Vec::from(SCENARIOS.map(|(name, ..)| name));
    names.extend(["rows", "files"]);
    let options = Options::parse(&names, 5);
    // The server's own defaults, in place of those for tests.
    let builder = PostgresServer::builder().config("fsync = on");
    let server = builder.config("shared_buffers = 128MB").start();
    server.sql(include_str!("flow.sql"));
    let million = Load::new(&server, MILLION);
    let mut scenarios = Vec::from(SCENARIOS);
    scenarios.retain(|(name, ..)| options.wants(name));
    if !scenarios.is_empty() {
        speed(&million, &scenarios, &options);
    }
    if options.wants("rows") {
        let ten = Load::new(&server, 10 * MILLION);
        growth("rows", [&million, &ten], "keep", &options);
    }
    if options.wants("files") {
        let [few, many] = [2000, 20_000].map(|files| Load::in_files(&server, files));
        growth("files", [&few, &many], "delete", &options);
    }
}
