//! diesel-async has a manager for bb8 and for deadpool, so it needs no adapter.

use diesel::prelude::*;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, PoolError};
use diesel_async::{AsyncPgConnection, RunQueryDsl};
use tollgate::bb8::Bb8;
use tollgate::{BoxError, Broker, Error, ErrorKind, Pool};

pub type Manager = AsyncDieselConnectionManager<AsyncPgConnection>;

diesel::table! {
    item (id) {
        id -> BigInt,
        name -> Text,
    }
}

pub async fn open(url: &str) -> tollgate::Result<Pool<Bb8<Manager>>> {
    let shop = tollgate::bb8::resource(Manager::new(url)).max(4);
    let broker = Broker::builder().resource("shop", shop).start().await?;
    broker.pool("shop").await
}

/// diesel-async takes whatever derefs to a connection, so a lease goes straight in.
pub async fn add_item(pool: &Pool<Bb8<Manager>>, id: i64, name: &str) -> Result<(), BoxError> {
    let insert = diesel::insert_into(item::table).values((item::id.eq(id), item::name.eq(name)));
    insert.execute(&mut pool.lease().await?).await?;
    Ok(())
}

/// For `resource_with`: has a wrong password fail its callers at once. diesel-async keeps only the
/// text of that error.
pub fn sort(error: PoolError) -> BoxError {
    match error.to_string().contains("password authentication failed") {
        true => Error::from_source(ErrorKind::Authentication, error).into(),
        false => error.into(),
    }
}
