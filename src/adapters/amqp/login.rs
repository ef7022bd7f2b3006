//! From an open socket to a connection, and why that failed.

use std::time::Duration;

use lapin::ConnectionProperties;
use lapin::protocol::{AMQPClass, connection, parse_class};
use lapin::types::AMQPValue;
use lapin::uri::{AMQPUri, SASLMechanism};
use tokio::time::timeout;

use super::Params;
use super::failure::{ACCESS_REFUSED, NOT_ALLOWED, cause, code};
use super::link::Link;
use crate::adapter::ConnectContext;
use crate::adapters::{dial, tls};
use crate::{Error, ErrorKind, Result};

pub(super) async fn log_in(
    context: &ConnectContext<'_, Params>,
) -> Result<(Link, lapin::Connection)> {
    let params = context.params();
    let (user, password) = params.login.with(context.password());
    let mut uri = AMQPUri::default();
    uri.authority.userinfo.username = user.to_owned();
    uri.authority.userinfo.password = password.to_owned();
    uri.vhost.clone_from(&params.vhost);
    uri.query.heartbeat = params.heartbeat;
    uri.query.frame_max = params.frame_max;
    uri.query.channel_max = params.channel_max;
    uri.query.auth_mechanism = params.by_certificate.then_some(SASLMechanism::External);
    let name = params.connection_name.as_str().into();
    let properties = ConnectionProperties::default().with_connection_name(name);

    let handshake = async {
        let socket = params.endpoint.connect();
        let transport = dial::open(socket, params.tls.as_ref(), &params.tls_name).await?;
        match Link::open(transport, uri, properties).await {
            (link, Ok(client)) => Ok((link, client)),
            (link, Err(error)) => Err(failed(error, link.greeting())),
        }
    };
    let patience = params.connection_timeout.unwrap_or(Duration::MAX);
    timeout(patience, handshake).await.map_err(|_| {
        let message = format!("no login within the URL's `connection_timeout` of {patience:?}");
        Error::new(ErrorKind::Connection, message)
    })?
}

fn failed(error: lapin::Error, greeting: &[u8]) -> Error {
    const TLS_ALERT: u8 = 21;
    let cause = cause(&error);
    let refusal = match error.kind() {
        lapin::ErrorKind::IOError(error) => tls::refusal(error),
        _ => None,
    };
    let (kind, cause) = match (code(&error), greeting) {
        (Some(ACCESS_REFUSED), _) => (ErrorKind::Authentication, cause),
        // One code stands for a missing virtual host, a forbidden one and a full one.
        (Some(NOT_ALLOWED), _) if cause.contains("limit") => (ErrorKind::Connection, cause),
        (Some(NOT_ALLOWED), _) if cause.contains("refused for user") => {
            (ErrorKind::Authentication, cause)
        }
        (Some(NOT_ALLOWED), _) => (ErrorKind::Settings, cause),
        (_, [] | [1, ..]) => (refusal.unwrap_or(ErrorKind::Connection), cause),
        (_, [TLS_ALERT, ..]) => (
            ErrorKind::Settings,
            "this port speaks TLS; begin the URL with `amqps://`".to_owned(),
        ),
        _ => (
            ErrorKind::Settings,
            "this port does not speak AMQP 0-9-1".to_owned(),
        ),
    };
    let ours = Error::new(kind, format!("the login failed: {cause}"));
    ours.with_optional_code(code(&error)).with_source(error)
}

/// The product and version that a server gives in its greeting.
pub(super) fn version(greeting: &[u8]) -> Option<String> {
    const FRAME_HEADER: usize = 7;
    let (_, method) = parse_class(greeting.get(FRAME_HEADER..)?).ok()?;
    let AMQPClass::Connection(connection::AMQPMethod::Start(start)) = method else {
        return None;
    };
    let field = |name| match start.server_properties.inner().get(name)? {
        AMQPValue::LongString(text) => Some(text),
        _ => None,
    };
    Some(format!("{} {}", field("product")?, field("version")?))
}
