//! URLs, logins, TLS and closing.

use std::cell::RefCell;
use std::sync::Arc;

use tollgate::conformance::Kit;
use tollgate::mysql::MySql;
use tollgate::mysql::mysql_async::prelude::Queryable;
use tollgate::{Broker, ErrorKind, Item, Record, Request, Secret, Value};
use tollgate_test_support::Authority;
use tollgate_test_support::mysql::{MySqlServer, PASSWORD, is_mariadb};

use crate::fixture::*;

#[tokio::test]
async fn the_adapter_passes_the_conformance_kit() {
    let server = RefCell::new(MySqlServer::start());
    let url = server.borrow().url();
    let connect = async || {
        let socket = server.borrow().socket();
        let mut witness = witness(&socket).await;
        ask(&mut witness, "use shop").await;
        witness
    };
    let witness = tokio::sync::Mutex::new(connect().await);
    let sql = async |sql: &str| ask(&mut *witness.lock().await, sql).await;
    sql("create table item (id bigint)").await;
    let over_tcp = "select count(*) from information_schema.processlist where host like '127.%'";
    const SLOW: &str = "select sleep(600)";
    let sleeping = "select count(*) from information_schema.processlist where state = 'User sleep'";
    let is_running = async || sql(sleeping).await != "0";
    Kit::new(MySql::default(), patient(&url))
        .get(
            async |n| Request::new("select cast(? as signed) n").arg(n),
            |n, reply| reply == [Item::Record(Record::new().with("n", n))],
        )
        .put(
            // Records with other fields take a second statement, and so a transaction.
            async |n| Request::new("item").body(vec![Record::new().with("id", n), Record::new()]),
            async |n| sql(&format!("select count(*) from item where id = {n}")).await == "1",
        )
        .dirty(
            async |connection| {
                ask(connection, "set @a = 1").await;
                Ok(())
            },
            async |connection| Ok(ask(connection, "select @a").await == "NULL"),
        )
        .through_lease(
            async |connection, n| {
                Ok(connection
                    .exec_first("select cast(? as signed)", (n,))
                    .await?
                    == Some(n))
            },
            async |connection| Ok(connection.query_drop("do sleep(0.02); do nothing").await?),
        )
        .slow(
            async |connection| Ok(connection.query_drop(SLOW).await?),
            is_running,
        )
        .slow_get(async || Request::new(SLOW), is_running)
        .restart(async || {
            server.borrow_mut().restart();
            *witness.lock().await = connect().await;
        })
        .connections(async || sql(over_tcp).await.parse().unwrap())
        .wrong_password(patient(url.replace(PASSWORD, "wrong-word")), "wrong-word")
        .run()
        .await
        .unwrap();
}

#[tokio::test]
async fn a_bad_url_names_its_fault_and_shows_no_secret() {
    let broker = Broker::builder().adapter(MySql::default()).start().await;
    let broker = broker.unwrap();
    for (end, words) in [
        ("/a?ssl-mod=REQUIRED", "did you mean `ssl-mode`?"),
        ("/a?password=x&s3cret-marker", "the options are user,"),
        ("/a?ssl-mode=s3cret-marker", "one of DISABLED, PREFERRED"),
        ("/a?sslMode=required&ssl_mode=disabled", "`ssl-mode` twice"),
        ("/a?ssl-key=k.pem", "but no `ssl-cert`"),
        ("/a?ssl-ca=", "needs a value"),
        ("/a?charset=latin1", "only be utf8mb4"),
        ("/a?enable-cleartext-plugin=true", "REQUIRED or stricter"),
        ("/%ff", "not UTF-8"),
        ("0000/a", "from 1 to 65535"),
        ("/a?connect_to=localhost", "`connect_to`"),
        (",127.0.0.1/a", "names one host"),
    ] {
        let url = format!("mysql://app:{PASSWORD}@127.0.0.1:10{end}");
        let error = broker.get(&url, "select 1").await.unwrap_err();
        assert_says(&error, ErrorKind::Settings, words);
        assert!(!format!("{error} {error:?}").contains(PASSWORD), "{end}");
    }
}

