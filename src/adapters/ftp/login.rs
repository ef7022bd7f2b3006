//! From a URL to a control connection that is secured, logged in and in binary mode.

use std::io;
use std::sync::{Arc, OnceLock};

use rustls::ClientConfig;
use secrecy::{ExposeSecret, SecretString};
use suppaftp::tokio::{AsyncRustlsFtpStream as Client, AsyncRustlsStream, AsyncTlsConnector};
use suppaftp::{Encoding, FtpError, FtpResult, Utf8Encoding};
use tokio::net::TcpStream;

use super::control::{self, Control, Reply};
use super::data::Passive;
use super::params::Params;
use super::remote::Remote;
use super::tickets::Tickets;
use crate::adapters::bad_setting;
use crate::adapters::files::Fault;
use crate::adapters::text::printable;
use crate::adapters::tls;
use crate::{Cause, Error, ErrorKind, Result};

pub(super) async fn open(params: &Params, password: Option<&str>) -> Result<Remote> {
    let mut tickets = (params.tls.is_some()).then(|| Tickets::new(params, password));
    let (user, password) = match params.login.with(password) {
        ("" | "anonymous", "") => ("anonymous", "anonymous@"),
        ("", _) => {
            return Err(bad_setting(
                "there is a password, but the URL names no user",
            ));
        }
        login => login,
    };
    if [user, password]
        .iter()
        .any(|text| text.contains(['\r', '\n', '\0']))
    {
        return Err(bad_setting(
            "FTP cannot carry a user or a password with a line break or a NUL",
        ));
    }
    let mut config = None;
    if let (Some(tls), Some(tickets)) = (&params.tls, &tickets) {
        config.insert(tls.client_config().await?).resumption = tickets.resumption();
    }
    let endpoint = &params.endpoint;
    let socket = endpoint.connect().await?;
    let server = (socket.peer_addr()).map_err(|error| endpoint.unreachable(error))?;
    let mut client = greet(params, socket, config.clone()).await?;
    log_in(&mut client, user, password).await?;
    if let Some(tickets) = &mut tickets {
        tickets.note_login();
    }

    let greeting = client
        .get_welcome_msg()
        .and_then(|text| text.lines().next()?.get(4..));
    let mut remote = Remote {
        banner: printable(greeting.unwrap_or("").trim()),
        control: Control::new(client),
        passive: Passive::new(server, config.map(|config| (config, endpoint.host.clone()))),
        tickets,
        setup: Vec::new(),
        root: String::new(),
        has_facts: false,
        has_mode_fact: false,
        has_moved: false,
        is_renaming: false,
    };
    match prepare(&mut remote, params).await {
        Ok(()) => Ok(remote),
        Err(fault) if fault.is_fatal() => Err(fault.into_error(ErrorKind::Connection)),
        Err(fault) => Err(fault.into_error(ErrorKind::Settings)),
    }
}

async fn greet(params: &Params, socket: TcpStream, config: Option<ClientConfig>) -> Result<Client> {
    let failure = Arc::new(OnceLock::new());
    let connector = config.map(|config| Connector {
        config,
        failure: failure.clone(),
    });
    let explain = |step, error, permanent| match failure.get() {
        Some(handshake) => Error::clone(handshake),
        None => failed(step, error, permanent),
    };
    let ungreeted = |error| explain("the greeting", error, ErrorKind::Connection);
    let host = &params.endpoint.host;
    match connector {
        None => Client::connect_with_stream(socket).await.map_err(ungreeted),
        Some(connector) if params.implicit => {
            let client = Client::connect_secure_implicit_with_stream(socket, connector, host);
            client.await.map_err(ungreeted)
        }
        Some(connector) => {
            let client = Client::connect_with_stream(socket).await;
            let secured = client.map_err(ungreeted)?.into_secure(connector, host);
            (secured.await).map_err(|error| explain("TLS", error, ErrorKind::Settings))
        }
    }
}

async fn log_in(client: &mut Client, user: &str, password: &str) -> Result<()> {
    client
        .set_encoding(Unmasking(format!("PASS {password}\r\n").into()))
        .await;
    let outcome = client.login(user, MASK).await;
    client.set_encoding(Utf8Encoding).await;
    // The driver takes only 230. 232 accepts a client certificate, and 202 needs no password.
    if let Err(FtpError::UnexpectedResponse(response)) = &outcome
        && matches!(Reply::from(response.clone()).code, 202 | 232)
    {
        return Ok(());
    }
    outcome.map_err(|error| failed("the login", error, ErrorKind::Authentication))
}

