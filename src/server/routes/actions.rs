//! What can be done to a resource beside changing its definition.

use axum::extract::Path;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::resources::{Changed, Resource, view};
use crate::registry::Definition;
use crate::registry::changes::PoolCommand;
use crate::registry::session::to_its_end;
use crate::server::caller::Caller;
use crate::server::input::Json;
use crate::server::problem::Answer;
use crate::server::{openapi, policy};

async fn switch(caller: Caller, name: String, on: bool) -> Changed {
    let session = caller.session();
    let entry = caller
        .change(Vec::from_iter((!on).then(|| name.clone())), async move {
            session.switch(&name, on).await
        })
        .await?;
    Ok(view(&caller, &entry))
}

async fn command(caller: Caller, name: String, command: PoolCommand) -> Changed {
    let (session, app) = (caller.session(), caller.app.clone());
    session.managed(&name)?;
    let entry = to_its_end(async move {
        let done = session.command_pool(&name, command);
        match command {
            PoolCommand::Suspend => app.flows.suspend(name.clone(), done).await,
            _ => done.await,
        }
    });
    let entry = entry.await?;
    Ok(view(&caller, &entry))
}

/// Routes that take no body, each with its function and that function's last argument.
macro_rules! plain {
    ($(#[doc = $doc:tt] $name:ident $path:tt => $function:ident($argument:expr);)+) => {$(
        #[doc = $doc]
        #[utoipa::path(post, path = $path, params(("name" = String, Path)), responses((status = OK, body = Resource)))]
        pub(super) async fn $name(caller: Caller, Path(name): Path<String>) -> Changed {
            $function(caller, name, $argument).await
        }
    )+};
}

plain! {
    /// Fills its pool and lets callers reach it. A failure names its step.
    enable "/v1/resources/{name}/enable" => switch(true);
    /// Refuses new callers, and answers when its connections have closed.
    disable "/v1/resources/{name}/disable" => switch(false);
    /// Closes its idle connections now, and the others as they return.
    reset "/v1/resources/{name}/reset" => command(PoolCommand::Reset);
    /// Has its callers wait, each until its own deadline.
    suspend "/v1/resources/{name}/suspend" => command(PoolCommand::Suspend);
    /// Ends a suspension.
    resume "/v1/resources/{name}/resume" => command(PoolCommand::Resume);
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rename {
    /// The new name.
    #[serde(alias = "name")]
    to: String,
}

/// Gives it another name.
#[utoipa::path(post, path = "/v1/resources/{name}/rename", params(("name" = String, Path)), request_body = Rename, responses((status = OK, body = Resource)))]
pub(super) async fn rename(
    caller: Caller,
    Path(name): Path<String>,
    Json(body): Json<Rename>,
) -> Changed {
    let session = caller.session();
    let entry = caller
        .change(vec![name.clone()], async move {
            session.rename(&name, &body.to).await
        })
        .await?;
    Ok(view(&caller, &entry))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Swap {
    /// The other resource.
    with: String,
}

/// Exchanges its name with another resource's, with no failed request. It answers with the one that
/// has this name afterwards.
#[utoipa::path(post, path = "/v1/resources/{name}/swap", params(("name" = String, Path)), request_body = Swap, responses((status = OK, body = Resource)))]
pub(super) async fn swap(
    caller: Caller,
    Path(name): Path<String>,
    Json(body): Json<Swap>,
) -> Changed {
    let (session, names) = (caller.session(), vec![name.clone(), body.with.clone()]);
    let entry = caller
        .change(names, async move { session.swap(&name, &body.with).await })
        .await?;
    Ok(view(&caller, &entry))
}

/// `type`, `server_version`, a `warning` about that, `transaction_level`, whether the link is
/// `encrypted` and the server `verified`, and the `ping` in seconds.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object)]
pub(super) struct Checked(crate::Checked);

/// Connects and pings on a connection of its own, with the given change if there is one. Nothing is
/// saved.
#[utoipa::path(post, path = "/v1/resources/{name}/test", params(("name" = String, Path)), request_body = Option<openapi::Definition>, responses((status = OK, body = Checked)))]
pub(super) async fn test(
    caller: Caller,
    Path(name): Path<String>,
    Json(change): Json<Definition>,
) -> Answer<axum::Json<Checked>> {
    let old = caller.session().managed(&name)?;
    policy::check(&caller, &change, Some(&old))?;
    let checked = caller.session().test(&name, &change).await?;
    Ok(axum::Json(Checked(checked)))
}

/// Connects and pings with a definition that is not registered.
#[utoipa::path(post, path = "/v1/test", request_body = openapi::Definition, responses((status = OK, body = Checked)))]
pub(super) async fn test_new(
    caller: Caller,
    Json(mut definition): Json<Definition>,
) -> Answer<axum::Json<Checked>> {
    definition.0.remove("name");
    policy::check(&caller, &definition, None)?;
    let checked = caller.session().test_new(&definition).await?;
    Ok(axum::Json(Checked(checked)))
}
