//! The start-up message, and the answers to the server's requests for a password.
//!
//! The driver would answer any request, so it is given no password. It takes over at the verdict.

use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::frame;
use super::scram::{Hasher, Scram};
use super::socket::{Socket, Stream};
use crate::adapters::postgres::params::{Binding, Params};
use crate::adapters::{bad_setting, tls};
use crate::{Error, ErrorKind, Result};

/// libpq's names, with the codes of the requests.
const METHODS: &[(&str, u32)] = &[
    ("none", ADMITTED),
    ("password", CLEAR_TEXT),
    ("md5", MD5),
    ("gss", 7),
    ("sspi", 9),
    ("scram-sha-256", SASL),
];
const ADMITTED: u32 = 0;
const CLEAR_TEXT: u32 = 3;
const MD5: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

/// No request of a real server comes near this many bytes.
const LARGEST_REQUEST: usize = 64 << 10;

/// The `require_auth`. The default rules nothing out.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Methods {
    codes: Vec<u32>,
    /// `codes` are the only ones allowed, and not the ones ruled out.
    are_wanted: bool,
}

impl Methods {
    pub(crate) fn parse(list: &str) -> Result<Self> {
        let are_wanted = !list.is_empty() && !list.starts_with('!');
        let code = |word: &str| {
            let name = word.strip_prefix(if are_wanted { "" } else { "!" })?;
            Some(METHODS.iter().find(|(known, _)| *known == name)?.1)
        };
        let codes = list.split(',').filter(|_| !list.is_empty()).map(code);
        let codes = codes.collect::<Option<_>>().ok_or_else(|| {
            let names = Vec::from_iter(METHODS.iter().map(|(name, _)| *name)).join(", ");
            bad_setting(format!(
                "`require_auth` must list some of {names}, either all with a `!` or all without"
            ))
        })?;
        Ok(Self { codes, are_wanted })
    }
}

/// The terms of one login.
pub(crate) struct Login<'a> {
    pub(crate) params: &'a Params,
    /// The server is on this machine, or its certificate is verified.
    pub(crate) is_trusted: bool,
    /// The password, or why there is none.
    pub(crate) password: &'a Result<Vec<u8>, String>,
    pub(crate) hasher: Arc<Hasher>,
}

impl Login<'_> {
    /// Leaves the server's verdict as the next thing to be read from `socket`.
    pub(crate) async fn run(self, socket: &mut Socket) -> Result<()> {
        let params = self.params;
        let user = params.user.clone().or_else(|| whoami::username().ok());
        let user = user.ok_or_else(|| bad_setting("the URL needs a user"))?;
        let given = [
            ("client_encoding", Some("UTF8")),
            ("user", Some(&*user)),
            ("database", params.dbname.as_deref()),
            ("options", params.options.as_deref()),
            ("application_name", params.application_name.as_deref()),
        ];
        let given = Vec::from_iter(
            given
                .iter()
                .filter_map(|&(name, value)| Some((name, value?))),
        );
        let (stream, input) = (&mut socket.stream, &mut socket.unread);
        let mut exchange = Exchange { stream, input };
        (exchange.send(|out| frontend::startup_message(given, out))).await?;
        let Some((code, data)) = exchange.request().await? else {
            return Ok(());
        };
        self.check(code)?;
        let password = self.password.as_deref().unwrap_or_default();
        if code == SASL {
            let binding =
                (socket.binding.take()).filter(|_| params.channel_binding != Binding::Disable);
            let scram = Scram::new(&data, password, binding, self.hasher.clone())?;
            self.check_binding(scram.is_bound())?;
            return exchange.scram(scram).await;
        }
        self.check_binding(false)?;
        let answer = match (code, <[u8; 4]>::try_from(&data[..])) {
            (ADMITTED, _) => return Ok(()),
            (CLEAR_TEXT, _) => password.to_vec(),
            (MD5, Ok(salt)) => md5_hash(user.as_bytes(), password, salt).into_bytes(),
            _ => return Err(denied("the server's way to log in is not supported")),
        };
        (exchange.send(|out| frontend::password_message(&answer, out))).await
    }

    fn check(&self, code: u32) -> Result<()> {
        let name = METHODS.iter().find(|(_, known)| *known == code);
        let name = name.map_or("unknown", |(name, _)| name);
        let Methods { codes, are_wanted } = &self.params.methods;
        Err(match self.password {
            _ if codes.contains(&code) != *are_wanted => denied(format!(
                "the server's way to log in is `{name}`, which `require_auth` rules out"
            )),
            Err(cause) if matches!(code, CLEAR_TEXT | MD5 | SASL) => denied(format!(
                "password missing: the server asks for one, and {cause}"
            )),
            _ if code == CLEAR_TEXT && !self.is_trusted && !are_wanted => denied(
                "the server asks for the password in clear text, and nothing has proven who it \
                 is; verify it with `sslmode=verify-full`, or send the password anyway with \
                 `require_auth=password`",
            ),
            _ => return Ok(()),
        })
    }

    fn check_binding(&self, is_bound: bool) -> Result<()> {
        match is_bound || self.params.channel_binding != Binding::Require {
            true => Ok(()),
            false => Err(denied("the server did not use channel binding")),
        }
    }
}

