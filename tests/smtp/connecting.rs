//! URLs, TLS and logins.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tollgate::{ErrorKind, Resource, Result, Secret};
use tollgate_test_support::smtp::SmtpServer;
use tollgate_test_support::tcp::Listener;
use tollgate_test_support::{Authority, Relay};

use crate::{SHOP, broker, note};

async fn send(resource: Resource) -> Result<()> {
    let broker = broker(resource.option("from", SHOP)).await?;
    broker.put("mail", note()).await.map(drop)
}

async fn fails(url: &str, kind: ErrorKind, cause: &str) {
    let error = send(Resource::new(url)).await.expect_err(url);
    assert_eq!(error.kind(), kind, "{error}");
    let text = format!("{error} {error:?}");
    assert!(
        text.contains(cause) && !text.contains("marker"),
        "{url}: {text}"
    );
}

#[tokio::test]
async fn both_kinds_of_tls_carry_a_login_and_verify_the_server() {
    let authority = Authority::new();
    let (identity, ca) = (
        authority.server(&["127.0.0.1"]),
        authority.certificate().display(),
    );
    for (scheme, mode) in [("smtp", "--utf8"), ("smtps", "--implicit")] {
        let server = SmtpServer::with_tls(&identity, &[mode, "--login=me@example.com:marker/1"]);
        let url = |host, query: &str| {
            format!(
                "{scheme}://me%40example.com:marker%2F1@{host}:{}?{query}",
                server.port()
            )
        };
        let stranger = Authority::new();
        let distrust = format!("cacert={}", stranger.certificate().display());
        fails(
            &url("127.0.0.1", &distrust),
            ErrorKind::Settings,
            "no trusted authority",
        )
        .await;
        fails(&url("127.0.0.1", ""), ErrorKind::Settings, "certificate").await;
        fails(
            &url("localhost", &format!("cacert={ca}")),
            ErrorKind::Settings,
            "not valid for name",
        )
        .await;
        assert!(server.commands().is_empty());

        send(Resource::new(url("127.0.0.1", &format!("cacert={ca}"))))
            .await
            .unwrap();
        send(Resource::new(url("localhost", "insecure")))
            .await
            .unwrap();
        assert_eq!(server.mail().len(), 2);
    }
}

#[tokio::test]
async fn a_client_certificate_is_presented() {
    let authority = Authority::new();
    let (client, ca) = (authority.client("app"), authority.certificate().display());
    let server = SmtpServer::with_tls(
        &authority.server(&["127.0.0.1"]),
        &[&format!("--clients={ca}")],
    );
    let (cert, key) = (client.certificate.display(), client.key.display());
    let url = format!(
        "smtp://127.0.0.1:{}?cacert={ca}&cert={cert}&key={key}",
        server.port()
    );
    send(Resource::new(url)).await.unwrap();
    assert_eq!(server.mail().len(), 1);
}

#[tokio::test]
async fn nothing_goes_unencrypted_unless_the_url_allows_it() {
    let server = SmtpServer::start(&[]);
    let url = |login, query| format!("smtp://{login}127.0.0.1:{}?insecure&{query}", server.port());
    for url in [
        url("", ""),
        url("app:marker@", ""),
        url("app:marker@", "tls=opportunistic"),
    ] {
        fails(&url, ErrorKind::Settings, "does not offer STARTTLS").await;
    }
    assert!(server.commands().is_empty());
    send(Resource::new(url("", "tls=opportunistic")))
        .await
        .unwrap();
    assert!(server.log().contains("client [127.0.0.1] plain"));

    let authority = Authority::new();
    let server = SmtpServer::with_tls(&authority.server(&["127.0.0.1"]), &[]);
    let url = format!(
        "smtp://127.0.0.1:{}/app.example.com?insecure&tls=opportunistic",
        server.port()
    );
    send(Resource::new(url)).await.unwrap();
    assert!(server.log().contains("client app.example.com encrypted"));
    let url = format!("smtp://app:marker@127.0.0.1:{}?tls=off", server.port());
    fails(&url, ErrorKind::Authentication, "only over TLS").await;
}

#[tokio::test]
async fn each_mechanism_takes_the_resources_password_before_the_urls() {
    let server = SmtpServer::start(&["--login=app:right"]);
    for mechanism in ["PLAIN", "LOGIN", "XOAUTH2"] {
        let url = format!(
            "smtp://app:marker@127.0.0.1:{}?tls=off&auth={mechanism}",
            server.port()
        );
        fails(&url, ErrorKind::Authentication, "the login").await;
        send(Resource::new(url).password(Secret::fixed("right")))
            .await
            .unwrap();
        assert!(server.commands().contains(&format!("AUTH {mechanism}")));
    }
    fails(&server.url(), ErrorKind::Authentication, "530").await;
    assert_eq!(server.mail().len(), 3);
}

