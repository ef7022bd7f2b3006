//! Listing, registering, changing and deleting resources.

use axum::body::Body;
use axum::extract::Path;
use axum::http::header::{CONTENT_TYPE, ETAG, IF_MATCH, LOCATION};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use serde::Serialize;
use utoipa::ToSchema;

use crate::adapter::Operation;
use crate::registry::entry::{Access, Entry};
use crate::registry::{Definition, Listing};
use crate::server::caller::Caller;
use crate::server::input::{self, Json};
use crate::server::problem::{Answer, Problem};
use crate::server::{openapi, policy};
use crate::{Health, Trouble};

/// A resource, with `name`, `type`, `state` (`disabled`, `starting` or `enabled`), `operations` and
/// `transaction_level`. One who manages it also sees its definition without the secrets,
/// `has_password`, `read_only` and the `cause` of a delayed start or of bad health. For others,
/// `has_password` is always false and `read_only` true.
#[derive(Serialize, ToSchema)]
pub(super) struct Resource {
    /// `manage`, or `use` for one that is shared with the caller.
    access: &'static str,
    /// `healthy`, `unknown`, `degraded`, `down` or `suspended`, while it is enabled.
    health: Option<&'static str>,
    /// What keeps it from serving: `down`, `hung`, `rejected` or `exhausted`.
    #[schema(value_type = Option<String>)]
    trouble: Option<Trouble>,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    listing: Listing,
}

pub(super) type Changed = Answer<axum::Json<Resource>>;

/// A change of these may take a resource from its flows, or give them another server.
const MOVING_KEYS: [&str; 5] = ["url", "url_env", "fallbacks", "owner", "enabled"];

/// A connection cannot be lent over HTTP.
pub(super) fn is_served(operation: &Operation) -> bool {
    *operation != Operation::Lease
}

/// With its revision as the `ETag`, for one who manages it.
fn tagged(caller: &Caller, entry: &Entry) -> impl IntoResponse + use<> {
    let manages = entry.access(&caller.who) == Some(Access::Manage);
    (
        manages.then(|| [(ETAG, format!("\"{}\"", entry.revision()))]),
        view(caller, entry),
    )
}

/// The revisions in `If-Match`, unless any will do. A proxy that compresses may have marked them weak.
fn revisions(headers: &HeaderMap) -> Option<Vec<String>> {
    let lists = headers
        .get_all(IF_MATCH)
        .iter()
        .map(|value| value.to_str().unwrap_or_default());
    let tags = lists
        .flat_map(|list| list.split(','))
        .map(|tag| tag.trim().trim_start_matches("W/").trim_matches('"'));
    Some(Vec::from_iter(tags.map(String::from))).filter(|tags| !tags.is_empty() && *tags != ["*"])
}

pub(super) fn view(caller: &Caller, entry: &Entry) -> axum::Json<Resource> {
    let Caller { app, who, .. } = caller;
    let (mut listing, manages) = (entry.listing(), entry.access(who) == Some(Access::Manage));
    if !manages {
        listing
            .definition
            .0
            .retain(|key, _| key == "owner" || key == "enabled");
        (listing.cause, listing.has_password, listing.read_only) = (None, false, true);
    }
    listing.operations.retain(is_served);
    let stats = app.core().stats(&entry.name);
    if let Some(stats) = stats.as_ref().filter(|_| manages) {
        let of_trouble = stats
            .last_connect_error
            .as_deref()
            .filter(|_| stats.trouble.is_some_and(|it| it != Trouble::Exhausted));
        listing.cause = stats
            .health
            .cause()
            .or(of_trouble)
            .map(Into::into)
            .or(listing.cause);
    }
    let access = if manages { "manage" } else { "use" };
    axum::Json(Resource {
        access,
        health: stats.as_ref().map(|stats| Health::state(&stats.health)),
        trouble: stats.and_then(|stats| stats.trouble),
        listing,
    })
}

#[derive(Serialize, ToSchema)]
pub(super) struct Resources {
    resources: Vec<Resource>,
}

/// The resources that the caller manages or may use, in the order of their names.
#[utoipa::path(get, path = "/v1/resources", responses((status = OK, body = Resources)))]
pub(super) async fn list(caller: Caller) -> axum::Json<Resources> {
    let mut all = caller.app.core().all();
    all.retain(|entry| entry.access(&caller.who).is_some());
    let resources = all.iter().map(|entry| view(&caller, entry).0).collect();
    axum::Json(Resources { resources })
}

