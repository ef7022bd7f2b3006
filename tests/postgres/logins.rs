//! SCRAM and MD5.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tollgate::ErrorKind;
use tollgate_test_support::postgres::{DATABASE, PostgresServer};

use crate::fixture::{Db, assert_says, patient, refusal};

/// The password `slow`, as a server with `scram_iterations = 100001` stores it.
const SLOW: &str = "SCRAM-SHA-256$100001:dG9sbGdhdGU=$\
    SBioR26k3H70IDUisAzw3DiaKoTbiEw2qKWwJ8bXCvA=:0X5NF8ym4TsmFozQkXMD4ERaHoSzEUhhA4a/j7tbsF0=";

#[tokio::test]
async fn a_password_is_taken_however_the_server_has_stored_it() {
    let server = PostgresServer::builder().access("host all old 127.0.0.1/32 md5");
    let server = server.start();
    let beyond = SLOW.replace("100001", "10000001");
    server.sql(&format!(
        "create user slow password '{SLOW}'; create user slower password '{beyond}';
         create user ligature password 'ﬁx'; create user control password e'é\\x07';
         set password_encryption = md5; create user old password 'hashed'"
    ));
    let url = |login| format!("postgres://{login}@127.0.0.1:{}/{DATABASE}", server.port());
    for (user, password) in [
        ("slow", "slow"),
        ("ligature", "%EF%AC%81x"),
        ("ligature", "fix"),
        ("control", "%C3%A9%07"),
        ("old", "hashed"),
    ] {
        let db = Db::open(patient(url(format!("{user}:{password}"))).pooled(false)).await;
        for _ in 0..2 {
            assert_eq!(db.value("select current_user").await, user.into());
        }
    }
    for user in ["ligature", "old"] {
        let error = refusal(url(format!("{user}:wrong"))).await;
        assert_eq!(error.kind(), ErrorKind::Authentication, "{error}");
        assert_eq!(error.code(), Some("28P01"));
    }
    let error = refusal(url("slower:slow".to_owned())).await;
    assert_says(
        &error,
        ErrorKind::Authentication,
        "10000001 SCRAM iterations",
    );
}

async fn ask(client: &mut TcpStream, code: u32, data: &str) {
    let length = (data.len() as u32 + 8).to_be_bytes();
    let request = [&b"R"[..], &length, &code.to_be_bytes(), data.as_bytes()];
    client.write_all(&request.concat()).await.unwrap();
}

/// A message after its tag.
async fn hear(client: &mut TcpStream) -> String {
    let mut heard = vec![0; client.read_u32().await.unwrap() as usize - 4];
    client.read_exact(&mut heard).await.unwrap();
    String::from_utf8_lossy(&heard).into_owned()
}

#[tokio::test]
async fn a_server_that_does_not_prove_that_it_knows_the_password_is_refused() {
    let forged = format!("v={}=", "A".repeat(43));
    for (code, data) in [(0, ""), (3, ""), (12, &*forged)] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let serve = async {
            let (mut client, _) = listener.accept().await.unwrap();
            hear(&mut client).await;
            ask(&mut client, 10, "SCRAM-SHA-256\0\0").await;
            client.read_u8().await.unwrap();
            let first = hear(&mut client).await;
            let (_, nonce) = first.split_once(",r=").unwrap();
            ask(&mut client, 11, &format!("r={nonce}x,s=c2FsdA==,i=2")).await;
            client.read_u8().await.unwrap();
            hear(&mut client).await;
            ask(&mut client, code, data).await;
            client.read_u8().await
        };
        let url = format!("postgres://app:marker@127.0.0.1:{port}/shop?sslmode=disable");
        let (next, error) = tokio::join!(serve, refusal(url));
        assert!(next.is_err(), "{next:?}");
        assert_eq!(error.kind(), ErrorKind::Authentication, "{error}");
    }
}
