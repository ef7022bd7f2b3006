//! The control connection, which stays in step with the server whatever is dropped.

use std::task::{Context, Waker};
use std::{fmt, mem};

use futures_util::FutureExt;
use suppaftp::tokio::AsyncRustlsFtpStream as Client;
use suppaftp::types::Response;
use suppaftp::{FtpError, FtpResult};
use tokio::io::ReadBuf;
use tokio::net::TcpStream;

use crate::adapter::{BoxFuture, Condition};
use crate::adapters::files::Fault;
use crate::adapters::text::printable;

pub(super) struct Control {
    line: Line,
    /// The last reply was a preliminary one, so another will come.
    is_owed: bool,
    /// The data socket of a command that has no reply yet. Were it closed before the server has
    /// read that command, the server could wait for another.
    offered: Option<TcpStream>,
}

enum Line {
    Idle(Box<Client>),
    /// The exchange is kept here and not in its caller's future, so that it can be finished later.
    Busy(BoxFuture<'static, (Box<Client>, FtpResult<Response>)>),
    Closed,
}

impl Control {
    pub(super) fn new(client: Client) -> Self {
        Self {
            line: Line::Idle(Box::new(client)),
            is_owed: false,
            offered: None,
        }
    }

    /// Sends a command, and gives its final reply unless that is a refusal.
    pub(super) async fn run(&mut self, command: &str) -> Result<Reply, Fault> {
        self.ask(command).await?.accepted()
    }

    /// Sends a command, and gives its final reply.
    pub(super) async fn ask(&mut self, command: &str) -> Result<Reply, Fault> {
        self.send(command).await?;
        self.finish().await
    }

    /// Sends a command that transfers data over `socket`, and gives that back once the server has
    /// begun. [`finish`](Self::finish) must follow.
    pub(super) async fn transfer(
        &mut self,
        command: &str,
        socket: TcpStream,
    ) -> Result<TcpStream, Fault> {
        self.send(command).await?;
        self.offered = Some(socket);
        let reply = self.next().await;
        match (reply?.accepted()?, self.offered.take()) {
            (_, Some(socket)) if self.is_owed => Ok(socket),
            (reply, _) => Err(Fault::refused(format!(
                "the server began no transfer: {reply}"
            ))),
        }
    }

    /// Reads up to the final reply.
    pub(super) async fn finish(&mut self) -> Result<Reply, Fault> {
        loop {
            let reply = self.next().await?;
            if !self.is_owed {
                return Ok(reply);
            }
        }
    }

    /// Finishes the exchange that a dropped request has left, if there is one.
    pub(super) async fn catch_up(&mut self) -> Result<(), Fault> {
        if matches!(self.line, Line::Busy(_)) {
            self.next().await?;
        }
        self.offered = None;
        if self.is_owed {
            self.finish().await?;
        }
        Ok(())
    }

    pub(super) fn is_transferring(&self) -> bool {
        self.is_owed || self.offered.is_some()
    }

    pub(super) fn condition(&self) -> Condition {
        match &self.line {
            Line::Closed => Condition::Broken,
            Line::Idle(client) if !self.is_owed && has_spoken(client) => Condition::Broken,
            Line::Idle(_) if !self.is_owed => Condition::Clean,
            _ => Condition::Dirty,
        }
    }

    /// Says goodbye, and waits for the server to close its end.
    pub(super) async fn close(&mut self) {
        let _ = self.send("QUIT").await;
        while self.next().await.is_ok() {}
        self.line = Line::Closed;
    }

    async fn send(&mut self, command: &str) -> Result<(), Fault> {
        if command.contains(['\r', '\n', '\0']) {
            return Err(Fault::refused("FTP cannot carry a line break or a NUL"));
        }
        self.catch_up().await.map_err(Fault::not_begun)?;
        self.start(Some(command.to_owned()))
    }

