//! Who holds the pools' connections.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::registry::entry::{Access, Entry};
use crate::registry::store::AuditEntry;
use crate::server::caller::{Caller, DrainingCaller};
use crate::server::holders::{self, Kind};
use crate::server::problem::{Answer, Problem};

const MOST_LISTED: usize = 1000;

/// A call under way or a session of the listener, which may still be waiting for its connection, or an open scope.
#[derive(Serialize, ToSchema)]
struct Holder {
    id: u64,
    user: String,
    kind: Kind,
    /// Of another user's, only those that you manage.
    resources: Vec<String>,
    /// In seconds.
    age: f64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Holders {
    /// The oldest 1,000, the oldest first.
    holders: Vec<Holder>,
    total: usize,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    /// Only those that use the resource of this name.
    resource: Option<String>,
}

fn by_id(caller: &Caller) -> HashMap<u64, Arc<Entry>> {
    caller
        .app
        .core()
        .all()
        .into_iter()
        .map(|entry| (entry.id, entry))
        .collect()
}

/// `None` unless the caller may see and end it.
fn view(
    Caller { who, .. }: &Caller,
    entries: &HashMap<u64, Arc<Entry>>,
    id: u64,
    holder: &holders::Holder,
) -> Option<Holder> {
    let is_own = who.admin || holder.user == who.user;
    let used = holder.resources.iter().filter_map(|id| entries.get(id));
    let seen = used.filter(|entry| is_own || entry.access(who) == Some(Access::Manage));
    let resources = Vec::from_iter(seen.map(|entry| entry.name.clone()));
    (is_own || !resources.is_empty()).then(|| Holder {
        id,
        user: holder.user.to_string(),
        kind: holder.kind,
        resources,
        age: holder.since.elapsed().as_millis() as f64 / 1000.0,
    })
}

/// Your own calls and scopes, and those on the resources that you manage.
#[utoipa::path(get, path = "/v1/holders", params(Filter), responses((status = OK, body = Holders)))]
pub(super) async fn holders(
    DrainingCaller(caller): DrainingCaller,
    Query(filter): Query<Filter>,
) -> Answer<Json<Holders>> {
    if let Some(name) = &filter.resource {
        caller.app.core().visible(&caller.who, name)?;
    }
    let (all, entries) = (caller.app.holders.list(), by_id(&caller));
    let mut holders = Vec::from_iter(
        all.iter()
            .filter_map(|(id, one)| view(&caller, &entries, *id, one)),
    );
    holders.retain(|one| {
        filter
            .resource
            .as_ref()
            .is_none_or(|name| one.resources.contains(name))
    });
    let total = holders.len();
    holders.truncate(MOST_LISTED);
    Ok(Json(Holders { holders, total }))
}

/// Cancels a call on its server, or rolls a scope back. Its client gets 409, or loses a reply that has
/// begun.
#[utoipa::path(delete, path = "/v1/holders/{id}", params(("id" = u64, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn end_holder(
    DrainingCaller(caller): DrainingCaller,
    Path(id): Path<u64>,
) -> Answer<StatusCode> {
    let Caller { app, who, .. } = &caller;
    let holder = app
        .holders
        .get(id)
        .and_then(|one| view(&caller, &by_id(&caller), id, &one));
    let holder = holder.filter(|_| app.holders.end(id));
    let holder =
        holder.ok_or_else(|| Problem::not_found("no such holder; it may have finished"))?;
    let note = AuditEntry::new(who, "end holder", &holder.user).keys(&holder.resources);
    // It has been done, and the store logs its own failure.
    let _ = app.core().store.write(note, |_| Ok(())).await;
    Ok(StatusCode::NO_CONTENT)
}
