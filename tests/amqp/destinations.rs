//! A queue with a folder or an HTTP server in one scope.

use std::fs;

use tollgate_test_support::nginx::Nginx;

use crate::*;

const JOBS: [&str; 2] = [
    r#"{"id":9007199254740993}"#,
    r#"{"price":12345678901234567890.123456789}"#,
];

#[tokio::test]
async fn a_message_leaves_its_queue_only_when_its_file_is_in_place() {
    let (rig, folder) = (Rig::new().await, tempfile::tempdir().unwrap());
    let url = format!("file://{}", folder.path().display());
    rig.broker.add("out", Resource::new(url)).await.unwrap();
    rig.publish(&JOBS).await;
    let file = folder.path().join("job.json");
    for commits in [false, true] {
        let mut scope = rig.broker.scope();
        let job = scope.get("mq", rig.request()).await.unwrap();
        let request = Request::new("job.json").body(job);
        scope.put("out", request).await.unwrap();
        assert!(!file.exists());
        match commits {
            true => scope.commit().await.unwrap(),
            false => scope.rollback().await.unwrap(),
        }
    }
    assert_eq!(fs::read_to_string(file).unwrap(), JOBS[0]);
    assert_eq!(rig.left().await, JOBS[1..]);
}

#[tokio::test]
async fn a_batch_leaves_its_queue_only_when_the_http_server_has_taken_it() {
    let down = "location /down { return 503; }";
    let (rig, server) = (Rig::new().await, Nginx::builder().config(down).start());
    let site = Resource::new(server.url());
    rig.broker.add("site", site).await.unwrap();
    rig.publish(&JOBS).await;
    let pass_on = async |path: &'static str| {
        let mut scope = rig.broker.scope();
        let jobs = scope.get("mq", rig.request().batch(9)).await?;
        let request = Request::new(path).meta("method", "PUT").body(jobs);
        scope.put("site", request).await?;
        scope.commit().await
    };
    let error = pass_on("down").await.unwrap_err();
    assert_error(&error, ErrorKind::Overloaded, "503");
    rig.until_ready(2).await;

    pass_on("jobs.json").await.unwrap();
    let stored = fs::read_to_string(server.file("jobs.json")).unwrap();
    assert_eq!(stored, format!("[{}]", JOBS.join(",")));
    assert_eq!(rig.left().await, [""; 0]);
}