async fn prepare(remote: &mut Remote, params: &Params) -> Result<(), Fault> {
    let control = &mut remote.control;
    // After explicit TLS the driver has sent these.
    if params.implicit {
        insist(control, "PBSZ 0", "protect data connections").await?;
        insist(control, "PROT P", "protect data connections").await?;
    }
    let features = control.ask("FEAT").await?.text.to_ascii_uppercase();
    let offers = |name| {
        features
            .lines()
            .any(|line| line.split_whitespace().next() == Some(name))
    };
    if offers("UTF8") {
        control.ask("OPTS UTF8 ON").await?;
    }
    let facts = (features.lines()).find_map(|line| line.trim().strip_prefix("MLST "));
    remote.has_mode_fact = select_mode_fact(control, facts.unwrap_or("")).await?;
    insist(control, "TYPE I", "transfer in binary").await?;
    if !params.root.is_empty() {
        let command = match params.root.starts_with('/') {
            true => format!("CWD {}", params.root),
            false => format!("CWD ./{}", params.root),
        };
        insist(control, &command, "enter the URL's folder").await?;
    }
    let reply = insist(control, "PWD", "name its folder").await?;
    let root = quoted(&reply.text).filter(|root| !root.is_empty());
    remote.root =
        root.ok_or_else(|| Fault::refused(format!("the server named no folder: {reply}")))?;
    remote.has_facts = offers("MLST");
    Ok(())
}

/// Says whether MLST will tell a file's mode. A star marks the `offered` facts that it tells unasked.
async fn select_mode_fact(control: &mut Control, offered: &str) -> Result<bool, Fault> {
    let facts = || offered.split(';');
    if !facts().any(|fact| fact == "UNIX.MODE") {
        return Ok(facts().any(|fact| fact == "UNIX.MODE*"));
    }
    let mut command = "OPTS MLST ".to_owned();
    for fact in facts().filter(|fact| fact.ends_with('*') || fact.starts_with("UNIX.")) {
        command.extend([&fact.trim_end_matches('*').to_ascii_lowercase(), ";"]);
    }
    Ok(control.ask(&command).await?.code < 300)
}

async fn insist(control: &mut Control, command: &str, purpose: &str) -> Result<Reply, Fault> {
    let reply = control.ask(command).await?;
    let cause = format!("the server will not {purpose}: {reply}");
    match reply.code {
        ..300 => Ok(reply),
        400..500 => Err(reply.behind(Fault::down(cause))),
        _ => Err(reply.behind(Fault::refused(cause))),
    }
}

/// The first string in quotes, where a quote is written twice (RFC 959, appendix II).
fn quoted(text: &str) -> Option<String> {
    let (mut found, mut rest) = (String::new(), text.split_once('"')?.1);
    loop {
        let (part, after) = rest.split_once('"')?;
        found.push_str(part);
        match after.strip_prefix('"') {
            Some(more) => (found, rest) = (found + "\"", more),
            None => return Some(found),
        }
    }
}

/// `permanent` is the kind of a refusal that is not for now.
fn failed(step: &str, error: FtpError, permanent: ErrorKind) -> Error {
    let refused_certificate = match &error {
        FtpError::UnexpectedResponse(response) => {
            let reply = Reply::from(response.clone());
            let is_full = is_full(&reply);
            let kind = match reply.code {
                _ if is_full => ErrorKind::Connection,
                400..500 if reply.code != 430 => ErrorKind::Connection,
                _ => permanent,
            };
            let error = Error::new(kind, format!("the server refused {step}: {reply}"));
            return (error.with_code(reply.code)).with_cause(is_full.then_some(Cause::Exhausted));
        }
        FtpError::ConnectionError(error) => tls::refusal(error),
        _ => None,
    };
    let message = format!(
        "the connection failed during {step}: {}",
        control::cause(&error)
    );
    Error::new(
        refused_certificate.unwrap_or(ErrorKind::Connection),
        message,
    )
    .with_source(error)
}

/// Whether the server has no room for another client. ProFTPD says so with 530, the code of a wrong
/// password, so only the words tell.
fn is_full(reply: &Reply) -> bool {
    let text = reply.text.to_ascii_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    has(&["maximum", "too many"])
        && has(&["clients", "connections", "hosts", "users", "sessions"])
        && !has(&["attempt", "fail"])
}

/// The driver keeps only the text of a failed handshake, so the error is put aside.
#[derive(Debug)]
struct Connector {
    config: ClientConfig,
    failure: Arc<OnceLock<Error>>,
}

#[async_trait::async_trait]
impl AsyncTlsConnector for Connector {
    type Stream = AsyncRustlsStream;

    async fn connect(&self, host: &str, socket: TcpStream) -> FtpResult<AsyncRustlsStream> {
        let secured = tls::handshake(self.config.clone(), host, socket).await;
        let keep = |error| FtpError::SecureError(self.failure.get_or_init(|| error).to_string());
        secured.map(Into::into).map_err(keep)
    }
}

const MASK: &str = "***";

/// The driver logs each command at the trace level, before it encodes it. So it is given a mask
/// for the password, and this line goes out in its place.
#[derive(Debug)]
struct Unmasking(SecretString);

impl Encoding for Unmasking {
    fn decode(&self, bytes: &[u8]) -> String {
        Utf8Encoding.decode(bytes)
    }

    fn encode(&self, line: &str) -> io::Result<Vec<u8>> {
        Utf8Encoding.encode(if line.starts_with("PASS ") {
            self.0.expose_secret()
        } else {
            line
        })
    }
}
