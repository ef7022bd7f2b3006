//! A client that sends exactly the messages that it is given, and shows each answer as a line of text.

use std::net::SocketAddr;

use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tollgate_test_support::PATIENCE;

pub fn message(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat()
}

pub fn query(sql: &str) -> Vec<u8> {
    message(b'Q', &[sql.as_bytes(), b"\0"])
}

pub fn parse(name: &str, sql: &str) -> Vec<u8> {
    message(b'P', &[name.as_bytes(), b"\0", sql.as_bytes(), b"\0\0\0"])
}

/// Of the unnamed portal, with arguments as text.
pub fn bind(name: &str, arguments: &[&str]) -> Vec<u8> {
    let value = |text: &&str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    let (count, values) = (
        (arguments.len() as u16).to_be_bytes(),
        Vec::from_iter(arguments.iter().flat_map(value)),
    );
    message(
        b'B',
        &[b"\0", name.as_bytes(), b"\0\0\0", &count, &values, b"\0\0"],
    )
}

pub fn execute(name: &str, arguments: &[&str]) -> Vec<u8> {
    [bind(name, arguments), message(b'E', &[&[0; 5]])].concat()
}

/// `tag` is `D` to describe the statement, and `C` to close it.
pub fn of_statement(tag: u8, name: &str) -> Vec<u8> {
    message(tag, &[b"S", name.as_bytes(), b"\0"])
}

pub fn sync() -> Vec<u8> {
    message(b'S', &[])
}

pub struct Wire {
    stream: BufReader<TcpStream>,
    key: Vec<u8>,
    /// The beginning of what it has last sent.
    sent: Vec<u8>,
    address: SocketAddr,
    /// The message and the detail of the last error or notice.
    pub said: String,
    /// The lines of the answer to its start-up.
    pub welcome: Vec<String>,
}

impl Wire {
    pub async fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self {
            address: stream.peer_addr().unwrap(),
            stream: BufReader::with_capacity(1024, stream),
            key: Vec::new(),
            sent: Vec::new(),
            said: String::new(),
            welcome: Vec::new(),
        }
    }

    /// Fails with the error's code and words. `parameters` has the user and the database.
    pub async fn sign_in(
        address: &str,
        password: &str,
        parameters: &[(&str, &str)],
    ) -> Result<Self, String> {
        let mut wire = Self::open(address).await;
        let pairs = String::from_iter(
            parameters
                .iter()
                .map(|(name, value)| format!("{name}\0{value}\0")),
        );
        wire.send(&[message(0, &[&[0, 3, 0, 0], pairs.as_bytes(), b"\0"])[1..].to_vec()])
            .await;
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        loop {
            let (tag, body) = wire.read().await.ok_or("closed")?;
            match (
                tag,
                body.split_first_chunk()
                    .map(|(code, rest)| (u32::from_be_bytes(*code), rest)),
            ) {
                (b'R', Some((10, _))) => {
                    let length = (scram.message().len() as u32).to_be_bytes();
                    wire.send(&[message(
                        b'p',
                        &[b"SCRAM-SHA-256\0", &length, scram.message()],
                    )])
                    .await;
                }
                (b'R', Some((11, challenge))) => {
                    scram.update(challenge).unwrap();
                    wire.send(&[message(b'p', &[scram.message()])]).await;
                }
                (b'R', Some((12, signature))) => scram.finish(signature).unwrap(),
                (b'K', _) => wire.key = body,
                (b'Z', _) => return Ok(wire),
                (b'E', _) => return Err(format!("{} {}", wire.show(tag, &body), wire.said)),
                _ => {
                    let line = wire.show(tag, &body);
                    wire.welcome.push(line);
                }
            }
        }
    }

    pub async fn send(&mut self, messages: &[Vec<u8>]) {
        self.sent = messages.concat();
        // The next read says why it is closed.
        let _ = self.stream.write_all(&self.sent).await;
        self.sent.truncate(500);
    }

    async fn read(&mut self) -> Option<(u8, Vec<u8>)> {
        let read = async {
            let tag = self.stream.read_u8().await.ok()?;
            let mut body = vec![0; self.stream.read_u32().await.ok()? as usize - 4];
            self.stream.read_exact(&mut body).await.ok()?;
            Some((tag, body))
        };
        let read = timeout(PATIENCE, read).await;
        read.unwrap_or_else(|_| panic!("no answer to {}", self.sent.escape_ascii()))
    }

    /// Without what differs between two servers, such as the number of a table.
    fn show(&mut self, tag: u8, body: &[u8]) -> String {
        let texts = |bytes| {
            Vec::from_iter(
                String::from_utf8_lossy(bytes)
                    .split_terminator('\0')
                    .map(str::to_owned),
            )
        };
        let field = |name| {
            texts(body)
                .iter()
                .find_map(|one| Some(one.strip_prefix(name)?.to_owned()))
                .unwrap_or_default()
        };
        let rest = match tag {
            b'E' | b'N' => {
                self.said = format!("{} {}", field('M'), field('D'));
                format!("{} {}", field('S'), field('C'))
            }
            b'D' => {
                let (mut values, mut rest) = (Vec::new(), &body[2..]);
                while let Some((length, after)) = rest.split_first_chunk() {
                    let value;
                    (value, rest) = after.split_at(i32::from_be_bytes(*length).max(0) as usize);
                    values.push(String::from_utf8_lossy(value));
                }
                values.join("|")
            }
            b'T' => body[1].to_string(),
            b't' => format!("{body:?}"),
            b'A' => texts(&body[4..]).join(":"),
            b'S' | b'C' | b'Z' | b'd' => texts(body).join("="),
            _ => String::new(),
        };
        format!("{} {rest}", char::from(tag)).trim_end().to_owned()
    }

    /// The next answer, or `closed`.
    pub async fn next(&mut self) -> String {
        match self.read().await {
            Some((tag, body)) => self.show(tag, &body),
            None => "closed".into(),
        }
    }

    /// The answers up to the first that begins so.
    pub async fn until(&mut self, start: &str) -> Vec<String> {
        let mut lines = vec![self.next().await];
        while lines
            .last()
            .is_some_and(|last| !last.starts_with(start) && last != "closed")
        {
            lines.push(self.next().await);
        }
        // The server reports settings in no set order.
        let are_reports = |a: &String, b: &String| a.starts_with("S ") && b.starts_with("S ");
        lines.chunk_by_mut(are_reports).for_each(<[_]>::sort);
        lines
    }

    /// Sends one request, and gives its answers with commas between them.
    pub async fn ask(&mut self, messages: &[Vec<u8>]) -> String {
        self.send(messages).await;
        self.until("Z").await.join(", ")
    }

    /// The rows of a query that must succeed.
    pub async fn sql(&mut self, sql: &str) -> String {
        self.send(&[query(sql)]).await;
        let lines = self.until("Z").await;
        assert!(
            !lines.iter().any(|line| line.starts_with(['E', 'c'])),
            "{sql}: {lines:?} {}",
            self.said
        );
        let rows = lines.iter().filter_map(|line| line.strip_prefix('D'));
        Vec::from_iter(rows.map(str::trim_start)).join("\n")
    }

    /// Returns once the request has been dealt with.
    pub fn cancel(&self) -> impl Future<Output = ()> + use<> {
        let (request, address) = (
            message(0, &[&80_877_102_u32.to_be_bytes(), &self.key]),
            self.address,
        );
        async move {
            let mut stream = TcpStream::connect(address).await.unwrap();
            stream.write_all(&request[1..]).await.unwrap();
            assert!(stream.read_u8().await.is_err());
        }
    }
}
