//! Refusals, cut links and cancelled requests.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tollgate::{Cause, ErrorKind, Outcome, Resource};
use tollgate_test_support::eventually;
use tollgate_test_support::tcp::Listener;

use crate::files::{broker, fails, noise, put, refused};
use crate::rig;

#[tokio::test]
async fn a_552_after_or_within_the_data_fails_the_put_with_that_reply() {
    let (after, within) = (["--quota=1000"], ["--quota=1000", "--hang-up"]);
    for (scheme, arguments, size) in [
        ("ftp", &after[..], 2000),
        ("ftpes", &after, 2000),
        ("ftp", &within, 16 << 20),
    ] {
        let rig = rig(scheme, arguments).await;
        rig.put("a", "old").await.unwrap();
        let error = refused(rig.put("a", vec![7; size]).await, "552 Quota exceeded");
        assert_eq!(error.code(), Some("552"));
        assert_eq!(error.cause(), Some(Cause::Exhausted));
        assert_eq!(rig.get("a").await.unwrap(), b"old");
        assert_eq!(rig.files(), ["a"]);
        assert_eq!(rig.site.relay.accepted(), 1);
    }
}

#[tokio::test]
async fn an_upload_that_the_server_takes_for_whole_but_is_not_fails_the_put() {
    let rig = rig("ftp", &["--keep=1000"]).await;
    rig.put("a", "old").await.unwrap();
    let cut = rig.put("a", vec![7; 2000]).await;
    fails(cut, ErrorKind::Connection, "only 1000 of 2000 bytes");
    assert_eq!(rig.get("a").await.unwrap(), b"old");
    eventually("the temporary file's removal", async || {
        rig.files() == ["a"]
    })
    .await;
}

#[tokio::test]
async fn a_file_that_ends_short_of_its_size_fails_the_get() {
    let rig = rig("ftp", &["--overstate"]).await;
    rig.write("a", "12345");
    fails(
        rig.get("a").await,
        ErrorKind::Connection,
        "after 5 of 50 bytes",
    );
}

#[tokio::test]
async fn a_line_break_in_a_name_sends_no_command() {
    let rig = rig("ftp", &[]).await;
    rig.write("a", "x");
    for name in ["b\r\nDELE a", "b\nDELE a", "b\rDELE a", "b\r\nDELE a\r\n/c"] {
        refused(rig.get(name).await, "line break");
        refused(rig.put(name, "x").await, "line break");
        refused(rig.broker.schema("files", name).await, "line break");
    }
    assert_eq!(rig.files(), ["a"]);
    assert_eq!(rig.site.count("STOR") + rig.site.count("RETR"), 0);
}

#[tokio::test]
async fn a_reply_lost_after_the_rename_is_an_unknown_outcome() {
    let rig = rig("ftp", &[]).await;
    rig.site.relay.cut_after("RNTO");
    let error = fails(
        rig.put("a", "new").await,
        ErrorKind::OutcomeUnknown,
        "write `a`",
    );
    assert!(!error.is_retry_safe());
    assert_eq!((rig.read("a").as_str(), rig.site.count("STOR")), ("new", 1));

    let mut scope = rig.broker.scope();
    scope.put("files", put("b", "new")).await.unwrap();
    rig.site.relay.cut_after("RNTO");
    let error = fails(scope.commit().await, ErrorKind::OutcomeUnknown, "write `b`");
    assert_eq!(error.outcomes(), [("files".into(), Outcome::Unknown)]);
}

#[tokio::test]
async fn a_cut_before_the_rename_keeps_the_old_file_and_says_so() {
    let rig = rig("ftp", &[]).await;
    rig.write("a", "old");
    rig.site.relay.cut_after("RNFR");
    let error = fails(
        rig.put("a", "new").await,
        ErrorKind::Connection,
        "cannot write `a`",
    );
    assert!(error.is_retry_safe());
    assert_eq!(rig.read("a"), "old");
    assert_eq!(rig.list(".").await.len(), 1);
}

#[tokio::test]
async fn a_cut_before_any_data_is_repeated_unseen() {
    let rig = rig("ftp", &[]).await;
    rig.site.relay.cut_after("EPSV");
    rig.put("a", "new").await.unwrap();
    rig.site.relay.cut_after("RETR");
    assert_eq!(rig.get("a").await.unwrap(), b"new");
    assert_eq!(rig.site.relay.accepted(), 3);
}

#[tokio::test]
async fn a_request_dropped_at_any_command_leaves_no_file_and_keeps_the_connection() {
    let rig = rig("ftp", &[]).await;
    let relay = &rig.site.relay;
    rig.write("a", noise(8 << 20));
    rig.write("b", "mine");
    for command in ["EPSV", "STOR", "RNFR", "MLST", "RETR", "MLSD"] {
        relay.hold_after(command);
        let work = async {
            match command {
                "MLST" | "RETR" => drop(rig.get("a").await),
                "MLSD" => drop(rig.list(".").await),
                _ => drop(rig.put("c", "x").await),
            }
        };
        tokio::select! {
            () = work => panic!("it ended without a reply to {command}"),
            () = relay.marker_seen() => relay.release(),
        }
        eventually("nothing is left", async || rig.files() == ["a", "b"]).await;
        assert_eq!(rig.get("b").await.unwrap(), b"mine", "{command}");
        assert_eq!(rig.files(), ["a", "b"]);
    }
    assert_eq!(relay.accepted(), 1);
}

#[tokio::test]
async fn a_full_disk_or_an_aborted_transfer_is_not_blamed_on_the_request() {
    let data = Listener::start(|mut peer, _| async move {
        tokio::io::copy(&mut peer, &mut tokio::io::sink()).await?;
        Ok(())
    })
    .await;
    let port = data.port();
    for (to_stor, kind, words) in [
        ("452 Full", ErrorKind::Connection, "has no room: 452"),
        ("150 Go\r\n450 Busy", ErrorKind::Connection, "failed: 450"),
        ("150 Go\r\n451 Fault", ErrorKind::Connection, "failed: 451"),
        ("450 No", ErrorKind::Request, "for now: 450"),
    ] {
        let server = Listener::start(move |mut peer, _| async move {
            let passive = format!("229 Passive (|||{port}|)");
            let mut reply = "220 Hello";
            loop {
                let mut line = format!("{reply}\r\n");
                peer.write_all(line.as_bytes()).await?;
                line.clear();
                peer.read_line(&mut line).await?;
                reply = match line.split_whitespace().next() {
                    None | Some("QUIT") => return Ok(()),
                    Some("USER") => "230 Welcome",
                    Some("PWD") => "257 \"/\"",
                    Some("EPSV") => passive.as_str(),
                    Some("STOR") => to_stor,
                    Some(_) => "200 Done",
                };
            }
        })
        .await;
        let url = format!("ftp://127.0.0.1:{}", server.port());
        let broker = broker(Resource::new(url)).await.unwrap();
        fails(broker.put("files", put("a", "x")).await, kind, words);
    }
}
