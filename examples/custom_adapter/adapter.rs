//! The adapter, and the little client that stands in for a driver.

use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tollgate::adapter::{Address, BoxFuture, Condition, ConnectContext, Get, ReplyWriter};
use tollgate::{Adapter, BoxError, Error, ErrorKind, Record, Request};

/// Takes URLs such as `counter://127.0.0.1:7000`.
pub struct Counter;

impl Adapter for Counter {
    const NAME: &'static str = "counter";

    /// Connections with equal params are interchangeable.
    type Params = SocketAddr;
    type Connection = Client;

    fn parse(&self, address: &Address<'_>) -> Result<SocketAddr, BoxError> {
        let place = address.url().strip_prefix("counter://");
        let place = place.and_then(|place| place.parse().ok());
        // A URL may hold a password, so an error never quotes it.
        Ok(place.ok_or("the URL must be counter://IP:PORT")?)
    }

    // The broker adds the deadlines, the retries and the backoff.
    async fn connect(&self, context: &ConnectContext<'_, SocketAddr>) -> Result<Client, BoxError> {
        let stream = TcpStream::connect(context.params()).await?;
        Ok(Client {
            stream: BufReader::new(stream),
            awaits_reply: false,
        })
    }

    async fn ping(&self, client: &mut Client) -> Result<(), BoxError> {
        match client.call("PING").await?.as_str() {
            "PONG" => Ok(()),
            _ => Err("the server did not answer PING with PONG".into()),
        }
    }

    // Those three make a pool. The rest is optional.

    /// After a call that failed or was cancelled, the next holder could read someone else's reply.
    /// If the protocol had sessions, a client that has been used would be `Condition::Used`.
    fn inspect(&self, client: &mut Client) -> Condition {
        match client.awaits_reply {
            true => Condition::Broken,
            false => Condition::Clean,
        }
    }

    fn as_get(&self) -> Option<&dyn Get<Client>> {
        Some(self)
    }
}

/// A get of a name answers with its count.
impl Get<Client> for Counter {
    fn get<'a>(
        &'a self,
        client: &'a mut Client,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async {
            let command = format!("GET {}", request.what());
            let count: i64 = client.call(&command).await?.parse()?;
            reply.send(Record::new().with("count", count)).await;
            Ok(())
        })
    }
}

pub struct Client {
    stream: BufReader<TcpStream>,
    awaits_reply: bool,
}

impl Client {
    /// Sends one line and reads one.
    pub async fn call(&mut self, command: &str) -> Result<String, BoxError> {
        if command.contains('\n') {
            // This kind tells the broker that the connection is not at fault.
            return Err(Error::new(ErrorKind::Request, "a command is one line").into());
        }
        self.awaits_reply = true;
        self.stream
            .write_all(format!("{command}\n").as_bytes())
            .await?;
        let mut reply = String::new();
        // A server that never ends its line must not fill the memory.
        (&mut self.stream).take(1024).read_line(&mut reply).await?;
        if reply.pop() != Some('\n') {
            return Err("the reply has no end".into());
        }
        self.awaits_reply = false;
        Ok(reply)
    }
}
