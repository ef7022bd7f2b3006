//! The console's files. They hold no data, so they need no token.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! files {
    ($($name:literal)+) => {
        &[$((concat!("/console/", $name), include_str!($name))),+]
    };
}

const FILES: &[(&str, &str)] = files! {
    "style.css" "icon.svg"
    "access.js" "api.js" "budgets.js" "chart.js" "dialog.js" "dom.js" "finder.js" "flows.js"
    "form.js" "holders.js" "main.js" "overview.js" "resources.js" "tree.js" "url.js"
};

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let page = ("/", include_str!("index.html"));
    FILES
        .iter()
        .copied()
        .chain([page])
        .fold(Router::new(), |router, (path, text)| {
            let media_type = match path.rsplit('.').next() {
                Some("css") => "text/css; charset=utf-8",
                Some("js") => "text/javascript; charset=utf-8",
                Some("svg") => "image/svg+xml",
                _ => "text/html; charset=utf-8",
            };
            router.route(
                path,
                get(async move || ([(CONTENT_TYPE, media_type)], text)),
            )
        })
}
