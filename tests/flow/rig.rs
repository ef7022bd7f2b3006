//! A folder with an inbox, a spool and a SQLite table, and a settings file for one flow.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tollgate::Broker;
use tollgate::config::Config;
use tollgate::flow::{Flow, Running, State};
use tollgate_test_support::eventually;

use crate::folder::{Folder, Ran};

pub const FROM: &str = r#"from = { resource = "inbox", what = "*.csv", after = "delete" }"#;
pub const TO: &str = r#"to = { resource = "orders", what = "item" }"#;
pub const FAILED: &str = r#"failed = { resource = "spool", what = "rejected/" }"#;

pub struct Rig {
    folder: Folder,
    resources: String,
}

impl Deref for Rig {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}

impl Rig {
    /// `item` has no key of its own, so a repeat shows.
    pub fn new() -> Self {
        let folder = Folder::with_table("id integer, price integer check (price > 0)");
        let mut rig = Self {
            folder,
            resources: String::new(),
        };
        for name in ["inbox", "spool"] {
            fs::create_dir(rig.path(name)).unwrap();
            rig.resources += &format!(
                "[resources.{name}]\nurl = 'file:{}'\n",
                rig.path(name).display()
            );
        }
        let url = format!("sqlite:{}", rig.path("shop.db").display());
        rig.with("orders", &url)
    }

    pub fn with(mut self, name: &str, url: &str) -> Self {
        self.resources += &format!("[resources.{name}]\nurl = '{url}'\n");
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes the settings, with the flow `import`.
    pub fn flow(&self, lines: &[&str]) -> &Self {
        let flow = lines.join("\n");
        self.write(
            "tollgate.toml",
            format!("{}[flows.import]\n{flow}\n", self.resources),
        );
        self
    }

    /// A file that has settled already.
    pub fn drop_in(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.write("arriving", contents);
        let file = fs::File::options()
            .write(true)
            .open(self.path("arriving"))
            .unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(60))
            .unwrap();
        fs::rename(self.path("arriving"), self.path("inbox").join(name)).unwrap();
    }

    #[must_use]
    pub fn go(&self) -> Ran {
        self.run(&["run"])
    }

    /// Asserts what a run ends with.
    #[track_caller]
    pub fn counts(&self, args: &[&str], [read, delivered, failed]: [u64; 3]) -> Ran {
        let ran = self.run(&[&["run"], args].concat());
        let counts = format!("import: {read} read, {delivered} delivered, {failed} failed\n");
        assert_eq!(ran.text(), counts, "{}", ran.stderr);
        assert_eq!(ran.status, Some(i32::from(failed > 0)), "{}", ran.stderr);
        ran
    }

    /// The files of a folder, which may be missing, in order.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder))
            .into_iter()
            .flatten()
            .map(Result::unwrap);
        let files = entries.filter(|entry| entry.path().is_file());
        let mut names: Vec<_> = files
            .map(|one| one.file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// Those files' text, joined.
    pub fn contents(&self, folder: &str) -> String {
        let names = self.files(folder).into_iter();
        names
            .map(|name| self.read(&format!("{folder}/{name}")))
            .collect()
    }

    pub fn rejected(&self) -> Vec<Value> {
        // A run that is killed may leave a temporary file.
        let names = self.files("spool/rejected").into_iter();
        let entries = names.filter(|name| name.ends_with(".jsonl") && !name.starts_with('.'));
        json_lines(&String::from_iter(
            entries.map(|name| self.read(&format!("spool/rejected/{name}"))),
        ))
    }

    pub fn sql(&self, statement: &str) {
        self.run(&["put", crate::folder::DB, statement]).done();
    }

    /// Those in `item`, in the order of their arrival.
    pub fn ids(&self) -> Vec<i64> {
        let rows = json_lines(&self.items());
        rows.iter().map(|row| row["id"].as_i64().unwrap()).collect()
    }

    pub async fn open(&self) -> (Broker, Flow) {
        let config = Config::read(self.path("tollgate.toml")).unwrap();
        let flow = Flow::all(&config)
            .unwrap()
            .remove(0)
            .data(self.path("tollgate-data"));
        (config.builder().unwrap().start().await.unwrap(), flow)
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// CSV of these ids, where those in `bad` have a price that the table refuses.
pub fn csv(ids: impl IntoIterator<Item = i64>, bad: &[i64]) -> String {
    let row = |id| format!("{id},{}\n", if bad.contains(&id) { -1 } else { 5 });
    "id,price\n".to_owned() + &ids.into_iter().map(row).collect::<String>()
}

pub fn ids(range: impl IntoIterator<Item = i64>) -> Vec<i64> {
    range.into_iter().collect()
}

pub async fn until(running: &Running, state: State) {
    let is_reached = async || {
        let status = running.status();
        assert!(
            status.state == state || !status.state.is_over(),
            "{status:?}"
        );
        status.state == state
    };
    eventually(state.as_str(), is_reached).await;
}

pub async fn until_delivered(running: &Running, count: u64) {
    let is_reached = async || {
        let status = running.status();
        assert!(status.state != State::Failed, "{status:?}");
        status.counts.delivered >= count
    };
    eventually("all are delivered", is_reached).await;
}
