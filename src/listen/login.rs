//! From a new socket to a client that has proven who it is: TLS, the start-up message and SCRAM.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;

use super::Shared;
use super::access::Database;
use super::clients::Seat;
use super::message::{End, Refusal};
use super::scram::{Challenge, mechanisms};
use super::settings::Settings;
use super::socket::Socket;
use super::startup::{LARGEST_OPENING, Opening, Startup};
use crate::postgres::relay::{HEADER, Stream, put, server_end_point, size};
use crate::registry::store::key::random;
use crate::sockets::Identity;

/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;

#[derive(Clone)]
pub(crate) struct Tls {
    acceptor: TlsAcceptor,
    /// What ties a SCRAM exchange to the certificate.
    binding: Option<Arc<[u8]>>,
}

impl From<&Identity> for Tls {
    fn from(identity: &Identity) -> Self {
        let mut config = identity.config.clone();
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Self {
            acceptor: Arc::new(config).into(),
            binding: server_end_point(&identity.certificate).map(Into::into),
        }
    }
}

/// A connection that has sent its start-up message, or something that is to be refused.
pub(super) struct Opened {
    pub(super) stream: Stream,
    pub(super) startup: Result<Startup, Refusal>,
    pub(super) binding: Option<Arc<[u8]>>,
}

/// `None` for one that was only to cancel, or has failed. It reads no byte beyond a message, so nothing
/// unencrypted passes for encrypted.
pub(super) async fn open(
    stream: TcpStream,
    is_local: bool,
    shared: &Shared,
    deadline: Instant,
    too_slow: impl FnOnce() -> Refusal,
) -> Option<Opened> {
    let tls = shared.site.read().tls.clone();
    let mut first = [0];
    let _ = timeout_at(deadline, stream.peek(&mut first)).await;
    let (mut stream, mut begins_tls): (Stream, _) = (Box::new(stream), first == [HANDSHAKE]);
    let (mut binding, mut is_encrypted) = (None, false);
    let mut requests_left = 2;
    let startup = loop {
        if std::mem::take(&mut begins_tls) {
            let tls = tls.as_ref()?;
            stream = Box::new(
                timeout_at(deadline, tls.acceptor.accept(stream))
                    .await
                    .ok()?
                    .ok()?,
            );
            (binding, is_encrypted) = (tls.binding.clone(), true);
        }
        let Ok(opening) = timeout_at(deadline, read_opening(&mut stream)).await else {
            break Err(too_slow());
        };
        match opening.ok()? {
            Ok(request @ (Opening::Tls | Opening::Gss)) if !is_encrypted && requests_left > 0 => {
                (begins_tls, requests_left) =
                    (request == Opening::Tls && tls.is_some(), requests_left - 1);
                stream
                    .write_all(if begins_tls { b"S" } else { b"N" })
                    .await
                    .ok()?;
            }
            Ok(Opening::Cancel(key)) => {
                let _ = timeout_at(deadline, shared.clients.cancel(&key?)).await;
                let _ = stream.shutdown().await;
                return None;
            }
            Ok(Opening::Startup(_)) if tls.is_some() && !is_encrypted && !is_local => {
                let message =
                    "the listener requires TLS of other machines; set sslmode=verify-full";
                break Err(Refusal::new("authentication", "28000", message));
            }
            Ok(Opening::Startup(startup)) => break Ok(startup),
            Ok(_) => break Err(Refusal::violation("encryption has been negotiated already")),
            Err(refusal) => break Err(refusal),
        }
    };
    Some(Opened {
        stream,
        startup,
        binding,
    })
}

async fn read_opening(stream: &mut Stream) -> std::io::Result<Result<Opening, Refusal>> {
    let length = stream.read_u32().await? as usize;
    if !(8..=LARGEST_OPENING).contains(&length) {
        return Ok(Err(Refusal::violation("invalid length of startup packet")));
    }
    let mut body = vec![0; length - 4];
    stream.read_exact(&mut body).await?;
    Ok(Opening::parse(&body))
}

pub(super) struct SignedIn {
    pub(super) seat: Seat,
    pub(super) database: Arc<dyn Database>,
    pub(super) settings: Settings,
    /// Names its leases.
    pub(super) label: String,
}

pub(super) async fn sign_in(
    socket: &mut Socket,
    startup: Startup,
    binding: Option<&[u8]>,
    shared: &Shared,
) -> Result<SignedIn, End> {
    let Startup {
        user,
        database,
        settings,
        beyond,
    } = startup;
    if let Some(options) = beyond {
        let names = String::from_iter(options.iter().map(|name| format!("{name}\0")));
        let count = (options.len() as u32).to_be_bytes();
        put(
            &mut socket.output,
            b'v',
            &[&[0, 3, 0, 0], &count, names.as_bytes()],
        );
    }
    let no_randomness = |_| {
        Refusal::new(
            "authentication",
            "XX000",
            "could not generate a random nonce",
        )
    };
    let nonce = random::<18>().map_err(no_randomness)?;
    let first = ask(socket, 10, &mechanisms(binding.is_some())).await?;
    let challenge = Challenge::new(
        &first[HEADER..],
        binding,
        &shared.accounts.salt(&user),
        &nonce,
    )?;
    let last = ask(socket, 11, &challenge.text).await?;
    let Some((password, signature)) =
        challenge.judge(&last[HEADER..], &shared.accounts.verifiers(&user))?
    else {
        let message = format!("password authentication failed for user \"{user}\"");
        return Err(Refusal::new("authentication", "28P01", message).into());
    };
    put(
        &mut socket.output,
        b'R',
        &[&12_u32.to_be_bytes(), signature.as_bytes()],
    );
    put(&mut socket.output, b'R', &[&[0; 4]]);

    let most = shared.site.read().limits.max_clients;
    let seat = shared
        .clients
        .join(most, random().map_err(no_randomness)?)
        .ok_or_else(|| {
            Refusal::new("clients", "53300", "sorry, too many clients already")
                .with_detail(format!("The listener's `max_clients` is {most}."))
        })?;
    let database = shared.accounts.open(&user, password, &database).await?;
    let settings =
        Settings::new(settings).map_err(|cause| Refusal::new("settings", "22023", cause))?;
    let application = String::from_utf8_lossy(settings.get("application_name").unwrap_or_default());
    let application = application
        .chars()
        .filter(|c| matches!(c, ' '..='~'))
        .take(32);
    let label = format!("{user} {}", String::from_iter(application))
        .trim_end()
        .to_owned();
    Ok(SignedIn {
        seat,
        database,
        settings,
        label,
    })
}

/// Sends an authentication request with this code, and gives the client's answer with its header.
async fn ask(socket: &mut Socket, code: u32, text: &str) -> Result<BytesMut, End> {
    put(
        &mut socket.output,
        b'R',
        &[&code.to_be_bytes(), text.as_bytes()],
    );
    socket.send().await?;
    poll_fn(|cx| {
        loop {
            match size(&socket.input) {
                Some(_) if socket.input[0] == b'X' => return Poll::Ready(Err(End::Silent)),
                Some(size) if socket.input[0] != b'p' || size > LARGEST_OPENING => {
                    return Poll::Ready(Err(Refusal::violation("expected a SASL response").into()));
                }
                Some(size) if size <= socket.input.len() => {
                    return Poll::Ready(Ok(socket.input.split_to(size)));
                }
                _ if socket.fill(cx)? => {}
                _ => return Poll::Pending,
            }
        }
    })
    .await
}
