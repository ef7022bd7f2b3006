//! Who is given the password itself.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tollgate::{ErrorKind, Request, Value};
use tollgate_test_support::mysql::PASSWORD;

use crate::fixture::*;

/// Linux takes this for loopback, and the adapter for another machine.
const ELSEWHERE: &str = "0.0.0.0";

const NONCE: &[u8] = b"12345678901234567890\0";

async fn send(client: &mut TcpStream, number: u8, parts: &[&[u8]]) {
    let packet = parts.concat();
    let header = [packet.len() as u8, 0, 0, number];
    let _ = client.write_all(&[&header[..], &packet].concat()).await;
}

async fn receive(client: &mut TcpStream) -> Option<Vec<u8>> {
    let length = client.read_u32_le().await.ok()? & 0xff_ffff;
    let mut packet = vec![0; length as usize];
    client.read_exact(&mut packet).await.ok().map(|_| packet)
}

/// The error of a login at a server without TLS that answers with `demand`, and the client's reply
/// to that.
async fn login(host: &str, options: &str, demand: Vec<u8>) -> (tollgate::Error, Option<Vec<u8>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let (report, mut replies) = mpsc::unbounded_channel();
    let server = tokio::spawn(async move {
        loop {
            let (mut client, _) = listener.accept().await.unwrap();
            let abilities = b"\0\x01\xa2\x2d\x02\0\x08\0\x15\0\0\0\0\0\0\0\0\0\0";
            let (version, plugin) = (b"\x0a8.4.0\0\x01\0\0\0", b"caching_sha2_password\0");
            let greeting: [&[u8]; 5] = [version, &NONCE[..8], abilities, &NONCE[8..], plugin];
            send(&mut client, 0, &greeting).await;
            if receive(&mut client)
                .await
                .is_some_and(|login| login.len() > 1)
            {
                send(&mut client, 2, &[&demand]).await;
                let _ = report.send(receive(&mut client).await);
                send(&mut client, 4, &[b"\xff\x15\x04#28000Access denied"]).await;
            }
        }
    });
    let error = refusal(format!("mysql://app:{PASSWORD}@{host}:{port}/{options}")).await;
    let reply = replies.recv().await.unwrap();
    server.abort();
    (error, reply)
}

#[tokio::test]
async fn a_full_login_without_tls_needs_this_machine_or_the_urls_consent() {
    let (error, reply) = login(ELSEWHERE, "", vec![1, 4]).await;
    assert_says(&error, ErrorKind::Settings, "asks for the password itself");
    assert_eq!(reply, None);
    for (host, options) in [("127.0.0.1", ""), (ELSEWHERE, "?ssl-mode=DISABLED")] {
        let asks_for_key = Some(vec![2]);
        assert_eq!(login(host, options, vec![1, 4]).await.1, asks_for_key);
    }
}

#[tokio::test]
async fn no_plugin_gets_the_password_as_it_is() {
    for plugin in ["mysql_clear_password", "dialog", "sha256_password"] {
        let demand = [b"\xfe", plugin.as_bytes(), b"\0", NONCE].concat();
        let (error, reply) = login(ELSEWHERE, "", demand).await;
        assert_eq!(error.kind(), ErrorKind::Authentication, "{error}");
        assert_eq!(reply.unwrap_or_default(), b"", "{plugin}");
    }
}

#[tokio::test]
async fn a_login_by_challenge_works_without_tls_on_another_machine() {
    let database = Database::with("").await;
    // MySQL takes the answer to a challenge only from a user who has logged in before.
    database.open().await.pool.ready().await.unwrap();
    let db = Db::open(patient(database.url().replace("127.0.0.1", ELSEWHERE))).await;
    let (session, long) = (db.session().await, Value::from("x".repeat(1 << 20)));
    assert!(db.value(Request::new("select ?").arg(long.clone())).await == long);
    db.put("use information_schema").await.unwrap();
    assert_eq!(db.session().await, session);
}
