//! How the server and its pools are.

use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

use crate::adapter::Description;
use crate::registry::entry::{Access, Phase};
use crate::server::app::Shared;
use crate::server::caller::{Caller, identify};
use crate::server::latency::BOUNDS;
use crate::server::listen::Link;
use crate::server::problem::{Answer, Problem};
use crate::{BudgetStats, Error, ErrorKind, PoolStats};

/// A proxy on this machine speaks for others.
const PROXY_HEADERS: [&str; 4] = ["forwarded", "via", "x-forwarded-for", "x-real-ip"];

/// Whether the process answers, and its broker is alive.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, body = String)))]
pub(super) async fn healthz(State(app): Shared) -> Answer<&'static str> {
    match app.core().stop_cause() {
        Some(cause) => Err(cause.clone().into()),
        None => Ok("ok\n"),
    }
}

/// Whether it takes new work. A resource that is down does not change this.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = OK, body = String)))]
pub(super) async fn readyz(State(app): Shared) -> Answer<&'static str> {
    if app.work.is_closed() {
        Err(Problem::draining())
    } else {
        healthz(State(app)).await
    }
}

/// The metrics, for Prometheus. Another machine needs a token, of any role, unless the server has
/// `--metrics-public`.
#[utoipa::path(get, path = "/metrics", security(()), responses((status = OK, body = String)))]
pub(super) async fn metrics(
    State(app): Shared,
    Extension(link): Extension<Link>,
    headers: HeaderMap,
) -> Answer<impl IntoResponse> {
    let is_public = app.options.metrics_public || app.options.metrics_listen.is_some();
    let is_local = link.is_local && !PROXY_HEADERS.iter().any(|name| headers.contains_key(*name));
    if app.options.metrics_token || !(is_public || is_local) {
        identify(&app, &headers)?;
    }
    let recorder = app.recorder.clone().lock_owned().await;
    let render = move || {
        let all = app.core().all();
        let count = |is: fn(&Phase) -> bool| all.iter().filter(|one| is(&one.phase)).count() as f64;
        let gauge = |state: &'static str| metrics::gauge!("tollgate_resources", "state" => state);
        gauge("disabled").set(count(|phase| matches!(phase, Phase::Disabled)));
        gauge("starting").set(count(|phase| matches!(phase, Phase::Starting { .. })));
        gauge("enabled").set(count(|phase| matches!(phase, Phase::Serving(_))));
        metrics::gauge!("tollgate_api_scopes").set(app.scopes.count() as f64);
        recorder.render()
    };
    let text = tokio::task::spawn_blocking(render).await;
    let text = text.map_err(|error| Error::from_source(ErrorKind::Internal, error))?;
    Ok((
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        text,
    ))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Stats {
    /// Those of the enabled resources that the caller manages.
    pools: Vec<Pool>,
    /// For an admin.
    #[schema(value_type = Vec<Object>)]
    budgets: Vec<BudgetStats>,
    /// In seconds, the upper bounds of a pool's `latencies`. One more count may follow them.
    #[schema(value_type = Vec<f64>)]
    latency_bounds: &'static [f64],
}

/// A pool's counters and connections.
#[derive(Serialize, ToSchema)]
struct Pool {
    #[serde(rename = "type")]
    type_name: &'static str,
    /// How many gets and puts took up to each bound, with their wait, to the start of the reply.
    latencies: Vec<u64>,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    stats: PoolStats,
}

/// The supervision tree, down to each connection.
#[utoipa::path(get, path = "/v1/stats", responses((status = OK, body = Stats)))]
pub(super) async fn stats(Caller { app, who, .. }: Caller) -> Answer<impl IntoResponse> {
    let gather = move || {
        let core = app.core();
        let managed = core
            .all()
            .into_iter()
            .filter(|entry| entry.access(&who) == Some(Access::Manage));
        let pools = managed.filter_map(|entry| {
            Some(Pool {
                type_name: entry.type_name()?,
                latencies: app.latencies.of(entry.id),
                stats: core.stats(&entry.name)?,
            })
        });
        let budgets = match who.admin {
            true => core.budget_stats(),
            false => Vec::new(),
        };
        Json(Stats {
            pools: pools.collect(),
            budgets,
            latency_bounds: &BOUNDS,
        })
        .into_response()
    };
    let response = tokio::task::spawn_blocking(gather).await;
    Ok(response.map_err(|error| Error::from_source(ErrorKind::Internal, error))?)
}

#[derive(Serialize, ToSchema)]
pub(super) struct Types {
    #[schema(value_type = Vec<Object>)]
    types: Vec<Description>,
}

/// Each resource type's model, schemes, parameters and operations.
#[utoipa::path(get, path = "/v1/types", responses((status = OK, body = Types)))]
pub(super) async fn types(caller: Caller) -> Json<Types> {
    let mut types = caller.app.registry.broker().types();
    types.sort_by_key(|one| one.name);
    types
        .iter_mut()
        .for_each(|one| one.operations.retain(super::resources::is_served));
    Json(Types { types })
}
