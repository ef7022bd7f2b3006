//! Gets and puts.

use std::sync::Arc;
use std::time::Instant;

use axum::body::HttpBody;
use axum::extract::{Path, Request as Sent};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Serialize;
use utoipa::{IntoParams, ToSchema};

use crate::adapter::CatalogItem;
use crate::registry::core::Principal;
use crate::registry::entry::{Access, Entry, Phase};
use crate::server::app::App;
use crate::server::caller::Caller;
use crate::server::holders::{Holding, Kind, unless_ended};
use crate::server::input::{self, Call, Share};
use crate::server::listen::Link;
use crate::server::problem::{Answer, Problem};
use crate::server::redactor::{self, Redactor};
use crate::server::reply::{self, Records};
use crate::{Record, Request};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Op {
    Get,
    Put,
}

/// The query of a put whose body is bytes.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it describes what `input::request` reads")]
pub(super) struct InQuery {
    /// Makes the body the bytes to send, of any size.
    what: Option<String>,
    arg: Option<Vec<String>>,
    /// Each as `NAME=VALUE`.
    meta: Option<Vec<String>>,
}

/// Bytes as they are. In a reply, the header `Tollgate-Meta` has their metadata in the form of a query.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it describes a stream")]
pub(super) struct Bytes(Vec<u8>);

/// A resource that serves and that `caller` may use. `redactor` then covers it.
pub(super) async fn usable(
    caller: &Caller,
    name: &str,
    redactor: &mut Redactor,
) -> Answer<Arc<Entry>> {
    let Caller { app, who, .. } = caller;
    let (mut entry, mut access) = app.core().visible(who, name)?;
    if let Phase::Starting { cause: None, .. } = entry.phase {
        Box::pin(app.core().first_try(name)).await;
        (entry, access) = app.core().visible(who, name)?;
    }
    redactor.over(&entry, access);
    match (&entry.phase, entry.refusal()) {
        (Phase::Disabled, _) => Err(Problem::new(
            StatusCode::CONFLICT,
            "disabled",
            format!("`{name}` is disabled"),
        )),
        (_, Some(starting)) => Err(redactor.problem(&starting)),
        (_, None) => Ok(entry),
    }
}

/// Reads a call. Access is checked before, so that a stranger's body is not read, and must be
/// checked again afterwards, since a slow body leaves time for the name to change hands.
pub(super) async fn read<'a>(
    app: &'a App,
    who: &Principal,
    name: &str,
    op: Op,
    sent: Sent,
) -> Answer<(Request, Share<'a>)> {
    let (entry, access) = app.core().visible(who, name)?;
    let query = (sent.uri().query().map(str::to_owned)).filter(|query| !query.is_empty());
    if op == Op::Get && query.is_some() {
        return Err(Problem::bad("a get takes a JSON body, and no query"));
    }
    let manages = access == Access::Manage;
    let (request, share) = input::request(app, query.as_deref(), sent.into_body(), manages).await?;
    if !manages {
        redactor::check_request(&entry, &request)?;
    }
    Ok((request.label(who.user.to_string()), share))
}

/// Waits for the user's share of a resource that is [`usable`]. The request keeps what is left of its
/// time to wait.
pub(super) async fn admit(
    caller: &Caller,
    holding: &Holding,
    name: &str,
    mut request: Request,
    redactor: &mut Redactor,
) -> Answer<(Arc<Entry>, Request)> {
    loop {
        let entry = usable(caller, name, redactor).await?;
        match holding
            .join(caller.app.core(), &entry, request.own_wait_timeout())
            .await?
        {
            // The name may have changed hands meanwhile.
            Some(left) => request = request.wait_timeout(left),
            None => return Ok((entry, request)),
        }
    }
}

/// Lets whoever ends the holder break off a reply that streams.
pub(super) fn watch(app: &App, holder: u64, link: Option<Link>, response: Response) -> Response {
    if response.body().size_hint().exact().is_none() {
        app.holders.streams(holder, link.map(|link| link.hang_up));
    }
    response
}

