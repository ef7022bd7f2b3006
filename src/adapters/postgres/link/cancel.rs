//! Cancelling a running query, which takes a second connection.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::socket::{Encryption, Route, lost};
use crate::Result;

/// Cancels whatever query its connection is running, from
/// [`Connection::cancel_token`](crate::postgres::Connection::cancel_token).
///
/// It acts on the connection and not on the lease, so do not use it after the lease has ended.
#[derive(Clone)]
pub struct CancelToken(pub(super) Arc<Backend>);

pub(super) struct Backend {
    pub(super) route: Route,
    pub(super) encryption: Encryption,
    /// The process and its secret.
    pub(super) key: (i32, i32),
}

impl CancelToken {
    /// Asks the server to cancel, with the connection's own address and TLS settings, and waits
    /// until it has taken the request. The server does not say whether anything was running.
    pub async fn cancel_query(&self) -> Result<()> {
        let Backend {
            route,
            encryption,
            key,
        } = &*self.0;
        let mut stream = route.open(route.dial().await?, *encryption).await?.stream;
        let mut request = BytesMut::new();
        frontend::cancel_request(key.0, key.1, &mut request);
        stream.write_all(&request).await.map_err(lost)?;
        stream.flush().await.map_err(lost)?;
        // The only answer is a close, tidy or not. Until then the request could hit a later query.
        let _ = stream.read_u8().await;
        Ok(())
    }

    /// Cancels until `ended` is ready. Once is not enough: the request may not have begun, or
    /// have others behind it. One that is about to end by itself is given a moment first.
    pub(crate) async fn cancel_until<F: Future>(&self, ended: F) -> Result<F::Output> {
        let (mut ended, mut pause) = (pin!(ended), Duration::from_millis(10));
        loop {
            if let Ok(output) = timeout(pause, &mut ended).await {
                return Ok(output);
            }
            self.cancel_query().await?;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").finish_non_exhaustive()
    }
}
