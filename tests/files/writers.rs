//! Files that are still being written when they are consumed, and puts that keep a namesake.

use std::fs::File;
use std::io::Write;

use tollgate::{Cause, Request, Result};

use super::{Rig, column, put, refused};

async fn take(rig: &Rig, name: &str) -> Result<Vec<u8>> {
    let mut scope = rig.broker.scope();
    let request = Request::new(name.to_owned()).meta("after", "delete");
    let bytes = scope.get("files", request).await?.bytes().await?;
    scope.commit().await.map(|()| bytes)
}

#[tokio::test]
async fn what_a_slow_writer_adds_to_a_file_that_a_get_deletes_is_got() {
    let rig = Rig::start().await;
    for (name, lists) in [("a", true), ("b", false)] {
        rig.write(name, "first");
        let mut writer = File::options().append(true).open(rig.path(name)).unwrap();
        match take(&rig, name).await {
            Ok(bytes) => assert_eq!((&*bytes, rig.list(".").await.len()), (&b"first"[..], 0)),
            Err(error) => assert_eq!(error.cause(), Some(Cause::Deferred), "{error}"),
        }
        writer.write_all(b" and last").unwrap();
        drop(writer);
        if lists {
            assert_eq!(column(&rig.list(".").await, "name"), [name]);
        }
        assert_eq!(take(&rig, name).await.unwrap(), b"first and last");
        assert_eq!(rig.list(".").await.len(), 0);
    }
}

#[tokio::test]
async fn nothing_is_left_of_a_deleted_file_once_it_has_lingered() {
    for linger in ["0s", "1ns"] {
        let rig = Rig::with(&[("linger", linger)]).await;
        rig.write("a", "x");
        take(&rig, "a").await.unwrap();
        let is_empty = async || {
            assert_eq!(rig.list(".").await.len(), 0);
            rig.site.root().read_dir().unwrap().count() == 0
        };
        tollgate_test_support::eventually("nothing is left", is_empty).await;
    }
}

#[tokio::test]
async fn a_put_that_keeps_both_stores_each_content_once() {
    let rig = Rig::start().await;
    let keeping = |body: &'static str| put("a.txt", body).meta("keep_both", "true");
    for body in ["one", "two", "one", "two", "three"] {
        rig.broker.put("files", keeping(body)).await.unwrap();
    }
    let mut contents = Vec::from_iter(rig.files().iter().map(|name| rig.read(name)));
    contents.sort();
    assert_eq!(contents, ["one", "three", "two"]);
    assert_eq!(rig.read("a.txt"), "one");

    let with = |body, overwrite| {
        rig.broker
            .put("files", keeping(body).meta("overwrite", overwrite))
    };
    with("one", "false").await.unwrap();
    refused(with("six", "false").await, "`overwrite` is false");
    with("six", "true").await.unwrap();
    assert_eq!((&*rig.read("a.txt"), rig.files().len()), ("six", 3));
}
