//! Puts that wait for a commit, and gets that it consumes.

use std::fs;

use tollgate::{ErrorKind, OnFailure, Outcome, Request, Scope};
use tollgate_test_support::eventually;

use super::{Rig, fails, noise, put, refused};

async fn read(scope: &mut Scope, request: impl Into<Request>) -> Vec<u8> {
    let reply = scope.get("files", request).await.unwrap();
    reply.bytes().await.unwrap()
}

async fn write(scope: &mut Scope, name: &str, body: &str) {
    scope.put("files", put(name, body)).await.unwrap();
}

async fn consume(rig: &Rig, request: impl Into<Request>) {
    let mut scope = rig.broker.scope();
    read(&mut scope, request).await;
    scope.commit().await.unwrap();
}

#[tokio::test]
async fn puts_appear_at_the_commit_and_the_last_of_a_name_wins() {
    let rig = Rig::start().await;
    rig.write("a", "old");
    let mut scope = rig.broker.scope().require_transactions();
    write(&mut scope, "a", "first").await;
    write(&mut scope, "out/b", "other").await;
    write(&mut scope, "a", "second").await;
    assert_eq!(read(&mut scope, "a").await, b"old");
    assert!(!rig.path("out/b").exists());
    scope.commit().await.unwrap();
    assert_eq!(rig.files(), ["a", "out/b"]);
    assert_eq!([rig.read("a"), rig.read("out/b")], ["second", "other"]);
}

#[tokio::test]
async fn a_rollback_or_a_drop_undoes_the_puts_and_consumes_nothing() {
    let rig = Rig::with(&[("after", "delete")]).await;
    rig.write("a", "old");
    rig.write("source", "data");
    for dropped in [false, true] {
        let mut scope = rig.broker.scope();
        read(&mut scope, "source").await;
        write(&mut scope, "a", "new").await;
        write(&mut scope, "b", "new").await;
        if dropped {
            drop(scope);
            eventually("it is rolled back", async || rig.files().len() == 2).await;
        } else {
            scope.rollback().await.unwrap();
        }
        assert_eq!(rig.files(), ["a", "source"]);
        // Nor does the next scope on the connection settle that work.
        consume(&rig, Request::new("a").meta("after", "keep")).await;
        assert_eq!(rig.files(), ["a", "source"]);
        assert_eq!(rig.read("a"), "old");
    }
}

#[tokio::test]
async fn a_scope_that_keeps_what_succeeded_keeps_the_earlier_put() {
    let rig = Rig::with(&[("overwrite", "false")]).await;
    let mut scope = rig.broker.scope().on_failure(OnFailure::Keep);
    write(&mut scope, "a", "first").await;
    refused(scope.put("files", put("a", "again")).await, "`overwrite`");
    write(&mut scope, "b", "later").await;
    scope.commit().await.unwrap();
    assert_eq!(rig.files(), ["a", "b"]);
    assert_eq!(rig.read("a"), "first");
}

#[tokio::test]
async fn a_commit_that_fails_half_way_says_which_files_landed() {
    let rig = Rig::with(&[("after", "delete")]).await;
    rig.write("source", "data");
    let mut scope = rig.broker.scope();
    read(&mut scope, "source").await;
    for name in ["a", "b", "c", "d"] {
        write(&mut scope, name, "new").await;
    }
    rig.write("c/in-the-way", "x");
    let words = "written before that: `a`, `b`; not tried: `d`";
    let error = fails(scope.commit().await, ErrorKind::OutcomeUnknown, words);
    assert!(error.to_string().contains("cannot write `c`"), "{error}");
    assert_eq!(rig.files(), ["a", "b", "c/in-the-way", "source"]);
}

#[tokio::test]
async fn a_commit_that_fails_at_its_first_file_is_a_rollback() {
    let rig = Rig::with(&[("overwrite", "false")]).await;
    let mut scope = rig.broker.scope();
    write(&mut scope, "a", "new").await;
    write(&mut scope, "b", "new").await;
    rig.write("a", "rival");
    let error = refused(scope.commit().await, "`overwrite` is false");
    assert_eq!(error.outcomes(), [("files".into(), Outcome::RolledBack)]);
    assert_eq!(rig.files(), ["a"]);
    assert_eq!(rig.read("a"), "rival");
}