/// A definition and its name.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes a map")]
pub(super) struct NewResource {
    #[schema(pattern = "^[A-Za-z0-9_.-]{1,64}$")]
    name: String,
    #[serde(flatten)]
    definition: openapi::Definition,
}

/// Registers a resource, which is disabled unless `enabled` is true. If enabling it fails, it is not
/// registered.
#[utoipa::path(post, path = "/v1/resources", request_body = NewResource, responses((status = CREATED, body = Resource)))]
pub(super) async fn register(
    caller: Caller,
    Json(mut definition): Json<Definition>,
) -> Answer<impl IntoResponse> {
    let Some(serde_json::Value::String(name)) = definition.0.remove("name") else {
        return Err(Problem::bad("a resource needs a `name`, as text"));
    };
    policy::check(&caller, &definition, None)?;
    let (session, location) = (
        caller.session(),
        [(LOCATION, format!("/v1/resources/{name}"))],
    );
    let entry = caller
        .change(Vec::new(), async move {
            session.register(&name, definition).await
        })
        .await?;
    Ok((StatusCode::CREATED, location, view(&caller, &entry)))
}

/// One resource. If the evidence for its health is old, this waits up to half a second for a ping.
#[utoipa::path(get, path = "/v1/resources/{name}", params(("name" = String, Path)), responses((status = OK, body = Resource)))]
pub(super) async fn show(caller: Caller, Path(name): Path<String>) -> Answer<impl IntoResponse> {
    let (entry, _) = caller.app.core().visible(&caller.who, &name)?;
    // It fails for a resource that has no pool, which `state` says.
    let _ = caller.app.core().broker().health(&name).await;
    Ok(tagged(&caller, &entry))
}

/// Changes the keys that are given. An enabled resource proves them with one connection first.
/// Another host needs the password again. With the `ETag` of a `GET` as `If-Match`, it fails with 412
/// if the resource has changed since.
#[utoipa::path(patch, path = "/v1/resources/{name}", params(("name" = String, Path)), request_body = openapi::Definition, responses((status = OK, body = Resource)))]
pub(super) async fn change(
    caller: Caller,
    Path(name): Path<String>,
    headers: HeaderMap,
    Json(change): Json<Definition>,
) -> Answer<impl IntoResponse> {
    let old = caller.session().managed(&name)?;
    if change.has("name") {
        return Err(Problem::bad("`name` is changed by a rename"));
    }
    policy::check(&caller, &change, Some(&old))?;
    let (session, revisions) = (caller.session(), revisions(&headers));
    let moves = MOVING_KEYS.iter().any(|key| change.has(key));
    let names =
        Vec::from_iter((moves && old.has_one_of(revisions.as_deref())).then(|| name.clone()));
    let entry = caller
        .change(names, async move {
            session.change(&name, change, revisions).await
        })
        .await?;
    Ok(tagged(&caller, &entry))
}

/// Drains a resource and forgets it.
#[utoipa::path(delete, path = "/v1/resources/{name}", params(("name" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn delete(caller: Caller, Path(name): Path<String>) -> Answer<StatusCode> {
    let session = caller.session();
    caller
        .change(
            vec![name.clone()],
            async move { session.delete(&name).await },
        )
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The registered resources that the caller manages, as TOML and without their secrets.
#[utoipa::path(get, path = "/v1/export", responses((status = OK, body = String, content_type = "application/toml")))]
pub(super) async fn export(caller: Caller) -> Answer<impl IntoResponse> {
    let toml = caller.session().export()?;
    Ok(([(CONTENT_TYPE, "application/toml")], toml))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Imported {
    added: Vec<String>,
    /// Their names were taken.
    skipped: Vec<String>,
}

/// Adds the resources of an export, all or none. Those that are enabled start in the background.
#[utoipa::path(post, path = "/v1/import", request_body(content = String, content_type = "text/plain"), responses((status = OK, body = Imported)))]
pub(super) async fn import(caller: Caller, body: Body) -> Answer<axum::Json<Imported>> {
    let text = input::whole(&caller.app, body, input::LARGEST_SETTINGS);
    let definitions = Definition::of_export(&text.await?.0)?;
    for (name, definition) in &definitions {
        policy::check(&caller, definition, None).map_err(|mut problem| {
            problem.detail = format!("{name}: {}", problem.detail);
            problem
        })?;
    }
    let crate::registry::Imported { added, skipped } = caller
        .change(Vec::new(), caller.session().import(definitions))
        .await?;
    Ok(axum::Json(Imported { added, skipped }))
}
