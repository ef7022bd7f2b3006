//! A multi-tenant axum service with no connection outside the broker: sqlx on PostgreSQL and its
//! replicas, a cache in Redis, notifications, traces and Prometheus metrics.
//!
//! ```text
//! export DATABASE_URL=postgres://app@localhost/shop REDIS_URL=redis://localhost
//! export REPLICA_URLS='postgres://app@replica/shop'    # optional, with spaces between them
//! cargo run --example axum_service [SERVICE_ADDRESS [METRICS_ADDRESS]]
//!
//! curl -X PUT 127.0.0.1:3000/1/items/7 --json '{"name": "bolt", "stock": 40}'
//! curl 127.0.0.1:3000/1/items/7
//! curl 127.0.0.1:3000/1/changes &
//! curl -X POST 127.0.0.1:3000/1/items/7/sales
//! curl 127.0.0.1:3000/1/stock
//! curl 127.0.0.1:3000/ready
//! curl 127.0.0.1:9464/metrics
//! ```
//!
//! The `1` is the tenant, which a real service takes from the caller's credentials.

mod routes;
#[cfg(test)]
mod tests;

use std::env;
use std::time::Duration;

use tokio::net::TcpListener;
use tollgate::postgres::Postgres;
use tollgate::redis::Redis;
use tollgate::sqlx::PgPool;
use tollgate::{BoxError, Broker, Resource};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let spans = tracing_subscriber::fmt::format::FmtSpan::CLOSE;
    let filter = tracing_subscriber::EnvFilter::new(env::var("RUST_LOG").unwrap_or("info".into()));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_span_events(spans)
        .init();

    let url = |name| env::var(name).map_err(|_| format!("set {name} to the server's URL"));
    let replicas = env::var("REPLICA_URLS").unwrap_or_default();
    let shop = open_shop(&url("DATABASE_URL")?, &replicas, &url("REDIS_URL")?).await?;
    let broker = shop.broker().clone();

    let address = |nth, default: &str| env::args().nth(nth).unwrap_or(default.into());
    let metrics = tollgate::prometheus::serve(address(2, "127.0.0.1:9464"));
    let metrics = metrics.stats(&broker).await?;
    let listener = TcpListener::bind(address(1, "127.0.0.1:3000")).await?;
    println!("service: http://{}/1/items/7", listener.local_addr()?);
    println!("metrics: http://{}/metrics", metrics.address());

    // Streams of changes end with the broker, so it stops first.
    tokio::spawn(axum::serve(listener, routes::all(shop)).into_future());
    tokio::signal::ctrl_c().await?;
    Ok(broker.shutdown(Duration::from_secs(5)).await?)
}

async fn open_shop(database: &str, replicas: &str, cache: &str) -> Result<PgPool, BoxError> {
    // A short queue: under overload, a quick 503 is better than a slow 200.
    let shop = Resource::new(database).max(8).max_waiting(1000);
    let shop = replicas.split_whitespace().fold(shop, Resource::replica);
    let broker = Broker::builder()
        .adapter(Postgres::default())
        .adapter(Redis::default())
        .resource("shop", shop.slow_after(Duration::from_millis(500)))
        .resource(
            "cache",
            Resource::new(cache).deadline(Duration::from_millis(50)),
        )
        .start()
        .await?;
    let shop = PgPool::new(&broker, "shop").await?;
    let is_exempt = "select rolsuper or rolbypassrls from pg_roles where rolname = current_user";
    if sqlx::query_scalar(is_exempt).fetch_one(&shop).await? {
        return Err("DATABASE_URL names a role that row-level security does not apply to".into());
    }
    sqlx::migrate!("examples/axum_service/migrations")
        .run(&shop)
        .await?;
    Ok(shop.deadline(Duration::from_secs(3)))
}
