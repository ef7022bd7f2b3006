//! ProFTPD and Pure-FTPd.

use std::fs;
use std::os::unix::fs::MetadataExt;

use tollgate::{Cause, ErrorKind, Resource};
use tollgate_test_support::Authority;
use tollgate_test_support::ftp_daemon::FtpDaemon;

use crate::files::{broker, fails, put, refused};

#[tokio::test]
async fn proftpd_takes_any_number_of_uploads_and_a_full_one_is_no_wrong_password() {
    let authority = Authority::new();
    let server = FtpDaemon::proftpd(&authority.server(&["127.0.0.1"]), "MaxClientsPerUser 1");
    let resource = |password: &str| {
        let (port, trust) = (server.port(), authority.certificate().display());
        Resource::new(format!(
            "ftpes://app:{password}@127.0.0.1:{port}?cacert={trust}"
        ))
        .max(1)
    };
    let first = broker(resource("right-word")).await.unwrap();
    let mut scope = first.scope();
    for name in ["a", "b", "c", "d", "e"] {
        scope.put("files", put(name, "old")).await.unwrap();
    }
    scope.commit().await.unwrap();
    for name in ["a", "b"] {
        first.put("files", put(name, name)).await.unwrap();
        let read = first.get("files", name).await.unwrap().bytes().await;
        assert_eq!(read.unwrap(), name.as_bytes());
    }
    assert_eq!(fs::read_dir(server.root()).unwrap().count(), 5);
    assert_eq!(server.root().join("e").metadata().unwrap().size(), 3);

    let ping = async |password| broker(resource(password)).await?.ping("files").await;
    let full = fails(
        ping("right-word").await,
        ErrorKind::Connection,
        "maximum number of clients",
    );
    assert_ne!(full.cause(), Some(Cause::Credentials));
    drop(first);
    let other = FtpDaemon::proftpd(&authority.server(&["127.0.0.1"]), "");
    let (port, trust) = (other.port(), authority.certificate().display());
    let wrong = Resource::new(format!("ftpes://app:wrong@127.0.0.1:{port}?cacert={trust}"));
    let ping = async { broker(wrong).await?.ping("files").await };
    fails(ping.await, ErrorKind::Authentication, "530");
}

#[tokio::test]
async fn a_listing_that_pure_ftpd_cuts_short_is_an_error() {
    let server = FtpDaemon::pure(10);
    let url = format!("ftp://app:right-word@127.0.0.1:{}", server.port());
    let broker = broker(Resource::new(url)).await.unwrap();
    let list = async || broker.get("files", ".").await?.records().await;
    for (names, is_whole) in [(0..5, true), (5..15, false)] {
        for name in names {
            broker
                .put("files", put(&name.to_string(), "x"))
                .await
                .unwrap();
        }
        match is_whole {
            true => assert_eq!(list().await.unwrap().len(), 5),
            false => drop(refused(
                list().await,
                "lists only a part of it (226 Output truncated",
            )),
        }
    }
}
