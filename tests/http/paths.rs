//! What a caller's text can and cannot do to a request's head.

use tollgate::{ErrorKind, Request, Resource, Value};
use tollgate_test_support::nginx::Nginx;

use crate::{Site, refused};

fn echoing(what: &str) -> Nginx {
    let config = format!("location / {{ return 200 \"{what}\"; }}");
    Nginx::builder().config(&config).start()
}

#[tokio::test]
async fn a_path_is_under_the_base_path() {
    let server = echoing("$request_uri");
    for (base, path, target) in [
        ("", "", "/"),
        ("", "items", "/items"),
        ("/api", "", "/api"),
        ("/api/", "", "/api/"),
        ("/api", "/", "/api/"),
        ("/api", "?page=2", "/api?page=2"),
        ("/api", "items", "/api/items"),
        (
            "/api/",
            "/items?next=../http://x",
            "/api/items?next=../http://x",
        ),
        ("/api", "@other/a:b", "/api/@other/a:b"),
        ("/api", "..a/b../.c", "/api/..a/b../.c"),
        (
            "/my api",
            "né 100%/a%20b",
            "/my%20api/n%C3%A9%20100%25/a%20b",
        ),
    ] {
        let site = Site::at(server.url() + base).await;
        assert_eq!(site.text(path).await, target);
    }
}

#[tokio::test]
async fn a_path_cannot_name_a_host_or_leave_the_base_path() {
    let server = echoing("$request_uri");
    let site = Site::at(server.url() + "/api").await;
    let own = server.url() + "/secret";
    for (path, words) in [
        (&own[..], "names a host"),
        (&own["http:".len()..], "names a host"),
        ("..", "`..`"),
        ("/a/../../secret", "`..`"),
        ("%2e%2E/secret", "`..`"),
        (".%2e%2fsecret", "`..`"),
        ("..%5csecret", "`..`"),
        ("..;x/secret", "`..`"),
        ("..%20/secret", "`..`"),
        ("..?x", "`..`"),
        ("..\\secret", "backslash"),
        ("a HTTP/1.1\r\nX: y", "line break"),
        ("a#b", "%23"),
        (&"é".repeat(6000), "32 KiB"),
    ] {
        refused(site.get(path).await, ErrorKind::Request, words);
        refused(site.put(path).await, ErrorKind::Request, words);
    }
    assert_eq!(server.requests(), [""; 0]);
    site.assert_connection_kept().await;
}

#[tokio::test]
async fn arguments_stay_data() {
    let server = echoing("$request_uri");
    let site = Site::at(server.url() + "/api").await;
    let request = Request::new("items/{}/%{}?q={}&none={}&raw={}");
    let request = request.arg("a/b?c#d {}").arg(41).arg("x&y=+\r\né").arg("");
    assert_eq!(
        site.text(request.arg(vec![0xff_u8])).await,
        "/api/items/a%2Fb%3Fc%23d%20%7B%7D/%2541?q=x%26y%3D%2B%0D%0A%C3%A9&none=&raw=%FF"
    );
    for (path, arguments, words) in [
        ("items/{}", vec![Value::from("..")], "`..`"),
        ("items/{}", vec![".".into()], "`..`"),
        ("items/{}", vec!["../../secret".into()], "`..`"),
        ("{}{}/secret", vec![".".into(), ".".into()], "`..`"),
        ("items/{}", vec!["".into()], "is empty"),
        ("items/{}", vec![Value::Null], "argument 1 is a null"),
        ("items/{}", vec![], "places are 1 and the arguments 0"),
        ("items", vec![1.into()], "places are 0 and the arguments 1"),
    ] {
        let request = Request::new(path).args(arguments);
        refused(site.get(request).await, ErrorKind::Request, words);
    }
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn a_requests_headers_outrank_those_of_the_settings() {
    let server = echoing("$http_host|$http_accept|$http_x_team");
    let headers = "Accept: text/csv\r\n\n  X-Team :  a:b \n";
    let site = Site::of(Resource::new(server.url()).option("headers", headers)).await;
    let host = format!("127.0.0.1:{}", server.port());
    let request = Request::new("").meta("ACCEPT", "*/*");
    assert_eq!(site.text(request).await, format!("{host}|*/*|a:b"));
    assert_eq!(site.text("").await, format!("{host}|text/csv|a:b"));
    let request = Request::new("").meta("x-team", "Zoë");
    assert_eq!(site.text(request).await, format!("{host}|text/csv|Zoë"));
}

#[tokio::test]
async fn metadata_cannot_inject_a_header_or_change_the_host_or_the_framing() {
    let server = echoing("");
    let site = Site::at(server.url()).await;
    for (key, value, words) in [
        ("X-Note", "marker\r\nX-Admin: 1", "line break"),
        ("X-Admin: marker\r\nX", "1", "a header's name"),
        ("HOST", "marker", "`host` cannot be set"),
        ("Content-Length", "0", "cannot be set"),
        ("Transfer-Encoding", "chunked", "cannot be set"),
        ("Connection", "upgrade", "cannot be set"),
        ("method", "GET /marker", "one word"),
        ("method", "connect", "CONNECT is refused"),
        ("method", "trace", "TRACE is refused"),
        ("records", "marker", "`array` or `lines`"),
        ("allow_status", "marker", "a list"),
    ] {
        let request = Request::new("").meta(key, value).body("x");
        let error = refused(site.put(request).await, ErrorKind::Request, words);
        assert!(!error.to_string().contains("marker"), "{error}");
    }
    let write = Request::new("").meta("method", "DELETE");
    refused(site.get(write).await, ErrorKind::Request, "with a put");
    assert_eq!(server.requests(), [""; 0]);
}

#[tokio::test]
async fn a_lease_sends_requests_under_the_same_rules() {
    let server = Nginx::builder().user("app", "word").start();
    let site = Site::at(format!("http://app:word@127.0.0.1:{}/api", server.port())).await;
    let mut lease = site.pool.lease().await.unwrap();
    let put = http::Request::put("/note").body("hello").unwrap();
    assert_eq!(lease.send(put).await.unwrap().status(), 201);
    assert!(server.file("api/note").exists());
    let get = |path: &str| http::Request::get(path).body("").unwrap();
    assert_eq!(lease.send(get("/note")).await.unwrap().body(), b"hello");
    assert_eq!(lease.send(get("/none")).await.unwrap().status(), 404);

    let whole = get(&(server.url() + "/secret"));
    refused(lease.send(whole).await, ErrorKind::Request, "names a host");
    refused(lease.send(get("/../a")).await, ErrorKind::Request, "`..`");
    let host = http::Request::get("/").header("host", "other").body("");
    refused(
        lease.send(host.unwrap()).await,
        ErrorKind::Request,
        "`host`",
    );
    assert_eq!(server.requests().len(), 3);
}
