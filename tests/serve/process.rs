//! Starting, signals, TLS and where the metrics are.

use std::fs;

use serde_json::json;
use tempfile::TempDir;
use tollgate_test_support::{Authority, eventually};

use crate::scopes::with_a_row;
use crate::server::{ADMIN, Server, serve, tollgate};

#[tokio::test]
async fn the_first_token_is_printed_once_and_what_was_confirmed_survives_a_kill() {
    let start = async |folder| {
        let mut command = serve(&folder, "");
        command.env_remove("TOLLGATE_ADMIN_TOKEN");
        Server::run(command, folder).await
    };
    let mut server = start(TempDir::new().unwrap()).await;
    let token = server.logged("admin token, shown only this once: ").await;
    assert!(server.path(".config/tollgate/key").exists());
    let mut confirmed = Vec::new();
    for round in 0..3 {
        let admin = server.client(&token);
        let (told, mut heard) = tokio::sync::mpsc::unbounded_channel();
        let writer = tokio::spawn(async move {
            for nth in 0.. {
                let name = format!("r{round}-{nth}");
                let body = json!({"name": name, "url": "sqlite::memory:", "enabled": nth % 2 == 0});
                let request = http::Request::post("/v1/resources");
                let Some(answer) = admin.try_send(request, body.to_string().into()).await else {
                    break;
                };
                told.send(answer.is(201)).unwrap();
            }
        });
        eventually("some changes", async || heard.len() >= 4).await;
        server.signal("KILL").await;
        writer.await.unwrap();
        heard.recv_many(&mut confirmed, usize::MAX).await;
        server = start(server.end().await.1).await;
    }
    assert!(!server.log().contains("admin token"));
    assert!(
        !String::from_utf8_lossy(&fs::read(server.path("tollgate-data/registry.db")).unwrap())
            .contains(&token)
    );
    for resource in confirmed {
        let answer = server
            .client(&token)
            .ask(
                &format!("{}/get", resource["name"].as_str().unwrap()),
                "select 1",
            )
            .await;
        answer.is(if resource["enabled"] == true {
            200
        } else {
            409
        });
    }
}

#[tokio::test]
async fn a_new_token_in_the_variable_replaces_the_old_and_a_revoked_one_stays_revoked() {
    let restart = async |server: Server, token| {
        server.signal("TERM").await;
        let (status, folder) = server.end().await;
        assert_eq!(status, Some(0));
        let mut command = serve(&folder, "");
        command.env("TOLLGATE_ADMIN_TOKEN", token);
        Server::run(command, folder).await
    };
    let server = restart(Server::start("").await, "second").await;
    server
        .client(ADMIN)
        .get("/v1/me")
        .await
        .fails(401, "unauthenticated", "revoked");
    let server = restart(server, ADMIN).await;
    server.client(ADMIN).get("/v1/me").await.is(401);
    server.client("second").get("/v1/tokens").await.is(200);
}

#[tokio::test]
async fn sighup_reads_the_settings_again_and_a_bad_file_changes_nothing() {
    let folder = TempDir::new().unwrap();
    let write = |folder: &TempDir, max| {
        fs::write(
            folder.path().join("tollgate.toml"),
            format!("[resources.db]\nurl = 'sqlite::memory:'\nmax = {max}"),
        )
        .unwrap();
    };
    write(&folder, "2");
    let server = Server::run(serve(&folder, ""), folder).await;
    let admin = server.admin();
    admin.ask("db/get", "select 1").await.is(200);
    admin
        .change("db", json!({"max": 9}))
        .await
        .fails(409, "conflict", "settings file");
    for (max, said, failed, expected) in [
        ("many", "error: reloading: tollgate.toml, line 3", 1, 2),
        ("3", "reloaded", 0, 3),
    ] {
        write(&server.folder, max);
        server.signal("HUP").await;
        server.logged(said).await;
        assert_eq!(admin.pool().await["max"], expected);
        assert!(
            admin
                .get("/metrics")
                .await
                .text()
                .contains(&format!("tollgate_reload_failed {failed}"))
        );
    }
}

#[tokio::test]
async fn sigterm_refuses_new_work_and_lets_a_scope_finish_until_the_deadline() {
    for (flags, commits) in [("", true), ("--drain-timeout 100ms", false)] {
        let server = Server::start(flags).await;
        let admin = server.admin();
        admin.add("db", "sqlite:a.db?mode=rwc", json!({})).await;
        admin.ask("db/put", "create table t (a)").await.is(200);
        let path = with_a_row(&admin, json!({})).await;
        server.signal("TERM").await;
        if commits {
            eventually("the drain", async || {
                admin.get("/readyz").await.status == 503
            })
            .await;
            admin.get("/healthz").await.is(200);
            admin
                .ask("db/get", "select 1")
                .await
                .fails(503, "stopped", "shutting down");
            admin
                .post(&format!("{path}/commit"), json!({}))
                .await
                .is(204);
        }
        let (status, folder) = server.end().await;
        assert_eq!(status, Some(i32::from(!commits)));
        let rows = tollgate(&folder, ["get", "sqlite:a.db", "select * from t"])
            .output()
            .await
            .unwrap();
        assert_eq!(rows.stdout, if commits { &b"{\"a\":1}\n"[..] } else { b"" });
    }
}

#[tokio::test]
async fn metrics_can_need_a_token_and_have_their_own_address() {
    let server = Server::start("--metrics-token --metrics-listen 127.0.0.1:0").await;
    server.admin().add("db", "sqlite::memory:", json!({})).await;
    server.admin().get("/metrics").await.is(404);
    let mut scraper = server.user("prometheus").await;
    scraper.address = server
        .logged("metrics at http://")
        .await
        .replace("/metrics", "");
    let text = scraper.get("/metrics").await.text().to_owned();
    assert!(
        text.contains(r#"tollgate_resources{state="enabled"} 1"#) && text.contains(r#"pool="db""#),
        "{text}"
    );
    scraper.get("/v1/me").await.is(404);
    scraper.token.clear();
    scraper.get("/metrics").await.is(401);
}

#[tokio::test]
async fn it_serves_tls_and_a_wrong_flag_leaves_no_store() {
    let authority = Authority::new();
    let identity = authority.server(&["127.0.0.1"]);
    let (certificate, key) = (identity.certificate.display(), identity.key.display());
    let server = Server::start(&format!("--tls-cert {certificate} --tls-key {key}")).await;
    let url = format!(
        "https://{}?cacert={}",
        server.address,
        authority.certificate().display()
    );
    let listed = tollgate(&server.folder, ["token", "list", "--server", &url])
        .output()
        .await
        .unwrap();
    assert!(
        String::from_utf8_lossy(&listed.stdout).contains(r#""role":"admin""#),
        "{listed:?}"
    );

    let folder = TempDir::new().unwrap();
    for (flags, words) in [
        (
            format!("--metrics-listen {}", server.address),
            "cannot listen on",
        ),
        (format!("--tls-cert {key} --tls-key {key}"), "for TLS"),
        ("--allow-host *".into(), "write db.internal"),
    ] {
        let ended = serve(&folder, &flags).output().await.unwrap();
        assert!(
            String::from_utf8_lossy(&ended.stderr).contains(words),
            "{ended:?}"
        );
        assert_eq!(
            (ended.status.code(), fs::read_dir(&folder).unwrap().count()),
            (Some(2), 0)
        );
    }
}
