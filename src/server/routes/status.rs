//! How the server and its pools are.

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Serialize;
use utoipa::ToSchema;

use crate::adapter::Description;
use crate::prometheus::BUCKETS;
use crate::registry::entry::{Access, Phase};
use crate::server::app::Shared;
use crate::server::caller::{Admin, Caller, identify};
use crate::server::flows::Shown;
use crate::server::problem::{Answer, Problem};
use crate::{BudgetStats, Error, ErrorKind, PoolStats};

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

/// The metrics, for Prometheus. With `--metrics-token`, any token will do.
#[utoipa::path(get, path = "/metrics", security(()), responses((status = OK, body = String)))]
pub(super) async fn metrics(State(app): Shared, headers: HeaderMap) -> Answer<impl IntoResponse> {
    if app.options.metrics_token {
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
    /// In seconds, the upper bounds of all of a pool's `latencies` but the last.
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
            latency_bounds: BUCKETS,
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
    Json(Types { types })
}

#[derive(Serialize, ToSchema)]
pub(super) struct Flows {
    flows: Vec<Shown>,
}

/// The flows of the settings file. For admins.
#[utoipa::path(get, path = "/v1/flows", responses((status = OK, body = Flows)))]
pub(super) async fn flows(Admin(caller): Admin) -> Json<Flows> {
    let flows = caller.app.flows.list();
    Json(Flows { flows })
}
