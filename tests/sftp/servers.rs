//! Servers that allow less.

use std::fs::{self, Permissions};
use std::future::poll_fn;
use std::os::unix::fs::PermissionsExt;
use std::task::Poll;

use tollgate::adapter::ItemStatus;
use tollgate_test_support::sftp::SftpServer;

use crate::Site;
use crate::files::{Rig, broker, noise, put, refused};

async fn rig(options: &str) -> Rig {
    let site = Site::on(SftpServer::start_with(options));
    let broker = broker(site.resource().max(1)).await.unwrap();
    Rig { broker, site }
}

#[tokio::test]
async fn a_server_without_extensions_replaces_a_file_too() {
    let rig = rig("-P posix-rename,limits").await;
    rig.write("folder/a", "x");
    rig.put("a", "first").await.unwrap();
    let contents = noise(2_500_000);
    rig.put("a", contents.clone()).await.unwrap();
    assert!(rig.get("a").await.unwrap() == contents);
    refused(rig.put("folder", "x").await, "cannot write `folder`");
    assert_eq!(rig.files(), ["a", "folder/a"]);
}

#[tokio::test]
async fn without_extensions_a_put_cancelled_at_any_point_leaves_the_old_file_or_the_new() {
    let rig = rig("-P posix-rename").await;
    for polls in 1.. {
        rig.write("a", "old");
        let mut put = Box::pin(rig.put("a", "new"));
        let mut left = polls;
        let finished = poll_fn(|cx| {
            left -= 1;
            match put.as_mut().poll(cx) {
                Poll::Pending if left > 0 => Poll::Pending,
                outcome => Poll::Ready(outcome),
            }
        });
        let finished = finished.await;
        drop(put);
        let now = rig.get("a").await.unwrap();
        assert_eq!(rig.files(), ["a"], "after {polls} polls");
        if let Poll::Ready(outcome) = finished {
            outcome.unwrap();
            assert_eq!(now, b"new");
            break;
        }
        assert!(now == b"old" || now == b"new");
    }
}

#[tokio::test]
async fn a_refusal_at_any_step_of_a_put_keeps_the_old_file_and_leaves_nothing() {
    for options in ["-R", "-P write", "-P close"] {
        let rig = rig(options).await;
        rig.write("a", "old");
        for size in [10, 3 << 20] {
            refused(rig.put("a", noise(size)).await, "`a`: permission denied");
        }
        assert_eq!(rig.files(), ["a"], "{options}");
        assert_eq!(rig.get("a").await.unwrap(), b"old");
        assert_eq!(rig.site.server.log().matches("Accepted").count(), 1);
    }
}

#[tokio::test]
async fn a_server_with_one_key_exchange_and_one_cipher_takes_an_upload() {
    let settings = "KexAlgorithms ecdh-sha2-nistp256\nCiphers aes128-gcm@openssh.com";
    let site = Site::on(SftpServer::configured(settings, ""));
    let broker = broker(site.resource()).await.unwrap();
    broker.put("files", put("a", "x")).await.unwrap();
    assert_eq!(fs::read(site.root().join("a")).unwrap(), b"x");
}

#[tokio::test]
async fn a_server_that_forbids_renaming_takes_uploads_and_gets_no_temporary_file() {
    for options in ["-P rename", "-P rename,posix-rename,remove"] {
        let rig = rig(options).await;
        let contents = noise(3 << 20);
        rig.put("in/a", "old, and longer").await.unwrap();
        rig.put("in/a", "new").await.unwrap();
        let sparing = put("in/b", contents.clone()).meta("overwrite", "false");
        rig.broker.put("files", sparing).await.unwrap();
        let mut scope = rig.broker.scope();
        scope.put("files", put("in/a", "undone")).await.unwrap();
        scope.rollback().await.unwrap();
        assert_eq!(rig.files(), ["in/a", "in/b"], "{options}");
        assert_eq!(rig.read("in/a"), "new");
        assert!(rig.get("in/b").await.unwrap() == contents);
    }
}

#[tokio::test]
async fn a_temporary_file_that_cannot_be_removed_is_named() {
    let rig = rig("-P write,remove").await;
    let error = refused(rig.put("a", "x").await, "left behind");
    assert!(error.to_string().contains(&rig.files()[0]), "{error}");
}

#[tokio::test]
async fn a_read_that_is_refused_is_an_error_and_not_an_empty_file() {
    let rig = rig("-P read").await;
    rig.write("a", noise(1 << 20));
    let outcome = rig.get("a").await;
    assert_eq!(outcome.as_ref().unwrap_err().code(), Some("3"));
    refused(outcome, "cannot read `a`: permission denied");
    assert_eq!(rig.list(".").await.len(), 1);
}

#[tokio::test]
async fn what_the_login_may_not_read_is_denied_in_the_catalog() {
    let rig = Rig::start().await;
    for name in ["file", "folder/a", "open"] {
        rig.write(name, "x");
    }
    let set_mode = |name, mode| fs::set_permissions(rig.path(name), Permissions::from_mode(mode));
    set_mode("file", 0).and(set_mode("folder", 0)).unwrap();
    let items = rig.broker.catalog("files").await;
    let writing = rig.put("folder/b", "x").await;
    set_mode("folder", 0o700).unwrap();

    let statuses: Vec<_> = items.unwrap().iter().map(|item| item.status).collect();
    use ItemStatus::{Denied, Ok};
    assert_eq!(statuses, [Denied, Denied, Ok]);
    refused(writing, "cannot write `folder/b`: permission denied");
    refused(rig.get("file").await, "permission denied");
}

#[tokio::test]
async fn a_file_that_grows_or_shrinks_during_a_get_is_read_to_its_end() {
    let rig = Rig::start().await;
    let contents = noise(6 << 20);
    for size in [contents.len(), 3_500_000] {
        rig.write("a", &contents[..4 << 20]);
        let reply = rig.broker.get("files", "a").await.unwrap();
        let file = fs::File::options().write(true).open(rig.path("a")).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, &contents, 0).unwrap();
        file.set_len(size as u64).unwrap();
        assert!(reply.bytes().await.unwrap() == contents[..size], "{size}");
    }
}
