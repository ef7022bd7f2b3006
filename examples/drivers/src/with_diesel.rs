//! diesel-async has a manager for bb8 and for deadpool, so it needs no adapter. Two hooks do what
//! that manager does not: clear a session, and cancel a request.

use std::pin::pin;

use diesel::prelude::*;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, PoolError};
use diesel_async::{AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection};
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
    // A backend that ignores a cancel then ends with its socket. It needs PostgreSQL 14.
    let shop = shop.after_connect::<Bb8<Manager>>(|connection| {
        let watch = "set client_connection_check_interval = 100";
        Box::pin(async { Ok(connection.batch_execute(watch).await?) })
    });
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
