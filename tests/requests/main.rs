//! What a single request or transaction can ask for, on real servers.

mod arguments;
mod deadlines;
mod spans;
mod transactions;

use tollgate::mysql::MySql;
use tollgate::postgres::Postgres;
use tollgate::redis::Redis;
use tollgate::sqlite::Sqlite;
use tollgate::{Broker, Request, Resource, Result, Value};
use tollgate_test_support::PATIENCE;

/// A broker whose resource `db` is ready, and does not give up on a loaded machine.
async fn open(resource: Resource) -> Broker {
    let resource = resource.ping_timeout(PATIENCE).connect_timeout(PATIENCE);
    let builder = Broker::builder()
        .adapter(Postgres::default())
        .adapter(MySql::default());
    let builder = builder.adapter(Redis::default()).adapter(Sqlite::default());
    let builder = builder.resource("db", resource.wait_timeout(PATIENCE));
    let broker = builder.start().await.unwrap();
    broker.ready("db").await.unwrap();
    broker
}

/// The first value of the first record.
async fn value(broker: &Broker, request: impl Into<Request>) -> Result<Value> {
    let mut records = broker.get("db", request).await?.records().await?;
    Ok(records.swap_remove(0).into_values().swap_remove(0))
}
