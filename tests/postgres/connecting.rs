//! URLs, hosts and credentials.

use tollgate::postgres::tokio_postgres::Config;
use tollgate::postgres::{Params, Postgres};
use tollgate::{Broker, ErrorKind, Resource, Secret};
use tollgate_test_support::Relay;
use tollgate_test_support::postgres::{DATABASE, PASSWORD, PostgresServer, USER};

use crate::fixture::{Database, Db, assert_says, patient, refusal};

async fn broker() -> Broker {
    Broker::builder()
        .adapter(Postgres::default())
        .start()
        .await
        .unwrap()
}

#[tokio::test]
async fn spellings_share_a_connection_and_other_credentials_never_do() {
    let database = Database::new().await;
    let (broker, role, port) = (broker().await, &database.role, database.server.port());
    for url in [
        database.url(),
        format!("postgresql://{role}:{PASSWORD}@127.0.0.1:{port}/%73hop?sslsni=1"),
        format!(
            "POSTGRES://?dbname=shop&port={port}&host=127.0.0.1&user={role}&password={PASSWORD}"
        ),
    ] {
        broker.get(&url, "select 1").await.unwrap();
    }
    assert_eq!(database.sessions("true").await, 1);

    let wrong = broker
        .get(&database.url().replace(PASSWORD, "marker"), "select 1")
        .await;
    assert_says(
        &wrong.unwrap_err(),
        ErrorKind::Authentication,
        "password authentication",
    );
    let none = broker
        .get(&database.url().replace(PASSWORD, ""), "select 1")
        .await;
    let none = none.unwrap_err();
    for words in [
        &format!("cannot connect: 127.0.0.1:{port}: password missing"),
        "`password_env` or `password_file`",
    ] {
        assert_says(&none, ErrorKind::Authentication, words);
    }
}

#[tokio::test]
async fn no_part_of_a_password_in_a_malformed_url_is_shown() {
    let database = Database::new().await;
    let (broker, place) = (
        broker().await,
        format!("127.0.0.1:{}", database.server.port()),
    );
    for url in [
        format!("postgres://app:mar@ker@{place}/shop"),
        format!("postgres://app:mar/ker@{place}/shop"),
        format!("postgres://app:mar%ker@{place}/shop"),
        format!("postgres:app:marker@{place}/shop"),
        format!("postgres://app:marker@{place}x/shop"),
        format!("postgres://app@{place}/shop?password=mar&ker"),
        format!("postgres://app@{place}/shop?password=mar&ker=1"),
        format!("postgres://app@{place}/shop?password=marker&sslmode=no"),
    ] {
        let error = broker.get(&url, "select 1").await.unwrap_err();
        let shown = format!("{error:?} {:?}", broker.stats());
        assert_eq!(error.kind(), ErrorKind::Settings, "{url}");
        assert!(!shown.contains("mar") && !shown.contains("ker"), "{shown}");
    }
}

#[tokio::test]
async fn query_parameters_reach_the_server() {
    let database = Database::new().await;
    let query = "?application_name=a+b%20c&options=-c%20work_mem%3D9MB&keepalives_idle=30\
                 &keepalives_interval=5&keepalives_count=3&tcp_user_timeout=60000";
    let db = Db::open(patient(database.url() + query)).await;
    assert_eq!(db.value("show work_mem").await, "9MB".into());
    assert_eq!(database.sessions("application_name = 'a+b c'").await, 1);

    for (query, cause) in [
        ("?dbname=nowhere", "\"nowhere\" does not"),
        ("?options=-cno_such=1", "no_such"),
    ] {
        assert_says(
            &refusal(database.url() + query).await,
            ErrorKind::Settings,
            cause,
        );
    }
}

#[tokio::test]
async fn a_unix_socket_is_named_in_the_host_or_the_query() {
    let database = Database::new().await;
    let (role, port) = (&database.role, database.server.port());
    let folder = database.server.socket_folder().to_str().unwrap();
    for url in [
        format!(
            "postgres://{role}@{}:{port}/shop",
            folder.replace('/', "%2F")
        ),
        format!("postgres:///shop?host={folder}&port={port}&user={role}&sslmode=require"),
    ] {
        let db = Db::open(patient(url)).await;
        assert_eq!(
            db.value("select inet_client_addr() is null").await,
            true.into()
        );
    }
}

#[tokio::test]
async fn hosts_are_tried_in_order_past_those_that_fail() {
    let database = Database::new().await;
    let port = database.server.port();
    let (mute, second, third) =
        tokio::join!(Relay::start(port), Relay::start(port), Relay::start(port));
    let empty = tempfile::tempdir().unwrap();
    let absent = empty.path().to_str().unwrap().replace('/', "%2F");
    let url = |hosts: &str, query| {
        format!(
            "postgres://{}:{PASSWORD}@{hosts}/shop?{query}",
            database.role
        )
    };
    let [a, b, c] = [&mute, &second, &third].map(|relay| format!("127.0.0.1:{}", relay.port()));

    mute.mute_next();
    let db = Db::open(patient(url(
        &format!("{absent},{a},{b},{c}"),
        "connect_timeout=2",
    )))
    .await;
    db.pool.ready().await.unwrap();
    assert_eq!([&mute, &second, &third].map(Relay::accepted), [1, 1, 0]);

    mute.mute_next();
    let error = refusal(url(&format!("{absent},{a}"), "connect_timeout=1")).await;
    assert_says(&error, ErrorKind::Connection, ".s.PGSQL.5432: No such file");
    assert_says(
        &error,
        ErrorKind::Connection,
        &format!("host 2: {a}: no answer within 1s"),
    );

    let shuffled = patient(url(&format!("{b},{c}"), "load_balance_hosts=random"));
    let db = Db::open(shuffled.pooled(false)).await;
    for _ in 0..30 {
        db.pool.ready().await.unwrap();
    }
    assert!(second.accepted() > 1 && third.accepted() > 0);
}

