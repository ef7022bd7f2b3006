//! Every route against every role.

use std::collections::BTreeSet;

use serde_json::json;
use tollgate_test_support::redis::RedisServer;

use crate::server::Server;

const WHAT: &str = r#"{"what": "ping"}"#;
const OPEN: [u16; 6] = [200; 6];
const fn any(done: u16) -> [u16; 6] {
    [401, 401, done, done, done, done]
}
const fn uses(done: u16) -> [u16; 6] {
    [401, 401, 404, done, done, done]
}
const fn manages(done: u16) -> [u16; 6] {
    [401, 401, 404, 403, done, done]
}
const fn admins(done: u16) -> [u16; 6] {
    [401, 401, 403, 403, 403, done]
}
/// The scope is the owner's.
const fn opener(done: u16) -> [u16; 6] {
    [401, 401, 404, 404, done, 404]
}

/// The statuses for: no token, a revoked one, a stranger, one it is shared with, its owner, an admin.
const ROUTES: &[(&str, &str, [u16; 6])] = &[
    ("GET /healthz", "", OPEN),
    ("GET /readyz", "", OPEN),
    ("GET /metrics", "", OPEN),
    ("GET /openapi.json", "", any(200)),
    ("GET /v1/me", "", any(200)),
    ("GET /v1/types", "", any(200)),
    ("GET /v1/stats", "", any(200)),
    ("GET /v1/export", "", any(200)),
    ("POST /v1/import", "[resources.NEW]\nurl = 'URL'", any(200)),
    ("POST /v1/test", r#"{"url": "URL"}"#, any(200)),
    ("GET /v1/resources", "", any(200)),
    (
        "POST /v1/resources",
        r#"{"name": "NEW", "url": "URL"}"#,
        any(201),
    ),
    ("GET /v1/resources/{name}", "", uses(200)),
    ("PATCH /v1/resources/{name}", r#"{"max": 2}"#, manages(200)),
    ("DELETE /v1/resources/{name}", "", manages(204)),
    ("POST /v1/resources/{name}/enable", "", manages(200)),
    ("POST /v1/resources/{name}/disable", "", manages(200)),
    ("POST /v1/resources/{name}/reset", "", manages(200)),
    ("POST /v1/resources/{name}/suspend", "", manages(200)),
    ("POST /v1/resources/{name}/resume", "", manages(200)),
    ("POST /v1/resources/{name}/test", "", manages(200)),
    (
        "POST /v1/resources/{name}/rename",
        r#"{"to": "NEW"}"#,
        manages(200),
    ),
    (
        "POST /v1/resources/{name}/swap",
        r#"{"with": "spare"}"#,
        manages(200),
    ),
    ("POST /v1/resources/{name}/get", WHAT, uses(200)),
    ("POST /v1/resources/{name}/put", WHAT, uses(200)),
    ("POST /v1/resources/{name}/schema", WHAT, uses(422)),
    ("POST /v1/scopes", r#"{"resources": ["{name}"]}"#, uses(201)),
    (
        "POST /v1/scopes/{id}/resources/{name}/get",
        WHAT,
        opener(200),
    ),
    (
        "POST /v1/scopes/{id}/resources/{name}/put",
        WHAT,
        opener(200),
    ),
    ("POST /v1/scopes/{id}/commit", "", opener(204)),
    ("POST /v1/scopes/{id}/rollback", "", opener(204)),
    ("GET /v1/tokens", "", admins(200)),
    ("POST /v1/tokens", r#"{"user": "NEW"}"#, admins(201)),
    ("DELETE /v1/tokens/{id}", "", admins(204)),
    ("GET /v1/flows", "", admins(200)),
    ("GET /v1/flows/{name}/failures", "", admins(404)),
    ("POST /v1/flows/{name}/pause", "", admins(404)),
    ("POST /v1/flows/{name}/restart", "", admins(404)),
    ("POST /v1/flows/{name}/replay", "", admins(404)),
    ("GET /v1/resources/{name}/catalog", "", uses(422)),
    ("POST /v1/resources/{name}/catalog", "", uses(422)),
    ("GET /v1/holders", "", any(200)),
    ("DELETE /v1/holders/{id}", "", any(404)),
    ("GET /v1/audit", "", admins(200)),
];

#[tokio::test]
async fn every_route_answers_each_role_as_it_should() {
    let (redis, server) = (
        RedisServer::start(),
        Server::start("--allow-host 127.0.0.1").await,
    );
    let (admin, revoked, _doomed) = (
        server.admin(),
        server.user("ann").await,
        server.user("dan").await,
    );
    admin.send("DELETE", "/v1/tokens/2", "").await.is(204);
    let (owner, url) = (server.user("ann").await, redis.url());
    let roles = [
        server.client(""),
        revoked,
        server.user("eve").await,
        server.user("bob").await,
        owner.clone(),
        admin,
    ];
    owner.add("spare", &url, json!({})).await;

    for (nth, (route, body, statuses)) in ROUTES.iter().enumerate() {
        let (method, path) = route.split_once(' ').unwrap();
        let mut name = String::new();
        for (role, (client, status)) in roles.iter().zip(statuses).enumerate() {
            // The admin gets one that the owner has not used up.
            if route.contains("{name}") | body.contains("{name}") && matches!(role, 0 | 5) {
                name = format!("r{nth}-{role}");
                owner
                    .add(&name, &url, json!({"shared_with": ["bob"]}))
                    .await;
            }
            let id = match path.starts_with("/v1/scopes/") {
                true => owner.post("/v1/scopes", json!({})).await.is(201)["id"].take(),
                false if path.starts_with("/v1/holders/") => "0".into(),
                false => "3".into(),
            };
            let fill = |text: &str| {
                let text = text
                    .replace("{name}", &name)
                    .replace("{id}", id.as_str().unwrap());
                text.replace("NEW", &format!("new{nth}-{role}"))
                    .replace("URL", &url)
            };
            let answer = client.send(method, &fill(path), fill(body)).await;
            assert_eq!(answer.status, *status, "{route} as role {role}: {answer:?}");
            let sees_address = answer.text().contains(&redis.port().to_string());
            let has_own =
                body.contains("URL") || matches!(path, "/v1/resources" | "/v1/export" | "/metrics");
            assert!(
                role >= 4 || has_own || !sees_address,
                "{route} as role {role}: {answer:?}"
            );
        }
    }

    let document = owner.get("/openapi.json").await.is(200);
    let described = document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(path, item)| {
            item.as_object()
                .unwrap()
                .keys()
                .map(move |method| format!("{} {path}", method.to_uppercase()))
        });
    let described = BTreeSet::from_iter(described.chain(["GET /openapi.json".to_owned()]));
    assert_eq!(
        described,
        ROUTES.iter().map(|(route, ..)| route.to_string()).collect()
    );
}
