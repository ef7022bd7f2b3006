//! sqlx's connection, for as long as a lease or a scope lends it the session.

use std::fmt;
use std::ops::{Deref, DerefMut};

use futures_util::future::BoxFuture;
use sqlx::Acquire;

use super::database::{Own, Supported};
use super::transaction::Transaction;
use crate::{Lease, Result, Scope};

/// A lease that derefs to sqlx's connection, from [`Pool::acquire`](super::Pool::acquire). Dropping it
/// gives the connection back.
pub struct PoolConnection<DB: Supported> {
    /// `None` only while it is dropped.
    lease: Option<Lease<DB::Adapter>>,
}

impl<DB: Supported> PoolConnection<DB> {
    pub(super) async fn new(mut lease: Lease<DB::Adapter>) -> Result<Self> {
        DB::admit(&mut lease).await?;
        Ok(Self { lease: Some(lease) })
    }

    /// Begins a transaction on it.
    pub async fn begin(&mut self) -> sqlx::Result<Transaction<'_, DB>> {
        Transaction::on(&mut **self).await
    }

    /// Closes the connection instead of giving it back.
    pub async fn close(self) -> sqlx::Result<()> {
        self.into_lease().discard();
        Ok(())
    }

    pub(super) fn into_lease(mut self) -> Lease<DB::Adapter> {
        let mut lease = self.lease.take().expect("held until dropped");
        DB::dismiss(&mut lease);
        lease
    }

    pub(super) fn own(&self) -> &Own<DB> {
        self.lease.as_ref().expect("held until dropped")
    }

    fn own_mut(&mut self) -> &mut Own<DB> {
        self.lease.as_mut().expect("held until dropped")
    }
}

impl<DB: Supported> Drop for PoolConnection<DB> {
    fn drop(&mut self) {
        self.lease.iter_mut().for_each(|lease| DB::dismiss(lease));
    }
}

/// sqlx's connection inside a scope's transaction, from [`in_scope`]. Drop it before the scope's
/// next call.
pub struct ScopeConnection<'a, DB: Supported>(&'a mut Own<DB>);

/// As [`Scope::connection`], for sqlx. A transaction that is begun on it is a savepoint.
///
/// ```
/// # #[cfg(feature = "sqlx-postgres")]
/// # async fn example(broker: tollgate::Broker) -> Result<(), tollgate::BoxError> {
/// let mut scope = broker.scope();
/// let job = scope.get("jobs", "pending").await?.bytes().await?;
/// let mut orders = tollgate::sqlx::in_scope::<sqlx::Postgres>(&mut scope, "orders").await?;
/// sqlx::query("insert into job (body) values ($1)").bind(job).execute(&mut *orders).await?;
/// drop(orders);
/// Ok(scope.commit().await?)
/// # }
/// ```
#[track_caller]
pub fn in_scope<'a, DB: Supported>(
    scope: &'a mut Scope,
    target: &str,
) -> impl Future<Output = Result<ScopeConnection<'a, DB>>> + Send {
    let own = scope.connection::<DB::Adapter>(target);
    async {
        let own = own.await?;
        DB::admit(own).await?;
        Ok(ScopeConnection(own))
    }
}

impl<DB: Supported> ScopeConnection<'_, DB> {
    fn own(&self) -> &Own<DB> {
        self.0
    }

    fn own_mut(&mut self) -> &mut Own<DB> {
        self.0
    }
}

impl<DB: Supported> Drop for ScopeConnection<'_, DB> {
    fn drop(&mut self) {
        DB::dismiss(self.0);
    }
}

/// Makes a type stand for sqlx's connection wherever sqlx's own wrappers do.
macro_rules! stands_for_connection {
    ($name:ident $(<$life:lifetime>)?, |$this:ident| $shared:expr, $exclusive:expr) => {
        impl<DB: Supported> Deref for $name<$($life,)? DB> {
            type Target = DB::Connection;

            fn deref(&self) -> &DB::Connection {
                let $this = self;
                $shared
            }
        }

        impl<DB: Supported> DerefMut for $name<$($life,)? DB> {
            fn deref_mut(&mut self) -> &mut DB::Connection {
                let $this = self;
                $exclusive
            }
        }

        impl<DB: Supported> AsMut<DB::Connection> for $name<$($life,)? DB> {
            fn as_mut(&mut self) -> &mut DB::Connection {
                self
            }
        }

        impl<'c, DB: Supported> Acquire<'c> for &'c mut $name<$($life,)? DB> {
            type Database = DB;
            type Connection = &'c mut DB::Connection;

            fn acquire(self) -> BoxFuture<'c, sqlx::Result<Self::Connection>> {
                Box::pin(std::future::ready(Ok(&mut **self)))
            }

            fn begin(self) -> BoxFuture<'c, sqlx::Result<sqlx::Transaction<'c, DB>>> {
                Box::pin(sqlx::Connection::begin(&mut **self))
            }
        }

        impl<DB: Supported> fmt::Debug for $name<$($life,)? DB> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

stands_for_connection!(
    PoolConnection,
    |this| DB::guest(this.own()),
    DB::guest_mut(this.own_mut())
);
stands_for_connection!(
    ScopeConnection<'_>,
    |this| DB::guest(this.own()),
    DB::guest_mut(this.own_mut())
);
stands_for_connection!(
    Transaction<'_>,
    |this| this.connection(),
    this.connection_mut()
);
