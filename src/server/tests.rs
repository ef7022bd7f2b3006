//! What no client can bring about.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tollgate_test_support::PATIENCE;

use super::*;

#[tokio::test]
async fn both_probes_fail_once_the_broker_has_stopped() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options {
        file: None,
        reader: Default::default(),
        data: folder.path().join("data"),
        listen: "127.0.0.1:0".into(),
        metrics_listen: None,
        metrics_token: false,
        metrics_public: false,
        tls_cert: None,
        tls_key: None,
        allow_host: Vec::new(),
        client_timeout: PATIENCE,
        drain_timeout: PATIENCE,
        sqlite_mib: 16,
    };
    let key_file = folder.path().join("key");
    let (server, _) = Server::start(options, &key_file).await.unwrap();
    let get = async |path: &str| {
        let mut socket = TcpStream::connect(server.address()).await.unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).await.unwrap();
        reply
    };
    assert!(get("/readyz").await.starts_with("HTTP/1.1 200"));

    let broker = server.app.registry.broker();
    broker.shutdown(PATIENCE).await.unwrap();
    let cause = server.stopped().await.to_string();
    for probe in ["/healthz", "/readyz"] {
        let reply = get(probe).await;
        for part in ["HTTP/1.1 503", r#""stopped""#, &cause] {
            assert!(reply.contains(part), "{reply}");
        }
    }
    assert_eq!(server.drain(Duration::ZERO).await, 0);
}
