//! Every `sslmode`, against an authority that the test makes.

use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tollgate::postgres::tokio_postgres::Config;
use tollgate::postgres::{Params, Postgres};
use tollgate::{ErrorKind, Resource};
use tollgate_test_support::postgres::{PASSWORD, PostgresServer};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{Authority, eventually};

use crate::fixture::{Database, Db, assert_says, patient, refusal};

const ENCRYPTED: &str = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";

/// Its certificate is for `db.test`. Only `app` has a password; the other users are named for
/// what admits them.
fn server(authority: &Authority) -> PostgresServer {
    let server = PostgresServer::builder()
        .tls(authority, &authority.server(&["db.test"]))
        .access("host all either 127.0.0.1/32 trust")
        .access("hostssl all secure 127.0.0.1/32 trust")
        .access("hostnossl all plain 127.0.0.1/32 trust")
        .access("hostssl all holder 127.0.0.1/32 cert")
        .access("host all secure,plain,holder 127.0.0.1/32 reject")
        .start();
    server.sql("create user either; create user secure; create user plain; create user holder");
    server
}

fn url(server: &PostgresServer, user: &str, host: &str, query: &str) -> String {
    format!(
        "postgres://{user}@{host}:{}/shop?hostaddr=127.0.0.1&{query}",
        server.port()
    )
}

fn roots(authority: &Authority) -> String {
    format!("sslrootcert={}", authority.certificate().display())
}

#[tokio::test]
async fn each_sslmode_encrypts_and_verifies_as_libpq_does() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let (server, ours, theirs) = (server(&authority), roots(&authority), roots(&stranger));
    for (user, host, mode, roots, encrypted) in [
        ("either", "db.test", "disable", "", false),
        ("either", "db.test", "allow", "", false),
        ("secure", "db.test", "allow", "", true),
        ("either", "db.test", "prefer", "", true),
        ("plain", "db.test", "prefer", "", false),
        ("either", "-odd-.test", "require", "", true),
        ("either", "other.test", "require", &ours, true),
        ("either", "other.test", "verify-ca", &ours, true),
        ("either", "db.test", "verify-full", &ours, true),
    ] {
        let url = url(&server, user, host, &format!("sslmode={mode}&{roots}"));
        let db = Db::open(patient(&url)).await;
        assert_eq!(db.value(ENCRYPTED).await, encrypted.into(), "{url}");
        let checked = db.broker.check("db").await.unwrap();
        assert_eq!(checked.encrypted, Some(encrypted), "{url}");
        assert_eq!(checked.verified, Some(!roots.is_empty()), "{url}");
    }
    for (host, mode, roots, cause) in [
        ("other.test", "verify-full", &*ours, "not valid for name"),
        ("db.test", "verify-full", &theirs, "no trusted authority"),
        ("db.test", "verify-ca", &theirs, "no trusted authority"),
        ("db.test", "require", &theirs, "no trusted authority"),
        ("db.test", "prefer", &theirs, "no trusted authority"),
        (
            "db.test",
            "verify-full",
            "sslrootcert=absent.pem",
            "absent.pem",
        ),
    ] {
        let error = refusal(url(
            &server,
            "either",
            host,
            &format!("sslmode={mode}&{roots}"),
        ))
        .await;
        assert_says(&error, ErrorKind::Settings, cause);
    }
    for (user, mode) in [("secure", "disable"), ("plain", "require")] {
        let error = refusal(url(&server, user, "db.test", &format!("sslmode={mode}"))).await;
        assert_says(&error, ErrorKind::Authentication, "pg_hba.conf rejects");
    }

    let config = url(&server, "either", "db.test", "sslmode=require");
    let params = Params::from(config.parse::<Config>().unwrap());
    let unverified = Db::open(Resource::from_params::<Postgres>(params.clone())).await;
    assert_eq!(
        unverified.pool.ready().await.unwrap_err().kind(),
        ErrorKind::Settings
    );
    let params = params.with("sslrootcert", authority.certificate().to_str().unwrap());
    let verified = Db::open(Resource::from_params::<Postgres>(params.unwrap())).await;
    assert_eq!(verified.value(ENCRYPTED).await, true.into());
}

