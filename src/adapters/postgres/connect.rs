//! Opening a connection: to each address of a host in turn, with TLS or without as `sslmode` says.

use std::io;
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::error::SqlState;

use super::Connection;
use super::distance::Distance;
use super::hosts::{HostAttempt, turns};
use super::link::login::Login;
use super::link::socket::{Encryption, Route, Socket, lost};
use super::params::{Host, Params, SslMode, Wanted};
use super::{failure, passfile};
use crate::adapter::ConnectContext;
use crate::adapters::bad_setting;
use crate::adapters::demotion::Demotion;
use crate::{Error, ErrorKind, Result};

/// How long one address may take while others remain, unless the URL says. Without it, a mute
/// first address would use up the whole of the host's deadline.
const PER_ADDRESS: Duration = Duration::from_secs(4);

pub(super) async fn connect(context: &ConnectContext<'_, Params>) -> Result<Connection> {
    let params = &context.params().with_usual_files().await?;
    let turn = turns(params)?.into_iter().nth(context.host());
    let connector = Connector {
        params,
        context,
        mode: params.security()?.0,
        demotion: Demotion::new(context),
    };
    connector
        .first(turn.ok_or_else(|| bad_setting("the URL has no such host"))?)
        .await
}

/// A host's password, or why it has none.
type Password = Result<Vec<u8>, String>;

struct Connector<'a> {
    params: &'a Params,
    context: &'a ConnectContext<'a, Params>,
    mode: Option<SslMode>,
    demotion: Demotion,
}

impl Connector<'_> {
    /// The first server that is as `wanted`. As in libpq, refused credentials end the search.
    async fn first(
        &self,
        HostAttempt { mut hosts, wanted }: HostAttempt<'_>,
    ) -> Result<Connection> {
        if self.params.shuffle {
            fastrand::shuffle(&mut hosts);
        }
        let mut failures = Vec::new();
        for (number, host) in (1..).zip(&hosts) {
            let mut routes = Route::to(host, self.params).await.unwrap_or_else(|error| {
                failures.push((host.name.to_owned(), error));
                Vec::new()
            });
            if self.params.shuffle {
                fastrand::shuffle(&mut routes);
            }
            let password = self.password(host).await;
            for (nth, route) in (1..).zip(&routes) {
                let last = number == hosts.len() && nth == routes.len();
                let limit = self
                    .params
                    .connect_timeout
                    .or((!last).then_some(PER_ADDRESS));
                let error = match within(limit, self.attempt(route, &password, wanted)).await {
                    Ok(connection) => return Ok(connection),
                    Err(error) => error,
                };
                let hopeless = error.kind() == ErrorKind::Authentication;
                failures.push((route.to_string(), error));
                if hopeless {
                    return Err(summary(failures, ErrorKind::Authentication));
                }
            }
        }
        // One server with a bad certificate must not fail the callers while another may come back.
        let is_settings = |(_, error): &(_, Error)| error.kind() == ErrorKind::Settings;
        Err(match failures.iter().all(is_settings) {
            true => summary(failures, ErrorKind::Settings),
            false => summary(failures, ErrorKind::Connection),
        })
    }

    async fn password(&self, host: &Host<'_>) -> Password {
        let given = self.context.password().map(str::as_bytes);
        match given.or(self.params.password.as_deref()) {
            Some(password) => Ok(password.to_vec()),
            None => passfile::password(self.params, host).await,
        }
    }

    async fn attempt(
        &self,
        route: &Route,
        password: &Password,
        wanted: Wanted,
    ) -> Result<Connection> {
        let connection = self.negotiate(route, password).await?;
        match mismatch(&connection, wanted).await? {
            None => Ok(connection),
            Some(fault) => {
                connection.link.close().await;
                let message = format!("the server {fault} (`target_session_attrs`)");
                Err(Error::new(ErrorKind::Connection, message))
            }
        }
    }

    /// `allow` and `prefer` try the other way when the server says that no rule admits the first. A
    /// handshake that fails is never a reason to.
    async fn negotiate(&self, route: &Route, password: &Password) -> Result<Connection> {
        let (first, second) = match self.mode {
            _ if route.is_local() => (Encryption::Off, None),
            Some(SslMode::Disable) => (Encryption::Off, None),
            Some(SslMode::Allow) => (Encryption::Off, Some(Encryption::IfOffered)),
            None if route.distance == Distance::Public => (Encryption::IfOffered, None),
            None | Some(SslMode::Prefer) => (Encryption::IfOffered, Some(Encryption::Off)),
            Some(_) => (Encryption::Required, None),
        };
        let socket = route.open(first).await?;
        let was_not_offered = first == Encryption::IfOffered && !socket.encrypted;
        if was_not_offered && second.is_none() {
            return Err(bad_setting(
                "the server offers no TLS, and its address is public; to reach it in plain text, \
                 set `sslmode=disable`",
            ));
        }
        let error = match self.start(route, socket, password).await {
            Ok(connection) => return Ok(connection),
            Err(error) => error,
        };
        let code = error.code().map(SqlState::from_code);
        // PgBouncer demands TLS with the one code that it has for everything.
        let no_rule = code == Some(SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
            || (first == Encryption::Off && code == Some(SqlState::PROTOCOL_VIOLATION));
        let is_worth_another = no_rule && !was_not_offered && error.kind() != ErrorKind::Settings;
        let Some(second) = second.filter(|_| is_worth_another) else {
            return Err(error);
        };
        let outcome = match route.open(second).await {
            Ok(socket) if second == Encryption::IfOffered && !socket.encrypted => {
                return Err(error);
            }
            Ok(socket) => self.start(route, socket, password).await,
            Err(other) => Err(other),
        };
        outcome.map_err(|other| {
            let way = if second == Encryption::Off {
                "without"
            } else {
                "with"
            };
            let message = format!("{error}; {way} TLS: {other}");
            Error::new(other.kind(), message).caused_by(other)
        })
    }

    async fn start(
        &self,
        route: &Route,
        mut socket: Socket,
        password: &Password,
    ) -> Result<Connection> {
        let login = Login {
            params: self.params,
            is_trusted: route.is_trusted(&socket),
            password,
            hasher: self.context.factory(),
        };
        login.run(&mut socket).await?;
        let started = Connection::start(self.context, route, socket, self.demotion.clone());
        started.await.map_err(|error| match &self.params.options {
            Some(options) if error.kind() == ErrorKind::Settings => {
                // The names of the settings stay, so that the error can say which is wrong.
                let words = options.split_whitespace();
                let values = words.map(|word| word.split_once('=').map_or(word, |both| both.1));
                error.without_words_of(&Vec::from_iter(values).join(" "))
            }
            _ => error,
        })
    }
}

