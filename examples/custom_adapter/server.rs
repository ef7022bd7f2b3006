//! The server. It answers each line with one: `PING` with `PONG`, and `ADD NAME` or `GET NAME`
//! with that name's count. On any other line it hangs up.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, watch};

type Counts = Arc<Mutex<HashMap<String, u64>>>;

pub struct Server {
    pub url: String,
    /// Each connection has a receiver, and ends when a value is sent.
    #[cfg_attr(
        not(test),
        expect(dead_code, reason = "only the tests count and cut them")
    )]
    pub connections: watch::Sender<()>,
}

/// Listens on a free loopback port until the runtime ends.
pub async fn start() -> io::Result<Server> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("counter://{}", listener.local_addr()?);
    let connections = watch::Sender::new(());
    let server = Server {
        url,
        connections: connections.clone(),
    };
    tokio::spawn(async move {
        let counts = Counts::default();
        while let Ok((stream, _)) = listener.accept().await {
            let (mut hang_up, counts) = (connections.subscribe(), counts.clone());
            tokio::spawn(async move {
                tokio::select! {
                    _ = attend(stream, counts) => {}
                    _ = hang_up.changed() => {}
                }
            });
        }
    });
    Ok(server)
}

async fn attend(mut stream: TcpStream, counts: Counts) -> io::Result<()> {
    let (reader, mut writer) = stream.split();
    let mut lines = BufReader::new(reader).lines();
    while let Some(line) = lines.next_line().await? {
        let reply = match line.split_once(' ').unwrap_or((&line, "")) {
            ("PING", _) => "PONG\n".to_owned(),
            ("GET", name) => format!("{}\n", counts.lock().await.get(name).unwrap_or(&0)),
            ("ADD", name) => {
                let mut counts = counts.lock().await;
                let count = counts.entry(name.to_owned()).or_default();
                *count += 1;
                format!("{count}\n")
            }
            _ => break,
        };
        writer.write_all(reply.as_bytes()).await?;
    }
    Ok(())
}
