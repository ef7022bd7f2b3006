//! Puts outside a scope.

use std::{fs, io};

use tollgate::{Body, ErrorKind, Item, Message, Record, Request};
use tollgate_test_support::eventually;

use super::{Rig, broker, column, configured, fails, noise, piped, put, refused};
use crate::Site;

#[tokio::test]
async fn a_file_of_any_size_arrives_whole_and_comes_back() {
    let rig = Rig::start().await;
    for size in [0, 1, 32_768, 262_143, 262_144, 262_145, 524_288, 2_500_000] {
        let contents = noise(size);
        let request = put("a", contents.clone());
        let reply = rig.broker.put("files", request).await.unwrap();
        assert_eq!(reply.metadata()["size"], size.to_string());
        assert!(fs::read(rig.path("a")).unwrap() == contents, "{size}");
        assert!(rig.get("a").await.unwrap() == contents, "{size}");
    }
    assert_eq!(rig.files(), ["a"]);
}

#[tokio::test]
async fn records_become_json_lines_and_messages_their_bodies() {
    let rig = Rig::start().await;
    let records: Vec<_> = (0..30_000).map(|n| Record::new().with("id", n)).collect();
    rig.put("a.jsonl", records).await.unwrap();
    let lines: String = (0..30_000).map(|n| format!("{{\"id\":{n}}}\n")).collect();
    assert!(rig.read("a.jsonl") == lines);
    let mixed: Vec<Item> = vec![Vec::new().into(), Message::new("one").into()];
    rig.put("b", mixed).await.unwrap();
    assert_eq!(rig.read("b"), "one");
}

#[tokio::test]
async fn any_legal_name_works() {
    let rig = Rig::start().await;
    let (longest, wide) = ("n".repeat(255), "語".repeat(85));
    let mut names = vec![
        "a b", " lead", "trail ", "-rf", "100%25", "#1", "why?", "*", "[a]", "a;b=c", "\"q'", "~",
        "a\\b", "...", "tab\t", "Füße", "\u{fffd}", &longest, &wide,
    ];
    for name in ["two\nlines", "two\r\nlines"] {
        match Site::LINE_BREAKS {
            true => names.push(name),
            false => drop(refused(rig.put(name, "x").await, "line break")),
        }
    }
    for name in &names {
        rig.put(name, *name).await.unwrap();
        assert_eq!(rig.read(name), *name);
        assert_eq!(rig.get(*name).await.unwrap(), name.as_bytes());
    }
    names.sort();
    let listing = rig.list(".").await;
    assert_eq!(column(&listing, "name"), names);
    assert_eq!(column(&listing, "kind"), vec!["file"; names.len()]);
    rig.put("-l */#?/x", "deep").await.unwrap();
    assert_eq!(column(&rig.list("-l */#?").await, "name"), ["x"]);
}

#[tokio::test]
async fn missing_folders_are_made() {
    let rig = Rig::start().await;
    rig.write("a/old", "x");
    rig.put("a/b/c/new", "y").await.unwrap();
    refused(rig.put("a/old/d/new", "y").await, "`a/old` is not a folder");
    assert_eq!(rig.files(), ["a/b/c/new", "a/old"]);
}

#[tokio::test]
async fn a_second_put_replaces_the_first_unless_overwrite_is_false() {
    let rig = Rig::with(&[("overwrite", "false")]).await;
    rig.put("a", "first").await.unwrap();
    refused(rig.put("a", "second").await, "`overwrite` is false");
    assert_eq!(rig.read("a"), "first");
    let insisting = put("a", "2nd").meta("overwrite", "true");
    rig.broker.put("files", insisting).await.unwrap();
    assert_eq!(rig.read("a"), "2nd");
    assert_eq!(rig.files(), ["a"]);
}

#[tokio::test]
async fn a_file_that_appears_during_a_put_is_not_overwritten_either() {
    let rig = Rig::with(&[("overwrite", "false")]).await;
    let (sender, body) = piped();
    sender.send(Ok(noise(1 << 20))).unwrap();
    let rival = async {
        rig.until_a_temporary_file_has_bytes().await;
        rig.write("a", "rival");
        drop(sender);
    };
    let (outcome, ()) = tokio::join!(rig.put("a", body), rival);
    refused(outcome, "`overwrite` is false");
    assert_eq!(rig.read("a"), "rival");
    assert_eq!(rig.files(), ["a"]);
}

