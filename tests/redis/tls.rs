//! TLS, against an authority that each test makes.

use std::fs;

use tollgate::{ErrorKind, Request, Resource};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{Authority, PATIENCE, eventually};

use crate::{Cache, assert_error, failed_connect, shown};

fn server(authority: &Authority, name: &str, config: &str) -> RedisServer {
    let server = RedisServer::builder().tls(authority, &authority.server(&[name]));
    server.config(config).start()
}

fn url(server: &RedisServer, options: &str) -> String {
    format!("rediss://127.0.0.1:{}?{options}", server.tls_port())
}

fn trusting(authority: &Authority) -> String {
    format!("cacert={}", authority.certificate().display())
}

async fn assert_serves(url: String) {
    assert_eq!(Cache::single(url).await.text("PING").await, "PONG");
}

#[tokio::test]
async fn a_verified_connection_carries_large_values_and_is_reused() {
    let authority = Authority::new();
    for version in ["TLSv1.2", "TLSv1.3"] {
        let server = server(&authority, "127.0.0.1", &format!("tls-protocols {version}"));
        let cache = Cache::single(url(&server, &trusting(&authority))).await;
        let value = "0123456789".repeat(500_000);
        cache.put(Request::new("SET k").body(value.clone())).await;
        assert!(cache.text("GET k").await == value);
        cache.put("CLIENT SETNAME dirty").await;
        assert_eq!(cache.text("ECHO k").await, "k");
        assert_eq!(cache.pool.stats().opened, 1);
        cache.broker.shutdown(PATIENCE).await.unwrap();
        assert_eq!(server.clients(), [""; 0]);
    }
}

#[tokio::test]
async fn an_untrusted_certificate_is_refused_unless_the_url_says_insecure() {
    let server = server(&Authority::new(), "127.0.0.1", "");
    let stranger = Authority::new();
    let unnamed = format!("{}&ssl_check_hostname=false", trusting(&stranger));
    for options in [trusting(&stranger), unnamed] {
        let error = failed_connect(url(&server, &options)).await;
        assert_error(&error, ErrorKind::Settings, "no trusted authority");
    }
    let error = failed_connect(url(&server, "")).await;
    assert_error(&error, ErrorKind::Settings, "CA file");
    assert_serves(url(&server, "insecure=true")).await;
}

#[tokio::test]
async fn the_certificate_must_be_for_the_host_or_for_sni() {
    let authority = Authority::new();
    let server = server(&authority, "cache.test", "");
    let url = |more| url(&server, &format!("{}{more}", trusting(&authority)));
    for more in ["", "&sni=other.test"] {
        let error = failed_connect(url(more)).await;
        assert_error(&error, ErrorKind::Settings, "not valid for name");
    }
    assert_serves(url("&sni=cache.test")).await;
    assert_serves(url("&ssl_check_hostname=false")).await;
}

#[tokio::test]
async fn a_server_that_wants_a_client_certificate_gets_one_or_says_so() {
    let authority = Authority::new();
    let server = server(&authority, "127.0.0.1", "tls-auth-clients yes");
    let stranger = Authority::new();
    let with = |issuer: &Authority| {
        let identity = issuer.client("app");
        let (cert, key) = (identity.certificate.display(), identity.key.display());
        url(
            &server,
            &format!("{}&cert={cert}&key={key}", trusting(&authority)),
        )
    };
    assert_serves(with(&authority)).await;
    for url in [url(&server, &trusting(&authority)), with(&stranger)] {
        let error = failed_connect(url).await;
        assert_error(&error, ErrorKind::Authentication, "client certificate");
    }
}

#[tokio::test]
async fn files_are_read_at_each_connect_and_a_bad_one_is_named() {
    let authority = Authority::new();
    let server = server(&authority, "127.0.0.1", "tls-auth-clients yes");
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("client.pem");
    let options = format!("{}&cert={}", trusting(&authority), file.display());
    let (ours, other) = (authority.client("app"), authority.client("other"));
    let [certificate, key, other_key] =
        [ours.certificate, ours.key, other.key].map(|path| fs::read_to_string(path).unwrap());

    let cache = Cache::single(url(&server, &options)).await;
    let error = cache.pool.ready().await.unwrap_err();
    assert_error(&error, ErrorKind::Settings, "client.pem: No such file");
    for (text, cause) in [
        (key.clone(), "no PEM certificate"),
        (certificate.clone(), "no unencrypted PEM private key"),
        (
            certificate.clone() + &other_key,
            "with the client certificate",
        ),
        (certificate.clone() + &key[..100], "malformed"),
    ] {
        fs::write(&file, text).unwrap();
        let error = failed_connect(url(&server, &options)).await;
        assert_error(&error, ErrorKind::Settings, cause);
        assert!(!shown(&error).contains(&key[30..60]));
    }
    fs::write(&file, (key + &certificate).replace('\n', "\r\n")).unwrap();
    eventually("it connects", async || cache.pool.ready().await.is_ok()).await;
}

#[tokio::test]
async fn a_plain_url_for_a_tls_port_gets_a_hint() {
    let server = server(&Authority::new(), "127.0.0.1", "");
    let error = failed_connect(format!("redis://127.0.0.1:{}", server.tls_port())).await;
    assert_error(&error, ErrorKind::Connection, "`rediss://`");
}

#[tokio::test]
async fn a_close_while_idle_is_seen_through_tls_without_a_ping() {
    let authority = Authority::new();
    let server = server(&authority, "127.0.0.1", "");
    let resource = Resource::new(url(&server, &trusting(&authority)));
    let cache = Cache::new(resource.max(1).ping_after(None)).await;
    let id = cache.id().await;
    server.cli(&["CLIENT", "KILL", "ID", &id.to_string()]);
    eventually("it is replaced", async || {
        drop(cache.pool.lease().await.unwrap());
        cache.pool.stats().opened == 2
    })
    .await;
    assert_eq!(cache.pool.stats().closed["broken"], 1);
}