#[tokio::test]
async fn a_server_without_tls_is_refused_where_it_is_required() {
    let database = Database::new().await;
    let error = refusal(database.url() + "?sslmode=require").await;
    assert_says(&error, ErrorKind::Settings, "offers no TLS");
    let error = refusal(database.url() + "?channel_binding=require").await;
    assert_says(&error, ErrorKind::Authentication, "channel binding");
}

#[tokio::test]
async fn certificates_channel_binding_and_resets_work_inside_tls() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let server = server(&authority);
    let verified = format!("sslmode=verify-full&{}", roots(&authority));
    let holder = |authority: &Authority| {
        let identity = authority.client("holder");
        let (certificate, key) = (identity.certificate.display(), identity.key.display());
        url(
            &server,
            "holder",
            "db.test",
            &format!("{verified}&sslcert={certificate}&sslkey={key}"),
        )
    };
    for refused in [
        holder(&stranger),
        url(&server, "holder", "db.test", &verified),
    ] {
        let error = refusal(refused).await;
        assert_eq!(error.kind(), ErrorKind::Authentication, "{error}");
    }
    let db = Db::open(patient(holder(&authority))).await;
    assert_eq!(db.value("select current_user").await, "holder".into());

    let bound = format!("{verified}&channel_binding=require&password={PASSWORD}");
    let db = Db::open(patient(url(&server, "app", "db.test", &bound))).await;
    let backend = db.backend().await;
    let lease = db.pool.lease().await.unwrap();
    assert!(
        lease
            .batch_execute("begin; select pg_sleep(600)")
            .now_or_never()
            .is_none()
    );
    let sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    eventually("it runs", async || server.sql(sleeping) == "1").await;
    drop(lease);
    assert_eq!(db.backend().await, backend);
    let large = "x".repeat(3_000_000);
    let echo = tollgate::Request::new("select $1::text").arg(&large);
    assert!(db.value(echo).await == large.into());
    let open = "select count(*) from pg_stat_activity where state like 'idle in%'";
    assert_eq!(server.sql(open), "0");
}

#[tokio::test]
async fn allow_tells_of_a_certificate_that_failed_its_check() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let server = server(&authority);
    let query = format!("sslmode=allow&{}", roots(&stranger));
    let error = refusal(url(&server, "secure", "db.test", &query)).await;
    for words in ["pg_hba.conf rejects", "no trusted authority"] {
        assert_says(&error, ErrorKind::Settings, words);
    }
}

/// Answers an unencrypted start-up as PgBouncer 1.18 does with `client_tls_sslmode = require`.
async fn demand_tls(mut client: TcpStream, port: u16) -> std::io::Result<()> {
    let length = client.read_u32().await?;
    let mut body = vec![0; length as usize - 4];
    client.read_exact(&mut body).await?;
    let asks_for_tls = length == 8;
    if !asks_for_tls {
        let answer = b"E\0\0\0!SFATAL\0C08P01\0MSSL required\0\0";
        return client.write_all(answer).await;
    }
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    server.write_u32(length).await?;
    server.write_all(&body).await?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

#[tokio::test]
async fn allow_turns_to_tls_when_a_pooler_demands_it() {
    let authority = Authority::new();
    let server = server(&authority);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (pooler, port) = (listener.local_addr().unwrap(), server.port());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(demand_tls(client, port));
        }
    });
    let url = format!("postgres://either@{pooler}/shop?sslmode=allow");
    let db = Db::open(patient(url)).await;
    assert_eq!(db.value(ENCRYPTED).await, true.into());
}

#[tokio::test]
async fn direct_tls_refuses_a_server_that_does_not_agree_to_the_protocol() {
    let authority = Authority::new();
    let other = RedisServer::builder().tls(&authority, &authority.server(&["db.test"]));
    let other = other.start();
    let port = other.tls_port();
    let url = format!("postgres://app@127.0.0.1:{port}?sslmode=require&sslnegotiation=direct");
    assert_says(&refusal(url).await, ErrorKind::Settings, "(ALPN)");
}

