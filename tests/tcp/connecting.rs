//! URLs, TLS, greetings, pings, and the conformance kit.

use std::cell::RefCell;

use tokio::io::AsyncWriteExt;
use tollgate::conformance::{Check, Kit};
use tollgate::tcp::Tcp;
use tollgate::{Broker, ErrorKind, Item, Message, Request, Resource, Secret};
use tollgate_test_support::Authority;
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::tcp::Listener;

use crate::{Line, refused, resource, sink};

#[tokio::test]
async fn the_adapter_conforms() {
    // The ping of the first is a message, and that of the second a look at the socket.
    for options in ["put_reply=true&ping=PING&pong=+PONG", "put_reply=true"] {
        let server = RefCell::new(RedisServer::start());
        let resource = resource(server.borrow().port(), options);
        let is_blocked = async || server.borrow().info("blocked_clients").unwrap() != "0";
        Kit::new(Tcp::default(), resource)
            .get(
                async |n| Request::new("INCRBY get-{} {}").args([n, n]),
                |n, reply| reply == [Item::from(Message::new(format!(":{n}")))],
            )
            .put(
                async |n| Request::new("SET {} here").arg(n),
                async |n| server.borrow().cli(&["GET", &n.to_string()]) == "here",
            )
            .restart(async || server.borrow_mut().restart())
            .connections(async || server.borrow().clients().len())
            .dirty(
                async |line| Ok(line.request(b"MULTI").await.map(drop)?),
                async |line| Ok(line.request(b"PING").await? == b"+PONG"),
            )
            .through_lease(
                async |line, n| {
                    let reply = line
                        .request(format!("INCRBY ask-{n} {n}").as_bytes())
                        .await?;
                    Ok(reply == format!(":{n}").as_bytes())
                },
                async |line| Err(String::from_utf8(line.request(b"INCR").await?)?.into()),
            )
            .slow(
                async |line| Ok(line.request(b"BLPOP k 0").await.map(drop)?),
                is_blocked,
            )
            .slow_get(async || Request::new("BLPOP k 0"), is_blocked)
            .waive(Check::WrongPassword, "the type has no login")
            .run()
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_wrong_url_names_its_cause_and_shows_no_secret() {
    let broker = Broker::builder().adapter(Tcp::default());
    let broker = broker.start().await.unwrap();
    for (rest, words) in [
        ("127.0.0.1", "needs a port"),
        ("a:marker@127.0.0.1:1", "no user or password"),
        ("127.0.0.1:1/marker", "no path"),
        ("127.0.0.1:1?delimeter=marker", "did you mean `delimiter`?"),
        ("127.0.0.1:1?delimiter=", "1 to 16 bytes"),
        ("127.0.0.1:1?width=2", "only for `framing=length`"),
        (
            "127.0.0.1:1?framing=length&delimiter=lf",
            "only for `framing=line`",
        ),
        ("127.0.0.1:1?framing=length&width=3", "one of 1, 2, 4, 8"),
        ("127.0.0.1:1?max_frame=marker", "a number from 1"),
        ("127.0.0.1:1?pong=marker", "a URL with `ping`"),
        (
            "127.0.0.1:1?ping=marker%0A",
            "`ping`: the message holds a line break",
        ),
        ("127.0.0.1:1?cacert=marker", "only for TLS"),
    ] {
        let added = broker
            .add("line", Resource::new(format!("tcp://{rest}")))
            .await;
        let error = refused(added, ErrorKind::Settings, words);
        assert!(!format!("{error:?}").contains("marker"), "{error}");
    }
}

#[tokio::test]
async fn a_ping_checks_its_reply_and_on_connect_can_log_in() {
    let server = RedisServer::builder().password("word").start();
    let resource = resource(server.port(), "ping=PING&pong=+PONG");
    let stranger = Line::of(resource.clone()).await;
    refused(
        stranger.pool.ready().await,
        ErrorKind::Connection,
        "answered with `-NOAUTH",
    );
    let member = Line::of(resource.clone().on_connect(["AUTH word"])).await;
    member.pool.ready().await.unwrap();
    let with_password = Line::of(resource.password(Secret::fixed("marker"))).await;
    refused(
        with_password.pool.ready().await,
        ErrorKind::Settings,
        "`on_connect`",
    );
}

#[tokio::test]
async fn a_ping_without_a_message_sends_nothing() {
    let (server, mut received) = sink().await;
    let line = Line::on(server.port(), "").await;
    line.broker.check("line").await.unwrap();
    line.close().await;
    assert_eq!(received.recv().await.unwrap(), b"");
}

#[tokio::test]
async fn a_greeting_is_not_taken_for_a_reply() {
    let server = Listener::start(|mut peer, _| async move {
        peer.write_all(b"hello\nagain\n").await?;
        let (mut from, mut to) = peer.into_inner().into_split();
        tokio::io::copy(&mut from, &mut to).await.map(drop)
    })
    .await;
    assert_eq!(
        Line::on(server.port(), "greeting=2").await.text("a").await,
        "a"
    );
}

#[tokio::test]
async fn tls_is_verified_by_default() {
    let authority = Authority::new();
    let server = RedisServer::builder().tls(&authority, &authority.server(&["127.0.0.1"]));
    let server = server.config("tls-auth-clients yes").start();
    let client = authority.client("app");
    let (cert, key) = (client.certificate.display(), client.key.display());
    let open = async |options: &str| {
        let url = format!("tls://127.0.0.1:{}?{options}", server.tls_port());
        Line::of(Resource::new(url)).await
    };
    let trusting = format!("cacert={}", authority.certificate().display());
    let line = open(&format!("{trusting}&cert={cert}&key={key}")).await;
    assert_eq!(
        line.broker.check("line").await.unwrap().verified,
        Some(true)
    );
    assert_eq!(line.text("CLIENT ID").await, line.text("CLIENT ID").await);
    assert_eq!(line.text("PING").await, "+PONG");
    refused(
        open("").await.pool.ready().await,
        ErrorKind::Settings,
        "certificate",
    );
}
