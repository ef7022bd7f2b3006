//! `get | put`, when the get does not finish.

use std::io::{BufRead, BufReader};
use std::process::Child;

use crate::folder::{DB, ENDLESS, Folder, Ran};

const INTO_TABLE: [&str; 5] = ["put", DB, "item", "--from", "-"];
const INTO_FILE: [&str; 5] = ["put", "file:.", "copy", "--from", "-"];

/// Gives how the put ends.
#[must_use]
fn pipe(folder: &Folder, mut get: Child, put: &[&str]) -> Ran {
    let ran = Ran::of(folder.command(put).stdin(get.stdout.take().unwrap()));
    get.wait().unwrap();
    ran
}

#[test]
fn a_get_that_fails_far_down_stores_nothing() {
    let folder = Folder::with_table("n integer");
    let query = format!("select abs(-9223372036854755807 - i) as n from ({ENDLESS})");
    let get = ["get", "sqlite::memory:", &query];
    let started = || folder.command(&get).spawn().unwrap();
    let cause = "line 20001: the get that wrote this failed";
    pipe(&folder, started(), &INTO_TABLE).failed(1, cause);
    pipe(&folder, started(), &INTO_FILE).failed(1, "wrote to stdin failed");
    // By way of a file, or of another program.
    let saved = folder.run(&get).stdout;
    for name in ["a.jsonl", "a.json"] {
        folder.put(name, &saved).failed(1, cause);
    }
    let as_bytes = ["put", "file:.", "copy", "--from", "a.jsonl"];
    folder.run(&as_bytes).failed(1, "wrote to a.jsonl failed");
    assert_eq!(folder.items(), "");
    assert!(!folder.path().join("copy").exists());
}

#[test]
fn a_get_that_fails_before_its_first_byte_empties_no_file() {
    let folder = Folder::new();
    folder.write("copy", "old");
    let get = |name| folder.command(&["get", "file:.", name]).spawn().unwrap();
    pipe(&folder, get("new"), &INTO_FILE).failed(1, "wrote to stdin failed");
    assert_eq!(folder.read("copy"), "old");
    folder.write("new", "new");
    pipe(&folder, get("new"), &INTO_FILE).done();
    assert_eq!(folder.read("copy"), "new");
}

#[test]
fn a_get_that_is_killed_stores_nothing() {
    let folder = Folder::new();
    let get = ["get", "sqlite::memory:", ENDLESS];
    let mut get = folder.command(&get).spawn().unwrap();
    let mut rows = BufReader::new(get.stdout.as_mut().unwrap());
    rows.read_line(&mut String::new()).unwrap();
    get.kill().unwrap();
    pipe(&folder, get, &INTO_FILE).failed(1, "wrote to stdin failed");
    assert!(!folder.path().join("copy").exists());
}
