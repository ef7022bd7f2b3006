//! `LISTEN` and Redis's channels.

use futures_util::future::join_all;
use tokio::time::timeout;
use tollgate::{Broker, ErrorKind, Notice, Request, Resource, Subscriber, Topic};
use tollgate_test_support::postgres::{PgBouncer, PostgresServer, url_at};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{PATIENCE, Relay, eventually};

use super::open;

const NOTIFY: &str = "select pg_notify($1, $2)";
const PUBLISH: &str = "PUBLISH";

async fn send(broker: &Broker, command: &'static str, channel: &str, payload: impl ToString) {
    let request = Request::new(command).arg(channel).arg(payload.to_string());
    broker.put("db", request).await.unwrap();
}

/// As `CHANNEL:PAYLOAD`, or `missed`.
async fn next(subscriber: &mut Subscriber) -> String {
    match timeout(PATIENCE, subscriber.next())
        .await
        .unwrap()
        .unwrap()
        .unwrap()
    {
        Notice::Message(message) => format!("{}:{}", message.channel(), message.text()),
        Notice::Missed => "missed".into(),
    }
}

/// The resource is behind the relay.
async fn assert_subscribes(relay: Relay, url: String, command: &'static str) {
    let broker = open(Resource::new(url).max(2)).await;
    let odd = "Odd \"name\"; é";
    let all = join_all((0..300).map(|_| broker.subscribe("db", ["news", odd]))).await;
    let mut all = Vec::from_iter(all.into_iter().map(Result::unwrap));
    let mut other = broker.subscribe("db", ["other"]).await.unwrap();
    assert_eq!((relay.open(), broker.stats().budgets[0].used), (1, 1));
    for nth in 0..20 {
        send(&broker, command, ["news", odd][nth % 2], nth).await;
    }
    for subscriber in &mut all {
        for nth in 0..20 {
            assert_eq!(
                next(subscriber).await,
                format!("{}:{nth}", ["news", odd][nth % 2])
            );
        }
    }

    all.truncate(1);
    relay.cut();
    assert_eq!(
        [next(&mut all[0]).await, next(&mut other).await],
        ["missed"; 2]
    );
    send(&broker, command, "news", "again").await;
    send(&broker, command, "other", "too").await;
    assert_eq!(
        [next(&mut all[0]).await, next(&mut other).await],
        ["news:again", "other:too"]
    );

    drop((all, other));
    let is_free = async || broker.stats().pool("db").unwrap().leased == 0;
    eventually("the connection is free", is_free).await;
    let mut last = broker.subscribe("db", ["news"]).await.unwrap();
    broker.shutdown(PATIENCE).await.unwrap();
    assert_eq!(
        last.next().await.unwrap().unwrap_err().kind(),
        ErrorKind::Stopped
    );
    assert!(last.next().await.is_none());
}

#[tokio::test]
async fn postgres_s_subscribers_share_a_connection_and_outlast_it() {
    let server = PostgresServer::start();
    let relay = Relay::start(server.port()).await;
    let url = url_at(relay.port()) + "?sslmode=disable";
    assert_subscribes(relay, url, NOTIFY).await;
}

#[tokio::test]
async fn redis_s_subscribers_share_a_connection_and_outlast_it() {
    let server = RedisServer::start();
    for query in ["", "?protocol=resp3"] {
        let relay = Relay::start(server.port()).await;
        let url = format!("redis://127.0.0.1:{}{query}", relay.port());
        assert_subscribes(relay, url, PUBLISH).await;
    }
}

#[tokio::test]
async fn a_subscriber_that_does_not_read_blocks_nobody_and_is_told() {
    let server = RedisServer::start();
    let broker = open(Resource::new(server.url())).await;
    let mut slow = broker.subscribe("db", ["news.big"]).await.unwrap();
    let mut quick = broker
        .subscribe("db", [Topic::Pattern("news.*".into())])
        .await
        .unwrap();
    let padding = " ".repeat(1 << 20);
    for nth in 0..18 {
        send(&broker, PUBLISH, "news.big", format!("{nth}{padding}")).await;
        assert_eq!(next(&mut quick).await.trim_end(), format!("news.big:{nth}"));
    }
    for expected in ["missed", "news.big:16", "news.big:17"] {
        assert_eq!(next(&mut slow).await.trim_end(), expected);
    }
}

#[tokio::test]
async fn a_link_that_dies_in_silence_is_replaced() {
    let server = RedisServer::start();
    let relay = Relay::start(server.port()).await;
    let resource = Resource::new(format!("redis://127.0.0.1:{}", relay.port()));
    let broker = open(resource.ping_timeout(std::time::Duration::from_secs(1))).await;
    let mut subscriber = broker.subscribe("db", ["news"]).await.unwrap();
    relay.swallow();
    assert_eq!(next(&mut subscriber).await, "missed");
}

#[tokio::test]
async fn only_a_fallbacks_connection_is_replaced_at_its_lifetime() {
    let (mut gone, server) = (RedisServer::start(), RedisServer::start());
    gone.stop();
    let lifetime = std::time::Duration::from_secs(1);
    let direct = open(Resource::new(server.url()).max_lifetime(lifetime)).await;
    let mut stays = direct.subscribe("db", ["news"]).await.unwrap();
    let fallen_back = Resource::new(gone.url()).fallback(server.url());
    let fallen_back = open(fallen_back.max_lifetime(lifetime)).await;
    let mut moves = fallen_back.subscribe("db", ["news"]).await.unwrap();
    assert_eq!(next(&mut moves).await, "missed");
    stays.set_topics(["sport", "weather"]).await.unwrap();
    for channel in ["news", "sport"] {
        let publish = format!("PUBLISH {channel} late");
        direct.put("db", &*publish).await.unwrap();
    }
    let Some(Ok(Notice::Message(first))) = stays.next().await else {
        panic!("it has missed something");
    };
    assert_eq!(first.channel(), "sport");
}

#[tokio::test]
async fn what_would_never_be_notified_is_refused() {
    let server = PostgresServer::start();
    let pooler = PgBouncer::start(&server, 2);
    let (broker, pooled) = (
        open(Resource::new(server.url())).await,
        open(Resource::new(pooler.url())).await,
    );
    let mut bystander = broker.subscribe("db", ["news"]).await.unwrap();
    for (error, words) in [
        (
            broker.put("db", "listen news").await.unwrap_err(),
            "subscribe",
        ),
        (
            broker.subscribe("db", ["x".repeat(64)]).await.unwrap_err(),
            "63 bytes",
        ),
        (
            broker
                .subscribe("db", [Topic::Pattern("*".into())])
                .await
                .unwrap_err(),
            "no patterns",
        ),
        (
            pooled.subscribe("db", ["news"]).await.unwrap_err(),
            "transaction pooler",
        ),
    ] {
        assert!(error.to_string().contains(words), "{error}");
    }
    send(&broker, NOTIFY, "news", "still").await;
    assert_eq!(next(&mut bystander).await, "news:still");
}
