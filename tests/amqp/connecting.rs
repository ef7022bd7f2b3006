//! URLs, logins and TLS.

use tokio::io::AsyncWriteExt;
use tollgate::{Secret, Settings};

use crate::*;

const PASSWORD: &str = AmqpServer::PASSWORD;

async fn connect(resource: Resource) -> Result<(), Error> {
    let builder = Broker::builder().adapter(Amqp::default());
    let broker = builder.resource("mq", resource).start().await?;
    broker.pool::<Amqp>("mq").await?.ready().await
}

async fn assert_refused(url: &str, kind: ErrorKind, words: &str) {
    let error = connect(Resource::new(url)).await.unwrap_err();
    assert_error(&error, kind, words);
    let first: &dyn std::error::Error = &error;
    for error in std::iter::successors(Some(first), |error| error.source()) {
        assert!(
            !format!("{error} {error:?}").contains("marker"),
            "{error:?}"
        );
    }
}

fn plain(login: &str, rest: &str) -> String {
    format!("amqp://{login}@127.0.0.1:{}{rest}", SERVER.port())
}

fn secure(host: &str, query: &str) -> String {
    format!("amqps://{host}:{}?{query}", SERVER.tls_port())
}

fn trust() -> String {
    format!("cacertfile={}", SERVER.ca_file().display())
}

#[tokio::test]
async fn the_path_names_the_virtual_host() {
    let rig = Rig::new().await;
    for (path, is_default) in [
        ("", true),
        ("/", true),
        ("/%2f", true),
        ("//", true),
        ("/shop", false),
    ] {
        let got = rig.broker.get(&(SERVER.url() + path), rig.request()).await;
        assert_eq!(got.is_ok(), is_default, "{path}");
        if let Err(error) = got {
            assert_error(&error, ErrorKind::Request, "in vhost 'shop'");
        }
    }
}

#[tokio::test]
async fn a_refused_login_fails_at_once_with_its_cause() {
    use ErrorKind::{Authentication, Settings};
    let app = format!("app:{PASSWORD}");
    for (url, kind, words) in [
        (plain("app:wrong-marker", ""), Authentication, "refused"),
        (plain(&app, "/shop"), Authentication, "refused for user"),
        (plain(&app, "/none"), Settings, "not found"),
    ] {
        assert_refused(&url, kind, words).await;
    }
}

#[tokio::test]
async fn the_resources_password_outranks_the_urls() {
    let resource = Resource::new(plain("app:stale", "")).password(Secret::fixed(PASSWORD));
    connect(resource).await.unwrap();
    let escaped = format!("app:{}", PASSWORD.replace('-', "%2D"));
    connect(Resource::new(plain(&escaped, ""))).await.unwrap();
}

#[tokio::test]
async fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
    for (rest, words) in [
        ("?heartbeet=5", "did you mean `heartbeat`?"),
        ("?password=marker", "the options are"),
        ("?socket_timeout=5", "settings of the resource"),
        ("?frame_max=4095", "0 or at least 4096"),
        ("?channel_max=2", "0 or at least 3"),
        ("?heartbeat=marker", "from 0 to 65535"),
        ("?heartbeat=1&heartbeat=2", "twice"),
        ("?cacertfile=ca.pem", "begin it with `amqps://`"),
        ("?auth_mechanism=external", "needs `amqps://`"),
        ("?auth_mechanism=marker", "one of plain, external"),
        ("/%ff", "not UTF-8"),
        (&format!("/{}", "v".repeat(256)), "longer than 255"),
        ("marker", "port"),
    ] {
        assert_refused(&plain("app:marker", rest), ErrorKind::Settings, words).await;
    }
    let settings = Settings::new().option("buffer_mib", "0");
    let error = connect(Resource::new(SERVER.url()).settings(settings)).await;
    assert_error(&error.unwrap_err(), ErrorKind::Settings, "from 1 to 65535");
}