/// A URL for a server at `address`. Nothing goes there: the connect goes to `port` on loopback.
fn as_if_at(address: &str, port: u16, login: &str, query: &str) -> String {
    format!("postgres://{login}@{address}/shop?connect_to=127.0.0.1:{port}&{query}")
}

const PUBLIC: &str = "203.0.113.7";
const PRIVATE: &str = "10.0.0.7";

#[tokio::test]
async fn a_public_address_is_reached_in_plain_text_only_where_the_url_says_so() {
    let authority = Authority::new();
    let mut server = server(&authority);
    let port = server.port();
    let encrypted = async |address, user, query| {
        let db = Db::open(patient(as_if_at(address, port, user, query))).await;
        db.value(ENCRYPTED).await == true.into()
    };
    assert!(encrypted(PUBLIC, "either", "").await);
    assert!(!encrypted(PRIVATE, "plain", "").await);
    let error = refusal(as_if_at(PUBLIC, port, "plain", "")).await;
    assert_says(&error, ErrorKind::Authentication, "pg_hba.conf rejects");

    server.sql("alter system set ssl = off");
    server.restart();
    let error = refusal(as_if_at(PUBLIC, port, "either", "")).await;
    assert_says(&error, ErrorKind::Settings, "its address is public");
    assert!(!encrypted(PRIVATE, "either", "").await);
    for mode in ["sslmode=disable", "sslmode=allow", "sslmode=prefer"] {
        assert!(!encrypted(PUBLIC, "either", mode).await);
    }
}

#[tokio::test]
async fn a_clear_text_password_goes_only_to_a_known_server_or_where_the_url_asks() {
    let authority = Authority::new();
    let server = PostgresServer::builder().tls(&authority, &authority.server(&[PRIVATE]));
    let server = server.access("host all all 127.0.0.1/32 password").start();
    let login = format!("app:{PASSWORD}");
    let url = |address, query| as_if_at(address, server.port(), &login, query);
    let verified = format!("sslmode=verify-full&{}", roots(&authority));
    for (address, query) in [
        ("127.0.0.1", "sslmode=disable"),
        (PRIVATE, &verified),
        (PRIVATE, "require_auth=password"),
        (PRIVATE, "sslmode=disable&require_auth=md5,password"),
    ] {
        Db::open(patient(url(address, query)))
            .await
            .pool
            .ready()
            .await
            .unwrap();
    }
    for (address, query, cause) in [
        (PRIVATE, "", "in clear text"),
        (PRIVATE, "sslmode=disable", "in clear text"),
        (PUBLIC, "sslmode=require&require_auth=!md5", "in clear text"),
        ("127.0.0.1", "require_auth=scram-sha-256", "rules out"),
        ("127.0.0.1", "require_auth=!password", "rules out"),
    ] {
        assert_says(
            &refusal(url(address, query)).await,
            ErrorKind::Authentication,
            cause,
        );
    }
}

#[tokio::test]
async fn no_byte_follows_a_request_for_a_clear_text_password_however_it_comes() {
    let request = b"R\0\0\0\x08\0\0\0\x03";
    for (before, words) in [
        (&b""[..], "clear text"),
        (b"N\0\0\0\x05\0", "not PostgreSQL"),
    ] {
        let answer = [before, request].concat();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let serve = async {
            let (mut client, _) = listener.accept().await.unwrap();
            let mut heard = vec![0; client.read_u32().await.unwrap() as usize - 4];
            client.read_exact(&mut heard).await.unwrap();
            client.set_nodelay(true).unwrap();
            for byte in answer {
                // The client may have left.
                let _ = client.write_u8(byte).await;
                tokio::task::yield_now().await;
            }
            client.read_u8().await
        };
        let url = as_if_at(PRIVATE, port, "app:marker", "sslmode=disable");
        let (next, error) = tokio::join!(serve, refusal(url));
        assert!(next.is_err(), "{next:?}");
        assert!(error.to_string().contains(words), "{error}");
    }
}
