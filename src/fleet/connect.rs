//! A client for one member of etcd, and the words for what goes wrong with it.

use std::error::Error as _;
use std::path::Path;
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Error, Identity, TlsOptions};
use secrecy::ExposeSecret;
use tokio::time::timeout;
use tollgate_actors::internal::reveal;
use url::Url;

use super::Fleet;
use crate::secret::read_text;

const LARGEST_PEM_MIB: u64 = 1;

/// The client's own balancing stays off: it would go on sending a part of the calls to a member
/// that has gone mute.
pub(super) async fn connect(fleet: &Fleet, url: &str, limit: Duration) -> Result<Client, String> {
    let url = Url::parse(url).map_err(|error| error.to_string())?;
    // A member that has lost its leader then ends the watch, and does not let it go stale.
    let mut options = ConnectOptions::new().with_require_leader(true);
    if url.scheme() == "https" {
        options = options.with_tls(tls(fleet).await?);
    }
    if let Some((user, password)) = &fleet.login {
        let password = timeout(limit, reveal(password)).await;
        let password = password.unwrap_or_else(|elapsed| Err(elapsed.into()));
        let password = password.map_err(|error| format!("no password: {error}"))?;
        options = options.with_user(user, password.expose_secret());
    }
    let options = options.with_auto_token_refresh(true);
    let origin = url.origin().ascii_serialization();
    call(limit, Client::connect([origin], Some(options))).await
}

async fn tls(fleet: &Fleet) -> Result<TlsOptions, String> {
    let mut tls = match &fleet.ca_file {
        Some(path) => TlsOptions::new().ca_certificate(Certificate::from_pem(pem(path).await?)),
        None => TlsOptions::new().with_native_roots(),
    };
    if let Some((certificate, key)) = &fleet.identity {
        tls = tls.identity(Identity::from_pem(pem(certificate).await?, pem(key).await?));
    }
    Ok(tls)
}

async fn pem(path: &Path) -> Result<String, String> {
    let owned = path.to_owned();
    let read = tokio::task::spawn_blocking(move || read_text(&owned, LARGEST_PEM_MIB)).await;
    let text = read.unwrap_or_else(|error| Err(error.into()));
    let text = text.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    match text.contains("-----BEGIN ") {
        true => Ok(text),
        false => Err(format!("{} is not a PEM file", path.display())),
    }
}

/// Gives a call to etcd its deadline.
pub(super) async fn call<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, String> {
    match timeout(limit, call).await {
        Ok(outcome) => outcome.map_err(|error| cause(&error)),
        Err(_) => Err(format!("no answer within {limit:.1?}")),
    }
}

/// The innermost cause, since the layers around it say only "transport error".
pub(super) fn cause(error: &Error) -> String {
    let (outer, source) = match error {
        Error::GRpcStatus(status) => (status.message().to_owned(), status.source()),
        Error::TransportError(error) => (error.to_string(), error.source()),
        other => (other.to_string(), None),
    };
    let innermost = std::iter::successors(source, |error| (*error).source()).last();
    innermost.map_or(outer, ToString::to_string)
}
