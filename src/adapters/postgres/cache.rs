//! One connection's prepared statements.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use hashlink::{DefaultHashBuilder, LruCache};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error, Statement};

use super::clean::Namespace;
use super::rows::Shape;
use crate::adapters::lock;

/// Shared by a pool. When one connection finds that the schema has changed, it advances this, and
/// every connection forgets its statements without having to fail first.
#[derive(Default)]
pub(super) struct Generation(AtomicU64);

impl Generation {
    pub(super) fn advance(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

pub(super) struct Prepared {
    query: Box<str>,
    types: Box<[Type]>,
    pub(super) statement: Statement,
    /// Worked out by the first get or put.
    pub(super) shape: OnceLock<Shape>,
}

pub(super) struct Cache {
    entries: Mutex<Entries>,
    hasher: DefaultHashBuilder,
    pub(super) generation: Arc<Generation>,
    pub(super) namespace: Arc<Namespace>,
    /// The server keeps no statement, so it cannot notice that one is out of date.
    pub(super) pooler: bool,
}

struct Entries {
    /// By the hash of query, types and namespace, so that a look-up builds no key. A collision is a miss.
    statements: LruCache<u64, Arc<Prepared>>,
    generation: u64,
}

impl Cache {
    pub(super) fn new(capacity: usize, pooler: bool, generation: Arc<Generation>) -> Self {
        let entries = Entries {
            statements: LruCache::new(capacity),
            generation: generation.0.load(Relaxed),
        };
        Self {
            entries: Mutex::new(entries),
            hasher: DefaultHashBuilder::default(),
            generation,
            namespace: Arc::default(),
            pooler,
        }
    }

    pub(super) fn capacity(&self) -> usize {
        lock(&self.entries).statements.capacity()
    }

    fn key(&self, query: &str, types: &[Type]) -> u64 {
        self.hasher.hash_one((query, types, self.namespace.get()))
    }

    /// The entries, rid of what an earlier generation knew.
    fn entries(&self, client: &Client) -> MutexGuard<'_, Entries> {
        let (mut entries, generation) = (lock(&self.entries), self.generation.0.load(Relaxed));
        if entries.generation != generation {
            entries.generation = generation;
            entries.statements.clear();
            client.clear_type_cache();
        }
        entries
    }

    /// Forgets statements and types if the schema has changed.
    pub(super) fn refresh(&self, client: &Client) {
        drop(self.entries(client));
    }

    pub(super) fn find(
        &self,
        client: &Client,
        query: &str,
        types: &[Type],
    ) -> Option<Arc<Prepared>> {
        self.look_up(client, query, types, Arc::clone)
    }

    fn look_up<T>(
        &self,
        client: &Client,
        query: &str,
        types: &[Type],
        copy: impl FnOnce(&Arc<Prepared>) -> T,
    ) -> Option<T> {
        let key = self.key(query, types);
        let mut entries = self.entries(client);
        let found = entries.statements.get(&key)?;
        (*found.query == *query && *found.types == *types).then(|| copy(found))
    }

    pub(super) fn forget(&self, query: &str, types: &[Type]) {
        let key = self.key(query, types);
        lock(&self.entries).statements.remove(&key);
    }

    /// Has the driver look types up again, and drops the statements that return such a type. If one
    /// were parsed anew, the driver's look-up would wait behind its rows, which nobody reads yet.
    pub(super) fn forget_types(&self, client: &Client) {
        client.clear_type_cache();
        lock(&self.entries).statements.retain(|_, prepared| {
            let mut columns = prepared.statement.columns().iter();
            columns.all(|column| Type::from_oid(column.type_().oid()).is_some())
        });
    }

    /// Prepares a statement, in the place of any like it.
    pub(super) async fn prepare(
        &self,
        client: &Client,
        query: &str,
        types: &[Type],
    ) -> Result<Arc<Prepared>, Error> {
        let (key, generation) = (self.key(query, types), self.entries(client).generation);
        let prepared = Arc::new(Prepared {
            statement: client.prepare_typed(query, types).await?,
            query: query.into(),
            types: types.into(),
            shape: OnceLock::new(),
        });
        // A newer generation is left to the next look-up, since this statement needs its types.
        let mut entries = lock(&self.entries);
        if entries.generation == generation {
            entries.statements.insert(key, prepared.clone());
        }
        Ok(prepared)
    }

    /// A statement for the holder of a lease.
    pub(super) async fn statement(
        &self,
        client: &Client,
        query: &str,
        types: &[Type],
    ) -> Result<Statement, Error> {
        if self.pooler {
            self.refresh(client);
            return Box::pin(client.prepare_typed(query, types)).await;
        }
        if let Some(found) = self.look_up(client, query, types, |found| found.statement.clone()) {
            return Ok(found);
        }
        // Boxed, or every caller's future would carry room for the rare case.
        let prepared = Box::pin(self.prepare(client, query, types)).await?;
        Ok(prepared.statement.clone())
    }
}