#[tokio::test]
async fn a_server_is_reached_however_the_url_is_written() {
    let database = Database::with("").await;
    let (name, socket) = (&database.name, database.server.socket());
    let (socket, port) = (socket.to_str().unwrap(), database.server.port());
    let encoded = socket.replace('/', "%2F");
    for url in [
        database.url().replace("mysql:", "mariadb:") + "?charset=utf8mb4&sslMode=preferred",
        format!("mysql://127.0.0.1:{port}/{name}?user={name}&password={PASSWORD}"),
        format!("mysql://{name}:{PASSWORD}@/{name}?socket={socket}"),
        format!("mysql://{name}:{PASSWORD}@{encoded}/{name}"),
    ] {
        let db = Db::open(patient(url)).await;
        assert_eq!(db.value("select database()").await, name.into());
    }
}

#[tokio::test]
async fn a_secret_outranks_the_url_and_a_refusal_has_its_kind() {
    let database = Database::with("").await;
    let wrong = database.url().replace(PASSWORD, "wrong");
    let error = refusal(&wrong).await;
    assert_says(&error, ErrorKind::Authentication, "Access denied");
    let error = refusal(database.server.url().replace("/shop", "/nowhere")).await;
    assert_says(&error, ErrorKind::Settings, "Unknown database");

    let db = Db::open(patient(wrong).password(Secret::fixed(PASSWORD))).await;
    let lease = db.pool.lease().await.unwrap();
    assert!(!format!("{lease:?} {:?}", *lease).contains(PASSWORD));
}

#[tokio::test]
async fn a_check_gives_the_product_and_its_version() {
    let database = Database::with("").await;
    let checked = database.open().await.broker.check("db").await.unwrap();
    let product = if is_mariadb() { "MariaDB" } else { "MySQL" };
    let version = database
        .sql("select substring_index(version(), '-', 1)")
        .await;
    let expected = format!("{product} {version}");
    assert!(checked.server_version.unwrap().starts_with(&expected));
}

#[tokio::test]
async fn a_connection_counts_until_the_server_has_closed_it() {
    let database = Database::with("").await;
    let relay = tollgate_test_support::Relay::start(database.server.port()).await;
    let db = Db::open(database.resource_at(relay.port()).pooled(false)).await;
    for _ in 0..30 {
        db.get("select 1").await.unwrap();
    }
    assert_eq!((relay.accepted(), relay.peak()), (30, 1));
}

#[tokio::test]
async fn a_server_without_tls_is_asked_for_it_once_and_refused_where_it_is_required() {
    let database = Database::with("").await;
    let relay = tollgate_test_support::Relay::start(database.server.port()).await;
    let db = Db::open(patient(database.url_at(relay.port())).pooled(false)).await;
    for _ in 0..3 {
        db.get("select 1").await.unwrap();
    }
    assert_eq!(relay.accepted(), 4);
    let error = refusal(database.url() + "?ssl-mode=REQUIRED").await;
    assert_says(&error, ErrorKind::Settings, "offers no TLS");
}

