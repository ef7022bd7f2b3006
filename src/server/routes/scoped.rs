//! Scopes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::extract::{Path, Request as Sent};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::data::{self, Bytes, InQuery, Op};
use crate::registry::entry::Phase;
use crate::server::caller::{Caller, DrainingCaller};
use crate::server::holders::{unless_ended, was_ended};
use crate::server::input::{self, Call, Json};
use crate::server::listen::Link;
use crate::server::problem::{Answer, Problem};
use crate::server::reply::{self, Records};
use crate::server::scopes::{OpenScope, ScopeGuard, process_of};
use crate::{Error, ErrorKind, Outcome, Request, TransactionLevel};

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
    let Caller { app, who, .. } = &caller;
    let mut scope = app.registry.broker().scope().label(who.user.to_string());
    if rules.require_transactions {
        scope = scope.require_transactions();
    }
    let mut guard = app.scopes.open(&caller, scope, timeout)?;
    let (held, mut names) = (&mut guard.held, rules.resources);
    // In one order, so that no two scopes of a user wait for each other's share.
    names.sort_unstable();
    let reserve = async {
        for name in &names {
            let _admitted = data::admit(
                &caller,
                &held.holding,
                name,
                Request::new(""),
                &mut held.redactor,
            )
            .await?;
        }
        if !names.is_empty() {
            let reserved = held.scope.reserve(names).await;
            reserved.map_err(|error| held.redactor.problem(&error))?;
        }
        Ok(())
    };
    unless_ended(&held.holding.ended, reserve).await?;
    let id = guard.id().to_owned();
    let timeout = humantime::format_duration(timeout).to_string();
    guard.done();
    Ok((StatusCode::CREATED, axum::Json(Scope { id, timeout })))
}

/// During an upgrade, passes a call on to the process that has its scope. That one knows only of the
/// tokens and the access that there were.
pub(super) async fn find_process(
    DrainingCaller(caller): DrainingCaller,
    Path(parts): Path<HashMap<String, String>>,
    sent: Sent,
    here: Next,
) -> Answer<Response> {
    let Some(peer) = parts
        .get("id")
        .and_then(|id| caller.app.peers.find(process_of(id)?))
    else {
        return Ok(here.run(sent).await);
    };
    if let Some(name) = parts.get("name") {
        caller.app.core().visible(&caller.who, name)?;
    }
    Ok(peer.pass_on(sent).await)
}

async fn exchange(
    caller: Caller,
    (id, name): (String, String),
    op: Op,
    sent: Sent,
) -> Answer<Response> {
    let (app, link) = (&caller.app, sent.extensions().get::<Link>().cloned());
    let guard = app.scopes.take(&caller.who, id)?;
    let (holder, ended) = (guard.held.holding.id(), guard.held.holding.ended.clone());
    let response = unless_ended(&ended, call_in(guard, &caller, &name, op, sent)).await?;
    Ok(data::watch(app, holder, link, response))
}

async fn call_in(
    mut guard: ScopeGuard,
    caller: &Caller,
    name: &str,
    op: Op,
    sent: Sent,
) -> Answer<Response> {
    let (Caller { app, who, .. }, held) = (caller, &mut guard.held);
    let ready = async {
        let (request, share) = data::read(app, who, name, op, sent).await?;
        let admitted =
            data::admit(caller, &held.holding, name, request, &mut held.redactor).await?;
        Answer::Ok((admitted, share))
    };
    // Any failure ends the scope, so that a caller who overlooks one cannot commit a part.
    let ((entry, request), _share) = match ready.await {
        Ok(ready) => ready,
        Err(problem) => return Err(give_up(guard.end(), problem).await),
    };
    let outcome = match entry.phase {
        Phase::Serving(TransactionLevel::Local) => Outcome::RolledBack,
        _ => Outcome::Committed,
    };
    held.outcomes.insert(name.to_owned(), outcome);
    let began = Instant::now();
    let reply = match op {
        Op::Get => held.scope.get(name, request).await,
        Op::Put => held.scope.put(name, request).await,
    };
    app.latencies.record(app.core(), entry.id, began.elapsed());
    let redactor = held.redactor.clone();
    let reply = reply.map_err(|error| redactor.problem(&error))?;
    (reply::respond(reply, redactor, || guard.done(), None).await).map_err(|mut problem| {
        problem.detail += "; the scope is rolled back";
        problem
    })
}

/// Rolls a scope back for a call that never reached it.
async fn give_up(mut held: OpenScope, problem: Problem) -> Problem {
    if let Err(error) = held.scope.rollback().await {
        held.outcomes.extend(error.outcomes().iter().cloned());
    }
    problem.ending(held.outcomes)
}

/// Reads from a resource in a scope. A message or a file is consumed at the commit.
#[utoipa::path(post, path = "/v1/scopes/{id}/resources/{name}/get", params(("id" = String, Path), ("name" = String, Path)), request_body = Call,
    responses((status = OK, content((Records = "application/json"), (Bytes = "application/octet-stream")))))]
pub(super) async fn get_in_scope(
    DrainingCaller(caller): DrainingCaller,
    Path(path): Path<(String, String)>,
    sent: Sent,
) -> Answer<Response> {
    exchange(caller, path, Op::Get, sent).await
}

/// Writes to a resource in a scope.
#[utoipa::path(post, path = "/v1/scopes/{id}/resources/{name}/put", params(("id" = String, Path), ("name" = String, Path), InQuery),
    request_body(content((Call = "application/json"), (Bytes = "application/octet-stream"))),
    responses((status = OK, content((Records = "application/json"), (Bytes = "application/octet-stream")))))]
pub(super) async fn put_in_scope(
    DrainingCaller(caller): DrainingCaller,
    Path(path): Path<(String, String)>,
    sent: Sent,
) -> Answer<Response> {
    exchange(caller, path, Op::Put, sent).await
}

/// Commits the puts and then acknowledges the gets. A failure has each resource's outcome.
#[utoipa::path(post, path = "/v1/scopes/{id}/commit", params(("id" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn commit(
    DrainingCaller(caller): DrainingCaller,
    Path(id): Path<String>,
) -> Answer<StatusCode> {
    let held = caller.app.scopes.take(&caller.who, id)?.end();
    let ended = held.holding.ended.clone();
    // From here on nobody can end it, and whoever has done so is obeyed.
    drop(held.holding);
    if ended.is_cancelled() {
        return Err(was_ended());
    }
    // In a task, so that a client who goes away does not stop it between two resources.
    let committed = caller.app.work.spawn(held.scope.commit()).await;
    let committed =
        committed.unwrap_or_else(|lost| Err(Error::from_source(ErrorKind::Internal, lost)));
    committed.map_err(|error| held.redactor.problem(&error))?;
    Ok(StatusCode::NO_CONTENT)
}

/// Undoes the puts and gives the reads back.
#[utoipa::path(post, path = "/v1/scopes/{id}/rollback", params(("id" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn rollback(
    DrainingCaller(caller): DrainingCaller,
    Path(id): Path<String>,
) -> Answer<StatusCode> {
    let held = caller.app.scopes.take(&caller.who, id)?.end();
    (held.scope.rollback().await).map_err(|error| held.redactor.problem(&error))?;
    Ok(StatusCode::NO_CONTENT)
}