    /// Begins to read a reply, after sending the command if there is one.
    fn start(&mut self, command: Option<String>) -> Result<(), Fault> {
        let Line::Idle(mut client) = mem::replace(&mut self.line, Line::Closed) else {
            return Err(Fault::down("the connection has failed before"));
        };
        self.line = Line::Busy(Box::pin(async move {
            let outcome = match command {
                Some(command) => client.custom_command(command, &[]).await,
                None => client.read_response_in(&[]).await,
            };
            (client, outcome)
        }));
        Ok(())
    }

    async fn next(&mut self) -> Result<Reply, Fault> {
        let (client, outcome) = loop {
            match &mut self.line {
                Line::Busy(exchange) => break exchange.await,
                _ => self.start(None)?,
            }
        };
        self.line = Line::Closed;
        let reply = match outcome {
            Ok(response) | Err(FtpError::UnexpectedResponse(response)) => Reply::from(response),
            Err(error) => {
                return Err(Fault::Lost(format!(
                    "the connection failed: {}",
                    cause(&error)
                )));
            }
        };
        if reply.code == 421 {
            let text = format!("the server is closing the connection: {reply}");
            return Err(reply.behind(Fault::down(text)));
        }
        self.is_owed = reply.code < 200;
        self.line = Line::Idle(client);
        Ok(reply)
    }
}

/// Whether the server has said something unasked, or closed. Either is the connection's end.
fn has_spoken(client: &Client) -> bool {
    let mut context = Context::from_waker(Waker::noop());
    let socket = client.get_ref().now_or_never();
    socket.is_some_and(|socket| {
        socket
            .poll_peek(&mut context, &mut ReadBuf::new(&mut [0]))
            .is_ready()
    })
}

pub(super) fn cause(error: &FtpError) -> String {
    match error {
        FtpError::ConnectionError(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            "the server closed it".to_owned()
        }
        FtpError::ConnectionError(error) => error.to_string(),
        FtpError::BadResponse => "the reply is not FTP".to_owned(),
        error => error.to_string(),
    }
}

pub(super) struct Reply {
    pub(super) code: u16,
    /// Every line, with the codes.
    pub(super) text: String,
}

impl Reply {
    pub(super) fn accepted(self) -> Result<Self, Fault> {
        let fault = match self.code {
            // vsftpd sends an empty listing, and tells of its failure only in words.
            226 if self.text.contains("(but failed to open directory)") => {
                Fault::refused(format!("the server refused it: {self}"))
            }
            ..400 => return Ok(self),
            // The data connection failed, or its TLS session was not taken.
            425 | 426 | 522 => Fault::down(format!("the transfer failed: {self}")),
            // The request is not at fault, so a flow must not take this for a bad record.
            452 => Fault::down(format!("the server has no room: {self}")),
            400..500 => Fault::refused(format!("the server refused it for now: {self}")),
            _ => Fault::refused(format!("the server refused it: {self}")),
        };
        Err(self.behind(fault))
    }

    /// For the reply that ends a transfer. Before one, 450 and 451 may stand for a missing path.
    pub(super) fn transferred(self) -> Result<Self, Fault> {
        match self.code {
            450 | 451 => Err(self.behind(Fault::down(format!("the transfer failed: {self}")))),
            _ => self.accepted(),
        }
    }

    /// `fault` with this reply's code and cause.
    pub(super) fn behind(&self, fault: Fault) -> Fault {
        let is_full = matches!(self.code, 452 | 552);
        fault.coded(self.code.into(), is_full.then_some(crate::Cause::Exhausted))
    }

    /// The last line, after its code.
    pub(super) fn value(&self) -> &str {
        self.text
            .lines()
            .last()
            .and_then(|line| line.get(4..))
            .unwrap_or("")
    }
}

impl From<Response> for Reply {
    /// The driver's own status loses a code that it does not know.
    fn from(response: Response) -> Self {
        let text = String::from_utf8_lossy(&response.body)
            .trim_end()
            .to_owned();
        let code = text
            .lines()
            .last()
            .and_then(|line| line.get(..3)?.parse().ok());
        Self {
            code: code.unwrap_or(500),
            text,
        }
    }
}

/// Its start, fit for one line of a terminal.
impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.text))
    }
}
