//! Slow writers, namesakes, and files that cannot be read.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tollgate::flow::{Next, Put, State, Step};
use tollgate_test_support::ftp::FtpServer;
use tollgate_test_support::sftp::SftpServer;

use crate::rig::{FROM, Rig, TO, csv, ids, json_lines, until, until_delivered};

const DELETE: &str = "after = 'delete'";
const MOVE: &str = "after = 'move', move_to = 'done'";
const KEEP: &str = "after = 'keep'";

fn from(resource: &str, what: &str, after: &str) -> String {
    format!("from = {{ resource = '{resource}', what = '{what}', settle = '0s', {after} }}")
}

fn open(path: &Path) -> File {
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap()
}

fn append(path: &Path, text: &str) {
    open(path).write_all(text.as_bytes()).unwrap();
}

fn rows(rig: &Rig) -> Vec<(i64, i64)> {
    let number = |row: &serde_json::Value, name: &str| row[name].as_i64().unwrap();
    let rows = json_lines(&rig.items());
    rows.iter()
        .map(|row| (number(row, "id"), number(row, "price")))
        .collect()
}

#[cfg(target_os = "linux")]
#[test]
fn a_local_file_that_is_open_gives_no_half_row_and_holds_no_other_up() {
    for after in [DELETE, MOVE, KEEP] {
        let rig = Rig::new();
        rig.flow(&[&from("inbox", "*.csv", after), TO]);
        let [mut half, mut empty] =
            ["a", "b"].map(|name| open(&rig.path(&format!("inbox/{name}.csv"))));
        half.write_all(b"id,price\n1,5\n2,5").unwrap();
        rig.drop_in("c.csv", csv([9], &[]));
        rig.go().done();
        assert_eq!(
            rig.ids(),
            if after == KEEP { ids([1, 9]) } else { ids([9]) }
        );
        half.write_all(b"5\n3,5").unwrap();
        empty.write_all(b"id,price\n4,5\n").unwrap();
        drop((half, empty));
        rig.go().done();
        rig.counts(&[], [0, 0, 0]).done();
        let mut rows = rows(&rig);
        rows.sort_unstable();
        assert_eq!(rows, [(1, 5), (2, 55), (3, 5), (4, 5), (9, 5)], "{after}");
        assert_eq!(rig.files("inbox").len(), if after == KEEP { 3 } else { 0 });
    }
}

#[test]
fn what_is_added_to_a_consumed_file_on_a_server_is_delivered_once() {
    let (ftp, sftp) = (FtpServer::start(&[]), SftpServer::start());
    for (url, root) in [
        (ftp.url(), ftp.root().to_owned()),
        (sftp.url(sftp.port()), sftp.root()),
    ] {
        for (name, after) in [("a.csv", DELETE), ("b.csv", MOVE), ("c.csv", KEEP)] {
            let rig = Rig::new().with("far", &url);
            rig.flow(&[&from("far", name, after), TO]);
            let mut writer = open(&root.join(name));
            for (text, count) in [
                ("", 0),
                ("id,price\n1,5\n", 1),
                ("2,5", 1),
                ("5\n3,5\n", 2),
                ("", 0),
            ] {
                writer.write_all(text.as_bytes()).unwrap();
                rig.counts(&[], [count, count, 0]).done();
                assert_eq!(root.join(name).exists(), after == KEEP);
            }
            // No server tells that `2,5` was half a row.
            assert_eq!(
                rows(&rig),
                [(1, 5), (2, 5), (2, 55), (3, 5)],
                "{url} {after}"
            );
        }
        assert_eq!(fs::read_dir(root.join("done")).unwrap().count(), 1);
    }
}

#[test]
fn a_writer_that_opens_its_file_for_each_addition_loses_nothing() {
    for after in [DELETE, MOVE] {
        let rig = Rig::new();
        rig.flow(&[&from("inbox", "*.csv", after), TO]);
        for (text, count) in [
            ("id,price\n", 0),
            ("1,5\n", 1),
            ("2,5\n3,5", 2),
            ("5\n4,5\n", 2),
            ("price,id\n6,5\n", 1),
            ("7,6\n", 1),
        ] {
            append(&rig.path("inbox/a.csv"), text);
            rig.counts(&[], [count, count, 0]).done();
        }
        assert_eq!(
            rows(&rig),
            [(1, 5), (2, 5), (3, 5), (3, 55), (4, 5), (5, 6), (6, 7)]
        );
    }
}

/// Adds a row to a file while its last batch is being delivered.
struct Late(Option<PathBuf>);

impl Step for Late {
    async fn after_put(&mut self, _: Put<'_>) -> Next {
        if let Some(path) = self.0.take() {
            append(&path, "3,5\n");
        }
        Next::Continue
    }
}

