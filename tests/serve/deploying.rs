//! Logs, secrets, tokens, certificates and readiness, as a deployment needs them.

use std::fs;
use std::net::TcpListener;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::UnixDatagram;
use tokio::time::timeout;
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{Authority, PATIENCE, eventually};

use crate::server::{Server, serve, tollgate};

#[tokio::test]
async fn systemd_is_told_once_it_listens_and_every_line_of_its_log_is_json() {
    let folder = TempDir::new().unwrap();
    let (socket, log) = (folder.path().join("notify"), folder.path().join("log"));
    let (systemd, mut news) = (UnixDatagram::bind(&socket).unwrap(), [0; 64]);
    fs::write(
        folder.path().join("tollgate.toml"),
        "[resources.db]\nurl = 'sqlite:missing/a.db'",
    )
    .unwrap();
    let mut command = serve(&folder, "--log-format json");
    let _child = command
        .env("NOTIFY_SOCKET", &socket)
        .stderr(fs::File::create(&log).unwrap())
        .spawn()
        .unwrap();
    let length = timeout(PATIENCE, systemd.recv(&mut news))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(news[..length].trim_ascii(), b"READY=1");
    let text = || fs::read_to_string(&log).unwrap();
    eventually("the lines", async || {
        text().contains("listening on") && text().contains("not started")
    })
    .await;
    let lines = Vec::from_iter(
        text()
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert!(lines.iter().all(|line| {
        ["timestamp", "level", "message"]
            .iter()
            .all(|key| line[key].is_string())
    }));
    assert!(
        lines
            .iter()
            .any(|line| line["pool"] == "db" && line["level"] == "WARN"),
        "{lines:?}"
    );
}

#[tokio::test]
async fn each_variable_with_a_secret_can_be_a_file() {
    let (redis, folder) = (RedisServer::start(), TempDir::new().unwrap());
    redis.cli(&["acl", "setuser", "ann", "on", ">s3cret", "+@all", "~*"]);
    let url = redis.url().replace("//", "//ann:@");
    for (name, text) in [
        (
            "tollgate.toml",
            "[resources.db]\nurl_env = 'URL'\npassword_env = 'WORD'",
        ),
        ("url", &url),
        ("word", "s3cret\n"),
        ("token", "from-a-file\n"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = serve(&folder, "");
    command.env_remove("TOLLGATE_ADMIN_TOKEN");
    command.envs([
        ("URL_FILE", "url"),
        ("WORD_FILE", "word"),
        ("TOLLGATE_ADMIN_TOKEN_FILE", "token"),
    ]);
    let server = Server::run(command, folder).await;
    let mut client = tollgate(
        &server.folder,
        [
            "resource",
            "get",
            "db",
            "acl whoami",
            "--server",
            &server.address,
        ],
    );
    let ended = client
        .env("TOLLGATE_TOKEN_FILE", "token")
        .output()
        .await
        .unwrap();
    assert_eq!(ended.stdout, b"ann", "{ended:?}");
}

#[tokio::test]
async fn a_token_expires_also_across_a_restart() {
    let server = Server::start("").await;
    let create = async |time| {
        server
            .admin()
            .post("/v1/tokens", json!({"user": "ann", "expires_in": time}))
            .await
    };
    create("soon")
        .await
        .fails(400, "request", "`expires_in` must be a duration");
    let (brief, lasting) = (create("300ms").await.is(201), create("90d").await.is(201));
    let status = async |server: &Server, token: &Value| {
        server
            .client(token["token"].as_str().unwrap())
            .get("/v1/me")
            .await
            .status
    };
    eventually("its end", async || status(&server, &brief).await == 401).await;
    server.signal("TERM").await;
    let folder = server.end().await.1;
    let server = Server::run(serve(&folder, ""), folder).await;
    assert_eq!(
        [
            status(&server, &brief).await,
            status(&server, &lasting).await
        ],
        [401, 200]
    );
    let tokens = server.admin().get("/v1/tokens").await.is(200)["tokens"].take();
    assert_eq!(
        json!([tokens[0]["expires"], tokens[1]["expires"], tokens[2]]),
        json!([null, lasting["expires"], null])
    );
}

#[tokio::test]
async fn sighup_takes_a_new_certificate_and_keeps_the_old_if_that_is_faulty() {
    let (folder, [old, new]) = (TempDir::new().unwrap(), [(); 2].map(|()| Authority::new()));
    let install = |folder: &TempDir, authority: &Authority| {
        let identity = authority.server(&["127.0.0.1"]);
        fs::copy(&identity.certificate, folder.path().join("cert")).unwrap();
        fs::copy(&identity.key, folder.path().join("key")).unwrap();
    };
    install(&folder, &old);
    let server = Server::run(serve(&folder, "--tls-cert cert --tls-key key"), folder).await;
    let trusts = async |authority: &Authority| {
        let url = format!(
            "https://{}?cacert={}",
            server.address,
            authority.certificate().display()
        );
        tollgate(&server.folder, ["token", "list", "--server", &url])
            .output()
            .await
            .unwrap()
            .status
            .success()
    };
    fs::write(server.path("key"), "half written").unwrap();
    server.signal("HUP").await;
    server
        .logged("error: reloading: cannot use key for TLS")
        .await;
    assert!(trusts(&old).await);
    install(&server.folder, &new);
    server.signal("HUP").await;
    server.logged("reloaded").await;
    assert_eq!([trusts(&old).await, trusts(&new).await], [false, true]);
}

#[tokio::test]
async fn metrics_need_a_token_from_another_machine_unless_they_are_public() {
    for (flags, expected) in [("", 401), ("--metrics-public", 200)] {
        let server = Server::start(flags).await;
        let through_proxy = async |token: &str| {
            let request = http::Request::get("/metrics").header("x-forwarded-for", "192.0.2.1");
            server
                .client(token)
                .try_send(request, "".into())
                .await
                .unwrap()
                .status
        };
        assert_eq!(
            [
                through_proxy("").await,
                through_proxy(crate::server::ADMIN).await
            ],
            [expected, 200]
        );
        server.client("").get("/metrics").await.is(200);
    }
}

#[tokio::test]
async fn an_offline_check_finds_faults_and_connects_to_nothing() {
    let (listener, folder) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        TempDir::new().unwrap(),
    );
    let address = listener.local_addr().unwrap();
    let mut settings = format!("[resources.db]\nurl = 'postgres://app@{address}/shop'\nmin = 2\n");
    if cfg!(feature = "fleet") {
        settings = format!(
            "[fleet]\netcd = 'http://{address}'\nname = 'a'\n[budgets.b]\nmax = 9\nfloor = 3\nshared = true\n{settings}budget = 'b'\n"
        );
    }
    for (more, status, printed) in [
        ("", 0, r#"{"name":"db","valid":true}"#),
        ("max = 1", 2, "`min`"),
    ] {
        fs::write(folder.path().join("tollgate.toml"), settings.clone() + more).unwrap();
        let ended = tollgate(&folder, ["check", "--offline"])
            .output()
            .await
            .unwrap();
        let text = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
        assert!(
            ended.status.code() == Some(status) && text.contains(printed),
            "{text}"
        );
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(
        listener.accept().unwrap_err().kind(),
        std::io::ErrorKind::WouldBlock
    );
}
