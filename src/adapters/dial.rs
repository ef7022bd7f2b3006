//! A socket to a host, with or without TLS.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::bad_setting;
use super::site::{Endpoint, Options, option};
use super::tls::{self, Identity, Tls, Verify};
use crate::Result;
use crate::adapter::ParameterKind::{Boolean, LocalPath};
use crate::adapter::{Parameter, ReplyWriter};

pub(crate) const CACERT: Parameter = option("cacert", LocalPath)
    .about("A PEM file of the authorities to trust in place of the system's.");
pub(crate) const CERT: Parameter =
    option("cert", LocalPath).about("A PEM file with a client certificate.");
pub(crate) const KEY: Parameter = option("key", LocalPath)
    .about("The client certificate's unencrypted key, if that is in a file of its own.");
pub(crate) const INSECURE: Parameter = option("insecure", Boolean)
    .default("false")
    .about("Accepts any certificate from the server.");

/// What the TLS options, by curl's names, say of a link that is `secured`. Any other must have none.
pub(crate) fn security(options: &mut Options, secured: bool) -> Result<Option<Tls>> {
    if !secured {
        let names = [CACERT.name, CERT.name, KEY.name, INSECURE.name];
        return options.refuse(&names, NOT_SECURED).map(|()| None);
    }
    Ok(Some(Tls {
        verify: match options.flag(INSECURE.name)? {
            Some(true) => Verify::None,
            _ => Verify::ChainAndName,
        },
        ca_file: options.text(CACERT.name)?.map(Into::into),
        identity: identity(options, CERT.name, KEY.name)?,
    }))
}

/// For [`Options::refuse`].
pub(crate) const NOT_SECURED: &str = "TLS, which this URL does not use";

/// The client certificate that the options of these two names give.
pub(crate) fn identity(options: &mut Options, cert: &str, key: &str) -> Result<Option<Identity>> {
    match (options.text(cert)?, options.text(key)?) {
        (None, None) => Ok(None),
        (None, Some(_)) => Err(bad_setting(format!(
            "the URL has a `{key}` but no `{cert}`"
        ))),
        (Some(certificate), key) => Ok(Some(Identity {
            key: key.as_ref().unwrap_or(&certificate).into(),
            certificate: certificate.into(),
        })),
    }
}

/// Whom to tell that bytes have moved, so that a slow transfer is not taken for a stall.
pub(crate) type Watcher<'a> = Option<&'a ReplyWriter>;

/// An open socket.
pub(crate) trait Transport: AsyncRead + AsyncWrite + Send + Sync + Unpin {
    /// Whether the runtime has seen bytes or a close arrive. It makes no system call. Only a read
    /// tells what the news is: it may be nothing, or TLS's own traffic.
    fn has_news(&self) -> bool;

    /// The TCP socket under it.
    #[cfg(feature = "tcp")]
    fn socket(&self) -> Option<&TcpStream> {
        None
    }
}

impl Transport for TcpStream {
    fn has_news(&self) -> bool {
        self.try_io(Interest::READABLE, || Ok(())).is_ok()
    }

    #[cfg(feature = "tcp")]
    fn socket(&self) -> Option<&TcpStream> {
        Some(self)
    }
}

impl<T: Transport> Transport for TlsStream<T> {
    fn has_news(&self) -> bool {
        let (socket, tls) = self.get_ref();
        socket.has_news() || !tls.wants_read()
    }

    #[cfg(feature = "tcp")]
    fn socket(&self) -> Option<&TcpStream> {
        self.get_ref().0.socket()
    }
}

/// What is to be sent, and how far it has come. It outlives a future that is dropped halfway.
#[derive(Default)]
pub(crate) struct Output {
    /// Empty once all of it is written and flushed.
    pub(crate) bytes: Vec<u8>,
    written: usize,
    /// How many bytes went before `bytes`.
    earlier: u64,
}

impl Output {
    /// The capacity that it keeps between requests.
    const KEPT: usize = 4 * 1024;

    pub(crate) fn has_unsent(&self) -> bool {
        self.written < self.bytes.len()
    }

    /// How many bytes have ever been written, and how many are still to be.
    #[cfg(feature = "redis")]
    pub(crate) fn progress(&self) -> (u64, usize) {
        (
            self.earlier + self.written as u64,
            self.bytes.len() - self.written,
        )
    }

    /// Writes and flushes all of it, and tells `watcher` whenever bytes move.
    #[inline]
    pub(crate) fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        transport: &mut Box<dyn Transport>,
        watcher: Watcher<'_>,
    ) -> Poll<io::Result<()>> {
        if self.bytes.is_empty() {
            return Poll::Ready(Ok(()));
        }
        while self.has_unsent() {
            let rest = &self.bytes[self.written..];
            match ready!(Pin::new(&mut *transport).poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                length => self.written += length,
            }
            if let Some(watcher) = watcher {
                watcher.progress();
            }
        }
        ready!(Pin::new(transport).poll_flush(cx))?;
        self.earlier += std::mem::take(&mut self.written) as u64;
        self.bytes.clear();
        self.bytes.shrink_to(Self::KEPT);
        Poll::Ready(Ok(()))
    }
}

/// Reads into the room that `input` has. A close is an error with the text `closed`.
#[cfg(any(feature = "redis", feature = "tcp"))]
#[inline]
pub(crate) fn poll_receive(
    cx: &mut Context<'_>,
    transport: &mut Box<dyn Transport>,
    input: &mut bytes::BytesMut,
    closed: &str,
) -> Poll<io::Result<()>> {
    let read = std::pin::pin!(transport.read_buf(input)).poll(cx);
    read.map(|read| match read {
        Ok(1..) => Ok(()),
        // TLS reports a close without its farewell as an error, in words that help nobody.
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        _ => Err(io::Error::new(io::ErrorKind::UnexpectedEof, closed)),
    })
}

/// Connects, and shakes hands if there is `tls`.
pub(crate) async fn to(endpoint: &Endpoint, tls: Option<&Tls>) -> Result<Box<dyn Transport>> {
    open(endpoint.connect(), tls, &endpoint.host).await
}

/// Awaits `socket`, and shakes hands with the server called `name` if there is `tls`. The files
/// of `tls` are read first, so a wrong one is reported even while the server is down.
pub(crate) async fn open(
    socket: impl Future<Output = Result<TcpStream>>,
    tls: Option<&Tls>,
    name: &str,
) -> Result<Box<dyn Transport>> {
    let Some(tls) = tls else {
        return Ok(Box::new(socket.await?));
    };
    let config = tls.client_config().await?;
    Ok(Box::new(tls::handshake(config, name, socket.await?).await?))
}

/// Ends our half and waits for the server to end its own. A server that goes on with a long reply
/// is cut off.
pub(crate) async fn close(mut transport: Box<dyn Transport>) {
    if transport.shutdown().await.is_ok() {
        let _ = tokio::io::copy(&mut transport.take(1 << 20), &mut tokio::io::sink()).await;
    }
}
