//! `tracing` spans with OpenTelemetry's field names, and the log of slow requests.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::field::Empty;
use tracing::{Level, Span, debug_span, span_enabled};

use super::PoolCore;
use super::spec::PoolSpec;
use crate::adapter::{Model, Url};
use crate::contract::wait::CallSite;
use crate::telemetry::query_text::{operation, without_values};
use crate::time::HumanDuration;
use crate::{Adapter, Error, Pool, Request};

const TARGET: &str = "tollgate::spans";

/// Where a resource's first URL leads.
#[derive(Default)]
pub(crate) struct Peer {
    host: Option<String>,
    port: Option<u16>,
    database: Option<String>,
}

impl Peer {
    pub(crate) fn of(url: &Url, model: &Model) -> Self {
        let (host, port) = url.hosts().into_iter().flatten().next().unwrap_or_default();
        let path = url.path().without_slash().text().unwrap_or_default();
        let has_databases = matches!(model, Model::Tables(_) | Model::Keys(_));
        Self {
            host: Some(host).filter(|host| !host.is_empty()),
            port,
            database: Some(path)
                .filter(|path| has_databases && !path.is_empty() && !path.contains('@')),
        }
    }
}

macro_rules! span {
    ($name:literal, $spec:expr, $($fields:tt)*) => {{
        let PoolSpec { adapter, name, peer, .. } = $spec;
        debug_span!(
            target: TARGET,
            $name,
            db.system.name = adapter.description().system,
            db.namespace = peer.database,
            db.client.connection.pool.name = &**name,
            server.address = peer.host,
            server.port = peer.port,
            db.response.status_code = Empty,
            "error.type" = Empty,
            otel.status_code = Empty,
            $($fields)*
        )
    }};
}

#[inline]
fn are_wanted() -> bool {
    span_enabled!(target: TARGET, Level::DEBUG)
}

/// Records the kind and the code. An error's text may quote a value.
pub(crate) fn record_failure(span: &Span, kind: &str, code: Option<&str>) {
    span.record("error.type", code.unwrap_or(kind));
    span.record("db.response.status_code", code);
    span.record("otel.status_code", "ERROR");
}

pub(crate) fn record_error(span: &Span, error: &Error) {
    record_failure(span, error.kind().as_str(), error.code());
}

pub(crate) fn connect(spec: &PoolSpec) -> Span {
    match are_wanted() {
        true => span!("tollgate.connect", spec, otel.kind = "client"),
        false => Span::none(),
    }
}

/// A request that has a span, or is logged if it is slow. It ends when this is dropped.
pub struct Observed {
    pub(crate) span: Span,
    slow: Option<Slow>,
}

struct Slow {
    began: Instant,
    after: Duration,
    spec: Arc<PoolSpec>,
    site: Option<CallSite>,
    what: String,
    label: Option<Cow<'static, str>>,
}

impl PoolCore {
    #[inline]
    pub(super) fn wait_span(&self) -> Option<Box<Span>> {
        are_wanted().then(|| self.new_wait_span())
    }

    #[cold]
    fn new_wait_span(&self) -> Box<Span> {
        Box::new(span!("tollgate.wait", &*self.spec(),))
    }

    #[inline]
    fn is_observed(&self) -> bool {
        are_wanted() || self.slow_after.get().is_some()
    }

    #[inline]
    pub(crate) fn observe(&self, site: CallSite, request: &Request) -> Option<Box<Observed>> {
        self.is_observed()
            .then(|| self.begin_observing(Some(site), request))
    }

    #[cold]
    fn begin_observing(&self, site: Option<CallSite>, request: &Request) -> Box<Observed> {
        let (spec, what) = (self.spec(), request.what());
        let model = &spec.adapter.description().model;
        let span = || {
            let table = (request.has_body() && matches!(model, Model::Tables(_))).then_some(what);
            let (operation, text) = match table {
                Some(_) => (Some("INSERT".to_owned()), None),
                None => (operation(model, what), without_values(model, what)),
            };
            let target = table
                .or(spec.peer.database.as_deref())
                .unwrap_or(&spec.name);
            let name = operation.as_ref().map(|one| format!("{one} {target}"));
            span!(
                "tollgate.request",
                &*spec,
                otel.name = name.as_deref().unwrap_or(target),
                otel.kind = "client",
                db.operation.name = operation,
                db.collection.name = table,
                db.query.text = text,
                code.file.path = site.map(|site| site.file()),
                code.line.number = site.map(|site| site.line()),
            )
        };
        Box::new(Observed {
            span: if are_wanted() { span() } else { Span::none() },
            slow: self.slow_after.get().map(|after| Slow {
                began: Instant::now(),
                after,
                spec: spec.clone(),
                site,
                what: what.to_owned(),
                label: request.wait_options.label.clone(),
            }),
        })
    }
}

impl Observed {
    /// For a statement that is to run on a lease of `pool`, and whose driver hides the call site.
    pub fn statement<A: Adapter>(pool: &Pool<A>, text: &str) -> Option<Box<Self>> {
        let pool = &pool.core;
        (pool.is_observed()).then(|| pool.begin_observing(None, &text.into()))
    }

    /// Its span.
    pub fn span(&self) -> &Span {
        &self.span
    }

    /// Notes a failure of this kind, with the server's code.
    pub fn fail(&self, kind: &str, code: Option<&str>) {
        record_failure(&self.span, kind, code);
    }
}

impl Drop for Observed {
    fn drop(&mut self) {
        let Some(slow) = (self.slow.take()).filter(|slow| slow.began.elapsed() >= slow.after)
        else {
            return;
        };
        let Slow { spec, site, .. } = &slow;
        log!(
            warn,
            pool = &*spec.name,
            site = site.map(|site| format!("{}:{}", site.file(), site.line())),
            label = slow.label.as_deref(),
            took = %HumanDuration(slow.began.elapsed()),
            query = without_values(&spec.adapter.description().model, &slow.what),
            "a slow request"
        );
    }
}

partial_debug!(Observed);
