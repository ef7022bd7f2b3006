//! URLs, credentials, set-up and disconnect.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{IntoConnectionInfo, RedisConnectionInfo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tollgate::redis::{Params, Redis};
use tollgate::{Broker, ErrorKind, Resource, Secret};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{PATIENCE, eventually};

use crate::{Cache, assert_error, client_field, failed_connect, relayed, shown};

fn guarded() -> RedisServer {
    let server = RedisServer::builder().password("s3cret");
    server.user("app", "p@ss/w:rd", "~* +@all").start()
}

fn url(server: &RedisServer, userinfo: &str, rest: &str) -> String {
    format!("redis://{userinfo}127.0.0.1:{}{rest}", server.port())
}

#[tokio::test]
async fn a_url_sets_the_user_database_protocol_and_name() {
    let server = guarded();
    let rest = "/3?protocol=3&client_name=web";
    let cache = Cache::single(url(&server, "app:p%40ss%2Fw%3Ard@", rest)).await;
    cache.pool.ready().await.unwrap();
    let fields = ["user", "db", "resp", "name"].map(|name| client_field(&server, name));
    assert_eq!(fields, ["app", "3", "3", "web"]);
}

#[tokio::test]
async fn a_unix_socket_serves() {
    let server = guarded();
    let url = format!("unix://:s3cret@{}?db=4", server.socket().display());
    Cache::single(url).await.put("SET k v").await;
    assert_eq!(server.cli(&["-n", "4", "GET", "k"]), "v");
}

#[tokio::test]
async fn spellings_of_one_url_share_a_connection_and_other_credentials_do_not() {
    let server = guarded();
    let builder = Broker::builder().adapter(Redis::default());
    let broker = builder.start().await.unwrap();
    for (userinfo, rest) in [
        (":s3cret@", ""),
        ("s3cret@", "/0"),
        ("default:s%33cret@", "/"),
        ("", "?password=s3cret"),
    ] {
        broker.ping(&url(&server, userinfo, rest)).await.unwrap();
    }
    assert_eq!(server.clients().len(), 1);
    for userinfo in [":other@", "app:s3cret@", ""] {
        let error = broker.ping(&url(&server, userinfo, "")).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Authentication, "{error}");
    }
}

#[tokio::test]
async fn the_resources_password_outranks_the_urls() {
    let server = guarded();
    for (userinfo, password, user) in [
        (":stale@", "s3cret", "default"),
        ("app:stale@", "p@ss/w:rd", "app"),
        ("app@", "p@ss/w:rd", "app"),
    ] {
        let resource = Resource::new(url(&server, userinfo, ""));
        let cache = Cache::new(resource.password(Secret::fixed(password))).await;
        assert_eq!(cache.text("ACL WHOAMI").await, user);
    }
}

#[tokio::test]
async fn a_connection_whose_password_was_revoked_is_replaced_at_its_reset() {
    let server = guarded();
    let current = Arc::new(Mutex::new("p@ss/w:rd"));
    let source = current.clone();
    let secret =
        Secret::from_fn(move || std::future::ready(Ok(source.lock().unwrap().to_string())));
    let resource = Resource::new(url(&server, "app@", "")).max(1);
    let cache = Cache::new(resource.password(secret)).await;
    let id = cache.id().await;
    server.cli(&["ACL", "SETUSER", "app", "resetpass", ">fresh"]);
    *current.lock().unwrap() = "fresh";
    cache.put("CLIENT SETNAME dirty").await;
    assert_ne!(cache.id().await, id);
    assert_eq!(cache.text("ACL WHOAMI").await, "app");
}

#[tokio::test]
async fn a_refused_login_fails_at_once_with_its_cause() {
    let server = guarded();
    for (userinfo, rest, kind, cause) in [
        (":wrong@", "", ErrorKind::Authentication, "WRONGPASS"),
        ("", "", ErrorKind::Authentication, "in the URL or"),
        ("", "/2?protocol=3", ErrorKind::Authentication, "NOAUTH"),
        ("app@", "", ErrorKind::Authentication, "`user:password@`"),
        (":s3cret@", "/99", ErrorKind::Settings, "database 99"),
        (
            ":s3cret@",
            "?client_name=a+b",
            ErrorKind::Settings,
            "spaces",
        ),
    ] {
        let cache = Cache::single(url(&server, userinfo, rest)).await;
        assert_error(&cache.pool.lease().await.unwrap_err(), kind, cause);
    }
}

#[tokio::test]
async fn a_full_server_is_waited_for() {
    let server = RedisServer::builder().password("s3cret");
    let server = server.config("maxclients 1").start();
    let first = Cache::single(url(&server, ":s3cret@", "")).await;
    first.pool.ready().await.unwrap();
    let second = Cache::single(url(&server, ":s3cret@", "")).await;
    let error = second.pool.ready().await.unwrap_err();
    assert_error(&error, ErrorKind::Connection, "max number of clients");
    let (served, closed) = tokio::join!(second.text("PING"), first.broker.shutdown(PATIENCE));
    closed.unwrap();
    assert_eq!(served, "PONG");
}

#[tokio::test]
async fn a_user_who_may_only_read_can_be_pinged_and_reset() {
    let server = RedisServer::builder();
    let server = server.user("reader", "s3cret", "~* +get").start();
    let cache = Cache::single(url(&server, "reader:s3cret@", "")).await;
    let checked = cache.broker.check("cache").await.unwrap();
    assert_eq!(checked.server_version, None);
    cache.pool.lease().await.unwrap().mark_dirty();
    let error = cache.failed_put("SET k v").await;
    assert_error(&error, ErrorKind::Request, "NOPERM");
    assert_eq!(cache.pool.stats().opened, 1);
}

