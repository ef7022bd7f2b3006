//! The server. It answers each line with one: `PING` with `PONG`, and `ADD NAME` or `GET NAME`
//! with that name's count. On any other line it hangs up.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

type Counts = Arc<Mutex<HashMap<String, u64>>>;

/// Listens on a free loopback port until the runtime ends.
pub async fn start() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        let counts = Counts::default();
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(attend(stream, counts.clone()));
        }
    });
    Ok(address)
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