#[tokio::test]
async fn the_frame_size_of_the_url_holds() {
    let rig = Rig::with(|url| Resource::new(url + "?frame_max=8192&heartbeat=20")).await;
    let large = "x".repeat(20_000);
    let error = rig
        .failed_put(rig.request().body("").meta("a", &large))
        .await;
    assert_error(&error, ErrorKind::Request, "one frame of 8192");
    rig.put(rig.request().body(&*large)).await;
    assert!(bodies(&rig.get(rig.request()).await) == [large]);
}

#[tokio::test]
async fn a_limit_of_zero_is_none_and_three_channels_are_enough() {
    let zeros = "?heartbeat=0&frame_max=0&channel_max=0&connection_timeout=0";
    for query in [zeros, "?channel_max=3"] {
        let rig = Rig::with(|url| Resource::new(url + query)).await;
        rig.assert_connection_kept().await;
        rig.pool.lease().await.unwrap().channel().await.unwrap();
    }
}

#[tokio::test]
async fn the_connection_timeout_of_the_url_ends_a_connect() {
    let rig = Rig::with(|url| Resource::new(url + "?connection_timeout=200")).await;
    rig.relay.mute_next();
    let error = rig.pool.ready().await.unwrap_err();
    assert_error(
        &error,
        ErrorKind::Connection,
        "`connection_timeout` of 200ms",
    );
}

#[tokio::test]
async fn through_a_tunnel_the_certificate_must_still_name_the_host() {
    let query = format!("{}&connect_to=127.0.0.1:{}", trust(), SERVER.tls_port());
    let url = |host| format!("amqps://{host}:{}?{query}", SERVER.port());
    connect(Resource::new(url("localhost"))).await.unwrap();
    assert_refused(&url("127.0.0.1"), ErrorKind::Settings, "not valid for name").await;
}

#[tokio::test]
async fn check_gives_the_servers_version_and_there_is_no_catalog() {
    let rig = Rig::new().await;
    let checked = format!("{:?}", rig.broker.check("mq").await.unwrap());
    assert!(checked.contains("RabbitMQ "), "{checked}");
    let error = rig.broker.catalog("mq").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

#[tokio::test]
async fn tls_checks_the_authority_and_the_name() {
    let (rig, trust) = (Rig::new().await, trust());
    let large = "x".repeat(1 << 20);
    for url in [
        secure("localhost", &trust),
        secure(
            "127.0.0.1",
            &format!("{trust}&server_name_indication=localhost"),
        ),
        secure("127.0.0.1", "verify=verify_none"),
    ] {
        let request = rig.request().body(&*large);
        rig.broker.put(&url, request).await.unwrap();
        let reply = rig.broker.get(&url, rig.request()).await.unwrap();
        assert!(reply.bytes().await.unwrap() == large.as_bytes());
    }
    let unknown = secure("localhost", "");
    assert_refused(&unknown, ErrorKind::Settings, "certificate").await;
    let misnamed = secure("127.0.0.1", &trust);
    assert_refused(&misnamed, ErrorKind::Settings, "not valid for name").await;
}

#[tokio::test]
async fn a_client_certificate_logs_in() {
    let (rig, client) = (Rig::new().await, SERVER.client());
    let (certificate, key) = (client.certificate.display(), client.key.display());
    let query = format!("certfile={certificate}&keyfile={key}&auth_mechanism=EXTERNAL");
    let url = secure("localhost", &format!("{}&{query}", trust()));
    // The server takes only the user's own name here.
    let request = rig.request().body("x").meta("user_id", "app");
    rig.broker.put(&url, request).await.unwrap();
    assert_eq!(rig.ready().await, 1);
}

#[tokio::test]
async fn a_port_that_speaks_something_else_is_named_as_such() {
    let url = format!("amqp://127.0.0.1:{}", SERVER.tls_port());
    assert_refused(&url, ErrorKind::Settings, "speaks TLS").await;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("amqp://{}", listener.local_addr().unwrap());
    let answer = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.write_all(b"HTTP/1.1 400 Bad\r\n\r\n").await.unwrap();
        socket
    };
    let words = "does not speak AMQP 0-9-1";
    tokio::join!(answer, assert_refused(&url, ErrorKind::Settings, words));
}
