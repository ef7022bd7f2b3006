//! The flows of the settings file. All of it is for admins.

use axum::Json;
use axum::extract::Path;
use serde::Serialize;
use utoipa::ToSchema;

use crate::registry::session::to_its_end;
use crate::server::caller::Admin;
use crate::server::flows::{Command, Failure, Shown};
use crate::server::problem::{Answer, Problem};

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

#[derive(Serialize, ToSchema)]
pub(super) struct Failures {
    /// At most 10,000.
    count: usize,
    /// Whether the store has more than were counted.
    has_more: bool,
    /// The last hundred of those, in the order of a replay.
    failures: Vec<Failure>,
}

/// What a flow's failure store holds now. For admins.
#[utoipa::path(get, path = "/v1/flows/{name}/failures", params(("name" = String, Path)), responses((status = OK, body = Failures)))]
pub(super) async fn failures(
    Admin(caller): Admin,
    Path(name): Path<String>,
) -> Answer<Json<Failures>> {
    let (flow, broker) = caller.app.flows.with_failure_store(&name).await?;
    let listing = flow
        .stored_failures(&broker)
        .await
        .map_err(|error| Problem::of_request(&error))?;
    Ok(Json(Failures {
        count: listing.count,
        has_more: listing.has_more,
        failures: listing.last.iter().map(Failure::from).collect(),
    }))
}

macro_rules! commands {
    ($(#[doc = $doc:tt] $name:ident $path:tt => $command:ident;)+) => {$(
        #[doc = $doc]
        #[utoipa::path(post, path = $path, params(("name" = String, Path)), responses((status = OK, body = Shown)))]
        pub(super) async fn $name(Admin(caller): Admin, Path(name): Path<String>) -> Answer<Json<Shown>> {
            let command = async move { caller.app.flows.command(&caller.who, &name, Command::$command).await };
            Ok(Json(to_its_end(command).await?))
        }
    )+};
}

commands! {
    /// Stops a flow after its batch, until it is restarted. That outlasts the server. For admins.
    pause "/v1/flows/{name}/pause" => Pause;
    /// Starts a flow anew from its checkpoint, whether it runs, has ended or is paused. For admins.
    restart "/v1/flows/{name}/restart" => Restart;
    /// Begins a replay of its failure store, for which the flow makes way. For admins.
    replay "/v1/flows/{name}/replay" => Replay;
}
