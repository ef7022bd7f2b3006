//! Scopes.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::data::{self, Bytes, InQuery, Op};
use crate::registry::entry::Phase;
use crate::server::app::{App, Shared};
use crate::server::caller::{Caller, DrainingCaller};
use crate::server::input::{self, Call, Json};
use crate::server::problem::{Answer, Problem};
use crate::server::reply::{self, OnReplyEnd, Records};
use crate::server::scopes::OpenScope;
use crate::{Error, ErrorKind, Outcome, TransactionLevel};

const USUAL_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(600);
const MOST_RESERVED: usize = 64;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewScope {
    /// It is rolled back after this long without a call. Default `30s`, and at most `10m`.
    timeout: Option<String>,
    /// Takes their connections now, in an order that no other scope can block. It may then use no
    /// other resource.
    #[serde(default)]
    resources: Vec<String>,
    /// Refuses any resource that has no transactions.
    #[serde(default)]
    require_transactions: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Scope {
    id: String,
    timeout: String,
}

/// Opens a scope: gets and puts that keep their connections until one commit or rollback. It is
/// rolled back and ends if one of them fails, or if the client goes away during one.
#[utoipa::path(post, path = "/v1/scopes", request_body = Option<NewScope>, responses((status = CREATED, body = Scope)))]
pub(super) async fn open(
    caller: Caller,
    State(app): Shared,
    Json(rules): Json<NewScope>,
) -> Answer<(StatusCode, axum::Json<Scope>)> {
    let timeout = (rules.timeout).map_or(Ok(USUAL_TIMEOUT), |text| {
        input::duration("timeout", &text, LONGEST_TIMEOUT)
    })?;
    if timeout < Duration::from_millis(100) || rules.resources.len() > MOST_RESERVED {
        let detail = format!(
            "a scope has a `timeout` of at least 100ms, and at most {MOST_RESERVED} `resources`"
        );
        return Err(Problem::bad(detail));
    }
    let (actor, mut scope) = (caller.actor.clone(), app.registry.broker().scope());
    scope = scope.label(actor.user.to_string());
    if rules.require_transactions {
        scope = scope.require_transactions();
    }
    let mut turn = app.scopes.open(caller, scope, timeout)?;
    let OpenScope {
        scope, redactor, ..
    } = &mut turn.held;
    for name in &rules.resources {
        data::usable(&app, &actor, name, redactor).await?;
    }
    if !rules.resources.is_empty() {
        scope
            .reserve(rules.resources)
            .await
            .map_err(|error| redactor.problem(&error))?;
    }
    let (id, timeout) = (
        turn.id().to_owned(),
        humantime::format_duration(timeout).to_string(),
    );
    turn.done();
    Ok((StatusCode::CREATED, axum::Json(Scope { id, timeout })))
}

async fn exchange(
    app: &App,
    caller: Caller,
    (id, name): (String, String),
    op: Op,
    query: Option<String>,
    body: Body,
) -> Answer<Response> {
    let mut turn = app.scopes.take(&caller.actor, id)?;
    let OpenScope {
        scope,
        redactor,
        outcomes,
    } = &mut turn.held;
    let ready = async {
        let request = data::read(app, &caller.actor, &name, op, query, body).await?;
        Answer::Ok((
            request,
            data::usable(app, &caller.actor, &name, redactor).await?,
        ))
    };
    // Any failure ends the scope, so that a caller who overlooks one cannot commit a part.
    let ((request, _share), entry) = match ready.await {
        Ok(ready) => ready,
        Err(problem) => return Err(give_up(turn.end(), problem).await),
    };
    let outcome = match entry.phase {
        Phase::Serving(TransactionLevel::Local) => Outcome::RolledBack,
        _ => Outcome::Committed,
    };
    outcomes.insert(name.clone(), outcome);
    let began = Instant::now();
    let reply = match op {
        Op::Get => scope.get(&name, request).await,
        Op::Put => scope.put(&name, request).await,
    };
    app.latencies.record(app.core(), entry.id, began.elapsed());
    let (reply, redactor) = (
        reply.map_err(|error| redactor.problem(&error))?,
        redactor.clone(),
    );
    (reply::respond(reply, redactor, turn).await).map_err(|mut problem| {
        problem.detail += "; the scope is rolled back";
        problem
    })
}

/// Rolls a scope back for a call that never reached it.
async fn give_up(held: OpenScope, problem: Problem) -> Problem {
    let OpenScope {
        scope,
        mut outcomes,
        ..
    } = held;
    if let Err(error) = scope.rollback().await {
        outcomes.extend(error.outcomes().iter().cloned());
    }
    problem.ending(outcomes)
}

/// Reads from a resource in a scope. A message or a file is consumed at the commit.
#[utoipa::path(post, path = "/v1/scopes/{id}/resources/{name}/get", params(("id" = String, Path), ("name" = String, Path)), request_body = Call,
    responses((status = OK, content((Records = "application/json"), (Bytes = "application/octet-stream")))))]
pub(super) async fn get_in_scope(
    DrainingCaller(caller): DrainingCaller,
    State(app): Shared,
    Path(path): Path<(String, String)>,
    RawQuery(query): RawQuery,
    body: Body,
) -> Answer<Response> {
    exchange(&app, caller, path, Op::Get, query, body).await
}

/// Writes to a resource in a scope.
#[utoipa::path(post, path = "/v1/scopes/{id}/resources/{name}/put", params(("id" = String, Path), ("name" = String, Path), InQuery),
    request_body(content((Call = "application/json"), (Bytes = "application/octet-stream"))),
    responses((status = OK, content((Records = "application/json"), (Bytes = "application/octet-stream")))))]
pub(super) async fn put_in_scope(
    DrainingCaller(caller): DrainingCaller,
    State(app): Shared,
    Path(path): Path<(String, String)>,
    RawQuery(query): RawQuery,
    body: Body,
) -> Answer<Response> {
    exchange(&app, caller, path, Op::Put, query, body).await
}

/// Commits the puts and then acknowledges the gets. A failure has each resource's outcome.
#[utoipa::path(post, path = "/v1/scopes/{id}/commit", params(("id" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn commit(
    DrainingCaller(caller): DrainingCaller,
    State(app): Shared,
    Path(id): Path<String>,
) -> Answer<StatusCode> {
    let OpenScope {
        scope, redactor, ..
    } = app.scopes.take(&caller.actor, id)?.end();
    // In a task, so that a client who goes away does not stop it between two resources.
    let committed = app.work.spawn(scope.commit()).await;
    let committed =
        committed.unwrap_or_else(|lost| Err(Error::from_source(ErrorKind::Internal, lost)));
    committed
        .map(|()| StatusCode::NO_CONTENT)
        .map_err(|error| redactor.problem(&error))
}

/// Undoes the puts and gives the reads back.
#[utoipa::path(post, path = "/v1/scopes/{id}/rollback", params(("id" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn rollback(
    DrainingCaller(caller): DrainingCaller,
    State(app): Shared,
    Path(id): Path<String>,
) -> Answer<StatusCode> {
    let OpenScope {
        scope, redactor, ..
    } = app.scopes.take(&caller.actor, id)?.end();
    scope
        .rollback()
        .await
        .map(|()| StatusCode::NO_CONTENT)
        .map_err(|error| redactor.problem(&error))
}