async fn exchange(caller: Caller, name: &str, op: Op, sent: Sent) -> Answer<Response> {
    let app = caller.app.clone();
    let link = sent.extensions().get::<Link>().cloned();
    let unflushed = link
        .as_ref()
        .filter(|_| op == Op::Get)
        .map(|link| link.unflushed.clone());
    let (request, _share) = read(&app, &caller.who, name, op, sent).await?;
    let (mut redactor, began, broker) =
        (Redactor::default(), Instant::now(), app.registry.broker());
    let holding = app.holders.begin(
        &caller.who.user,
        if op == Op::Get { Kind::Get } else { Kind::Put },
    );
    let (holder, ended) = (holding.id(), holding.ended.clone());
    let call = async {
        let (entry, request) = admit(&caller, &holding, name, request, &mut redactor).await?;
        let reply = match op {
            Op::Get => broker.get(name, request).await,
            Op::Put => broker.put(name, request).await,
        };
        app.latencies.record(app.core(), entry.id, began.elapsed());
        let reply = reply.map_err(|error| redactor.problem(&error))?;
        reply::respond(reply, redactor, || drop((caller, holding)), unflushed).await
    };
    Ok(watch(&app, holder, link, unless_ended(&ended, call).await?))
}

/// Reads from a resource. A queue's messages are acknowledged once the whole reply has been sent.
/// In a scope they stay until you have dealt with them.
#[utoipa::path(post, path = "/v1/resources/{name}/get", params(("name" = String, Path)), request_body = Call,
    responses((status = OK, content((Records = "application/json"), (Bytes = "application/octet-stream")))))]
pub(super) async fn get(caller: Caller, Path(name): Path<String>, sent: Sent) -> Answer<Response> {
    exchange(caller, &name, Op::Get, sent).await
}

/// Writes to a resource.
#[utoipa::path(post, path = "/v1/resources/{name}/put", params(("name" = String, Path), InQuery),
    request_body(content((Call = "application/json"), (Bytes = "application/octet-stream"))),
    responses((status = OK, content((Records = "application/json"), (Bytes = "application/octet-stream")))))]
pub(super) async fn put(caller: Caller, Path(name): Path<String>, sent: Sent) -> Answer<Response> {
    exchange(caller, &name, Op::Put, sent).await
}

/// A JSON Schema of one record.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object)]
pub(super) struct Structure(Record);

/// Describes the table, or other item of the catalog, that `what` names.
#[utoipa::path(post, path = "/v1/resources/{name}/schema", params(("name" = String, Path)), request_body = Call,
    responses((status = OK, body = Structure)))]
pub(super) async fn schema(
    caller: Caller,
    Path(name): Path<String>,
    sent: Sent,
) -> Answer<axum::Json<Structure>> {
    let (request, _share) = read(&caller.app, &caller.who, &name, Op::Get, sent).await?;
    let broker = caller.app.registry.broker();
    let (schema, _) = inspect(&caller, &name, || broker.schema(&name, request.what())).await?;
    Ok(axum::Json(Structure(schema)))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Catalog {
    /// Each has a `name`, a `kind`, a `status` (`ok`, `denied` or `broken`) and the `reason` for that.
    #[schema(value_type = Vec<Object>)]
    items: Vec<CatalogItem>,
}

/// Lists what a resource offers, such as its tables or folders.
#[utoipa::path(method(get, post), path = "/v1/resources/{name}/catalog", params(("name" = String, Path)),
    responses((status = OK, body = Catalog)))]
pub(super) async fn catalog(
    caller: Caller,
    Path(name): Path<String>,
) -> Answer<axum::Json<Catalog>> {
    let (mut items, redactor) = inspect(&caller, &name, || {
        caller.app.registry.broker().catalog(&name)
    })
    .await?;
    for item in &mut items {
        item.reason = item.reason.take().map(|reason| redactor.text(&reason));
    }
    Ok(axum::Json(Catalog { items }))
}

/// Asks about a resource, as one of its holders.
async fn inspect<T, F: Future<Output = crate::Result<T>>>(
    caller: &Caller,
    name: &str,
    ask: impl FnOnce() -> F,
) -> Answer<(T, Redactor)> {
    let (holding, mut redactor) = (
        caller.app.holders.begin(&caller.who.user, Kind::Get),
        Redactor::default(),
    );
    let call = async {
        let _admitted = admit(caller, &holding, name, Request::new(""), &mut redactor).await?;
        ask().await.map_err(|error| redactor.problem(&error))
    };
    Ok((unless_ended(&holding.ended, call).await?, redactor))
}