#[tokio::test]
async fn only_the_commit_of_a_scope_consumes_and_only_if_asked() {
    let rig = Rig::start().await;
    rig.write("in/a", "data");
    consume(&rig, "in/a").await;
    assert_eq!(rig.files(), ["in/a"]);

    let rig = Rig::with(&[("after", "delete")]).await;
    rig.write("in/a", "data");
    assert_eq!(rig.get("in/a").await.unwrap(), b"data");
    let mut scope = rig.broker.scope();
    let listing = scope.get("files", "in").await.unwrap();
    assert_eq!(listing.records().await.unwrap().len(), 1);
    read(&mut scope, "in/a").await;
    read(&mut scope, "in/a").await;
    assert_eq!(rig.files(), ["in/a"]);
    scope.commit().await.unwrap();
    assert_eq!(rig.files(), [""; 0]);
    assert!(rig.path("in").is_dir());
}

#[tokio::test]
async fn a_reply_that_is_unread_at_the_commit_still_has_the_consumed_file() {
    let rig = Rig::with(&[("after", "delete")]).await;
    let contents = noise(3 << 20);
    rig.write("a", &contents);
    let mut scope = rig.broker.scope();
    let reply = scope.get("files", "a").await.unwrap();
    scope.commit().await.unwrap();
    assert_eq!(rig.files(), [""; 0]);
    assert!(reply.bytes().await.unwrap() == contents);
}

#[tokio::test]
async fn a_moved_file_never_replaces_an_earlier_one() {
    let rig = Rig::with(&[("after", "move"), ("move_to", "done/2026")]).await;
    let longest = format!("{}.csv", "é".repeat(125));
    for name in ["a.csv", &longest] {
        for contents in ["first", "second", "third"] {
            rig.write(&format!("in/{name}"), contents);
            consume(&rig, format!("in/{name}")).await;
        }
        assert_eq!(rig.read(&format!("done/2026/{name}")), "first");
    }
    let files = rig.files();
    let is_shelved = |name: &String| name.starts_with("done/2026/") && name.ends_with(".csv");
    assert!(files.iter().all(is_shelved), "{files:?}");
    let mut contents: Vec<_> = files.iter().map(|name| rig.read(name)).collect();
    contents.sort();
    let twice = ["first", "first", "second", "second", "third", "third"];
    assert_eq!(contents, twice);
}

#[tokio::test]
async fn a_request_chooses_in_place_of_the_settings() {
    let rig = Rig::with(&[("after", "move"), ("move_to", "done")]).await;
    for name in ["a", "b", "c", "done/d"] {
        rig.write(name, "data");
    }
    consume(&rig, Request::new("a").meta("after", "keep")).await;
    consume(&rig, Request::new("b").meta("after", "Delete")).await;
    consume(&rig, Request::new("c").meta("move_to", "failed")).await;
    consume(&rig, "done/d").await;
    assert_eq!(rig.files(), ["a", "done/d", "failed/c"]);
}

#[tokio::test]
async fn a_file_that_the_scope_has_put_is_not_consumed() {
    let rig = Rig::with(&[("after", "delete")]).await;
    rig.write("a", "old");
    let mut scope = rig.broker.scope();
    read(&mut scope, "a").await;
    write(&mut scope, "./a", "new").await;
    scope.commit().await.unwrap();
    assert_eq!(rig.read("a"), "new");
}

#[tokio::test]
async fn a_file_that_changed_after_it_was_read_is_not_consumed() {
    let rig = Rig::with(&[("after", "delete")]).await;
    let mut scope = rig.broker.scope();
    for name in ["changed", "gone", "same"] {
        rig.write(name, "old");
        read(&mut scope, name).await;
    }
    rig.write("changed", "not read yet");
    fs::remove_file(rig.path("gone")).unwrap();
    scope.commit().await.unwrap();
    assert_eq!(rig.files(), ["changed"]);
}

#[tokio::test]
async fn a_file_that_cannot_be_consumed_is_named_and_the_others_are() {
    let rig = Rig::with(&[("after", "delete")]).await;
    for name in ["a", "b", "done"] {
        rig.write(name, "data");
    }
    let mut scope = rig.broker.scope();
    let moving = Request::new("a").meta("after", "move");
    read(&mut scope, moving.meta("move_to", "done")).await;
    read(&mut scope, "b").await;
    let words = "`done` is not a folder; the files read are consumed, except `a`";
    fails(scope.commit().await, ErrorKind::OutcomeUnknown, words);
    assert_eq!(rig.files(), ["a", "done"]);
}

#[tokio::test]
async fn a_scope_passes_a_file_on_through_one_connection() {
    let rig = Rig::with(&[("after", "delete")]).await;
    let contents = "line\n".repeat(200_000);
    rig.write("in/a", &contents);
    let mut scope = rig.broker.scope();
    let file = scope.get("files", "in/a").await.unwrap();
    scope.put("files", put("out/a", file)).await.unwrap();
    scope.commit().await.unwrap();
    assert_eq!(rig.files(), ["out/a"]);
    assert!(rig.read("out/a") == contents);
}
