//! A table whose rows are claimed with locks, and deleted once they are delivered.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::Ordered;
use crate::adapter::Dialect;
use crate::flow::batch::Batch;
use crate::flow::source::{Base, Identity, OpenSource, Purpose, Remaining, gather};
use crate::flow::wrong;
use crate::{Error, ErrorKind, Request, Result, Scope, Value};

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
    /// A claim has ended in a failure. If its link was lost, its session holds the first rows until
    /// the pool has ended it, and to skip them would deliver them out of order.
    may_hold_locks: bool,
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
        if ordered.is_query {
            return Err(wrong(
                r#"with `after = "delete"`, `what` must be a table's name"#,
            ));
        }
        Ok(Self {
            base,
            ordered,
            scope: None,
            claimed: Vec::new(),
            may_hold_locks: false,
        })
    }

    /// Without locks on rows, a transaction would only keep the application from writing.
    fn locks(&self) -> bool {
        self.ordered.dialect.row_locks.is_some() && self.base.purpose != Purpose::Preview
    }

    /// Rows that others have locked are not delivered yet, and their holder may never deliver them.
    async fn when_none_is_free(&mut self) -> Result<Remaining> {
        self.loosen().await;
        let first = self.ordered.select(">", None, "limit 1");
        let reply = self.base.broker.get(&self.base.from.resource, first);
        Ok(match reply.await?.records().await?.is_empty() {
            true => Remaining::Empty,
            false => Remaining::NotBefore(Instant::now() + WHILE_LOCKED),
        })
    }

    async fn claim(&mut self, batch: &mut Batch<'_>, waits: bool) -> Result<Remaining> {
        let locking = match self.ordered.dialect.row_locks.filter(|_| self.locks()) {
            Some((waiting, _)) if waits => waiting,
            Some((_, skipping)) => skipping,
            None => "",
        };
        let ending = format!("limit {} {locking}", batch.room());
        let after = self.claimed.last().map(std::slice::from_ref);
        let request = self.ordered.select(">", after, &ending);
        let resource = &self.base.from.resource;
        let mut reply = if self.locks() {
            let scope = self.scope.get_or_insert_with(|| self.base.scope());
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
        for row in rows {
            self.claimed.extend(self.ordered.add(row, batch)?);
        }
        Ok(supply)
    }

    async fn delete(&mut self) -> Result<()> {
        let Ordered {
            relation, columns, ..
        } = &self.ordered;
        let (key, claimed) = (&columns[0], std::mem::take(&mut self.claimed));
        let was_locked = self.scope.is_some();
        let mut scope = self.scope.take().unwrap_or_else(|| self.base.scope());
        let mut deleted = 0;
        for keys in claimed.chunks(ROWS_OF_ONE_DELETE) {
            let (key, list) = (
                self.ordered.dialect.quoted(key),
                self.ordered.parameters(keys.len()),
            );
            let delete = Request::new(format!("delete from {relation} where {key} in ({list})"));
            let reply = scope
                .put(&self.base.from.resource, delete.args(keys.to_vec()))
                .await?;
            deleted += reply.rows_affected().unwrap_or(0);
        }
        let claimed = claimed.len() as u64;
        if deleted > claimed {
            return Err(wrong(format!(
                "`{key}` is not unique, so deleting by it would lose rows; set `key` to a column \
                 that is"
            )));
        }
        if deleted == 0 && (was_locked || !self.locks()) {
            return Err(wrong(format!(
                "deleting the delivered rows by `{key}` removes none"
            )));
        }
        scope.commit().await
    }
}

#[async_trait]
impl OpenSource for Outbox {
    async fn fetch(&mut self, batch: &mut Batch<'_>) -> Result<Remaining> {
        let waits = std::mem::take(&mut self.may_hold_locks) && self.claimed.is_empty();
        let outcome = self.claim(batch, waits).await;
        // A lock that has outlasted the wait is somebody else's.
        let is_ours = |error: &Error| !waits || error.kind() == ErrorKind::Connection;
        self.may_hold_locks |= outcome.as_ref().is_err_and(is_ours);
        outcome
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let outcome = self.delete().await;
        self.may_hold_locks |= outcome.is_err();
        outcome
    }

    async fn identity(&mut self) -> Result<Identity> {
        Ok(match self.locks() {
            true => Identity::Shared(String::new()),
            false => Identity::Local,
        })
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