#[tokio::test]
async fn tls_is_verified_unless_the_url_says_otherwise() {
    let (authority, other) = (Authority::new(), Authority::new());
    let server = MySqlServer::start_with_tls(&authority, &authority.server(&["db.test"]));
    let database = Database::on(Arc::new(server), "").await;
    let url = |options: &str| format!("{}?{options}", database.url());
    let [ca, wrong_ca] = [&authority, &other].map(|one| one.certificate().display());
    let trusting = format!("ssl-ca={ca}&ssl-server-name=db.test");
    let is_encrypted = async |options: &str| {
        let db = Db::open(patient(url(options))).await;
        db.row("show session status like 'Ssl_cipher'").await[1] != Value::from("")
    };
    assert!(!is_encrypted("ssl-mode=DISABLED").await);
    for (options, encrypted, verified) in [
        ("ssl-mode=DISABLED", false, false),
        ("ssl-mode=REQUIRED", true, false),
        (&trusting, true, true),
        ("useSSL=false", false, false),
        ("useSSL=true", true, false),
    ] {
        let db = Db::open(patient(url(options))).await;
        let checked = db.broker.check("db").await.unwrap();
        let said = (checked.encrypted, checked.verified);
        assert_eq!(said, (Some(encrypted), Some(verified)), "{options}");
    }
    for options in [
        "ssl-mode=PREFERRED",
        "ssl-mode=REQUIRED",
        &trusting,
        &format!("ssl-mode=VERIFY_CA&{trusting}"),
        &format!("ssl-mode=VERIFY_IDENTITY&{trusting}"),
    ] {
        assert!(is_encrypted(options).await, "{options}");
    }
    for (options, words) in [
        (String::new(), "name its authority with `ssl-ca`"),
        ("ssl-mode=VERIFY_IDENTITY".into(), "UnknownIssuer"),
        ("ssl=true".into(), "UnknownIssuer"),
        (format!("ssl-ca={ca}"), "not valid for name"),
        (format!("ssl-mode=PREFERRED&ssl-ca={wrong_ca}"), "Issuer"),
        (format!("ssl-mode=REQUIRED&ssl-ca={wrong_ca}"), "Issuer"),
        (format!("ssl-ca={ca}.gone"), "cannot use the CA file"),
    ] {
        assert_says(&refusal(url(&options)).await, ErrorKind::Settings, words);
    }

    let port = database.server.port();
    let tunnelled = |host: &str| {
        let url = url(&format!("ssl-ca={ca}&connect_to=127.0.0.1:{port}"));
        url.replace(&format!("@127.0.0.1:{port}"), &format!("@{host}"))
    };
    let db = Db::open(patient(tunnelled("db.test"))).await;
    db.pool.ready().await.unwrap();
    let error = refusal(tunnelled("other.test")).await;
    assert_says(&error, ErrorKind::Settings, "not valid for name");

    let name = &database.name;
    (database.sql(&format!("alter user {name} require x509"))).await;
    let error = refusal(url(&trusting)).await;
    assert_says(&error, ErrorKind::Authentication, "Access denied");
    let client = authority.client(name);
    let (certificate, key) = (client.certificate.display(), client.key.display());
    assert!(is_encrypted(&format!("{trusting}&ssl-cert={certificate}&ssl-key={key}")).await);
}

#[tokio::test]
async fn other_tools_urls_reach_what_their_writers_meant() {
    let database = Database::with("").await;
    let (name, port, url) = (&database.name, database.server.port(), database.url());
    let jdbc = format!("jdbc:mysql://127.0.0.1:{port}/{name}?user={name}&password={PASSWORD}");
    let socket = database.server.socket();
    for url in [
        url.replace("mysql:", "mysql+pymysql:") + "?charset=utf8mb4",
        format!(
            "mariadb+mysqldb://{name}:{PASSWORD}@/{name}?unix_socket={}",
            socket.display()
        ),
        format!("{url}?connection_limit=1&pool_timeout=20&statement-cache-capacity=0"),
        format!("{jdbc}&useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=UTC"),
        jdbc.replace(":mysql:", ":mariadb:") + "&useUnicode=true&characterEncoding=utf8",
    ] {
        let db = Db::open(patient(&url)).await;
        let seen = db.value("select concat(current_user(), database())").await;
        assert_eq!(seen, format!("{name}@%{name}").into(), "{url}");
    }
    for switch in ["useSSL=true", "requireSSL=true", "ssl=true"] {
        let db = Db::open(patient(format!("{jdbc}&{switch}"))).await;
        let error = db.pool.ready().await.unwrap_err().to_string();
        assert!(
            error.contains("TLS") && !error.contains(PASSWORD),
            "{error}"
        );
    }
}
