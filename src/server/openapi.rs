//! What the OpenAPI document has beyond the routes' own annotations.

use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};
use utoipa::{OpenApi as _, ToSchema};

use super::problem::{self, Problem};

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Tollgate",
        description = "Named resources, and gets, puts and scopes on their pools."
    ),
    components(schemas(Problem))
)]
struct Base;

pub(super) fn base() -> OpenApi {
    Base::openapi()
}

/// Says that every call needs a token unless it states otherwise, and fails with a problem.
pub(super) fn complete(mut document: OpenApi) -> OpenApi {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", bearer);
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    let failure = ResponseBuilder::new()
        .description("The call failed.")
        .content(
            problem::MEDIA_TYPE,
            Content::new(Some(Ref::from_schema_name("Problem"))),
        )
        .build();
    for item in document.paths.paths.values_mut() {
        let first_id = item.get.as_ref().and_then(|get| get.operation_id.clone());
        let operations: [&mut Option<Operation>; 4] = [
            &mut item.get,
            &mut item.post,
            &mut item.patch,
            &mut item.delete,
        ];
        for (nth, operation) in operations.into_iter().flatten().enumerate() {
            // One function may serve two methods.
            if nth > 0 && first_id.is_some() && operation.operation_id == first_id {
                operation.operation_id = first_id.as_ref().map(|id| format!("{id}_by_post"));
            }
            operation
                .responses
                .responses
                .insert("default".into(), failure.clone().into());
        }
    }
    document
}

/// A resource's keys, as in the settings file. A type's own settings, which `/v1/types` lists, stand
/// beside these. In a change, null puts a key back to its default. The console builds its forms from
/// this.
#[derive(ToSchema)]
#[expect(
    dead_code,
    reason = "it describes a map, which the settings reader checks"
)]
pub(super) struct Definition {
    /// Where it is. It is shown without its secrets.
    url: Option<String>,
    /// Takes the place of one in the URL. It is never shown.
    password: Option<String>,
    /// Whether callers can reach it. Default false.
    enabled: Option<bool>,
    /// The users who may get and put, without seeing the address.
    shared_with: Option<Vec<String>>,
    /// The most calls, scopes and sessions that one user may have on it at once. Default no limit.
    max_per_user: Option<u32>,
    /// For how long a client of the PostgreSQL listener keeps its connection: a `transaction`, or its `session`. Default transaction.
    pool_mode: Option<String>,
    /// The fewest connections to keep open. Default 0.
    min: Option<u32>,
    /// The most connections. Default 10.
    max: Option<u32>,
    /// The longest wait for a connection. Default 30s.
    wait_timeout: Option<String>,
    /// The user who manages it. For admins.
    owner: Option<String>,
    /// The budget that it joins, or false for none. For admins.
    budget: Option<Budget>,
    /// The environment variable with the URL. For admins.
    url_env: Option<String>,
    /// The environment variable with the password. For admins.
    password_env: Option<String>,
    /// The file with the password. For admins.
    password_file: Option<String>,
    /// Its `pool` label in the metrics. For admins.
    metrics_label: Option<String>,
    /// Further URLs, tried in order.
    fallbacks: Option<Vec<String>>,
    /// The URLs of replicas, for requests that only read.
    replicas: Option<Vec<String>>,
    /// A replica that is further behind gets no reads. Default 5s.
    max_lag: Option<String>,
    /// Statements to run after each connect and reset.
    on_connect: Option<Vec<String>>,
    /// False connects for each request. Default true.
    pooled: Option<bool>,
    /// False gives each request a connection to itself. Default true.
    multiplex: Option<bool>,
    /// False has scopes begin no transaction. Default true.
    transactions: Option<bool>,
    /// When server-side state is cleared: auto, dirty or always. Always, once it is shared.
    reset: Option<String>,
    /// Connections kept for high priority. Default 0.
    reserved: Option<u32>,
    /// Further waiters are refused. Default 100000.
    max_waiting: Option<u32>,
    /// The limit on a connect. Default 10s.
    connect_timeout: Option<String>,
    /// The limit on each wait for progress in a get or put. Default 60s.
    request_timeout: Option<String>,
    /// A connection idle this long is pinged before use. Default 1s.
    ping_after: Option<String>,
    /// How often idle connections are pinged. Default 60s.
    ping_every: Option<String>,
    /// The limit on a ping, reset or disconnect. Default 3s.
    ping_timeout: Option<String>,
    /// Idle connections above min close after this. Default 10m.
    idle_timeout: Option<String>,
    /// Connections are replaced at this age. Default 30m.
    max_lifetime: Option<String>,
    /// The queue delay above which lasting overload is shed. Default off.
    shed_after: Option<String>,
    /// How long an overload must last to be shed. Default 200ms.
    shed_interval: Option<String>,
    /// Callers fail at once when connects have failed this long. Default 5s.
    breaker_after: Option<String>,
    /// A lease held this long is logged. Default off.
    leak_after: Option<String>,
    /// The limit on a whole get or put, waiting included. Default off.
    deadline: Option<String>,
    /// A request that takes this long is logged. Default off.
    slow_after: Option<String>,
}

#[derive(ToSchema, serde::Serialize)]
#[serde(untagged)]
#[expect(dead_code, reason = "as `Definition`")]
enum Budget {
    Name(String),
    None(bool),
}

#[cfg(test)]
mod tests {
    use utoipa::PartialSchema;

    #[test]
    fn the_definition_has_every_key_that_the_settings_reader_takes() {
        let schema = serde_json::to_value(super::Definition::schema()).unwrap();
        let mut described: Vec<_> = schema["properties"]
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect();
        let mut read: Vec<_> = crate::config::tables::resource_keys()
            .chain(["password"])
            .collect();
        described.sort();
        read.sort_unstable();
        assert_eq!(described, read);
    }
}
