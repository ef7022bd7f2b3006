//! Who is calling. A route that takes one of these needs a token.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::app::App;
use super::problem::{Answer, Problem};
use crate::registry::core::{Outcome, Principal};
use crate::registry::session::{Session, to_its_end};

/// The holder of a token, with new work. The server drains until it is dropped.
pub(super) struct Caller {
    pub(super) app: Arc<App>,
    pub(super) who: Principal,
    pub(super) work: TaskTrackerToken,
}

impl Caller {
    pub(super) fn session(&self) -> Session {
        let (core, who) = (self.app.core().clone(), self.who.clone());
        Session { core, who }
    }

    /// Makes a change to the resources with these names between two batches of the flows that use them.
    pub(super) async fn change<T: Send + 'static>(
        &self,
        names: Vec<String>,
        change: impl Future<Output = Outcome<T>> + Send + 'static,
    ) -> Outcome<T> {
        for name in &names {
            self.session().managed(name)?;
        }
        let app = self.app.clone();
        let outcome = to_its_end(async move { app.flows.around(&names, change).await }).await;
        // A `max_per_user` may have grown.
        self.app.holders.wake_all();
        outcome
    }
}

/// A caller who is served while the server drains, as one must be who has a scope to finish.
pub(super) struct DrainingCaller(pub(super) Caller);

pub(super) struct Admin(pub(super) Caller);

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// A browser never sends a token by itself, so this is a second line of defence.
fn is_cross_site(headers: &HeaderMap) -> bool {
    let site = header(headers, "sec-fetch-site");
    match (site, header(headers, ORIGIN.as_str())) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin.split_once("://").map(|(_, host)| host) != header(headers, HOST.as_str())
        }
        (None, None) => false,
    }
}

pub(super) fn identify(app: &App, headers: &HeaderMap) -> Answer<Principal> {
    if is_cross_site(headers) {
        return Err(Problem::forbidden(
            "a page of another site cannot call this server",
        ));
    }
    let refuse = |detail| Problem::new(StatusCode::UNAUTHORIZED, "unauthenticated", detail);
    let (_, token) = header(headers, AUTHORIZATION.as_str())
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(|| refuse("this call needs the header `Authorization: Bearer TOKEN`"))?;
    (app.tokens.holder(token.trim()))
        .ok_or_else(|| refuse("the token is unknown, has expired or has been revoked"))
}

impl FromRequestParts<Arc<App>> for DrainingCaller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        let (who, app) = (identify(app, &parts.headers)?, app.clone());
        let work = app.work.token();
        Ok(Self(Caller { app, who, work }))
    }
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        let DrainingCaller(caller) = DrainingCaller::from_request_parts(parts, app).await?;
        if app.work.is_closed() {
            Err(Problem::draining())
        } else {
            Ok(caller)
        }
    }
}

impl FromRequestParts<Arc<App>> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        let caller = Caller::from_request_parts(parts, app).await?;
        match caller.who.admin {
            true => Ok(Self(caller)),
            false => Err(Problem::forbidden("this call is for admins")),
        }
    }
}