#[tokio::test]
async fn a_connection_over_tls_is_reused_until_the_server_closes_it() {
    let authority = Authority::new();
    let server = SmtpServer::with_tls(&authority.server(&["127.0.0.1"]), &[]);
    let relay = Relay::start(server.port()).await;
    let resource = Resource::new(format!("smtp://127.0.0.1:{}?insecure", relay.port()));
    let broker = broker(resource.option("from", SHOP)).await.unwrap();
    for _ in 0..2 {
        for _ in 0..3 {
            broker.put("mail", note()).await.unwrap();
        }
        relay.cut();
    }
    assert_eq!((server.mail().len(), relay.accepted()), (6, 2));
}

#[tokio::test]
async fn a_server_that_turns_us_away_or_speaks_no_smtp_is_quoted() {
    for (greeting, cause) in [
        (
            "554 Go \u{1b}away\r\n",
            "refused the greeting: 554 Go  away",
        ),
        ("+OK POP3\r\n", "not SMTP"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("smtp://{}?tls=off", listener.local_addr().unwrap());
        let server = tokio::spawn(async move {
            loop {
                let mut socket = BufReader::new(listener.accept().await.unwrap().0);
                socket.write_all(greeting.as_bytes()).await.unwrap();
                let _ = socket.read_line(&mut String::new()).await;
            }
        });
        let error = send(Resource::new(url).wait_timeout(Duration::from_secs(2)))
            .await
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        server.abort();
    }
}

#[tokio::test]
async fn a_server_without_ehlo_is_greeted_with_helo_but_gets_no_mail_that_needs_tls() {
    let server = Listener::start(|mut peer, _| async move {
        let mut reply = "220 old.test";
        loop {
            peer.write_all(format!("{reply}\r\n").as_bytes()).await?;
            let mut line = String::new();
            peer.read_line(&mut line).await?;
            while reply.starts_with("354") && !line.ends_with("\r\n.\r\n") {
                if peer.read_line(&mut line).await? == 0 {
                    return Ok(());
                }
            }
            reply = match line.trim_end() {
                "" | "QUIT" => return Ok(()),
                "HELO [127.0.0.1]" => "250 old.test",
                "DATA" => "354 Go on",
                other if other.contains("LO [") => "502 Not implemented",
                _ => "250 OK",
            };
        }
    })
    .await;
    let url = |query: &str| format!("smtp://127.0.0.1:{}?{query}", server.port());
    send(Resource::new(url("tls=off"))).await.unwrap();
    fails(&url("insecure"), ErrorKind::Settings, "not offer STARTTLS").await;
}

#[tokio::test]
async fn a_wrong_url_is_refused_with_its_cause_and_without_its_password() {
    for (url, cause) in [
        ("smtp://app:marker@", "malformed"),
        ("smtp:127.0.0.1", "must begin `smtp://` and a host"),
        ("smtp://app:marker@127.0.0.1:70000", "port"),
        (
            "smtp://app:marker@127.0.0.1?cacrt=a",
            "did you mean `cacert`?",
        ),
        (
            "smtp://127.0.0.1?password=marker",
            "the options are tls, auth",
        ),
        ("smtp://127.0.0.1?from=a", "a setting of the resource"),
        (
            "smtp://127.0.0.1?tls=marker",
            "required, opportunistic, off",
        ),
        ("smtp://127.0.0.1?tls=off&tls=required", "twice"),
        ("smtp://127.0.0.1?tls=off&cacert=a", "only for TLS"),
        ("smtp://127.0.0.1?key=a", "no `cert`"),
        ("smtps://127.0.0.1?tls=off", "always uses TLS"),
        ("smtp://127.0.0.1/a%0D%0AQUIT", "no host name"),
    ] {
        let error = broker(Resource::new(url)).await.expect_err(url);
        let text = format!("{error:?}");
        assert!(
            text.starts_with("[settings]") && text.contains(cause) && !text.contains("marker"),
            "{text}"
        );
    }
    let server = SmtpServer::start(&[]);
    let url = |login| server.url().replace("//", login);
    fails(&url("//app@"), ErrorKind::Settings, "no password").await;
    fails(&url("//:marker@"), ErrorKind::Settings, "no user").await;
}

#[tokio::test]
async fn a_check_says_what_opportunistic_tls_came_to() {
    let authority = Authority::new();
    let plain = SmtpServer::start(&[]);
    let secured = SmtpServer::with_tls(&authority.server(&["127.0.0.1"]), &[]);
    let trusting = format!("cacert={}", authority.certificate().display());
    let broker = tollgate::Broker::builder().adapter(tollgate::smtp::Smtp::default());
    let broker = broker.start().await.unwrap();
    for (server, option, encrypted, verified) in [
        (&plain, &*trusting, false, false),
        (&secured, "insecure", true, false),
        (&secured, &*trusting, true, true),
    ] {
        let url = format!(
            "smtp://127.0.0.1:{}?tls=opportunistic&{option}",
            server.port()
        );
        let checked = broker.check(&url).await.unwrap();
        assert_eq!(
            (checked.encrypted, checked.verified),
            (Some(encrypted), Some(verified))
        );
    }
    let url = format!("smtp://127.0.0.1:{}?tls=opportunistic", secured.port());
    fails(&url, ErrorKind::Settings, "certificate").await;
}
