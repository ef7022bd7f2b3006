//! The routes, from which the OpenAPI document is made too.

mod access;
mod actions;
mod data;
mod flows;
mod holders;
mod resources;
mod scoped;
mod status;

use std::sync::Arc;

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::app::App;
use super::caller::Caller;
use super::problem::{self, Problem};
use super::{console, openapi};

/// The console's own files and nothing else, no markup from text, and no frame around it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub(super) fn api(app: &Arc<App>) -> Router {
    let in_scope = OpenApiRouter::new()
        .routes(routes!(scoped::get_in_scope))
        .routes(routes!(scoped::put_in_scope))
        .routes(routes!(scoped::commit))
        .routes(routes!(scoped::rollback))
        .route_layer(from_fn_with_state(app.clone(), scoped::find_process));
    let mut router = OpenApiRouter::with_openapi(openapi::base())
        .routes(routes!(status::healthz))
        .routes(routes!(status::readyz))
        .routes(routes!(status::stats))
        .routes(routes!(status::types))
        .routes(routes!(flows::flows))
        .routes(routes!(flows::failures))
        .routes(routes!(flows::pause))
        .routes(routes!(flows::restart))
        .routes(routes!(flows::replay))
        .routes(routes!(holders::holders))
        .routes(routes!(holders::end_holder))
        .routes(routes!(resources::list, resources::register))
        .routes(routes!(
            resources::show,
            resources::change,
            resources::delete
        ))
        .routes(routes!(resources::export))
        .routes(routes!(resources::import))
        .routes(routes!(actions::enable))
        .routes(routes!(actions::disable))
        .routes(routes!(actions::reset))
        .routes(routes!(actions::suspend))
        .routes(routes!(actions::resume))
        .routes(routes!(actions::rename))
        .routes(routes!(actions::swap))
        .routes(routes!(actions::test))
        .routes(routes!(actions::test_new))
        .routes(routes!(data::get))
        .routes(routes!(data::put))
        .routes(routes!(data::schema))
        .routes(routes!(data::catalog))
        .routes(routes!(scoped::open))
        .merge(in_scope)
        .routes(routes!(access::me))
        .routes(routes!(access::tokens, access::create_token))
        .routes(routes!(access::revoke_token))
        .routes(routes!(access::audit));
    if app.options.metrics_listen.is_none() {
        router = router.routes(routes!(status::metrics));
    }
    let (router, document) = router.split_for_parts();
    let document = Arc::new(openapi::complete(document));
    let describe = async move |_: Caller| axum::Json(&*document).into_response();
    finish(
        router
            .route("/openapi.json", get(describe))
            .merge(console::routes()),
        app,
    )
}

pub(super) fn metrics(app: &Arc<App>) -> Router {
    finish(Router::new().route("/metrics", get(status::metrics)), app)
}

fn finish(router: Router<Arc<App>>, app: &Arc<App>) -> Router {
    let unknown = async || Problem::not_found("no such route; /openapi.json lists them");
    let other_method = async || {
        Problem::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "request",
            "this route takes another method",
        )
    };
    let router = router
        .fallback(unknown)
        .method_not_allowed_fallback(other_method);
    router.layer(map_response(guard)).with_state(app.clone())
}

async fn guard(mut response: Response) -> Response {
    let media_type = response.headers().get(CONTENT_TYPE);
    // The router refuses these by itself, in plain text that may quote them.
    if response.status() == StatusCode::BAD_REQUEST
        && media_type.is_none_or(|it| it != problem::MEDIA_TYPE)
    {
        response = Problem::bad("the path or the query is malformed").into_response();
    }
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
