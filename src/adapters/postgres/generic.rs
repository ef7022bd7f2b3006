//! Code that runs on a lease or in a transaction alike.

use tokio_postgres::types::{BorrowToSql, ToSql, Type};
use tokio_postgres::{Client, Error, Row, RowStream, Statement, ToStatement};

use super::{Connection, Postgres, Transaction};
use crate::Lease;

mod sealed {
    pub trait Sealed {}
}

/// Defines methods that are the client's of the same name.
macro_rules! like_the_client {
    ($(fn $name:ident[$($generics:tt)*]($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("See [`Client::", stringify!($name), "`].")]
        fn $name<$($generics)*>(
            &self,
            $($argument: $type),*
        ) -> impl Future<Output = Result<$output, Error>> + Send {
            self.client().$name($($argument),*)
        }
    )*};
}

/// A [`Lease`], a [`Connection`] or a [`Transaction`].
///
/// ```
/// use tollgate::postgres::{GenericClient, tokio_postgres::Error};
///
/// async fn stock(client: &impl GenericClient, id: i64) -> Result<i32, Error> {
///     let query = client.prepare_cached("select stock from item where id = $1").await?;
///     Ok(client.query_one(&query, &[&id]).await?.get(0))
/// }
/// ```
pub trait GenericClient: sealed::Sealed + Send + Sync {
    /// The driver's client, for its other methods.
    fn client(&self) -> &Client;

    /// See [`Connection::prepare_cached`].
    fn prepare_cached(&self, query: &str) -> impl Future<Output = Result<Statement, Error>> + Send {
        self.prepare_typed_cached(query, &[])
    }

    /// See [`Connection::prepare_typed_cached`].
    fn prepare_typed_cached(
        &self,
        query: &str,
        types: &[Type],
    ) -> impl Future<Output = Result<Statement, Error>> + Send;

    /// Begins a transaction, or in one a savepoint.
    fn transaction(&mut self) -> impl Future<Output = Result<Transaction<'_>, Error>> + Send;

    like_the_client! {
        fn prepare[](query: &str) -> Statement;
        fn prepare_typed[](query: &str, types: &[Type]) -> Statement;
        fn batch_execute[](query: &str) -> ();
        fn execute[T: ?Sized + ToStatement + Sync](
            statement: &T, params: &[&(dyn ToSql + Sync)]
        ) -> u64;
        fn query[T: ?Sized + ToStatement + Sync](
            statement: &T, params: &[&(dyn ToSql + Sync)]
        ) -> Vec<Row>;
        fn query_one[T: ?Sized + ToStatement + Sync](
            statement: &T, params: &[&(dyn ToSql + Sync)]
        ) -> Row;
        fn query_opt[T: ?Sized + ToStatement + Sync](
            statement: &T, params: &[&(dyn ToSql + Sync)]
        ) -> Option<Row>;
        fn execute_raw[
            T: ?Sized + ToStatement + Sync,
            P: BorrowToSql,
            I: IntoIterator<Item = P, IntoIter: ExactSizeIterator> + Send
        ](statement: &T, params: I) -> u64;
        fn query_raw[
            T: ?Sized + ToStatement + Sync,
            P: BorrowToSql,
            I: IntoIterator<Item = P, IntoIter: ExactSizeIterator> + Send
        ](statement: &T, params: I) -> RowStream;
    }
}

/// `$owner` is the type whose own methods do the work.
macro_rules! generic_client {
    ($type:ty, $owner:ident, $client:expr) => {
        impl sealed::Sealed for $type {}

        impl GenericClient for $type {
            fn client(&self) -> &Client {
                $client(self)
            }

            async fn prepare_typed_cached(
                &self,
                query: &str,
                types: &[Type],
            ) -> Result<Statement, Error> {
                $owner::prepare_typed_cached(self, query, types).await
            }

            async fn transaction(&mut self) -> Result<Transaction<'_>, Error> {
                $owner::transaction(self).await
            }
        }
    };
}

generic_client!(
    Lease<Postgres>,
    Connection,
    <Connection as std::ops::Deref>::deref
);
generic_client!(
    Connection,
    Connection,
    <Connection as std::ops::Deref>::deref
);
generic_client!(
    Transaction<'_>,
    Transaction,
    tokio_postgres::Transaction::client
);