struct Exchange<'a> {
    stream: &'a mut Stream,
    input: &'a mut BytesMut,
}

impl Exchange<'_> {
    /// Succeeds only if the server has refused, or has proven that it knows the password.
    async fn scram(&mut self, mut scram: Scram) -> Result<()> {
        let (first, name) = (scram.step(None)?, scram.mechanism().to_owned());
        (self.send(|out| frontend::sasl_initial_response(&name, &first, out))).await?;
        let Some(challenge) = self.expect(SASL_CONTINUE).await? else {
            return Ok(());
        };
        let (mut scram, proof) = scram.prove(challenge.to_vec()).await?;
        (self.send(|out| frontend::sasl_response(&proof, out))).await?;
        match self.expect(SASL_FINAL).await? {
            Some(signature) => scram.step(Some(&signature)).map(drop),
            None => Ok(()),
        }
    }

    async fn expect(&mut self, wanted: u32) -> Result<Option<Bytes>> {
        match self.request().await? {
            Some((code, _)) if code != wanted => Err(denied(
                "the server left SCRAM before it had proven that it knows the password",
            )),
            request => Ok(request.map(|(_, data)| data)),
        }
    }

    /// The code and data of the server's next request, or `None` if it has refused the login. A
    /// verdict stays in the input.
    async fn request(&mut self) -> Result<Option<(u32, Bytes)>> {
        loop {
            match self.input[..] {
                [b'E', ..] => return Ok(None),
                [b'R', 0, 0, 0, 8, 0, 0, 0, 0, ..] => return Ok(Some((ADMITTED, Bytes::new()))),
                [] | [b'R', ..] if self.input.len() <= LARGEST_REQUEST => {}
                _ => break,
            }
            if let Some((_, mut data)) = frame::next_message(self.input) {
                match data.try_get_u32() {
                    Ok(code @ 1..) => return Ok(Some((code, data))),
                    _ => break,
                }
            }
            self.input.reserve(1024);
            if self.stream.read_buf(self.input).await.map_err(lost)? == 0 {
                return Err(Error::new(
                    ErrorKind::Connection,
                    "the server closed the connection",
                ));
            }
        }
        Err(Error::new(
            ErrorKind::Connection,
            "what answers there is not PostgreSQL",
        ))
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(|error| bad_setting(format!("cannot log in: {error}")))?;
        self.stream.write_all(&message).await.map_err(lost)?;
        self.stream.flush().await.map_err(lost)
    }
}

fn denied(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Authentication, message)
}

/// With TLS 1.3, a refusal of the client's certificate comes only after the handshake.
fn lost(error: io::Error) -> Error {
    Error::from_source(tls::refusal(&error).unwrap_or(ErrorKind::Connection), error)
}
