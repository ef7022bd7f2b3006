//! Runs this program as a user would. It is its own test harness, so the binary under test is never
//! missing or stale.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;
use std::{env, fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;
use tollgate_test_support::PATIENCE;

/// Set for the processes that the tests start.
const CHILD: &str = "CUSTOM_COMMAND_UNDER_TEST";

/// Runs the tests and exits, unless one of them started this process.
pub fn take_over() {
    if env::var_os(CHILD).is_some() {
        return;
    }
    each_subcommand_knows_the_type();
    it_is_a_load_target();
    it_is_the_destination_and_the_source_of_flows();
    a_flow_refuses_to_read_it_without_transactions();
    a_server_registers_it_and_reloads_it();
    println!("custom_command: ok");
    std::process::exit(0);
}

const QUEUES: &str = "[resources.queues]\nurl = 'memory:shop'\n";

const DRAIN: &str = "
[resources.db]
url = 'sqlite:shop.db?mode=rwc'
[flows.drain]
from = { resource = 'queues', what = 'jobs' }
to = { resource = 'db', what = 'item' }
wait = '10ms'
";

struct Folder(TempDir);

impl Folder {
    fn new(settings: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("tollgate.toml", settings);
        folder.write("items.csv", "id,name\n1,nut\n2,bolt\n");
        folder
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    /// `line` is the arguments, with `~` for a space within one.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(line.split(' ').map(|arg| arg.replace('~', " ")));
        command.current_dir(self.0.path()).env(CHILD, "1");
        command.env("TOLLGATE_ADMIN_TOKEN", "0123456789abcdef0123456789abcdef");
        command.env_remove("TOLLGATE_TOKEN");
        command
    }

    fn output(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// The JSON that a successful command prints.
    fn run(&self, line: &str) -> Vec<Value> {
        let output = self.output(line);
        assert!(output.status.success(), "{line}: {output:?}");
        let values = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
        values.map(Result::unwrap).collect()
    }

    fn fails(&self, line: &str, cause: &str) {
        let output = self.output(line);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause), "{said}");
    }

    fn make_table(&self) {
        self.run("put db create~table~item~(id~integer,~name~text)");
    }

    fn has_the_items(&self) -> bool {
        let items = [
            json!({"id": 1, "name": "nut"}),
            json!({"id": 2, "name": "bolt"}),
        ];
        self.run("get db select~*~from~item") == items
    }
}

fn each_subcommand_knows_the_type() {
    let folder = Folder::new(QUEUES);
    assert_eq!(folder.run("types memory")[0]["model"], "messages");
    assert_eq!(folder.run("check")[0]["type"], "memory");
    assert!(folder.run("get queues jobs --batch 2").is_empty());
    folder.write("bad.json", "[{");
    folder.fails("put memory:shop jobs --from bad.json", "bad.json");
    folder.fails("catalog queues", "`memory`");
}

fn it_is_a_load_target() {
    let report =
        Folder::new("").run("load memory:shop jobs --consume --requests 50 --warmup 0s --json");
    let run = &report[0]["runs"][0];
    assert_eq!([&run["requests"], &run["errors"]], [50, 0], "{run}");
}

fn it_is_the_destination_and_the_source_of_flows() {
    let fill = "
        [resources.inbox]
        url = 'file:.'
        [flows.fill]
        from = { resource = 'inbox', what = '*.csv', after = 'delete', format = 'csv', settle = '0s' }
        to = { resource = 'queues', what = 'jobs' }
    ";
    let folder = Folder::new(&[QUEUES, fill, DRAIN].concat());
    folder.make_table();
    folder.run("run fill drain --json");
    assert!(folder.has_the_items());
}

fn a_flow_refuses_to_read_it_without_transactions() {
    let folder = Folder::new(&[QUEUES, "transactions = false", DRAIN].concat());
    folder.fails("run", "set its `transactions` to true");
}

struct Server {
    process: Child,
    lines: Receiver<String>,
}

impl Server {
    fn start(folder: &Folder) -> Self {
        let mut command = folder.command("serve --listen 127.0.0.1:0 --key-file key");
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let (stderr, (sender, lines)) = (BufReader::new(process.stderr.take().unwrap()), channel());
        thread::spawn(move || {
            stderr
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self { process, lines }
    }

    /// The rest of the next line that begins so.
    fn says(&self, start: &str) -> String {
        loop {
            let line = self.lines.recv_timeout(PATIENCE).expect(start);
            if let Some(rest) = line.strip_prefix(start) {
                return rest.to_owned();
            }
            assert!(!line.starts_with("error"), "{line}");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn a_server_registers_it_and_reloads_it() {
    let folder = Folder::new("");
    let server = Server::start(&folder);
    let resource = format!("resource --server {}", server.says("listening on "));
    let added = folder.run(&format!("{resource} add mine memory:shop --enable"));
    assert_eq!(added[0]["type"], "memory");
    folder.run(&format!("{resource} put mine jobs --from items.csv"));

    #[cfg(unix)]
    {
        folder.write("tollgate.toml", &[QUEUES, DRAIN].concat());
        folder.make_table();
        let pid = server.process.id().to_string();
        let signal = Command::new("kill").args(["-HUP", &pid]).status();
        assert!(signal.unwrap().success());
        server.says("reloaded the settings");
        let deadline = Instant::now() + PATIENCE;
        while !folder.has_the_items() {
            assert!(Instant::now() < deadline, "the flow has not delivered");
        }
    }
}
