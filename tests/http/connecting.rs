//! URLs, credentials, TLS and pings.

use std::sync::atomic::{AtomicUsize, Ordering};

use tollgate::http::Http;
use tollgate::{Broker, ErrorKind, Resource, Secret};
use tollgate_test_support::Authority;
use tollgate_test_support::nginx::Nginx;

use crate::{Site, refused, store};

#[tokio::test]
async fn a_wrong_url_or_setting_names_its_cause_and_shows_no_secret() {
    let broker = Broker::builder().adapter(Http::default());
    let broker = broker.start().await.unwrap();
    let host = "127.0.0.1:1";
    for (url, headers, words) in [
        (format!("http:{host}"), "", "must begin `http://`"),
        (format!("http:///{host}"), "", "must begin `http://`"),
        (format!("http://{host}\\marker"), "", "raw `#`"),
        (format!("http://{host}/#marker"), "", "raw `#`"),
        ("http://a:marker@127.0.0.1:99999".into(), "", "port"),
        (
            format!("https://{host}?cacrt=marker"),
            "",
            "did you mean `cacert`?",
        ),
        (
            format!("http://{host}?marker=marker"),
            "",
            "a query for the server",
        ),
        (format!("http://{host}?cacert=a"), "", "only for TLS"),
        (format!("https://{host}?key=marker"), "", "no `cert`"),
        (
            format!("http://{host}?auth=marker"),
            "",
            "one of basic, bearer",
        ),
        (
            format!("http://marker@{host}?auth=bearer"),
            "",
            "a token has no user",
        ),
        (
            format!("http://:marker%0A@{host}?auth=bearer"),
            "",
            "line break",
        ),
        (
            format!("http://a%3Ab:marker@{host}"),
            "",
            "no `:` in the user",
        ),
        (
            format!("http://{host}?auth_header=Host"),
            "",
            "cannot be set",
        ),
        (format!("http://{host}/a?ping=../b"), "", "`ping`: the path"),
        (format!("http://{host}?max_reply=0"), "", "from 1 to"),
        (format!("http://{host}?ping=a&ping=b"), "", "twice"),
        (
            format!("http://{host}"),
            "A: 1\nmarker",
            "line 2 of `headers`",
        ),
        (format!("http://{host}"), "Host: marker", "cannot be set"),
        (format!("http://{host}"), "A: 1\na: marker", "twice"),
    ] {
        let resource = Resource::new(url).option("headers", headers);
        let error = refused(
            broker.add("site", resource).await,
            ErrorKind::Settings,
            words,
        );
        assert!(!format!("{error:?}").contains("marker"), "{error}");
    }
}

#[tokio::test]
async fn the_password_goes_as_the_url_says() {
    let echo = "location / { return 200 '$http_authorization|$http_x_key'; }";
    let server = Nginx::builder().config(echo).start();
    for (user, query, password, sent) in [
        ("", "", None, "|"),
        ("app:p%40ss@", "", None, "Basic YXBwOnBAc3M=|"),
        ("app@", "", None, "Basic YXBwOg==|"),
        ("app:old@", "", Some("p@ss"), "Basic YXBwOnBAc3M=|"),
        ("", "", Some("token"), "Bearer token|"),
        (":token@", "?auth=bearer", None, "Bearer token|"),
        ("", "?auth_header=X-Key", Some("token"), "|token"),
    ] {
        let mut resource =
            Resource::new(format!("http://{user}127.0.0.1:{}{query}", server.port()));
        if let Some(password) = password {
            resource = resource.password(Secret::fixed(password));
        }
        assert_eq!(Site::of(resource).await.text("").await, sent);
    }
}

