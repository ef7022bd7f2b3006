//! Text, HTML and attachments.

use futures_util::stream::{self, StreamExt};
use tollgate::smtp::Smtp;
use tollgate::{Body, Error, ErrorKind, Message, Record, Request, Value};

use crate::{ANN, Post, SHOP, note};

fn with(body: impl Into<Body>) -> Request {
    Request::new(ANN).body(body)
}

#[tokio::test]
async fn a_lone_dot_ends_no_message_whatever_the_line_ending() {
    let post = Post::new().await;
    let lines = [
        "one",
        ".",
        "MAIL FROM:<eve@example.com>",
        "..",
        ".two",
        ".",
        "",
    ];
    let mut complete = Vec::new();
    for ending in ["\n", "\r\n", "\r"] {
        let mail = post.send(with(lines.join(ending))).await;
        assert_eq!(mail.parts[0].text(), lines.join("\r\n"), "{ending:?}");
        complete.push(format!(
            "Subject: raw{ending}{ending}{}",
            lines.join(ending)
        ));
    }
    let mut lease = post
        .broker
        .pool::<Smtp>("mail")
        .await
        .unwrap()
        .lease()
        .await
        .unwrap();
    for message in complete {
        assert_eq!(
            lease.send("", &[ANN], message.as_bytes()).await.unwrap(),
            "250 Queued"
        );
        let mail = post.mail().pop().unwrap();
        assert_eq!(
            mail.raw,
            format!("Subject: raw\r\n\r\n{}", lines.join("\r\n"))
        );
        assert_eq!(mail.sender, "<>");
    }
    assert_eq!(post.mail().len(), 6);
}

#[tokio::test]
async fn any_text_arrives_line_for_line() {
    let post = Post::new().await;
    let long = "w".repeat(1200);
    let pieces = [
        ".", "\n", "\r", "\r\n", " ", "\t", "=", "--", "é", "東", "From ", "a", &long,
    ];
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..40 {
        let text: String = (0..random.usize(..30))
            .map(|_| random.choice(pieces).unwrap())
            .collect();
        let text = text + "\n";
        // Pieces of a stream may end within a character or a line break.
        let bytes: Vec<_> = text
            .as_bytes()
            .chunks(3)
            .map(|piece| Ok::<_, Error>(piece.to_vec()))
            .collect();
        let mail = post
            .send(with(Body::from_stream(stream::iter(bytes))))
            .await;
        let lines = text.replace("\r\n", "\n").replace('\r', "\n");
        assert_eq!(mail.parts[0].text(), lines.replace('\n', "\r\n"));
        assert_eq!(mail.parts[0].charset.as_deref(), Some("utf-8"));
    }
}

#[tokio::test]
async fn a_record_gives_text_html_and_attachments_with_every_byte() {
    let post = Post::new().await;
    let (binary, table) = (
        (0..=255).cycle().take(300_000).collect::<Vec<u8>>(),
        "a\r.\r\nb\n",
    );
    let name = "Übersicht \"2026\"; 東京 ".repeat(5) + ".pdf";
    let files = [
        Record::new()
            .with("name", &name)
            .with("type", "application/pdf")
            .with("bytes", binary.clone()),
        Record::new()
            .with("name", "t.csv")
            .with("type", "text/csv")
            .with("text", table),
    ];
    let parts = (Record::new()
        .with("text", "Grüße")
        .with("html", "<p>Grüße</p>"))
    .with("attachments", files.map(Value::from).to_vec());
    let mail = post.send(with(parts)).await;

    let types = [
        "multipart/mixed",
        "multipart/alternative",
        "text/plain",
        "text/html",
        "application/pdf",
        "text/csv",
    ];
    assert_eq!(mail.types(), types);
    assert_eq!(mail.parts[2].text(), "Grüße");
    assert_eq!(mail.parts[3].text(), "<p>Grüße</p>");
    assert_eq!(
        (mail.parts[4].name.as_ref(), mail.parts[4].bytes()),
        (Some(&name), binary)
    );
    assert_eq!(mail.parts[5].text(), table);
}

