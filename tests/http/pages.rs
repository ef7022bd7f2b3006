//! The `Link` header.

use tollgate::Request;

use crate::{Site, answering, meta};

#[tokio::test]
async fn the_next_page_is_named_only_if_it_is_under_the_resource_s_url() {
    for (link, next, is_refused) in [
        (r#"<?page=2>; rel="next""#, Some("/items?page=2"), false),
        ("</api/a,b?c={}>;REL=Next;", Some("/a,b?c=%7B%7D"), false),
        (
            r#"<a>; title="\", <b>; rel=next", <c#d>; rel="last next""#,
            Some("/c"),
            false,
        ),
        ("<a>; rel=prev\r\nLink: <b>; rel=next", Some("/b"), false),
        (
            r#"<a>; rel=next; anchor="b", <c>; rel=next-archive"#,
            None,
            false,
        ),
        ("<a>; rel=last\r\nnext_page: b", None, false),
        ("<http://127.0.0.1:1/api/a>; rel=next", None, true),
        ("</api/%2e%2e/a>; rel=next", None, true),
        ("</apiary>; rel=next", None, true),
    ] {
        let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nLink: {link}\r\n\r\n");
        let server = answering(head).await;
        let site = Site::at(format!("http://127.0.0.1:{}/api", server.port())).await;
        let reply = site.get("items").await.unwrap();
        assert_eq!(meta(&reply, "next_page"), next, "{link}");
        assert_eq!(
            meta(&reply, "next_page_refused").is_some(),
            is_refused,
            "{link}"
        );
        let one = site.get(Request::new("items").meta("pages", "one")).await;
        assert_eq!(meta(&one.unwrap(), "next_page"), None);
    }
}