/// How the server differs from the one that is wanted.
async fn mismatch(connection: &Connection, wanted: Wanted) -> Result<Option<&'static str>> {
    const READ_ONLY: &str = "SHOW transaction_read_only";
    const STANDBY: &str = "SELECT pg_catalog.pg_is_in_recovery()";
    let (question, expected, fault) = match wanted {
        Wanted::Any | Wanted::PreferStandby => return Ok(None),
        Wanted::ReadWrite => (READ_ONLY, "off", "is read-only"),
        Wanted::ReadOnly => (READ_ONLY, "on", "is not read-only"),
        Wanted::Primary => (STANDBY, "f", "is a standby"),
        Wanted::Standby => (STANDBY, "t", "is not a standby"),
    };
    let fits = connection.says(question, expected).await;
    Ok((!fits.map_err(failure::of_connect)?).then_some(fault))
}

async fn within<T>(limit: Option<Duration>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(limit) = limit else {
        return work.await;
    };
    timeout(limit, work).await.unwrap_or_else(|_| {
        let message = format!("no answer within {limit:?}");
        Err(lost(io::Error::new(io::ErrorKind::TimedOut, message)))
    })
}

/// Every place that was tried with what happened there, and the source of the last.
fn summary(mut failures: Vec<(String, Error)>, kind: ErrorKind) -> Error {
    let each: Vec<_> = (failures.iter())
        .map(|(place, error)| format!("{place}: {error}"))
        .collect();
    let message = each.join("; ");
    match failures.pop() {
        Some((_, last)) => Error::new(kind, message).caused_by(last),
        None => Error::new(kind, "the host has no address"),
    }
}
