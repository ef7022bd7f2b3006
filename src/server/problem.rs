//! Errors as problem details (RFC 9457).

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::input::TooSlow;
use crate::registry::core::Fault;
use crate::{Cause, Error, ErrorKind, Outcome};

pub(super) const MEDIA_TYPE: &str = "application/problem+json";

/// Why a call failed.
#[derive(Debug, Serialize, ToSchema)]
pub(super) struct Problem {
    /// The status's usual words.
    title: &'static str,
    status: u16,
    /// What went wrong, for a person.
    pub(super) detail: String,
    /// What went wrong, for a program.
    kind: &'static str,
    /// Whether the same call again cannot take effect twice.
    retry_safe: bool,
    /// For a scope, what became of each resource's work: `committed`, `rolled_back` or `unknown`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, String>, required = false)]
    outcomes: BTreeMap<String, Outcome>,
    #[serde(flatten)]
    #[schema(inline, value_type = Facts)]
    pub(super) facts: Box<Facts>,
}

/// What else is known of a resource's failure.
#[derive(Debug, Default, Serialize, ToSchema)]
pub(super) struct Facts {
    /// Why, more exactly than `kind`, such as `serialization_failure` or `statement_timeout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'static str>,
    /// The server's own code, such as a SQLSTATE.
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<String>,
    /// The first and the last of the records of which one is at fault, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    records: Option<[u64; 2]>,
    /// The column of the value at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    column: Option<String>,
    /// With `records`: `detail` without the resource, the records and the column.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<String>,
    /// The records that have taken effect all the same, counted from 1.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    stored: Vec<u64>,
    /// The seconds for which the resource's server asks to be left alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
}

impl Facts {
    fn of(error: &Error) -> Self {
        let seconds = |delay: Duration| delay.as_secs_f64().ceil() as u64;
        Self {
            cause: error.cause().map(Cause::as_str),
            code: error.code().map(str::to_owned),
            records: error.records().map(|all| all.into_inner().into()),
            column: error.column().map(str::to_owned),
            reason: error.records().map(|_| error.reason().to_owned()),
            stored: error.stored().to_vec(),
            retry_after: error.retry_after().map(seconds),
        }
    }
}

pub(super) type Answer<T> = Result<T, Problem>;

impl Problem {
    pub(super) fn new(status: StatusCode, kind: &'static str, detail: impl Into<String>) -> Self {
        Self {
            title: status.canonical_reason().unwrap_or(""),
            status: status.as_u16(),
            detail: detail.into(),
            kind,
            retry_safe: true,
            outcomes: BTreeMap::new(),
            facts: Box::default(),
        }
    }

    pub(super) fn bad(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "request", detail)
    }

    pub(super) fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", detail)
    }

    pub(super) fn not_found(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", detail)
    }

    pub(super) fn conflict(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", detail)
    }

    pub(super) fn draining() -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "stopped",
            "the server is shutting down",
        )
    }

    /// The failure of a get, a put or a scope.
    pub(super) fn of_request(error: &Error) -> Self {
        if std::error::Error::source(error).is_some_and(|cause| cause.is::<TooSlow>()) {
            let problem = Self::with_status(StatusCode::REQUEST_TIMEOUT, error);
            let kind = ErrorKind::Timeout.as_str();
            return Self { kind, ..problem };
        }
        let status = match error.kind() {
            ErrorKind::Request | ErrorKind::Unsupported => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::UnknownTarget => StatusCode::NOT_FOUND,
            ErrorKind::Timeout if !error.is_retry_safe() => StatusCode::GATEWAY_TIMEOUT,
            ErrorKind::Timeout
            | ErrorKind::Overloaded
            | ErrorKind::Connection
            | ErrorKind::Stopped => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Authentication | ErrorKind::Settings | ErrorKind::OutcomeUnknown => {
                StatusCode::BAD_GATEWAY
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::with_status(status, error)
    }

    /// For a failure that has ended a scope, and so answers for all of its work.
    pub(super) fn ending(mut self, outcomes: BTreeMap<String, Outcome>) -> Self {
        self.retry_safe &= outcomes.values().all(|one| *one == Outcome::RolledBack);
        Self { outcomes, ..self }
    }

    pub(super) fn unsafe_to_retry(self) -> Self {
        Self {
            retry_safe: false,
            ..self
        }
    }

    fn with_status(status: StatusCode, error: &Error) -> Self {
        Self {
            retry_safe: error.is_retry_safe(),
            outcomes: error.outcomes().iter().cloned().collect(),
            facts: Box::new(Facts::of(error)),
            ..Self::new(status, error.kind().as_str(), error.to_string())
        }
    }
}

/// The failure of a change or a test. A server that does not answer is then a fact about the
/// definition that was given, and no fault of this one.
impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Settings => StatusCode::BAD_REQUEST,
            ErrorKind::Stopped | ErrorKind::Internal | ErrorKind::Overloaded => {
                return Self::of_request(&error);
            }
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self::with_status(status, &error)
    }
}

impl From<Fault> for Problem {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Unknown(detail) => Self::new(StatusCode::NOT_FOUND, "unknown_target", detail),
            Fault::Forbidden(detail) => Self::forbidden(detail),
            Fault::Conflict(detail) => Self::conflict(detail),
            Fault::Stale(detail) => Self::new(StatusCode::PRECONDITION_FAILED, "stale", detail),
            Fault::Failed(error) => error.into(),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let hint = match (status, self.facts.retry_after) {
            (StatusCode::UNAUTHORIZED, _) => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            (StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS, seconds) => {
                Some((RETRY_AFTER, seconds.unwrap_or(1).into()))
            }
            _ => None,
        };
        let mut response = (status, axum::Json(self)).into_response();
        let media_type = (CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
        for (name, value) in hint.into_iter().chain([media_type]) {
            response.headers_mut().insert(name, value);
        }
        response
    }
}
