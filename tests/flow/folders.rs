//! Folders as sources.

use std::fs;
use std::io::Write;
use std::time::{Duration, SystemTime};

use tollgate::flow::{Next, Put, State, Step};
use tollgate_test_support::ftp::FtpServer;
use tollgate_test_support::sftp::SftpServer;

use crate::rig::{FROM, Rig, TO, csv, ids, until, until_delivered};

const KEEPING: &str = r#"from = { resource = "inbox", what = "*.csv", after = "keep" }"#;

#[test]
fn files_that_match_go_in_name_order_and_are_deleted() {
    let rig = Rig::new();
    for (name, id) in [
        ("b.csv", 3),
        ("A.CSV", 1),
        ("a.csv", 2),
        (".a.csv", 8),
        ("c.txt", 9),
    ] {
        rig.drop_in(name, csv([id], &[]));
    }
    rig.drop_in("empty.csv", "");
    rig.drop_in("heading.csv", "id,price\n");
    rig.write("inbox/folder.csv/a.csv", csv([7], &[]));
    rig.flow(&[FROM, TO]).counts(&[], [3, 3, 0]).done();
    assert_eq!(rig.ids(), [1, 2, 3]);
    assert_eq!(rig.files("inbox"), [".a.csv", "c.txt"]);

    rig.drop_in("a.csv", csv([2], &[]));
    rig.counts(&[], [1, 1, 0]).done();
}

#[test]
fn a_kept_file_is_not_read_again_unless_it_grows_or_is_replaced() {
    let rig = Rig::new();
    rig.flow(&[KEEPING, TO, "batch = 2"]);
    for (contents, new) in [
        (1..=4, 4),
        (1..=4, 0),
        (1..=5, 1),
        (6..=11, 6),
        (12..=12, 1),
    ] {
        rig.drop_in("a.csv", csv(contents, &[]));
        rig.counts(&[], [new, new, 0]).done();
        rig.counts(&[], [0, 0, 0]).done();
    }
    assert_eq!((rig.ids(), rig.files("inbox").len()), (ids(1..=12), 1));
}

#[test]
fn a_kept_file_takes_its_place_along_when_it_is_renamed() {
    let rig = Rig::new();
    rig.flow(&[KEEPING, TO]);
    let path = |name: &str| rig.path("inbox").join(name);
    let rename = |old, new| std::fs::rename(path(old), path(new)).unwrap();
    rig.drop_in("log.csv", csv(1..=2, &[]));
    rig.counts(&[], [2, 2, 0]).done();
    rename("log.csv", "log_1.csv");
    rig.counts(&[], [0, 0, 0]).done();

    // A rotation: the names move on, one file has grown, and a new one begins as it did.
    rig.drop_in("log.csv", csv(3..=4, &[]));
    rig.counts(&[], [2, 2, 0]).done();
    std::fs::write(path("log.csv"), csv(3..=5, &[])).unwrap();
    rename("log_1.csv", "log_2.csv");
    rename("log.csv", "log_1.csv");
    rig.drop_in("log.csv", csv(3..=4, &[]));
    rig.counts(&[], [3, 3, 0]).done();
    rig.counts(&[], [0, 0, 0]).done();

    // A rotation that a run sees half of.
    rename("log.csv", "log.tmp");
    rig.drop_in("log.csv", csv([6], &[]));
    rig.counts(&[], [1, 1, 0]).done();
    rename("log.tmp", "log_0.csv");
    std::fs::hard_link(path("log_0.csv"), path("link.csv")).unwrap();
    rig.counts(&[], [0, 0, 0]).done();

    // Another file is delivered, however like one that has gone it is.
    std::fs::remove_file(path("log_2.csv")).unwrap();
    rig.drop_in("other.csv", csv(1..=2, &[]));
    rig.counts(&[], [2, 2, 0]).done();
    let mut got = rig.ids();
    got.sort_unstable();
    assert_eq!(got, [1, 1, 2, 2, 3, 3, 4, 4, 5, 6]);
}

