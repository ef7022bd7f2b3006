//! Servers without MLSD or EPSV, and symbolic links.

use std::os::unix::fs::symlink;

use tollgate::{Request, Value};

use crate::files::{column, put, refused};
use crate::rig;

const OLD: &[&str] = &["--without=MLST,MLSD"];

#[tokio::test]
async fn without_mlsd_a_listing_has_exact_names_and_sizes_but_no_times() {
    let rig = rig("ftp", OLD).await;
    let names = [
        " lead",
        "*",
        "-l",
        ".hidden",
        "1 Jan 2 2020 x",
        "Füße",
        "a -> b",
        "trail ",
    ];
    for name in names {
        rig.put(&format!("-a */{name}"), name).await.unwrap();
    }
    let listing = rig.list("-a *").await;
    assert_eq!(column(&listing, "name"), names);
    for (entry, name) in listing.iter().zip(names) {
        assert_eq!(
            entry.values()[1..],
            ["file".into(), (name.len() as u64).into(), Value::Null]
        );
        assert_eq!(
            rig.get(format!("-a */{name}")).await.unwrap(),
            name.as_bytes()
        );
    }
    assert_eq!(column(&rig.list(".").await, "kind"), ["folder"]);
    assert_eq!((rig.site.count("MLSD"), rig.site.count("LIST")), (0, 2));
}

#[tokio::test]
async fn without_mlst_files_are_still_described_spared_and_consumed() {
    let rig = rig("ftp", OLD).await;
    rig.write("a", "old");
    rig.write("b", "old");
    let reply = rig.broker.get("files", "a").await.unwrap();
    assert_eq!(reply.metadata()["size"], "3");
    assert!(reply.metadata()["modified"].ends_with('Z'));
    refused(rig.get("gone").await, "no such file");
    refused(rig.get("outside/permits denied").await, "no such file");
    let sparing = put("a", "new").meta("overwrite", "false");
    refused(
        rig.broker.put("files", sparing).await,
        "`overwrite` is false",
    );

    let mut scope = rig.broker.scope();
    for name in ["a", "b"] {
        let moving = Request::new(name)
            .meta("after", "move")
            .meta("move_to", "done");
        scope
            .get("files", moving)
            .await
            .unwrap()
            .bytes()
            .await
            .unwrap();
    }
    rig.write("b", "changed");
    scope.commit().await.unwrap();
    assert_eq!(rig.files(), ["b", "done/a"]);
}

#[tokio::test]
async fn a_link_is_listed_as_what_it_leads_to() {
    let rig = rig("ftp", OLD).await;
    rig.write("2026/a", "data");
    for (target, name) in [
        ("2026", "current"),
        ("nowhere", "dangling"),
        ("2026/a", "latest"),
    ] {
        symlink(target, rig.path(name)).unwrap();
    }
    let listing = rig.list(".").await;
    assert_eq!(
        column(&listing, "name"),
        ["2026", "current", "dangling", "latest"]
    );
    assert_eq!(
        column(&listing, "kind"),
        ["folder", "folder", "link", "file"]
    );
    assert_eq!(rig.get("latest").await.unwrap(), b"data");
}

#[tokio::test]
async fn a_folder_that_the_server_could_not_open_is_not_an_empty_one() {
    let rig = rig("ftp", &["--unlistable"]).await;
    refused(rig.get(".").await, "failed to open directory");
    refused(rig.broker.catalog("files").await, "cannot list `.`");
    assert_eq!(rig.site.relay.accepted(), 1);
}

#[tokio::test]
async fn pasv_stands_in_for_epsv_and_the_host_in_its_reply_is_ignored() {
    let rig = rig("ftp", &["--without=EPSV", "--misdirect"]).await;
    rig.put("a", "x").await.unwrap();
    assert_eq!(rig.get("a").await.unwrap(), b"x");
    assert_eq!((rig.site.count("EPSV"), rig.site.count("PASV")), (1, 2));
}

#[tokio::test]
async fn without_mlst_and_size_files_are_carried_but_none_is_replaced_unseen() {
    let rig = rig("ftp", &["--without=MLST,MLSD,SIZE"]).await;
    rig.put("in/a", "old").await.unwrap();
    assert_eq!(column(&rig.list("in").await, "name"), ["a"]);
    let sparing = put("in/a", "new").meta("overwrite", "false");
    refused(rig.broker.put("files", sparing).await, "SIZE");
    assert_eq!(rig.get("in/a").await.unwrap(), b"old");
    assert_eq!(rig.files(), ["in/a"]);
}

#[tokio::test]
async fn without_mlst_a_file_that_is_replaced_still_keeps_its_mode() {
    let rig = rig("ftp", OLD).await;
    rig.write("in/a b", "old");
    rig.set_mode("in/a b", 0o600);
    rig.put("in/a b", "new").await.unwrap();
    assert_eq!((&*rig.read("in/a b"), rig.mode("in/a b")), ("new", 0o600));
}

#[tokio::test]
async fn without_chmod_a_private_file_is_not_replaced_by_a_public_one() {
    let rig = rig("ftp", &["--without=SITE CHMOD"]).await;
    rig.put("a", "first").await.unwrap();
    rig.put("a", "second").await.unwrap();
    rig.set_mode("a", 0o600);
    refused(rig.put("a", "third").await, "open to more users");
    assert_eq!((&*rig.read("a"), rig.files().len()), ("second", 1));
}

#[tokio::test]
async fn a_holder_finds_the_root_wherever_the_last_caller_has_listed() {
    let rig = rig("ftp", OLD).await;
    rig.write("theirs/a", "x");
    rig.list("theirs").await;
    let pool = rig.broker.pool::<crate::Type>("files").await.unwrap();
    let folder = pool.lease().await.unwrap().command("PWD").await.unwrap();
    assert!(folder.starts_with("257 \"/\""), "{folder}");
}