#[tokio::test]
async fn target_session_attrs_picks_the_server() {
    let database = Database::new().await;
    let builder = PostgresServer::builder();
    let mut reader = builder.access("host all all 127.0.0.1/32 trust").start();
    reader.sql("alter system set default_transaction_read_only = on");
    reader.restart();
    let (reads, writes) = (reader.port(), database.server.port());
    let url = |first, second, wanted| {
        let hosts = format!("127.0.0.1:{first},127.0.0.1:{second}");
        format!("postgres://{USER}:{PASSWORD}@{hosts}/{DATABASE}?target_session_attrs={wanted}")
    };
    for (url, chosen) in [
        (url(reads, writes, "read-write"), writes),
        (url(writes, reads, "read-only"), reads),
        (url(writes, reads, "primary"), writes),
        (url(writes, reads, "prefer-standby"), writes),
    ] {
        let db = Db::open(patient(url)).await;
        assert_eq!(db.value("select inet_server_port()").await, chosen.into());
    }
    let error = refusal(url(reads, writes, "standby")).await;
    assert_says(&error, ErrorKind::Connection, "is not a standby");
}

#[tokio::test]
async fn a_secret_outranks_the_password_in_the_url() {
    let database = Database::new().await;
    let outdated = patient(database.url().replace(PASSWORD, "outdated"));
    let db = Db::open(outdated.password(Secret::fixed(PASSWORD))).await;
    assert_eq!(
        db.value("select current_user").await,
        database.role.as_str().into()
    );
    let db = Db::open(database.resource().password(Secret::fixed("marker"))).await;
    assert_eq!(
        db.pool.ready().await.unwrap_err().kind(),
        ErrorKind::Authentication
    );
}

#[tokio::test]
async fn the_drivers_own_configuration_makes_a_resource() {
    let database = Database::new().await;
    let mut config = Config::new();
    config
        .host("127.0.0.1")
        .port(database.server.port())
        .dbname(DATABASE);
    config
        .user(&database.role)
        .password(PASSWORD)
        .application_name("mine");
    let db = Db::open(Resource::from_params::<Postgres>(config.clone())).await;
    assert_eq!(db.value("show application_name").await, "mine".into());

    let amended = Params::from(config)
        .with("application_name", "other")
        .unwrap();
    let db = Db::open(Resource::from_params::<Postgres>(amended.clone())).await;
    assert_eq!(db.value("show application_name").await, "other".into());
    assert_says(
        &amended.with("poler", "x").unwrap_err(),
        ErrorKind::Settings,
        "`pooler`?",
    );
}

#[tokio::test]
async fn other_tools_urls_reach_what_their_writers_meant() {
    let database = Database::with("create schema \"My Shop\"").await;
    let (role, port) = (&database.role, database.server.port());
    let (url, place) = (database.url(), format!("127.0.0.1:{port}/{DATABASE}"));
    let jdbc = format!("jdbc:postgresql://{place}?user={role}&password={PASSWORD}");
    let keywords = format!("host=127.0.0.1 port = {port} user={role} password='{PASSWORD}'");
    for (url, schema) in [
        (format!("{url}?schema=public"), "public"),
        (format!("{url}?schema=My%20Shop&pool_timeout=0"), "My Shop"),
        (format!("{url}?statement-cache-capacity=0"), role),
        (url.replace("postgres:", "postgresql+psycopg:"), role),
        (
            url.replace("postgres:", "postgresql+psycopg2:") + "?options=-c+search_path%3Dpublic",
            "public",
        ),
        (format!("{jdbc}&ssl=false"), role),
        (format!("{jdbc}&currentSchema=none,+public"), "public"),
        (
            format!("{keywords} dbname={DATABASE} options='-c search_path=public'"),
            "public",
        ),
    ] {
        let db = Db::open(patient(&url)).await;
        let lease = db.pool.lease().await.expect(&url);
        lease.batch_execute("set search_path = ''").await.unwrap();
        drop(lease);
        let seen = db.value("select concat_ws(' ', user, current_database(), current_schema())");
        assert_eq!(
            seen.await,
            format!("{role} {DATABASE} {schema}").into(),
            "{url}"
        );
    }
    assert_says(
        &refusal(jdbc + "&ssl=true").await,
        ErrorKind::Settings,
        "TLS",
    );
}

#[tokio::test]
async fn prismas_options_size_the_pool_unless_the_resource_does() {
    let database = Database::new().await;
    let url = database.url() + "?connection_limit=3&pool_timeout=7";
    for (resource, max) in [(Resource::new(&url), 3), (Resource::new(&url).max(2), 2)] {
        let db = Db::open(resource).await;
        assert_eq!(db.pool.stats().max, max);
    }
}

#[tokio::test]
async fn no_error_or_name_shows_the_password_of_another_tools_url() {
    let database = Database::new().await;
    let (broker, role, port) = (broker().await, &database.role, database.server.port());
    for url in [
        format!("host=127.0.0.1 port={port} user={role} password='a marker'"),
        format!("host=127.0.0.1 port={port} user= password=marker"),
        format!("jdbc:postgresql://127.0.0.1:{port}/shop?user={role}&password=marker"),
        format!("jdbc:postgresql://127.0.0.1:{port}/shop;password=marker"),
        format!("postgresql+asyncpg://{role}:marker@127.0.0.1:{port}/shop"),
    ] {
        let error = broker.get(&url, "select 1").await.unwrap_err();
        let shown = format!("{error} {error:?} {:?}", broker.stats());
        assert!(!shown.contains("marker"), "{shown}");
    }
}
