//! A stderr that cannot be written.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use serde_json::json;
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::timeout;
use tollgate_test_support::{PATIENCE, eventually};

use crate::server::{ADMIN, Client, serve, tollgate};

/// A server whose stderr is a pipe, which has been read up to its address.
fn start(folder: &TempDir) -> (Child, Client, PipeReader) {
    let (reader, writer) = io::pipe().unwrap();
    let child = serve(folder, "-v").stderr(writer).spawn().unwrap();
    let mut lines = BufReader::new(&reader).lines().map(Result::unwrap);
    let address = lines.find_map(|line| Some(line.strip_prefix("listening on http://")?.into()));
    let (address, token) = (address.unwrap(), ADMIN.into());
    (child, Client { address, token }, reader)
}

#[tokio::test]
async fn a_server_whose_stderr_is_closed_or_unread_serves_on_counts_the_lines_and_stops() {
    for closed in [true, false] {
        let folder = TempDir::new().unwrap();
        let (mut child, admin, reader) = start(&folder);
        let _unread = (!closed).then_some(reader);
        // Each get opens and closes a connection, and so logs two lines.
        let name = "n".repeat(64);
        (admin.add(&name, "sqlite:a.db?mode=rwc", json!({"pooled": false}))).await;
        let route = format!("{name}/get");
        eventually("dropped lines", async || {
            for _ in 0..50 {
                admin.ask(&route, "select 1").await.is(200);
            }
            let metrics = admin.get("/metrics").await;
            let mut lines = metrics.text().lines();
            lines
                .find_map(|line| line.strip_prefix("tollgate_log_lines_dropped_total "))
                .unwrap()
                != "0"
        })
        .await;
        admin.add("later", "sqlite::memory:", json!({})).await;
        admin.get("/readyz").await.is(200);

        let mut kill = Command::new("sh");
        kill.args(["-c", r#"kill "$0""#, &child.id().unwrap().to_string()]);
        assert!(kill.status().await.unwrap().success());
        let status = timeout(PATIENCE, child.wait()).await.unwrap().unwrap();
        assert_eq!(status.code(), Some(0));
    }
}

#[tokio::test]
async fn a_command_does_its_work_and_keeps_its_status_whatever_its_stderr_is() {
    let (mut full, _unread) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(&[0; 512]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    let stderr = |kind| -> Stdio {
        match kind {
            "closed" => io::pipe().unwrap().1.into(),
            "unread" => OwnedFd::from(full.try_clone().unwrap()).into(),
            _ => File::open("/dev/null").unwrap().into(),
        }
    };
    let folder = TempDir::new().unwrap();
    for kind in ["closed", "unread", "not for writing"] {
        for (what, status, printed) in [("select 1 as a", 0, "{\"a\":1}\n"), ("wrong", 1, "")] {
            let mut get = tollgate(&folder, ["get", "-v", "sqlite::memory:", what]);
            let child = get.stderr(stderr(kind)).stdout(Stdio::piped()).spawn();
            let output = timeout(PATIENCE, child.unwrap().wait_with_output()).await;
            let output = output.unwrap().unwrap();
            assert_eq!(output.status.code(), Some(status), "{kind}");
            assert_eq!(output.stdout, printed.as_bytes(), "{kind}");
        }
    }
}