#[test]
fn with_a_key_a_repeat_changes_nothing_and_the_last_duplicate_wins() {
    let rig = Rig::new();
    rig.sql("create unique index by_id on item (id)");
    rig.flow(&[FROM, &TO.replace(" }", r#", key = ["id"] }"#)]);
    for _ in 0..2 {
        rig.drop_in("a.csv", "id,price\n1,1\n2,2\n1,3\n");
        rig.counts(&[], [3, 3, 0]).done();
        assert_eq!(
            rig.items(),
            "{\"id\":1,\"price\":3}\n{\"id\":2,\"price\":2}\n"
        );
    }
}

/// Writes the rest of a file when the flow has delivered another, and so has seen this one's start.
struct Writer(Option<fs::File>);

impl Step for Writer {
    async fn after_put(&mut self, _: Put<'_>) -> Next {
        if let Some(mut file) = self.0.take() {
            file.write_all(b"5\n3,5\n").unwrap();
        }
        Next::Continue
    }
}

#[tokio::test]
async fn a_file_that_is_still_being_written_is_not_taken() {
    let rig = Rig::new();
    let from = FROM.replace(" }", r#", settle = "1h" }"#);
    let (broker, flow) = rig.flow(&[&from, TO, "batch = 1"]).open().await;
    let age = |name, minutes: u64| {
        let file = fs::File::open(rig.path(name)).unwrap();
        let time = SystemTime::now() - Duration::from_secs(60 * minutes);
        file.set_modified(time).unwrap();
    };
    rig.write("inbox/a.csv", csv([1], &[]));
    age("inbox/a.csv", 61);
    let mut file = fs::File::create(rig.path("inbox/b.csv")).unwrap();
    file.write_all(b"id,price\n2,").unwrap();
    age("inbox/b.csv", 59);
    let flow = flow.exit_if_empty(false).wait(Duration::from_millis(10));
    let running = flow.start(&broker, Writer(Some(file)));
    until_delivered(&running, 1).await;
    until(&running, State::Idle).await;
    assert_eq!(running.status().counts.read, 1);
    assert_eq!(rig.files("inbox"), ["b.csv"]);
    age("inbox/b.csv", 61);
    until_delivered(&running, 3).await;
    assert_eq!(rig.ids(), [1, 2, 3]);
}

#[test]
fn ftp_and_sftp_folders_are_sources() {
    let (ftp, sftp) = (FtpServer::start(&[]), SftpServer::start());
    for (url, root) in [
        (ftp.url(), ftp.root().to_owned()),
        (sftp.url(sftp.port()), sftp.root()),
    ] {
        let rig = Rig::new().with("far", &url);
        // By the server, which runs as another user.
        rig.flow(&[FROM, TO])
            .feed(&["put", "far", "in/a.csv", "--from", "-"], "x")
            .done();
        let arrive =
            |name: &str, ids| fs::write(root.join("in").join(name), csv(ids, &[])).unwrap();
        let from = |after: &str| {
            format!(r#"from = {{ resource = "far", what = "in/", settle = "50ms", {after} }}"#)
        };
        arrive("b.csv", 4..=5);
        arrive("a.csv", 1..=3);
        rig.flow(&[
            &from(r#"after = "move", move_to = "done""#),
            TO,
            "batch = 2",
        ]);
        rig.counts(&[], [5, 5, 0]).done();
        assert_eq!(fs::read_dir(root.join("done")).unwrap().count(), 2);
        arrive("c.csv", 6..=6);
        rig.flow(&[&from(r#"after = "delete""#), TO])
            .counts(&[], [1, 1, 0])
            .done();
        arrive("d.csv", 7..=7);
        rig.flow(&[&from(r#"after = "keep""#), TO])
            .counts(&[], [1, 1, 0])
            .done();
        rig.counts(&[], [0, 0, 0]).done();
        assert_eq!(rig.ids(), ids(1..=7));
        let left = fs::read_dir(root.join("in")).unwrap().flatten();
        assert_eq!(left.filter(|entry| entry.path().is_file()).count(), 1);
    }
}

#[test]
fn a_file_that_cannot_be_moved_stops_the_flow_and_is_not_delivered_twice() {
    let rig = Rig::new();
    rig.drop_in("a.csv", csv(1..=3, &[]));
    rig.drop_in("done", "in the way");
    rig.flow(&[
        &FROM.replace(r#""delete""#, r#""move", move_to = "done""#),
        TO,
    ]);
    rig.go().failed(1, "cannot move `a.csv`");
    fs::remove_file(rig.path("inbox/done")).unwrap();
    rig.counts(&[], [0, 0, 0]).done();
    assert_eq!((rig.ids(), rig.files("inbox/done").len()), (ids(1..=3), 1));
}

#[test]
fn nor_are_the_bytes_of_such_a_file() {
    let rig = Rig::new();
    rig.drop_in("a.csv", "x");
    rig.drop_in("done", "in the way");
    let from = FROM.replace(r#""delete""#, r#""move", move_to = "done""#);
    rig.flow(&[
        &from,
        r#"to = { resource = "spool", what = "out/each.bin" }"#,
    ]);
    for _ in 0..2 {
        rig.go().failed(1, "cannot move `a.csv`");
    }
    fs::remove_file(rig.path("inbox/done")).unwrap();
    rig.counts(&[], [0, 0, 0]).done();
    assert_eq!(
        (&*rig.contents("spool/out"), rig.files("inbox").len()),
        ("x", 0)
    );
}

#[tokio::test]
async fn a_flow_with_a_place_runs_once_at_a_time_and_leaves_a_newer_place_alone() {
    let rig = Rig::new();
    let (broker, flow) = rig.flow(&[KEEPING, TO]).open().await;
    let running = flow.exit_if_empty(false).start(&broker, ());
    until(&running, State::Idle).await;
    rig.go().failed(1, "import.db: the flow is running already");
    rig.run(&["run", "--dry-run"]).done();
    running.stop();
    running.wait().await.unwrap();
    let place = "sqlite:tollgate-data/flows/import.db";
    rig.run(&["put", place, "pragma user_version = 3"]).done();
    rig.go()
        .failed(1, "it is version 3, and this Tollgate reads up to 2");
}
