//! Which statuses are failures, and of what kind.

use std::time::{Duration, SystemTime};

use http::header::{DATE, LOCATION, RETRY_AFTER};
use http::response::Parts;
use http::{Method, StatusCode};

use crate::adapters::text::excerpt;
use crate::{Cause, Error, ErrorKind};

/// 304 is what a conditional read hopes for. A 303 may lead to a result, or to a login page.
pub(super) fn is_success(status: StatusCode, method: &Method) -> bool {
    status.is_success() || (status == StatusCode::NOT_MODIFIED && method.is_safe())
}

/// Whether a ping of a path that nobody chose has found a server at work.
pub(super) fn is_alive(status: StatusCode) -> bool {
    !matches!(status.as_u16(), 401 | 407 | 408 | 421 | 502..=504)
}

/// `body` is the start of the reply's.
pub(super) fn failure(head: &Parts, method: &Method, body: &str) -> Error {
    let (is_read, repeatable) = (method.is_safe(), method.is_idempotent());
    let (kind, retry_safe) = match head.status.as_u16() {
        401 | 407 => (ErrorKind::Authentication, true),
        408 | 421 => (ErrorKind::Connection, true),
        429 => (ErrorKind::Overloaded, true),
        // A gateway also says this of a request that it has passed on.
        503 => (ErrorKind::Overloaded, repeatable),
        // Forms answer a write that is done with these.
        302 | 303 => (ErrorKind::Request, repeatable),
        300..=499 | 501 | 505 => (ErrorKind::Request, true),
        502 | 504 if is_read => (ErrorKind::Connection, true),
        _ if is_read => (ErrorKind::Request, true),
        _ => (ErrorKind::OutcomeUnknown, repeatable),
    };
    let cause = match head.status.as_u16() {
        429 => Some(Cause::RateLimited),
        502..=504 => Some(Cause::Unavailable),
        300..=399 | 405 | 501 | 505 => Some(Cause::EveryRecord),
        500.. => Some(Cause::ServerFault),
        _ => None,
    };
    let header = |name| head.headers.get(name)?.to_str().ok();
    let mut message = format!("the server answered {}", line(head.status));
    if let Some(location) = header(LOCATION).filter(|_| head.status.is_redirection()) {
        // Its query may hold a signature or a token.
        let place = excerpt(location.split(['?', '#']).next().unwrap_or(""));
        message += &format!(" (to {place}; redirects are not followed)");
    } else if let Some(after) = header(RETRY_AFTER) {
        message += &format!(" (Retry-After: {})", excerpt(after));
    }
    if kind == ErrorKind::OutcomeUnknown {
        message += &format!(", so the outcome of the {method} is unknown");
    }
    let body = excerpt(body);
    if !body.is_empty() {
        message += &format!(": {body}");
    }
    let after = header(RETRY_AFTER).filter(|_| matches!(head.status.as_u16(), 429 | 503));
    let after = after.and_then(|after| delay(after, header(DATE)));
    (Error::new(kind, message).with_retry_safe(retry_safe))
        .with_cause(cause)
        .with_code(head.status.as_u16())
        .with_retry_after(after)
}

/// `Retry-After` is seconds or a date. The date counts from the server's own, whose clock may differ.
fn delay(after: &str, sent: Option<&str>) -> Option<Duration> {
    let date = |text| httpdate::parse_http_date(text).ok();
    (after.parse().ok().map(Duration::from_secs)).or_else(|| {
        let now = sent.and_then(date).unwrap_or_else(SystemTime::now);
        Some(date(after)?.duration_since(now).unwrap_or_default())
    })
}

/// Such as `404 Not Found`.
pub(super) fn line(status: StatusCode) -> String {
    match status.canonical_reason() {
        Some(reason) => format!("{} {reason}", status.as_str()),
        None => status.as_str().to_owned(),
    }
}
