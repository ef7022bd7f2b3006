//! Symbolic links and pipes, for the types that can see them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use tollgate::Request;
use tollgate::adapter::ItemStatus;
use tollgate_test_support::process::run;

use crate::files::{Rig, column, refused};

const LEADS_OUT: &str = "leads out of the resource's root";

/// A folder with the file `secret`, and links to both from the root.
fn outside(rig: &Rig) -> TempDir {
    let beside = rig.site.root().parent().unwrap();
    // A name that begins with the root's is no part of the root.
    let folder = TempDir::with_prefix_in(rig.site.root().file_name().unwrap(), beside).unwrap();
    fs::write(folder.path().join("secret"), "theirs").unwrap();
    symlink(folder.path().join("secret"), rig.path("to-file")).unwrap();
    let relative = Path::new("..").join(folder.path().file_name().unwrap());
    symlink(relative, rig.path("to-folder")).unwrap();
    folder
}

#[tokio::test]
async fn no_link_leads_out_of_the_root() {
    let rig = Rig::start().await;
    let outside = outside(&rig);
    for path in ["to-file", "to-folder", "to-folder/secret"] {
        refused(rig.get(path).await, LEADS_OUT);
        refused(rig.broker.schema("files", path).await, LEADS_OUT);
    }
    for path in ["to-folder/secret", "to-folder/new", "to-folder/a/b/new"] {
        refused(rig.put(path, "mine").await, LEADS_OUT);
    }
    rig.write("a", "mine");
    for folder in ["to-folder", "to-folder/new"] {
        let mut scope = rig.broker.scope();
        let get = Request::new("a").meta("after", "move");
        let reply = scope.get("files", get.meta("move_to", folder)).await;
        reply.unwrap().bytes().await.unwrap();
        refused(scope.commit().await, LEADS_OUT);
    }

    // A put replaces the link itself.
    rig.put("to-file", "mine").await.unwrap();
    assert!(!rig.path("to-file").is_symlink());
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    assert_eq!(fs::read(outside.path().join("secret")).unwrap(), b"theirs");
}

#[tokio::test]
async fn a_link_within_the_root_is_followed() {
    let rig = Rig::start().await;
    rig.write("2026/a", "data");
    symlink("2026", rig.path("current")).unwrap();
    symlink("../current/a", rig.path("2026/latest")).unwrap();
    assert_eq!(rig.get("current/latest").await.unwrap(), b"data");
    rig.put("current/sub/b", "new").await.unwrap();
    assert_eq!(rig.read("2026/sub/b"), "new");
    let listing = rig.list("current").await;
    assert_eq!(column(&listing, "kind"), ["file", "file", "folder"]);
    assert_eq!(listing[1].get("size"), Some(&4.into()));
}

#[tokio::test]
async fn what_cannot_be_read_is_listed_as_such_and_blocks_nothing() {
    let rig = Rig::start().await;
    let _outside = outside(&rig);
    symlink("nowhere", rig.path("dangling")).unwrap();
    symlink("loop", rig.path("loop")).unwrap();
    run(Command::new("mkfifo").arg(rig.path("pipe")));
    let kinds = ["link", "link", "other", "link", "link"];
    assert_eq!(column(&rig.list(".").await, "kind"), kinds);
    let items = rig.broker.catalog("files").await.unwrap();
    let statuses: Vec<_> = items.iter().map(|item| item.status).collect();
    assert_eq!(statuses, [ItemStatus::Broken; 5]);
    refused(rig.get("pipe").await, "neither a file nor a folder");
    refused(rig.get("dangling").await, "no such file");
    refused(rig.get("loop").await, "cannot read `loop`");
}
