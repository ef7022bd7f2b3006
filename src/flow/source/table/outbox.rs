//! A table whose rows are claimed with locks, and deleted once they are delivered.

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::ordered::{ALL, Ordered};
use super::origin::Origin;
use crate::adapter::Dialect;
use crate::flow::batch::Batch;
use crate::flow::id::Id;
use crate::flow::source::{Base, Identity, OpenSource, Purpose, Remaining, gather};
use crate::flow::wrong;
use crate::{Error, ErrorKind, Isolation, Result, Scope, Value};

const ROWS_OF_ONE_DELETE: usize = 1000;

/// How soon to look again when every row is locked.
const WHILE_LOCKED: Duration = Duration::from_millis(250);

pub(super) struct Outbox {
    base: Base,
    ordered: Ordered,
    /// It holds the locks.
    scope: Option<Scope>,
    /// The keys of the batch, in order.
    claimed: Vec<Value>,
    /// The ids of its rows, which follow from all of their values.
    contents: HashSet<Id>,
    /// A claim has ended in a failure. If its link was lost, its session holds the first rows until
    /// the pool has ended it, and to skip them would deliver them out of order.
    may_hold_locks: bool,
    /// `None` until the server has been asked.
    origin: Option<Origin>,
}

impl Outbox {
    pub(super) fn open(base: Base, dialect: Dialect) -> Result<Self> {
        base.takes_only("an outbox", &["after", "key"])?;
        let key = match base.from.key.as_slice() {
            [] => "id".to_owned(),
            [column] => column.clone(),
            _ => return Err(wrong("`key` must be one column")),
        };
        let ordered = Ordered::new(&base, dialect, vec![key]);
        if ordered.relation.table().is_none() {
            return Err(wrong(
                r#"with `after = "delete"`, `what` must be a table's name"#,
            ));
        }
        Ok(Self {
            base,
            ordered,
            scope: None,
            claimed: Vec::new(),
            contents: HashSet::new(),
            may_hold_locks: false,
            origin: None,
        })
    }

    /// Without locks on rows, a transaction would only keep the application from writing.
    fn locks(&self) -> bool {
        self.ordered.dialect.row_locks.is_some() && self.base.purpose != Purpose::Preview
    }

    /// Its locks leave the application free to insert.
    fn new_scope(&self) -> Scope {
        match self.ordered.dialect.locks_gaps {
            true => self.base.scope().isolation(Isolation::ReadCommitted),
            false => self.base.scope(),
        }
    }

    async fn origin(&mut self) -> Result<&Origin> {
        let origin = match self.origin.take() {
            Some(origin) => origin,
            None => Origin::read(&self.ordered, &mut self.ordered.dialect.origin.to_vec()).await?,
        };
        Ok(self.origin.insert(origin))
    }

    /// Rows that others have locked are not delivered yet, and their holder may never deliver them.
    async fn when_none_is_free(&mut self) -> Result<Remaining> {
        self.loosen().await;
        Ok(match self.ordered.has(ALL).await? {
            true => Remaining::NotBefore(Instant::now() + WHILE_LOCKED),
            false => Remaining::Empty,
        })
    }

    async fn claim(&mut self, batch: &mut Batch<'_>, waits: bool) -> Result<Remaining> {
        let locking = match self.ordered.dialect.row_locks.filter(|_| self.locks()) {
            Some((waiting, _)) if waits => waiting,
            Some((_, skipping)) => skipping,
            None => "",
        };
        let ending = format!("limit {} {locking}", batch.room());
        let after = self.claimed.last().map(|key| (">", vec![key.clone()]));
        let request = self.ordered.select(&[Vec::from_iter(after)], &ending);
        let resource = &self.base.from.resource;
        let mut reply = if self.locks() {
            let scope = self.scope.take().unwrap_or_else(|| self.new_scope());
            let scope = self.scope.insert(scope);
            scope.get(resource, request).await?
        } else {
            self.base.broker.get(resource, request).await?
        };
        let records = gather(&mut reply, batch.ceiling()).await?.records;
        // The scope needs its connection back. These rows are not claimed, so they come again.
        while reply.next().await.transpose()?.is_some() {}
        let rows = self.ordered.rows(records);
        let supply = match rows.is_empty() {
            true if self.locks() && self.claimed.is_empty() => self.when_none_is_free().await?,
            true => Remaining::Empty,
            false => Remaining::More,
        };
        if supply == Remaining::Empty && self.claimed.is_empty() {
            self.ordered.refuse_nulls("key").await?;
        }
        for row in rows {
            self.claimed.extend_from_slice(&row.position);
            self.contents.insert(self.ordered.add(row, batch)?);
        }
        Ok(supply)
    }