#[tokio::test]
async fn a_check_reports_the_servers_version() {
    let server = RedisServer::start();
    let version = |name, field| Some(format!("{name} {}", server.info(field)?));
    let expected = version("Valkey", "valkey_version").or(version("Redis", "redis_version"));
    for protocol in [2, 3] {
        let cache = Cache::single(format!("{}?protocol={protocol}", server.url())).await;
        let checked = cache.broker.check("cache").await.unwrap();
        assert_eq!(checked.server_version.unwrap(), expected.clone().unwrap());
    }
}

#[tokio::test]
async fn a_port_that_speaks_another_protocol_is_named_as_such() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut client, _) = listener.accept().await.unwrap();
        client.write_all(b"HTTP/1.1 400 Bad").await.unwrap();
        let _ = client.read_to_end(&mut Vec::new()).await;
    });
    let error = failed_connect(url).await;
    assert_error(&error, ErrorKind::Connection, "not in the Redis protocol");
}

#[tokio::test]
async fn a_resource_can_be_made_from_the_drivers_configuration() {
    let server = guarded();
    let login = RedisConnectionInfo::default().set_db(5).set_username("app");
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));
    let info = (("127.0.0.1", server.port()).into_connection_info().unwrap())
        .set_redis_settings(login.set_password("p@ss/w:rd"))
        .set_tcp_settings(TcpSettings::default().set_keepalive(keepalive));
    let params = Params::try_from(info).unwrap();
    let cache = Cache::new(Resource::from_params::<Redis>(params)).await;
    assert_eq!(cache.text("ACL WHOAMI").await, "app");
    assert_eq!(client_field(&server, "db"), "5");
}

#[tokio::test]
async fn a_set_up_that_cannot_work_is_a_settings_error() {
    let server = RedisServer::start();
    for (statement, cause) in [
        ("SELECT 99", "statement 1: ERR DB index is out of range"),
        ("SUBSCRIBE news", "statement 1: `***` is refused"),
        ("ECHO 'a", "not closed"),
        ("MULTI", "left a transaction open"),
    ] {
        let cache = Cache::new(Resource::new(server.url()).on_connect([statement])).await;
        assert_error(&cache.failed_get("PING").await, ErrorKind::Settings, cause);
    }
    let resource = Resource::new(server.url()).after_connect::<Redis>(|connection| {
        Box::pin(async { Ok(redis::cmd("NONSENSE").exec_async(connection).await?) })
    });
    let error = Cache::new(resource).await.failed_get("PING").await;
    assert_error(&error, ErrorKind::Settings, "unknown command");
}

#[tokio::test]
async fn a_connection_counts_until_the_server_has_closed_it() {
    let (server, relay, url) = relayed().await;
    let cache = Cache::new(Resource::new(url).max(1).ping_timeout(PATIENCE)).await;
    let mut lease = cache.pool.lease().await.unwrap();
    relay.stall();
    // Bytes ahead of the close, for the relay to hold it behind.
    let mut ping = redis::cmd("PING");
    let unanswered = ping.set_no_response(true).exec_async(&mut *lease);
    unanswered.await.unwrap();
    lease.discard();
    let next = cache.pool.lease().timeout(Duration::from_millis(200)).await;
    assert_eq!(next.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!((cache.pool.stats().closing, server.clients().len()), (1, 1));
    relay.release();
    cache.pool.ready().await.unwrap();
    assert_eq!((cache.pool.stats().opened, relay.peak()), (2, 1));
    cache.broker.shutdown(PATIENCE).await.unwrap();
    assert_eq!(server.clients(), [""; 0]);
}

#[tokio::test]
async fn without_pooling_our_count_of_connects_is_the_servers() {
    let server = RedisServer::start();
    let received = || -> u64 {
        let count = server.info("total_connections_received").unwrap();
        count.parse().unwrap()
    };
    let before = received();
    let cache = Cache::new(Resource::new(server.url()).pooled(false)).await;
    for _ in 0..20 {
        cache.put("INCR n").await;
    }
    // One is the connection that asks.
    assert_eq!(
        (cache.pool.stats().opened, received() - before - 1),
        (20, 20)
    );
    eventually("all are closed", async || server.clients().is_empty()).await;
}

#[tokio::test]
async fn a_password_appears_in_no_error_log_or_statistics() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    let subscriber = subscriber.with_writer(Mutex::new(log.reopen().unwrap()));
    tracing::subscriber::set_global_default(subscriber.finish()).unwrap();

    // Without `AUTH`, the server quotes the password back.
    let quoting = RedisServer::builder().config("rename-command AUTH \"\"");
    let builder = Broker::builder().adapter(Redis::default());
    let broker = builder.start().await.unwrap();
    let mut output = String::new();
    for server in [guarded(), quoting.start()] {
        for (userinfo, rest) in [
            (":zebra7quartz@", ""),
            ("zebra7quartz@", ""),
            ("app:zebra7quartz@", "/x"),
            (":zebra@quartz@", ""),
            (":zebra/quartz@", ""),
            ("zebra/quartz@", ""),
            ("zebra#quartz@", ""),
            ("", "?password=zebra%0Aquartz"),
            ("", "?password=zebra&quartz"),
            ("", "?password=zebra#quartz"),
        ] {
            let error = broker.ping(&url(&server, userinfo, rest)).await;
            output += &shown(&error.unwrap_err());
        }
    }
    output += &format!("{:?}", broker.stats());
    let logged = std::fs::read(log.path()).unwrap();
    let logged = String::from_utf8_lossy(&logged);
    assert!(logged.contains("unknown command 'AUTH'"), "{logged}");
    output += &logged;
    assert!(
        !output.contains("zebra") && !output.contains("quartz"),
        "{output}"
    );
}