#[tokio::test]
async fn a_file_that_grows_during_its_last_batch_gives_only_its_new_rows() {
    let rig = Rig::new();
    rig.drop_in("a.csv", csv(1..=2, &[]));
    let (broker, flow) = rig
        .flow(&[&from("inbox", "*.csv", DELETE), TO])
        .open()
        .await;
    let flow = flow
        .exit_if_empty(false)
        .wait(std::time::Duration::from_millis(10));
    let running = flow.start(&broker, Late(Some(rig.path("inbox/a.csv"))));
    until_delivered(&running, 3).await;
    until(&running, State::Idle).await;
    assert_eq!((rig.ids(), rig.files("inbox").len()), (ids(1..=3), 0));
    assert_eq!(running.status().counts.failed, 0);
}

#[test]
fn a_namesake_replaces_no_file_and_a_repeat_makes_no_copy() {
    let rig = Rig::new();
    let to = |meta: &str| format!("to = {{ resource = 'spool', what = 'out/'{meta} }}");
    // The last is streamed.
    for text in ["monday", "tuesday", "monday", "tuesday", &"x".repeat(2000)] {
        rig.drop_in("report.txt", text);
        rig.flow(&[&from("inbox", "*", DELETE), &to(""), "batch_bytes = 1000"]);
        rig.counts(&[], [1, 1, 0]).done();
    }
    assert_eq!(rig.read("spool/out/report.txt"), "monday");
    assert_eq!(
        (
            rig.files("spool/out").len(),
            rig.contents("spool/out").len()
        ),
        (3, 2013)
    );

    rig.drop_in("report.txt", "friday");
    rig.flow(&[
        &from("inbox", "*", DELETE),
        &to(", meta = { overwrite = true }"),
    ]);
    rig.counts(&[], [1, 1, 0]).done();
    assert_eq!(rig.read("spool/out/report.txt"), "friday");
}

#[tokio::test]
async fn files_that_cannot_be_read_stay_and_are_reported_and_the_others_are_delivered() {
    let rig = Rig::new();
    rig.drop_in("a.csv", b"id,price\n7,\"\xff");
    rig.drop_in("b.unknown", "x");
    rig.drop_in("c", csv([8], &[]));
    let misnamed = rig.path("inbox").join(OsStr::from_bytes(b"c\xff.csv"));
    fs::rename(rig.path("inbox/c"), &misnamed).unwrap();
    rig.drop_in("d.csv", csv(1..=2, &[]));
    let ran = rig
        .flow(&[&FROM.replace("*.csv", "*"), TO])
        .counts(&[], [2, 2, 3]);
    for cause in [
        "inbox/a.csv, line ",
        "b.unknown: its extension",
        "not UTF-8, so",
        "keeps 3 files",
    ] {
        ran.failed(1, cause);
    }
    assert!(!ran.stderr.contains("--replay"), "{}", ran.stderr);
    assert_eq!(rig.ids(), [1, 2]);

    let (broker, flow) = rig.open().await;
    let flow = flow
        .exit_if_empty(false)
        .wait(std::time::Duration::from_millis(10));
    let running = flow.start(&broker, ());
    until(&running, State::Idle).await;
    rig.drop_in("a.csv", csv([3], &[]));
    until_delivered(&running, 1).await;
    let status = running.status();
    assert_eq!((status.counts.failed, status.failures.len()), (3, 3));
    assert!(misnamed.exists() && rig.path("inbox/b.unknown").exists());
}

#[tokio::test]
async fn what_is_written_into_a_consumed_file_without_changing_its_size_is_delivered() {
    let sftp = SftpServer::start();
    let url = format!("{}'\nlinger = '4s'\n#", sftp.url(sftp.port()));
    let rig = Rig::new().with("far", &url);
    rig.flow(&[
        &from("far", "*.bin", DELETE),
        "to = { resource = 'spool', what = 'out/' }",
    ]);
    let mut writer = File::create(sftp.root().join("a.bin")).unwrap();
    writer.set_len(4).unwrap();
    writer.write_all(b"ab").unwrap();
    writer.set_modified(std::time::UNIX_EPOCH).unwrap();
    rig.counts(&[], [1, 1, 0]).done();
    writer.write_all(b"cd").unwrap();
    let has_arrived = async || {
        rig.go().done();
        rig.contents("spool/out").contains("abcd")
    };
    tollgate_test_support::eventually("the whole file arrives", has_arrived).await;
}

#[test]
fn a_file_of_one_line_that_is_no_header_stays() {
    let rig = Rig::new();
    rig.drop_in("a.csv", "7,only row");
    rig.drop_in("b.xlsx", "Error: the session has expired");
    rig.drop_in("c.csv", "ID,note\n");
    rig.drop_in("~$b.xlsx", "Excel's lock");
    let ran = rig.flow(&[&from("inbox", "*", DELETE), TO]).go();
    ran.failed(
        1,
        "a.csv, line 1: its only line names none of the table's columns",
    );
    ran.failed(1, "b.xlsx: it is no workbook");
    assert_eq!(rig.files("inbox"), ["a.csv", "b.xlsx", "~$b.xlsx"]);
}
