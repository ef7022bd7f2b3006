//! Statuses as errors.

use tollgate::ErrorKind::{Authentication, Connection, OutcomeUnknown, Overloaded, Request as Own};
use tollgate::{Request, Resource, Secret};
use tollgate_test_support::nginx::Nginx;

use crate::{Site, answering, meta, refused, telling};

#[tokio::test]
async fn each_status_has_its_kind_and_says_whether_a_post_may_be_repeated() {
    // The status, a get's kind, a post's kind and whether that is safe to repeat.
    let table = [
        (400, Own, Own, true),
        (401, Authentication, Authentication, true),
        (403, Own, Own, true),
        (404, Own, Own, true),
        (408, Connection, Connection, true),
        (409, Own, Own, true),
        (429, Overloaded, Overloaded, true),
        (500, Own, OutcomeUnknown, false),
        (501, Own, Own, true),
        (502, Connection, OutcomeUnknown, false),
        (503, Overloaded, Overloaded, false),
        (504, Connection, OutcomeUnknown, false),
    ];
    let place = |status| format!("location = /{status} {{ return {status} 'the cause'; }}");
    let config: String = table.iter().map(|row| place(row.0)).collect();
    let server = Nginx::builder().config(&config).start();
    let site = Site::at(server.url()).await;
    for (status, of_get, of_post, is_safe) in table {
        let path = status.to_string();
        let error = refused(site.get(&path[..]).await, of_get, &path);
        assert!(error.is_retry_safe() && error.to_string().ends_with(": the cause"));
        assert_eq!(error.code(), Some(&*path));
        let post = Request::new(path.clone()).body("x");
        let error = refused(site.put(post).await, of_post, &path);
        assert_eq!(error.is_retry_safe(), is_safe, "{status}");
        let line = format!("POST /{status} HTTP/1.1");
        let posts = server.requests().iter().filter(|one| **one == line).count();
        assert_eq!(posts, if status == 408 { 2 } else { 1 }, "{status}");
    }
}

#[tokio::test]
async fn a_refusal_keeps_the_connection_and_can_be_taken_as_a_reply() {
    let server = telling().config("location /busy { return 429; }").start();
    let site = Site::at(server.url()).await;
    let allowed = || site.get(Request::new("none").meta("allow_status", "409, 404"));
    let first = allowed().await.unwrap();
    assert_eq!(meta(&first, "status"), Some("404"));
    refused(
        site.get("none").await,
        Own,
        "answered 404 Not Found: <html>",
    );
    refused(site.get("busy").await, Overloaded, "429");
    let last = allowed().await.unwrap();
    assert_eq!(
        meta(&first, "x-connection").unwrap(),
        meta(&last, "x-connection").unwrap()
    );
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let config = "absolute_redirect off;
        location /found { return 302 /new?token=marker; } location /done { return 303 /new; }";
    let server = Nginx::builder().config(config).start();
    let site = Site::at(server.url()).await;
    let words = "302 Found (to /new; redirects are not followed)";
    assert!(refused(site.get("found").await, Own, words).is_retry_safe());
    assert!(!refused(site.put("found").await, Own, words).is_retry_safe());
    assert!(!refused(site.put("done").await, Own, "303 See Other").is_retry_safe());
    let allowed = Request::new("done").meta("allow_status", "303");
    assert_eq!(
        meta(&site.put(allowed).await.unwrap(), "location"),
        Some("/new")
    );
    assert!(!server.requests().concat().contains("/new"));
}

#[tokio::test]
async fn a_rate_limit_has_the_delay_that_the_server_asks_for() {
    for (after, seconds) in [
        ("9", Some(9)),
        ("Sun, 06 Nov 1994 08:51:00 GMT", Some(60)),
        ("Sun, 06 Nov 1994 08:00:00 GMT", Some(0)),
        ("18446744073709551615", Some(3600)),
        ("soon", None),
    ] {
        let head = "HTTP/1.1 429 No\r\nDate: Sun, 06 Nov 1994 08:50:00 GMT";
        let server = answering(format!("{head}\r\nRetry-After: {after}\r\n\r\n")).await;
        let site = Site::at(format!("http://127.0.0.1:{}", server.port())).await;
        let error = refused(site.get("").await, Overloaded, "429");
        assert_eq!(error.cause(), Some(tollgate::Cause::RateLimited));
        assert_eq!(error.retry_after().map(|delay| delay.as_secs()), seconds);
    }
}

#[tokio::test]
async fn an_error_shows_the_start_of_the_body_as_plain_text_without_the_token() {
    let body = format!("bad\r\n\x1b[2J token marker-7 {}", "x".repeat(200_000));
    let server = answering(format!("HTTP/1.1 403 No\r\nRetry-After: 9\r\n\r\n{body}")).await;
    let resource = Resource::new(format!("http://127.0.0.1:{}", server.port()));
    let site = Site::of(resource.password(Secret::fixed("marker-7"))).await;
    let words = "403 Forbidden (Retry-After: 9): bad [2J token *** xxx";
    let text = refused(site.get("").await, Own, words).to_string();
    assert!(text.len() < 300 && text.ends_with("x..."), "{text}");
}

#[tokio::test]
async fn an_error_hides_the_values_of_the_setting_headers() {
    let echo = "location / {
        return 403 '$http_x_key, $http_authorization, $cookie_id, v$http_x_version at $host';
    }";
    let server = Nginx::builder().config(echo).start();
    let headers = "X-Key: marker
        Authorization: Bearer marker-and-more
        Cookie: a=b; id=crumb-7
        X-Version: 2";
    let site = Site::of(Resource::new(server.url()).option("headers", headers)).await;
    let words = "403 Forbidden: ***, ***, ***, v2 at 127.0.0.1";
    refused(site.get("").await, Own, words);
}