#[tokio::test]
async fn a_check_names_the_server_and_finds_a_wrong_or_missing_password() {
    let server = Nginx::builder().user("app", "right").start();
    let check = async |user: &str| {
        let site = Site::at(format!("http://{user}127.0.0.1:{}", server.port())).await;
        site.broker.check("site").await
    };
    let version = check("app:right@").await.unwrap().server_version;
    assert!(version.unwrap().starts_with("nginx/"));
    assert_eq!(server.requests(), ["HEAD / HTTP/1.1"]);
    refused(check("app:wrong@").await, ErrorKind::Authentication, "401");
    refused(
        check("").await,
        ErrorKind::Authentication,
        "check the password",
    );
}

#[tokio::test]
async fn a_ping_path_must_exist_and_the_base_path_need_not() {
    let down = "location /down { return 503; }";
    let server = Nginx::builder().config(down).start();
    let ping = async |tail: &str| Site::at(server.url() + tail).await.pool.ready().await;
    ping("/none").await.unwrap();
    refused(ping("/down").await, ErrorKind::Connection, "503");
    refused(ping("?ping=/health").await, ErrorKind::Connection, "404");
    server.write("health", "");
    ping("?ping=/health").await.unwrap();
}

#[tokio::test]
async fn a_refused_password_is_read_again() {
    let server = Nginx::builder().user("app", "word-1").start();
    server.write("file", "hello");
    let reads = AtomicUsize::new(0);
    let secret = Secret::from_fn(move || {
        std::future::ready(Ok(format!(
            "word-{}",
            reads.fetch_add(1, Ordering::Relaxed)
        )))
    });
    let resource = Resource::new(format!("http://app@127.0.0.1:{}", server.port()));
    let site = Site::of(resource.password(secret)).await;
    refused(site.get("file").await, ErrorKind::Authentication, "401");
    assert_eq!(site.text("file").await, "hello");
}

#[tokio::test]
async fn through_a_tunnel_the_certificate_and_the_host_header_are_those_of_the_url() {
    let authority = Authority::new();
    let server = Nginx::builder().tls(&authority, &authority.server(&["shop.test"]));
    let echo = "location / { return 200 '$ssl_server_name $http_host'; }";
    let server = server.config(echo).start();
    let (port, ca) = (server.tls_port(), authority.certificate().display());
    let url = format!("https://shop.test:8443?cacert={ca}&connect_to=127.0.0.1:{port}");
    assert_eq!(
        Site::at(url).await.text("").await,
        "shop.test shop.test:8443"
    );
}

#[tokio::test]
async fn tls_is_verified_by_default() {
    let authority = Authority::new();
    let identity = authority.server(&["127.0.0.1"]);
    let config = "ssl_protocols TLSv1.2 TLSv1.3; ssl_verify_client optional;
        location /who { return 200 $ssl_client_s_dn; }";
    let server = Nginx::builder()
        .tls(&authority, &identity)
        .config(config)
        .start();
    let (port, ca) = (server.tls_port(), authority.certificate().display());

    let site = Site::at(format!("https://127.0.0.1:{port}?cacert={ca}")).await;
    let large = "x".repeat(2_000_000);
    site.put(store("file").body(&large[..])).await.unwrap();
    assert!(site.text("file").await == large);
    site.assert_connection_kept().await;

    let client = authority.client("app");
    let (cert, key) = (client.certificate.display(), client.key.display());
    let url = format!("https://127.0.0.1:{port}?insecure=true&cert={cert}&key={key}");
    assert_eq!(Site::at(url).await.text("who").await, "CN=app");

    let ready = async |url: String| Site::at(url).await.pool.ready().await;
    let untrusted = ready(format!("https://127.0.0.1:{port}")).await;
    refused(untrusted, ErrorKind::Settings, "certificate");
    let misnamed = ready(format!("https://localhost:{port}?cacert={ca}")).await;
    refused(misnamed, ErrorKind::Settings, "not valid for name");
    let plain = ready(format!("https://127.0.0.1:{}?cacert={ca}", server.port())).await;
    refused(plain, ErrorKind::Connection, "does this port speak TLS?");
}