    /// Locks the rows with these keys. Gives the key of each, and whether it is as it was claimed.
    async fn read_again(&self, scope: &mut Scope, keys: &[Value]) -> Result<Vec<(Value, bool)>> {
        let (waiting, _) = self.ordered.dialect.row_locks.unwrap_or_default();
        let request = self.ordered.select(&[vec![("in", keys.to_vec())]], waiting);
        let mut reply = scope.get(&self.ordered.resource, request).await?;
        let mut found = Vec::new();
        while let Some(item) = reply.next().await {
            for row in self.ordered.rows(vec![item?.into_record()?]) {
                let is_same = self.contents.contains(&row.id());
                found.extend(row.position.into_iter().map(|key| (key, is_same)));
            }
        }
        Ok(found)
    }

    /// A row that has changed since it was claimed stays, and so comes again.
    async fn delete(&mut self) -> Result<()> {
        let claimed = std::mem::take(&mut self.claimed);
        let was_locked = self.scope.is_some();
        let mut scope = self.scope.take().unwrap_or_else(|| self.new_scope());
        let relation = self.ordered.relation.sql();
        let key = self.ordered.dialect.quoted(&self.ordered.columns[0]);
        let (mut deleted, mut left) = (0, 0);
        for keys in claimed.chunks(ROWS_OF_ONE_DELETE) {
            let mut keys = keys.to_vec();
            if !was_locked {
                let found = self.read_again(&mut scope, &keys).await?;
                let changed = Vec::from_iter(found.iter().filter(|(_, is_same)| !is_same));
                keys = Vec::from_iter(found.iter().map(|(key, _)| key.clone()));
                keys.retain(|key| changed.iter().all(|(other, _)| other != key));
                left += (found.len() - keys.len()) as u64;
            }
            if !keys.is_empty() {
                let mut args = self.ordered.arguments();
                let list = args.bind_all(&keys);
                let delete =
                    args.request(format!("delete from {relation} where {key} in ({list})"));
                let reply = scope.put(&self.ordered.resource, delete).await?;
                deleted += reply.rows_affected().unwrap_or(0);
            }
        }
        if deleted + left > claimed.len() as u64 {
            return Err(wrong(format!(
                "`{}` is not unique, so deleting by it would lose rows; set `key` to a column \
                 that is",
                self.ordered.columns[0]
            )));
        }
        if deleted + left == 0 && (was_locked || !self.locks()) {
            return Err(wrong(format!(
                "deleting the delivered rows by `{}` removes none",
                self.ordered.columns[0]
            )));
        }
        scope.commit().await
    }
}

#[async_trait]
impl OpenSource for Outbox {
    async fn fetch(&mut self, batch: &mut Batch<'_>) -> Result<Remaining> {
        if self.locks() && self.origin().await?.lacks_locks() {
            return Err(wrong(
                "the outbox's storage engine has no transactions, so a row that is updated during \
                 its delivery would be lost; use one that has them, such as InnoDB",
            ));
        }
        let waits = std::mem::take(&mut self.may_hold_locks) && self.claimed.is_empty();
        let outcome = self.claim(batch, waits).await;
        // A lock that has outlasted the wait is somebody else's.
        let is_ours = |error: &Error| !waits || error.kind() == ErrorKind::Connection;
        self.may_hold_locks |= outcome.as_ref().is_err_and(is_ours);
        outcome
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let outcome = self.delete().await;
        self.contents.clear();
        self.may_hold_locks |= outcome.is_err();
        outcome
    }

    async fn identity(&mut self) -> Result<Identity> {
        if !self.locks() {
            return Ok(Identity::Local);
        }
        Ok(Identity::Shared(self.origin().await?.database()))
    }

    async fn is_held(&mut self) -> bool {
        match &mut self.scope {
            Some(scope) => {
                let alive = async {
                    scope
                        .get(&self.base.from.resource, "select 1")
                        .await?
                        .records()
                        .await
                };
                alive.await.is_ok()
            }
            None => self.claimed.is_empty(),
        }
    }

    fn empties_for_all(&self) -> bool {
        true
    }

    async fn give_back(&mut self) {
        self.claimed.clear();
        self.contents.clear();
        self.loosen().await;
    }

    async fn loosen(&mut self) {
        if let Some(scope) = self.scope.take() {
            self.may_hold_locks |= scope.rollback().await.is_err();
        }
    }

    fn holds_connection(&self) -> bool {
        self.locks()
    }
}
