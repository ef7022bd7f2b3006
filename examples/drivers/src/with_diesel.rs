//! diesel-async has a manager for bb8 and for deadpool, so it needs no adapter. Hooks do what that
//! manager does not: clear a session, cancel a request, end a session, and serve scopes.

use std::pin::pin;

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::{Bool, Text};
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, PoolError};
use diesel_async::{
    AnsiTransactionManager as Transactions, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection,
    TransactionManager,
};
use futures_util::{FutureExt, StreamExt};
use tokio_postgres::NoTls;
use tollgate::bb8::{Bb8, Hooks};
use tollgate::{BoxError, Broker, Error, ErrorKind, Pool};

pub type Manager = AsyncDieselConnectionManager<AsyncPgConnection>;

diesel::table! {
    item (id) {
        id -> BigInt,
        name -> Text,
    }
}

pub async fn open(url: &str) -> tollgate::Result<Pool<Bb8<Manager>>> {
    let shop = tollgate::bb8::resource_with_hooks(Manager::new(url), sort, hooks()).max(4);
    let broker = Broker::builder().resource("shop", shop).start().await?;
    broker.pool("shop").await
}

/// They serve for deadpool too.
pub fn hooks() -> Hooks<AsyncPgConnection> {
    Hooks::new()
        .reset(|connection| Box::pin(reset(connection)))
        .cancel(|connection: &mut AsyncPgConnection| {
            // Give it the connection's own TLS connector, if the manager has one.
            let token = connection.cancel_token();
            Box::pin(async move { Ok(token.cancel_query(NoTls).await?) })
        })
        .execute(|connection, statement| {
            Box::pin(async { Ok(connection.batch_execute(statement).await?) })
        })
        // Since diesel knows of the scope's transaction, one that is begun within it is a savepoint.
        .transactions(
            |connection| Box::pin(async { Ok(Transactions::begin_transaction(connection).await?) }),
            |connection| Box::pin(commit(connection)),
            |connection| {
                Box::pin(async { Ok(Transactions::rollback_transaction(connection).await?) })
            },
        )
        .sessions(
            |connection| Box::pin(session(connection)),
            |control, key| Box::pin(end_session(control, key)),
        )
}

async fn commit(connection: &mut AsyncPgConnection) -> Result<(), BoxError> {
    let depth = Transactions::transaction_manager_status_mut(connection).transaction_depth()?;
    if depth.is_none_or(|depth| depth.get() != 1) {
        return Err("a transaction within the scope was left unfinished".into());
    }
    // After a failed statement this fails, where a commit would roll back in silence.
    connection.batch_execute("select").await?;
    Ok(Transactions::commit_transaction(connection).await?)
}

/// A process id alone may be used again.
const KEY: &str = "pid || ' ' || extract(epoch from backend_start)";

async fn session(connection: &mut AsyncPgConnection) -> Result<String, BoxError> {
    let own = format!("select {KEY} from pg_stat_activity where pid = pg_backend_pid()");
    Ok(sql::<Text>(&own).get_result(connection).await?)
}

async fn end_session(control: &mut AsyncPgConnection, key: &str) -> Result<bool, BoxError> {
    let end =
        format!("select count(pg_terminate_backend(pid)) = 0 from pg_stat_activity where {KEY} = ");
    Ok(sql::<Bool>(&end)
        .bind::<Text, _>(key)
        .get_result(control)
        .await?)
}

async fn reset(connection: &mut AsyncPgConnection) -> Result<(), BoxError> {
    // diesel-async sets these when it connects, and counts on them.
    let own = "set time zone 'UTC'; set client_encoding to 'UTF8'";
    (connection.batch_execute(&format!("{}{own}", crate::RESET))).await?;
    let mut unread = pin!(connection.notifications_stream());
    while let Some(Some(_)) = unread.next().now_or_never() {}
    Ok(())
}

/// diesel-async takes whatever derefs to a connection, so a lease goes straight in.
pub async fn add_item(pool: &Pool<Bb8<Manager>>, id: i64, name: &str) -> Result<(), BoxError> {
    let insert = diesel::insert_into(item::table).values((item::id.eq(id), item::name.eq(name)));
    insert.execute(&mut pool.lease().await?).await?;
    Ok(())
}

/// Has a wrong password fail its callers at once. diesel-async keeps only the
/// text of that error.
pub fn sort(error: PoolError) -> BoxError {
    match error.to_string().contains("password authentication failed") {
        true => Error::from_source(ErrorKind::Authentication, error).into(),
        false => error.into(),
    }
}
