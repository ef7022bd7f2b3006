//! Gets, listings and the catalog.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use tollgate::adapter::ItemStatus;
use tollgate::{Item, Request, Value};

use super::{Rig, column, noise, refused};

const TIME: &str = "2020-09-13T12:26:40Z";

fn set_time(rig: &Rig, name: &str) {
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_600_000_000);
    let file = fs::File::open(rig.path(name)).unwrap();
    file.set_modified(time).unwrap();
}

#[tokio::test]
async fn a_get_gives_the_bytes_with_their_size_and_time() {
    let rig = Rig::start().await;
    rig.write("in/a.csv", "id\r\n7\n");
    set_time(&rig, "in/a.csv");
    let reply = rig.broker.get("files", "./in//a.csv").await.unwrap();
    assert_eq!(reply.metadata()["size"], "6");
    assert_eq!(reply.metadata()["modified"], TIME);
    assert_eq!(reply.bytes().await.unwrap(), b"id\r\n7\n");
}

#[tokio::test]
async fn a_large_file_comes_in_small_pieces() {
    let rig = Rig::start().await;
    let contents = noise(3_000_001);
    rig.write("large", &contents);
    let mut reply = rig.broker.get("files", "large").await.unwrap();
    let mut received = Vec::new();
    while let Some(item) = reply.next().await {
        let Item::Bytes(piece) = item.unwrap() else {
            panic!("a file is bytes");
        };
        assert!(piece.len() <= 256 * 1024);
        received.extend(piece);
    }
    assert!(received == contents);
}

#[tokio::test]
async fn a_reply_that_is_dropped_does_not_reach_the_next_caller() {
    let rig = Rig::start().await;
    rig.write("large", noise(8 << 20));
    rig.write("small", "mine");
    let mut reply = rig.broker.get("files", "large").await.unwrap();
    reply.next().await.unwrap().unwrap();
    drop(reply);
    assert_eq!(rig.get("small").await.unwrap(), b"mine");
}

#[tokio::test]
async fn a_folder_gives_its_entries_in_name_order() {
    let rig = Rig::start().await;
    for name in ["in/b", "in/sub/x", "in/.hidden", "in/a", "in/B"] {
        rig.write(name, "12345");
    }
    set_time(&rig, "in/a");
    let listing = rig.list("in/").await;
    assert_eq!(column(&listing, "name"), [".hidden", "B", "a", "b", "sub"]);
    let fields = ["name", "kind", "size", "modified"];
    assert_eq!(listing[2].columns().names(), fields);
    let time = Value::Time(TIME.into());
    assert_eq!(listing[2].values()[1..], ["file".into(), 5.into(), time]);
    assert_eq!(listing[4].values()[1..3], ["folder".into(), Value::Null]);
    for root in ["", ".", "./"] {
        assert_eq!(column(&rig.list(root).await, "name"), ["in"]);
    }
}

#[tokio::test]
async fn a_long_listing_is_whole_and_an_empty_one_is_empty() {
    let rig = Rig::start().await;
    assert_eq!(rig.list(".").await, []);
    let names: Vec<_> = (0..700).map(|n| format!("{n:04}")).collect();
    names.iter().for_each(|name| rig.write(name, ""));
    assert_eq!(column(&rig.list(".").await, "name"), names);
}

#[tokio::test]
async fn a_name_that_is_not_utf8_is_reported_and_spoils_nothing() {
    let rig = Rig::start().await;
    rig.write("a", "first");
    rig.write("z", "last");
    fs::write(rig.site.root().join(OsStr::from_bytes(b"caf\xe9")), "x").unwrap();
    let listing = rig.list(".").await;
    assert_eq!(column(&listing, "name"), ["a", "caf\u{fffd}", "z"]);
    assert_eq!(column(&listing, "kind"), ["file", "misnamed", "file"]);
    refused(rig.get("caf\u{fffd}").await, "not UTF-8");
    assert_eq!(rig.get("z").await.unwrap(), b"last");
    let item = &rig.broker.catalog("files").await.unwrap()[1];
    assert_eq!(item.status, ItemStatus::Broken);
    assert_eq!(item.reason.as_deref(), Some("its name is not UTF-8"));
}

#[tokio::test]
async fn a_missing_file_is_refused_by_name_and_the_connection_is_kept() {
    let rig = Rig::start().await;
    rig.write("there", "yes");
    let pool = rig.broker.pool::<crate::Type>("files").await.unwrap();
    let first = pool.lease().await.unwrap().number();
    refused(rig.get("in/gone.csv").await, "cannot read `in/gone.csv`");
    refused(rig.get("red\x1b[31m").await, "`red\\u{1b}[31m`");
    assert_eq!(rig.get("there").await.unwrap(), b"yes");
    assert_eq!(pool.lease().await.unwrap().number(), first);
}

#[tokio::test]
async fn no_path_leaves_the_root() {
    let rig = Rig::start().await;
    rig.write("in/a", "inside");
    let absolute = rig.path("in/a").display().to_string();
    let long = "a/".repeat(3000);
    for (path, words) in [
        ("..", "`..`"),
        ("../a", "`..`"),
        ("in/../../a", "`..`"),
        ("in\\..\\..\\a", "`..`"),
        (&absolute, "is absolute"),
        ("in/a\0", "NUL"),
        (&long, "longer than 4096"),
    ] {
        refused(rig.get(path).await, words);
        refused(rig.put(path, "x").await, words);
        refused(rig.broker.schema("files", path).await, words);
    }
    assert_eq!(rig.read("in/a"), "inside");
}

#[tokio::test]
async fn what_a_request_cannot_use_is_refused() {
    let rig = Rig::start().await;
    rig.write("a", "x");
    let get = || Request::new("a");
    refused(rig.get(get().arg(1)).await, "no arguments");
    refused(rig.get(get().meta("aftr", "keep")).await, "`after`");
    refused(rig.get(get().meta("after", "burn")).await, "keep, delete");
    refused(rig.get(get().meta("after", "move")).await, "no `move_to`");
    refused(
        rig.get(get().meta("move_to", "done")).await,
        "needs `after`",
    );
    refused(rig.get(get().meta("after", "delete")).await, "scope");
    assert_eq!(rig.files(), ["a"]);
}

#[tokio::test]
async fn the_catalog_lists_the_root_and_a_schema_describes_a_get() {
    let rig = Rig::start().await;
    rig.write("in/a", "x");
    rig.write("b.csv", "x");
    let items = rig.broker.catalog("files").await.unwrap();
    let items: Vec<_> = (items.iter().map(|i| (&*i.name, &*i.kind, i.status))).collect();
    let ok = ItemStatus::Ok;
    assert_eq!(items, [("b.csv", "file", ok), ("in", "folder", ok)]);

    let file = rig.broker.schema("files", "b.csv").await.unwrap();
    assert_eq!(file.get("type"), Some(&"string".into()));
    let folder = rig.broker.schema("files", "in").await.unwrap();
    let Some(Value::Record(properties)) = folder.get("properties") else {
        panic!("no properties in {folder:?}");
    };
    assert_eq!(properties.columns(), rig.list("in").await[0].columns());
    refused(rig.broker.schema("files", "gone").await, "`gone`");
}