#[tokio::test]
async fn a_queued_message_is_the_parts_if_it_is_a_json_object_and_otherwise_the_text() {
    let post = Post::new().await;
    let json = r#"{"html": "<b>hi</b>", "attachments": [{"name": "a.bin", "bytes": "AP8="}]}"#;
    let mail = post.send(with(Message::new(json))).await;
    assert_eq!(
        mail.types(),
        ["multipart/mixed", "text/html", "application/octet-stream"]
    );
    assert_eq!(mail.parts[2].bytes(), [0, 255]);

    assert_eq!(
        post.send(with(Message::new("hi\n"))).await.parts[0].text(),
        "hi\r\n"
    );
    let as_text = with(Message::new(json)).meta("content-type", "text/plain");
    assert_eq!(post.send(as_text).await.parts[0].text().trim_end(), json);
}

#[tokio::test]
async fn each_of_several_queued_messages_begins_a_line() {
    let post = Post::new().await;
    let batch = ["12", "3\n", "4"].map(|text| tollgate::Item::from(Message::new(text)));
    let request = with(batch.to_vec()).meta("attachment", "batch.txt");
    let mail = post.send(request).await;
    assert_eq!(mail.parts.last().unwrap().text(), "12\n3\n4");
}

#[tokio::test]
async fn metadata_makes_a_body_html_or_an_attachment() {
    let post = Post::new().await;
    let html = with("\u{feff}<p>hi</p>")
        .meta("Content-Type", "Text/HTML; charset=UTF-8")
        .meta("text", "hi");
    let mail = post.send(html).await;
    assert_eq!(
        mail.types(),
        ["multipart/alternative", "text/plain", "text/html"]
    );
    assert_eq!(mail.parts[2].text(), "<p>hi</p>");

    let rows = vec![Record::new().with("id", 1), Record::new().with("id", 2)];
    let mail = post
        .send(
            with(rows)
                .meta("attachment", "rows.jsonl")
                .meta("text", "Two\nrows"),
        )
        .await;
    assert_eq!(mail.parts[1].text(), "Two\r\nrows");
    assert_eq!(mail.parts[2].name.as_deref(), Some("rows.jsonl"));
    assert_eq!(mail.parts[2].text(), "{\"id\":1}\n{\"id\":2}\n");
}

#[tokio::test]
async fn a_body_that_is_no_message_is_refused_with_its_cause() {
    let post = Post::new().await;
    let field = |name: &str, value: Value| Record::new().with(name, value);
    let file = |file: Record| with(field("attachments", vec![Value::from(file)].into()));
    let named = || field("name", "a".into());
    let failing = stream::iter([
        Ok(b"half".to_vec()),
        Err(std::io::Error::other("the disk failed")),
    ]);
    for (request, cause) in [
        (with(vec![0xff, 0xfe]), "not UTF-8"),
        (with("h\0i\0"), "not UTF-8"),
        (with(field("id", 7.into())), "no field `id`"),
        (with(field("text", 7.into())), "must be text"),
        (with(vec![field("text", "a".into()); 2]), "one record"),
        (with(field("attachments", "a".into())), "must be a list"),
        (file(field("text", "a".into())), "needs a name"),
        (file(named()), "either `bytes` or `text`"),
        (file(named().with("bytes", "%")), "not base64"),
        (
            file(named().with("text", "").with("type", "pdf")),
            "needs a type",
        ),
        (note().meta("content-type", "image/png"), "`attachment`"),
        (note().meta("text", "a"), "otherwise the body is the text"),
        (with(Body::from_stream(failing)), "the disk failed"),
    ] {
        post.refuses(request, cause).await;
    }
    assert_eq!(post.send(note()).await.recipients, [ANN]);
    assert_eq!(post.relay.accepted(), 1);
}

#[tokio::test]
async fn a_message_past_our_limit_or_the_servers_is_refused_before_it_is_sent() {
    let post = Post::with(&["--size=5000"], |resource| resource.option("from", SHOP)).await;
    post.refuses(with("line\n".repeat(1000)), "the server takes at most 5000")
        .await;

    let endless = stream::repeat(vec![b'a'; 1 << 20]).map(Ok::<_, Error>);
    post.refuses(with(Body::from_stream(endless)), "larger than 64 MiB")
        .await;
    post.send(note()).await;
}

#[tokio::test]
async fn there_is_no_get_and_no_catalog() {
    let post = Post::new().await;
    let get = post.broker.get("mail", ANN).await.unwrap_err();
    let catalog = post.broker.catalog("mail").await.unwrap_err();
    assert_eq!([get.kind(), catalog.kind()], [ErrorKind::Unsupported; 2]);
}
