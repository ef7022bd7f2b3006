//! URLs, TLS, logins and leases.

use std::sync::Mutex;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tollgate::{ErrorKind, Resource, Result, Secret};
use tollgate_test_support::tcp::Listener;
use tollgate_test_support::{Authority, eventually};

use crate::files::{broker, column, fails, noise, put, refused};
use crate::{APP, Site, Type, rig};

async fn get(resource: Resource, path: &str) -> Result<Vec<u8>> {
    broker(resource)
        .await?
        .get("files", path)
        .await?
        .bytes()
        .await
}

#[tokio::test]
async fn every_scheme_carries_many_transfers_on_one_connection() {
    for scheme in ["ftp", "ftpes", "ftps"] {
        let rig = rig(scheme, &[]).await;
        // Puts in a row, since each must fetch the session ticket for the next.
        for size in [0, 1, 300_000, 2, 3] {
            rig.put(&size.to_string(), noise(size)).await.unwrap();
        }
        for size in [0, 1, 300_000, 2, 3] {
            assert!(
                rig.get(size.to_string()).await.unwrap() == noise(size),
                "{scheme}"
            );
        }
        assert_eq!(rig.list(".").await.len(), 5);
        assert_eq!(rig.site.relay.accepted(), 1, "{scheme}");
    }
}

#[tokio::test]
async fn no_login_goes_to_a_server_that_is_not_verified() {
    for scheme in ["ftpes", "ftps"] {
        let rig = rig(scheme, &[]).await;
        rig.write("a", "x");
        let url = |query: &str| {
            Resource::new(format!(
                "{scheme}://{APP}127.0.0.1:{}?{query}",
                rig.site.relay.port()
            ))
        };
        let stranger = Authority::new();
        let distrust = format!("cacert={}", stranger.certificate().display());
        fails(
            get(url(&distrust), "a").await,
            ErrorKind::Settings,
            "no trusted authority",
        );
        fails(get(url(""), "a").await, ErrorKind::Settings, "certificate");
        let misnamed = Resource::new(rig.site.url(APP, "").replace("127.0.0.1", "localhost"));
        fails(
            get(misnamed, "a").await,
            ErrorKind::Settings,
            "not valid for name",
        );
        assert_eq!(rig.site.count("USER"), 0);
        assert_eq!(get(url("insecure"), "a").await.unwrap(), b"x");
    }

    let plain = Site::new("ftp", &[]).await;
    let url = format!("ftpes://{APP}127.0.0.1:{}?insecure", plain.relay.port());
    fails(
        get(Resource::new(url), "a").await,
        ErrorKind::Settings,
        "refused TLS: 500",
    );
    assert_eq!(plain.count("USER"), 0);
}

#[tokio::test]
async fn without_a_user_the_login_is_anonymous() {
    let rig = rig("ftp", &[]).await;
    rig.write("a", "x");
    let guest = broker(Resource::new(rig.site.url("", ""))).await.unwrap();
    assert_eq!(
        guest
            .get("files", "a")
            .await
            .unwrap()
            .bytes()
            .await
            .unwrap(),
        b"x"
    );
    refused(
        guest.put("files", put("b", "y")).await,
        "550 Not enough privileges",
    );
}

#[tokio::test]
async fn the_resources_password_outranks_the_urls_and_is_never_logged() {
    struct Recorder(Mutex<String>);
    impl log::Log for Recorder {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            self.0.lock().unwrap().push_str(&record.args().to_string());
        }
        fn flush(&self) {}
    }
    static LOGGED: Recorder = Recorder(Mutex::new(String::new()));
    log::set_logger(&LOGGED).unwrap();
    log::set_max_level(log::LevelFilter::Trace);

    let rig = rig("ftp", &["--password=märker 1"]).await;
    rig.write("a", "x");
    let error = fails(
        rig.get("a").await,
        ErrorKind::Authentication,
        "refused the login: 530",
    );
    assert_eq!(error.code(), Some("530"));
    let with = |password| rig.site.resource().password(Secret::fixed(password));
    assert_eq!(get(with("märker 1"), "a").await.unwrap(), b"x");
    fails(
        get(with("märker 1\r\nDELE a"), "a").await,
        ErrorKind::Settings,
        "line break",
    );

    log::set_max_level(log::LevelFilter::Off);
    let logged = LOGGED.0.lock().unwrap().clone();
    assert!(logged.contains("PASS") && !logged.contains("märker"));
}

