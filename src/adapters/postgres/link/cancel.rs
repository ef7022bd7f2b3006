//! Cancelling a running query, which takes a second connection.

use std::fmt;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::RwLock;
use tokio::time::timeout;

use super::socket::{Encryption, Route, lost};
use crate::Result;
use crate::adapters::lock;

/// Cancels whatever query its connection is running, from
/// [`Connection::cancel_token`](crate::postgres::Connection::cancel_token). Once the lease has
/// ended, it does nothing.
#[derive(Clone)]
pub struct CancelToken(Arc<Grant>);

/// One holder's right to cancel.
struct Grant {
    backend: Arc<Backend>,
    /// Read for as long as a cancel request is under way.
    is_valid: RwLock<bool>,
    was_used: AtomicBool,
}

/// Gives a connection's holder its tokens, and takes them back.
pub(crate) struct Canceller {
    pub(crate) backend: Arc<Backend>,
    grant: Mutex<Option<Arc<Grant>>>,
    /// Whether there is a `grant`, for the warm path.
    has_grant: AtomicBool,
}

pub(crate) struct Backend {
    pub(super) route: Route,
    pub(super) encryption: Encryption,
    /// The process and its secret.
    pub(super) key: (i32, i32),
}

impl CancelToken {
    /// Asks the server to cancel, with the connection's own address and TLS settings, and waits
    /// until it has taken the request. The server does not say whether anything was running.
    pub async fn cancel_query(&self) -> Result<()> {
        let is_valid = self.0.is_valid.read().await;
        if *is_valid {
            self.0.was_used.store(true, Relaxed);
            self.0.backend.cancel().await?;
        }
        Ok(())
    }
}

impl Canceller {
    pub(super) fn new(backend: Backend) -> Self {
        Self {
            backend: Arc::new(backend),
            grant: Mutex::default(),
            has_grant: AtomicBool::new(false),
        }
    }

    pub(crate) fn token(&self) -> CancelToken {
        self.has_grant.store(true, Relaxed);
        let grant = || {
            Arc::new(Grant {
                backend: self.backend.clone(),
                is_valid: RwLock::new(true),
                was_used: AtomicBool::new(false),
            })
        };
        CancelToken(lock(&self.grant).get_or_insert_with(grant).clone())
    }

    #[inline]
    pub(super) fn has_tokens(&self) -> bool {
        self.has_grant.load(Relaxed)
    }

    /// Makes the tokens void, unless one has been used: its request may still be on its way.
    pub(super) fn try_revoke(&self) -> bool {
        let revokes = |grant: &mut Arc<Grant>| match grant.is_valid.try_write() {
            Ok(mut is_valid) if !grant.was_used.load(Relaxed) => std::mem::take(&mut *is_valid),
            _ => false,
        };
        if self.has_tokens() && lock(&self.grant).take_if(revokes).is_some() {
            self.has_grant.store(false, Relaxed);
        }
        !self.has_tokens()
    }

    /// Makes the tokens void, once the server has taken the requests that are under way.
    pub(crate) async fn revoke(&self) {
        let grant = lock(&self.grant).take();
        if let Some(grant) = grant {
            *grant.is_valid.write().await = false;
        }
        self.has_grant.store(false, Relaxed);
    }
}

impl Backend {
    pub(crate) async fn cancel(&self) -> Result<()> {
        let mut stream = self.route.open(self.encryption).await?.stream;
        let mut request = BytesMut::new();
        frontend::cancel_request(self.key.0, self.key.1, &mut request);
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
            self.cancel().await?;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").finish_non_exhaustive()
    }
}
