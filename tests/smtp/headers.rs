//! Recipients and headers.

use tollgate::{ErrorKind, Record, Request, Resource, Value};

use crate::{ANN, Post, SHOP, broker, note};

#[tokio::test]
async fn everyone_named_gets_one_copy_and_the_blind_ones_stay_unseen() {
    let post = Post::new().await;
    let request =
        Request::new(r#"ann@example.com; "Lee, Bo" <bo@Example.COM>, Cy Q. Day <cy@example.com>,"#)
            .meta("Subject", "Shipped")
            .meta("cc", "di@example.com, ann@example.com")
            .meta("bcc", "hidden@example.com")
            .meta("reply_to", "Help <help@example.com>")
            .meta("return-path", "bounces@example.com")
            .meta("X-Order", "7")
            .body("hello");
    let reply = post.put(request).await.unwrap();

    let mail = post.mail().remove(0);
    assert_eq!(mail.sender, "bounces@example.com");
    assert_eq!(
        mail.recipients,
        ["ann", "bo", "cy", "di", "hidden"].map(|one| format!("{one}@example.com"))
    );
    assert!(!mail.raw.contains("hidden") && !mail.raw.contains("bounces"));
    let to = r#"ann@example.com, "Lee, Bo" <bo@example.com>, "Cy Q. Day" <cy@example.com>"#;
    for (name, value) in [
        ("From", SHOP),
        ("To", to),
        ("Cc", "di@example.com, ann@example.com"),
        ("Reply-To", "Help <help@example.com>"),
        ("Subject", "Shipped"),
        ("X-Order", "7"),
        ("Message-ID", &reply.metadata()["message-id"]),
    ] {
        assert_eq!(mail.header(name), Some(value), "{name}");
    }
    assert!(mail.header("Date").is_some());
    assert!(reply.metadata()["message-id"].ends_with("@example.com>"));
    assert_eq!(reply.metadata()["reply"], "250 Queued");

    let blind = post.send(Request::new("").meta("bcc", ANN)).await;
    assert_eq!(blind.recipients, [ANN]);
    assert_eq!(blind.header("To"), Some("undisclosed-recipients:;"));
}

#[tokio::test]
async fn metadata_outranks_the_settings_and_an_empty_value_drops_one() {
    let post = Post::with(&[], |resource| {
        (resource.option("from", SHOP).option("subject", "News"))
            .option("bcc", "archive@example.com")
            .option(
                "headers",
                "X-Team: sales\r\n\nAuto-Submitted: auto-generated\n",
            )
    })
    .await;

    let usual = post.send(note()).await;
    assert_eq!(usual.recipients, [ANN, "archive@example.com"]);
    assert_eq!(usual.header("Subject"), Some("News"));
    assert_eq!(usual.header("X-Team"), Some("sales"));

    let date = "Tue, 01 Dec 2026 10:00:00 +0000";
    let own = (note()
        .meta("from", "me@example.com")
        .meta("bcc", "")
        .meta("x-team", "ops"))
    .meta("date", date)
    .meta("message-id", "order-7@example.com");
    let own = post.send(own).await;
    assert_eq!(
        (own.sender.as_str(), own.recipients.len()),
        ("me@example.com", 1)
    );
    assert_eq!(own.header("X-Team"), Some("ops"));
    assert_eq!(own.header("Date"), Some(date));
    assert_eq!(own.header("Message-ID"), Some("<order-7@example.com>"));
}

#[tokio::test]
async fn any_subject_name_and_domain_arrives_as_written_in_seven_bits() {
    let post = Post::new().await;
    let long = "Grüße aus 東京 🎉 ".repeat(40) + "end";
    for subject in [
        "Grüße",
        &long,
        &"x".repeat(2000),
        "=?utf-8?q?not_this?=",
        "a: b; \"c\"",
    ] {
        let mail = post
            .send(Request::new("Zoë Müller <zoe@bücher.example>").meta("subject", subject))
            .await;
        assert_eq!(mail.header("Subject"), Some(subject));
        assert_eq!(
            mail.header("To"),
            Some("Zoë Müller <zoe@xn--bcher-kva.example>")
        );
        assert!(mail.raw.is_ascii() && mail.options.is_empty());
    }
    let link = format!("<https://example.com/leave?token={}>", "a".repeat(200));
    assert!(
        post.send(note().meta("List-Unsubscribe", &link))
            .await
            .raw
            .contains(&link)
    );
}

#[tokio::test]
async fn an_address_that_is_not_ascii_needs_smtputf8() {
    let request = || Request::new("zoë@example.com");
    Post::new()
        .await
        .refuses(request(), "does not offer SMTPUTF8")
        .await;

    let post = Post::with(&["--utf8"], |resource| resource.option("from", SHOP)).await;
    let mail = post.send(request()).await;
    assert_eq!(mail.recipients, ["zoë@example.com"]);
    assert!(mail.options.contains(&"SMTPUTF8".to_owned()));
}

#[tokio::test]
async fn a_line_break_in_any_name_or_value_is_refused() {
    let post = Post::new().await;
    for gap in ["\r\n", "\n", "\r", "\0", "\u{85}"] {
        let text = format!("bo@example.com{gap}Bcc: eve@example.com");
        post.refuses(Request::new(text.clone()), "control character")
            .await;
        for key in [
            "from",
            "sender",
            "cc",
            "bcc",
            "reply-to",
            "return-path",
            "subject",
            "date",
            "message-id",
            "x-own",
            "attachment",
            "content-type",
        ] {
            post.refuses(note().meta(key, &text), "control character")
                .await;
        }
        post.refuses(
            note().meta(format!("X-A{gap}Bcc"), ANN),
            "not the name of a header",
        )
        .await;
        let file = |name: &str, kind: &str| {
            let file = Record::new()
                .with("name", name)
                .with("type", kind)
                .with("text", "x");
            Request::new(ANN).body(Record::new().with("attachments", vec![Value::from(file)]))
        };
        post.refuses(file(&text, "text/csv"), "control character")
            .await;
        post.refuses(
            file("a.csv", &format!("text/csv; a=\"{gap}X: y\"")),
            "needs a type",
        )
        .await;
    }
    assert_eq!(post.send(note()).await.recipients, [ANN]);
    assert_eq!(post.relay.accepted(), 1);
}

#[tokio::test]
async fn a_wrong_recipient_or_header_is_refused_with_its_cause() {
    let post = Post::new().await;
    let crowd: Vec<_> = (0..1001).map(|n| format!("u{n}@example.com")).collect();
    for (to, cause) in [
        ("", "no recipient"),
        ("ann", "`ann` in `to` is not an address"),
        ("ann@example.com bo@example.com", "is not an address"),
        ("ann@example.com Bo <bo@example.com>", "put a comma"),
        ("<ann@example.com> <bo@example.com>", "put a comma"),
        ("Lee, Ann <ann@example.com>", "`Lee` in `to`"),
        ("ann@example.com> NOTIFY=NEVER", "is not an address"),
        ("\"a> NOTIFY=NEVER <b\"@example.com", "is not an address"),
        (&crowd.join(","), "more than 1000 recipients"),
        (&"a".repeat(300_000), "larger than 256 KiB"),
    ] {
        post.refuses(Request::new(to.to_owned()), cause).await;
    }
    for (key, value, cause) in [
        ("bbc", ANN, "did you mean `bcc`?"),
        ("colour", "red", "has a hyphen"),
        ("X-A: b", "c", "not the name of a header"),
        ("to", ANN, "what the put names"),
        ("Content-Transfer-Encoding", "8bit", "cannot be set"),
        ("from", "", "no sender"),
        (
            "from",
            "a@example.com, b@example.com",
            "must be one address",
        ),
        ("message-id", "seven", "must look like"),
        ("x-long", &"a".repeat(1000), "more than 998 bytes"),
    ] {
        post.refuses(note().meta(key, value), cause).await;
    }
    post.refuses(note().meta("cc", ANN).meta("CC", ANN), "given twice")
        .await;
    post.refuses(note().arg(7), "no arguments").await;
}

#[tokio::test]
async fn a_wrong_default_header_is_a_fault_of_the_settings() {
    for (name, value, cause) in [
        ("from", "shop", "is not an address"),
        ("subject", "a\nb", "line break"),
        ("headers", "X-Team sales", "`Name: value`"),
        ("headers", "Message-ID: <a@b>", "one message"),
    ] {
        let resource = Resource::new("smtp://127.0.0.1").option(name, value);
        let error = broker(resource).await.expect_err(cause);
        assert_eq!(error.kind(), ErrorKind::Settings);
        assert!(error.to_string().contains(cause), "{error}");
    }
}