#[tokio::test]
async fn the_urls_path_is_the_root() {
    let rig = rig("ftp", &[]).await;
    rig.write("in \"1\"/2026/a", "inside");
    let at = |path| Resource::new(rig.site.url(APP, path));
    for path in [
        "/in%20%221%22/2026/",
        "//in%20%221%22/2026",
        "/%2Fin%20%221%22/2026",
    ] {
        assert_eq!(get(at(path), "a").await.unwrap(), b"inside", "{path}");
    }
    let inner = broker(at("/in%20%221%22")).await.unwrap();
    inner.put("files", put("b", "new")).await.unwrap();
    assert_eq!(column(&rig.list("in \"1\"").await, "name"), ["2026", "b"]);
    let error = fails(
        get(at("/gone"), "a").await,
        ErrorKind::Settings,
        "enter the URL's folder: 550",
    );
    assert_eq!(error.code(), Some("550"));
}

#[tokio::test]
async fn a_wrong_url_is_refused_with_its_cause() {
    for (url, cause) in [
        ("ftp://127.0.0.1/a%0D%0ADELE%20b", "line break"),
        ("ftp://127.0.0.1?cacert=a", "`cacert` is only for TLS"),
        ("ftpes://127.0.0.1?insecur", "did you mean `insecure`?"),
        (
            "ftp://127.0.0.1?overwrite=false",
            "a setting of the resource",
        ),
        ("ftp://127.0.0.1/a#b", "%23"),
    ] {
        fails(broker(Resource::new(url)).await, ErrorKind::Settings, cause);
    }
}

#[tokio::test]
async fn a_holders_command_is_one_line_and_its_effect_reaches_nobody_else() {
    let rig = rig("ftp", &[]).await;
    rig.write("a", "1\n2\n");
    let pool = rig.broker.pool::<Type>("files").await.unwrap();
    let mut lease = pool.lease().await.unwrap();
    assert_eq!(lease.root(), "/");
    refused(lease.command("NOOP\r\nDELE a").await, "line break");
    let error = refused(lease.command("MKD a").await, "550");
    assert_eq!(error.code(), Some("550"));
    assert!(lease.command("TYPE A").await.unwrap().starts_with("200"));
    drop(lease);
    assert_eq!(rig.get("a").await.unwrap(), b"1\n2\n");
}

#[tokio::test]
async fn on_connect_runs_commands_and_a_ping_touches_no_file() {
    let site = Site::new("ftp", &[]).await;
    let broker = broker(site.resource().on_connect(["SYST"])).await.unwrap();
    for _ in 0..2 {
        let checked = broker.check("files").await.unwrap();
        assert_eq!(checked.server_version.as_deref(), Some("pyftpdlib ready."));
    }
    broker.remove("files").await.unwrap();
    eventually("it is closed", async || site.relay.open() == 0).await;
    let mut commands = site.server.commands();
    commands.dedup();
    assert_eq!(
        commands,
        [
            "USER", "PASS", "FEAT", "OPTS", "TYPE", "PWD", "SYST", "NOOP", "QUIT"
        ]
    );
}

#[tokio::test]
async fn a_login_may_succeed_with_232_or_202() {
    for to_user in ["232 Known by the certificate", "331 Go on"] {
        let server = Listener::start(move |mut peer, _| async move {
            let mut reply = "220 Hello";
            loop {
                let mut line = format!("{reply}\r\n");
                peer.write_all(line.as_bytes()).await?;
                line.clear();
                peer.read_line(&mut line).await?;
                reply = match line.split_whitespace().next() {
                    None | Some("QUIT") => return Ok(()),
                    Some("USER") => to_user,
                    Some("PASS") => "202 None is needed",
                    Some("PWD") => "257 \"/\"",
                    Some(_) => "200 Done",
                };
            }
        })
        .await;
        let url = format!("ftp://{APP}127.0.0.1:{}", server.port());
        let broker = broker(Resource::new(url)).await.unwrap();
        broker.ping("files").await.unwrap();
    }
}
