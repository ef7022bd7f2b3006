//! Replicas, sentinels, clusters and subscriptions, on real servers. The servers' methods block, so
//! the tests have threads.

mod cluster;
mod ledger;
mod replicas;
mod sentinel;
mod subscriptions;

use tollgate::mysql::MySql;
use tollgate::postgres::Postgres;
use tollgate::redis::Redis;
use tollgate::{Broker, Request, Resource, Result, Value};

/// A broker with the resource `db`, in the budget `all` of 40.
async fn open(resource: Resource) -> Broker {
    let builder = Broker::builder()
        .adapter(Postgres::default())
        .adapter(MySql::default());
    let builder = builder.adapter(Redis::default()).budget("all", 40);
    let resource = resource
        .budget("all")
        .wait_timeout(tollgate_test_support::PATIENCE);
    builder.resource("db", resource).start().await.unwrap()
}

/// The first value of the first record.
async fn value(broker: &Broker, request: impl Into<Request>) -> Result<Value> {
    let mut records = broker.get("db", request).await?.records().await?;
    Ok(records.swap_remove(0).into_values().swap_remove(0))
}

async fn text(broker: &Broker, request: impl Into<Request>) -> Result<String> {
    let bytes = broker.get("db", request).await?.bytes().await?;
    Ok(String::from_utf8(bytes).unwrap())
}