#[tokio::test]
async fn nobody_sees_a_put_before_its_end() {
    let rig = Rig::start().await;
    rig.write("a", "old");
    let other = broker(rig.site.resource()).await.unwrap();
    let (sender, body) = piped();
    sender.send(Ok(vec![b'n'; 1 << 20])).unwrap();
    let watcher = async {
        rig.until_a_temporary_file_has_bytes().await;
        let listing = other.get("files", ".").await.unwrap();
        assert_eq!(column(&listing.records().await.unwrap(), "name"), ["a"]);
        assert_eq!(other.catalog("files").await.unwrap().len(), 1);
        assert_eq!(rig.read("a"), "old");
        drop(sender);
    };
    tokio::join!(rig.put("a", body), watcher).0.unwrap();
    assert_eq!(rig.read("a").len(), 1 << 20);
}

#[tokio::test]
async fn a_body_that_fails_keeps_the_old_file_and_leaves_nothing() {
    let rig = Rig::start().await;
    rig.write("a", "old");
    for before in [0, 1 << 20] {
        let (sender, body) = piped();
        sender.send(Ok(noise(before))).unwrap();
        sender.send(Err(io::Error::other("tape torn"))).unwrap();
        refused(rig.put("a", body).await, "tape torn");
        assert_eq!(rig.get("a").await.unwrap(), b"old");
        assert_eq!(rig.files(), ["a"]);
    }
}

#[tokio::test]
async fn a_cancelled_put_keeps_the_old_file_and_leaves_nothing() {
    let rig = Rig::start().await;
    rig.write("a", "old");
    let (sender, body) = piped();
    sender.send(Ok(noise(1 << 20))).unwrap();
    tokio::select! {
        outcome = rig.put("a", body) => panic!("it ended before its body: {outcome:?}"),
        () = rig.until_a_temporary_file_has_bytes() => {}
    }
    eventually("the temporary file is gone", async || rig.files() == ["a"]).await;
    assert_eq!(rig.get("a").await.unwrap(), b"old");
}

#[tokio::test]
async fn a_put_that_cannot_be_meant_is_refused_and_changes_nothing() {
    let rig = Rig::start().await;
    rig.write("in/a", "old");
    let send = async |request: Request| rig.broker.put("files", request).await;
    refused(send(Request::new("in/a")).await, "needs a body");
    refused(send(put("in/a", "x").key(["id"])).await, "key");
    refused(send(put("in/a", "x").meta("mode", "1")).await, "`mode`");
    let vague = put("in/a", "x").meta("overwrite", "maybe");
    refused(send(vague).await, "true or false");
    refused(rig.put(".", "x").await, "a folder");
    refused(rig.put("new/", "x").await, "a folder");
    refused(rig.put("in", "x").await, "cannot write `in`");
    refused(rig.put(&"n".repeat(256), "x").await, "cannot write `nnn");
    let reserved = ".tollgate-0123456789abcdef.tmp";
    refused(rig.put(reserved, Body::from("x")).await, "temporary");
    assert_eq!(rig.files(), ["in/a"]);
    assert_eq!(rig.read("in/a"), "old");
}

#[tokio::test]
async fn a_wrong_setting_is_refused_at_the_start() {
    let site = Site::start().await;
    for (setting, words) in [
        (("overwrite", "maybe"), "true or false"),
        (("after", "burn"), "keep, delete or move"),
        (("after", "move"), "no `move_to`"),
        (("move_to", "../done"), "`move_to`: the path `../done`"),
    ] {
        let outcome = broker(configured(&site, &[setting])).await;
        fails(outcome, ErrorKind::Settings, words);
    }
}

#[tokio::test]
async fn a_file_that_is_replaced_keeps_its_mode_and_is_never_easier_to_read() {
    let rig = Rig::start().await;
    rig.write("a", "old");
    for mode in [0o600, 0o640, 0o775, 0o400] {
        rig.set_mode("a", mode);
        let (sender, body) = piped();
        sender.send(Ok(noise(300_000))).unwrap();
        let (outcome, ()) = tokio::join!(rig.put("a", body), async {
            rig.until_a_temporary_file_has_bytes().await;
            assert_eq!(rig.mode(&rig.files()[0]) & !mode & 0o077, 0, "{mode:o}");
            drop(sender);
        });
        outcome.unwrap();
        assert_eq!(rig.mode("a"), mode);
    }
}
