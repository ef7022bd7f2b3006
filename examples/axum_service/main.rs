//! An axum service whose database connections come from a broker, with Prometheus metrics.
//!
//! ```text
//! cargo run --example axum_service [SERVICE_ADDRESS [METRICS_ADDRESS]]
//!
//! curl -X PUT 127.0.0.1:3000/items/7 --json '{"name": "bolt", "stock": 40}'
//! curl 127.0.0.1:3000/items/7
//! curl 127.0.0.1:3000/health
//! curl 127.0.0.1:9464/metrics
//! ```

#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tollgate::sqlite::Sqlite;
use tollgate::{BoxError, Broker, ErrorKind, Record, Request, Resource};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let address = |nth, default: &str| std::env::args().nth(nth).unwrap_or(default.into());
    let broker = open_shop().await?;

    let metrics = tollgate::prometheus::serve(address(2, "127.0.0.1:9464"));
    let metrics = metrics.stats(&broker).await?;
    let listener = TcpListener::bind(address(1, "127.0.0.1:3000")).await?;
    println!("service: http://{}/items/7", listener.local_addr()?);
    println!("metrics: http://{}/metrics", metrics.address());

    axum::serve(listener, routes(broker.clone()))
        .with_graceful_shutdown(async { drop(tokio::signal::ctrl_c().await) })
        .await?;
    Ok(broker.shutdown(Duration::from_secs(5)).await?)
}

async fn open_shop() -> tollgate::Result<Broker> {
    // A short wait and a short queue: under overload, a quick 503 is better than a slow 200.
    let shop = Resource::new("sqlite::memory:")
        .max(4)
        .wait_timeout(Duration::from_secs(1))
        .max_waiting(1000);
    let builder = Broker::builder().adapter(Sqlite::default());
    let broker = builder.resource("shop", shop).start().await?;
    let table = "create table item (id integer primary key, name text, stock integer)";
    broker.put("shop", table).await?;
    Ok(broker)
}

fn routes(broker: Broker) -> Router {
    Router::new()
        .route("/items/{id}", get(read_item).put(write_item))
        .route("/health", get(health))
        .with_state(broker)
}

#[derive(Deserialize, Serialize)]
struct Item {
    name: String,
    stock: u32,
}

// When a client hangs up, axum drops the handler at any await. That loses no connection.
async fn read_item(State(broker): State<Broker>, Path(id): Path<i64>) -> Result<Response, Failed> {
    let query = Request::new("select name, stock from item where id = ?1").arg(id);
    let mut items: Vec<Item> = broker.get("shop", query).await?.rows().await?;
    Ok(match items.pop() {
        Some(item) => Json(item).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    })
}

async fn write_item(
    State(broker): State<Broker>,
    Path(id): Path<i64>,
    Json(item): Json<Item>,
) -> Result<StatusCode, Failed> {
    let record = Record::from_serde(&item)?.with("id", id);
    let upsert = Request::new("item").key(["id"]).body(record);
    broker.put("shop", upsert).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Does not queue behind requests, so a service that is only busy still passes its health check.
async fn health(State(broker): State<Broker>) -> Result<StatusCode, Failed> {
    Ok(match broker.health("shop").await?.is_healthy() {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    })
}

struct Failed(tollgate::Error);

impl From<tollgate::Error> for Failed {
    fn from(error: tollgate::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        // The text names who holds the connections: that is for the log, not for the client.
        let _ = writeln!(io::stderr(), "{}", self.0);
        let status = match self.0.kind() {
            ErrorKind::Timeout | ErrorKind::Overloaded | ErrorKind::Connection => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        status.into_response()
    }
}
