//! The handlers. When a client hangs up, axum drops one at any await, and that loses no connection.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tollgate::sqlx::PgPool;
use tollgate::{BoxError, Isolation, Notice, Request};

pub fn all(shop: PgPool) -> Router {
    Router::new()
        .route("/{tenant}/items/{id}", get(read_item).put(write_item))
        .route("/{tenant}/items/{id}/sales", post(sell))
        .route("/{tenant}/stock", get(total_stock))
        .route("/{tenant}/changes", get(changes))
        .route("/ready", get(ready))
        .with_state(shop)
}

#[derive(Deserialize, Serialize, sqlx::FromRow)]
struct Item {
    name: String,
    stock: i32,
}

type Shop = State<PgPool>;
type ItemPath = Path<(i64, i64)>;

/// The primary answers, so a client reads what it has written.
async fn read_item(State(shop): Shop, Path((tenant, id)): ItemPath) -> Result<Response, Failed> {
    let mut transaction = shop
        .build_transaction()
        .set("app.tenant", tenant)
        .begin()
        .await?;
    let query = sqlx::query_as("select name, stock from item where id = $1").bind(id);
    let item: Option<Item> = query.fetch_optional(&mut *transaction).await?;
    Ok(item.map(Json).ok_or(StatusCode::NOT_FOUND).into_response())
}

async fn write_item(
    State(shop): Shop,
    Path((tenant, id)): ItemPath,
    Json(item): Json<Item>,
) -> Result<StatusCode, Failed> {
    if item.stock < 0 {
        return Ok(StatusCode::UNPROCESSABLE_ENTITY);
    }
    let mut transaction = shop
        .build_transaction()
        .set("app.tenant", tenant)
        .begin()
        .await?;
    let upsert = "insert into item (id, name, stock) values ($1, $2, $3) \
        on conflict (tenant, id) do update set name = $2, stock = $3";
    let upsert = sqlx::query(upsert)
        .bind(id)
        .bind(item.name)
        .bind(item.stock);
    upsert.execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Of two sales at once, one runs again, and sees what the other has left.
async fn sell(State(shop): Shop, Path((tenant, id)): ItemPath) -> Result<StatusCode, Failed> {
    let terms = shop.build_transaction().set("app.tenant", tenant);
    let sale = terms
        .isolation(Isolation::Serializable)
        .run(|mut transaction| async move {
            let stock = sqlx::query_scalar("select stock from item where id = $1").bind(id);
            let Some(stock @ 1..): Option<i32> = stock.fetch_optional(&mut **transaction).await?
            else {
                return Ok(StatusCode::CONFLICT);
            };
            let update = sqlx::query("update item set stock = $2 where id = $1");
            update
                .bind(id)
                .bind(stock - 1)
                .execute(&mut **transaction)
                .await?;
            Ok(StatusCode::NO_CONTENT)
        });
    sale.await
}

/// It may be some seconds old: from the cache, or else from a replica. A cache that fails is a miss.
async fn total_stock(State(shop): Shop, Path(tenant): Path<i64>) -> Result<String, Failed> {
    let (broker, key) = (shop.broker(), format!("stock:{tenant}"));
    let cached = async {
        broker
            .get("cache", Request::new("GET").arg(&key))
            .await?
            .bytes()
            .await
    };
    if let Some(total) = cached.await.ok().filter(|total| !total.is_empty()) {
        return Ok(String::from_utf8(total)?);
    }
    let replica = shop.read_only();
    let mut transaction = replica
        .build_transaction()
        .set("app.tenant", tenant)
        .begin()
        .await?;
    let sum = sqlx::query_scalar("select coalesce(sum(stock), 0) from item");
    let total: i64 = sum.fetch_one(&mut *transaction).await?;
    drop(transaction);
    let _ = broker
        .put("cache", Request::new("SETEX").arg(key).arg(5).arg(total))
        .await;
    Ok(total.to_string())
}

/// The ids of a tenant's items as they change. All of these streams share one connection.
async fn changes(State(shop): Shop, Path(tenant): Path<i64>) -> Result<Response, Failed> {
    let notices = shop.native().subscribe([format!("item_{tenant}")]).await?;
    let events = notices.map_ok(|notice| match notice {
        Notice::Message(message) => Event::default().data(message.text()),
        Notice::Missed => Event::default().event("reload").data("all"),
    });
    Ok(Sse::new(events).into_response())
}

/// Does not queue behind requests, so a service that is only busy is still ready.
async fn ready(State(shop): Shop) -> Result<StatusCode, Failed> {
    Ok(match shop.broker().health("shop").await?.is_healthy() {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    })
}

struct Failed(BoxError);

impl<E: std::error::Error + Send + Sync + 'static> From<E> for Failed {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        // The text is for the log, not for the client.
        tracing::error!(error = %self.0, "a request has failed");
        let status = match self.0.downcast_ref() {
            Some(sqlx::Error::Database(_)) => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        status.into_response()
    }
}
