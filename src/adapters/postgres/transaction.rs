//! The driver's transactions, with the connection's cache.

use std::fmt;
use std::ops::{Deref, DerefMut};

use tokio_postgres::types::Type;
use tokio_postgres::{Error, IsolationLevel, Statement};

use super::CancelToken;
use super::cache::Cache;
use super::link::cancel::Canceller;

/// What a transaction borrows from its connection, beside the client.
#[derive(Clone, Copy)]
pub(super) struct Shared<'a> {
    pub(super) cache: &'a Cache,
    pub(super) canceller: &'a Canceller,
}

/// A transaction or savepoint, which derefs to the [driver's](tokio_postgres::Transaction).
/// Dropping it rolls it back.
pub struct Transaction<'a> {
    inner: tokio_postgres::Transaction<'a>,
    shared: Shared<'a>,
}

impl Transaction<'_> {
    /// See [`Connection::prepare_cached`](super::Connection::prepare_cached).
    pub async fn prepare_cached(&self, query: &str) -> Result<Statement, Error> {
        self.prepare_typed_cached(query, &[]).await
    }

    /// See [`Connection::prepare_typed_cached`](super::Connection::prepare_typed_cached).
    pub async fn prepare_typed_cached(
        &self,
        query: &str,
        types: &[Type],
    ) -> Result<Statement, Error> {
        let client = self.inner.client();
        self.shared.cache.statement(client, query, types).await
    }

    /// Commits the transaction, or releases the savepoint.
    pub async fn commit(self) -> Result<(), Error> {
        self.inner.commit().await
    }

    /// Rolls back, and unlike a drop waits for the server's answer.
    pub async fn rollback(self) -> Result<(), Error> {
        self.inner.rollback().await
    }

    /// Begins a nested transaction, by a savepoint.
    pub async fn transaction(&mut self) -> Result<Transaction<'_>, Error> {
        let (inner, shared) = (self.inner.transaction().await?, self.shared);
        Ok(Transaction { inner, shared })
    }

    /// Begins a nested transaction, by a savepoint of this name. The name is SQL, not data.
    pub async fn savepoint(&mut self, name: impl Into<String>) -> Result<Transaction<'_>, Error> {
        let (inner, shared) = (self.inner.savepoint(name).await?, self.shared);
        Ok(Transaction { inner, shared })
    }

    /// See [`Connection::cancel_token`](super::Connection::cancel_token).
    pub fn cancel_token(&self) -> CancelToken {
        self.shared.canceller.token()
    }
}

impl<'a> Deref for Transaction<'a> {
    type Target = tokio_postgres::Transaction<'a>;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.inner
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}

/// The modes of a transaction to begin, from
/// [`Connection::build_transaction`](super::Connection::build_transaction).
#[must_use = "nothing begins until `start` is awaited"]
pub struct TransactionBuilder<'a> {
    pub(super) inner: tokio_postgres::TransactionBuilder<'a>,
    pub(super) shared: Shared<'a>,
}

impl<'a> TransactionBuilder<'a> {
    /// Sets the isolation level.
    pub fn isolation_level(mut self, level: IsolationLevel) -> Self {
        self.inner = self.inner.isolation_level(level);
        self
    }

    /// Sets whether the transaction may only read.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.inner = self.inner.read_only(read_only);
        self
    }

    /// Sets whether a serializable, read-only transaction waits for a snapshot that cannot fail.
    pub fn deferrable(mut self, deferrable: bool) -> Self {
        self.inner = self.inner.deferrable(deferrable);
        self
    }

    /// Begins the transaction.
    pub async fn start(self) -> Result<Transaction<'a>, Error> {
        let (inner, shared) = (self.inner.start().await?, self.shared);
        Ok(Transaction { inner, shared })
    }
}

impl fmt::Debug for TransactionBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransactionBuilder").finish_non_exhaustive()
    }
}
