//! From a socket to a session that is secured and logged in.

use std::net::IpAddr;

use lettre::transport::smtp::Error as DriverError;
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::AsyncSmtpConnection;
use lettre::transport::smtp::commands::Starttls;
use lettre::transport::smtp::extension::{ClientId, Extension};
use url::Host;

use super::failure::{Refusal, lost};
use super::params::{Params, Security};
use super::wire::Wire;
use crate::adapter::Encryption;
use crate::adapters::bad_setting;
use crate::adapters::dial;
use crate::adapters::text::printable;
use crate::adapters::tls::{self, Tls};
use crate::{Error, ErrorKind, Result};

/// A server that has answered EHLO or HELO.
pub(super) struct Session {
    pub(super) client: AsyncSmtpConnection,
    pub(super) wire: Wire,
    /// The first line of its greeting, after the code.
    pub(super) banner: String,
    /// The largest message that it says it takes, in bytes.
    pub(super) largest: Option<usize>,
    pub(super) encryption: Encryption,
}

impl Session {
    pub(super) async fn open(params: &Params, password: Option<&str>) -> Result<Self> {
        let (user, password) = params.login.with(password);
        if user.is_empty() != password.is_empty() {
            return Err(bad_setting(match user {
                "" => "there is a password, but the URL names no user",
                _ => "the URL names a user, but there is no password",
            }));
        }
        let (endpoint, host) = (&params.endpoint, &params.endpoint.host);
        let socket = endpoint.connect().await?;
        let local = (socket.local_addr()).map_err(|error| endpoint.unreachable(error))?;
        let name = match (params.client_name.clone(), local.ip()) {
            (Some(Host::Domain(name)), _) => ClientId::Domain(name),
            (Some(Host::Ipv4(address)), _) | (None, IpAddr::V4(address)) => ClientId::Ipv4(address),
            (Some(Host::Ipv6(address)), _) | (None, IpAddr::V6(address)) => ClientId::Ipv6(address),
        };
        let implicit = match &params.security {
            Security::Implicit(tls) => Some(tls),
            _ => None,
        };
        let transport = dial::open(async { Ok(socket) }, implicit, host).await?;
        let mut session = match Self::greet(Wire::new(transport, b""), &name).await {
            // EHLO is unknown (RFC 5321, section 3.2). The driver has closed the first connection.
            Err(error) if matches!(error.code(), Some("500" | "502")) => {
                let transport = dial::to(endpoint, implicit).await?;
                Self::greet(Wire::new(transport, b"").with_helo(), &name).await?
            }
            outcome => outcome?,
        };
        session.encryption = Tls::encryption(implicit);
        if let Security::StartTls { tls, required } = &params.security {
            if session.offers(Extension::StartTls) {
                session = session.secure(tls, host, &name).await?;
            } else if *required || !user.is_empty() {
                return Err(bad_setting(
                    "the server does not offer STARTTLS; to send everything unencrypted, passwords \
                     too, add `tls=off` to the URL",
                ));
            }
        }
        if !user.is_empty() {
            session.log_in(params, user, password).await?;
        }
        Ok(session)
    }

    pub(super) fn offers(&self, extension: Extension) -> bool {
        self.client.server_info().supports_feature(extension)
    }

    async fn greet(wire: Wire, name: &ClientId) -> Result<Self> {
        let client =
            AsyncSmtpConnection::connect_with_transport(Box::new(wire.clone()), name).await;
        let client = client.map_err(|error| failed("the greeting", error))?;
        let heard = wire.take_heard();
        let texts = |code| {
            heard
                .lines()
                .filter(move |line| line.starts_with(code))
                .filter_map(|line| line.get(4..))
        };
        let largest = texts("250").find_map(|text| {
            let (keyword, size) = text.split_once(' ')?;
            size.trim()
                .parse()
                .ok()
                .filter(|size| *size > 0 && keyword.eq_ignore_ascii_case("size"))
        });
        Ok(Self {
            banner: printable(texts("220").next().unwrap_or("")),
            client,
            wire,
            largest,
            encryption: Encryption::Off,
        })
    }

    /// A new client takes over after the handshake, so that nothing which came in the clear is read
    /// as if it were protected. It waits for a greeting, which the server does not repeat.
    async fn secure(mut self, tls: &Tls, host: &str, name: &ClientId) -> Result<Self> {
        let agreed = self.client.command(Starttls).await;
        agreed.map_err(|error| failed("STARTTLS", error))?;
        let secured = Box::new(tls::handshake(tls.client_config().await?, host, self.wire).await?);
        Ok(Self {
            banner: self.banner,
            encryption: Tls::encryption(Some(tls)),
            ..Self::greet(Wire::new(secured, b"220 again\r\n"), name).await?
        })
    }

    async fn log_in(&mut self, params: &Params, user: &str, password: &str) -> Result<()> {
        if self
            .client
            .server_info()
            .get_auth_mechanism(params.mechanisms)
            .is_none()
        {
            let names: Vec<_> = params.mechanisms.iter().map(ToString::to_string).collect();
            let hint = match params.security {
                Security::Off => "; it may do so only over TLS",
                _ => "",
            };
            let message = format!("the server offers no login by {}{hint}", names.join(" or "));
            return Err(Error::new(ErrorKind::Authentication, message));
        }
        let credentials = Credentials::from((user, password));
        let Err(error) = self.client.auth(params.mechanisms, &credentials).await else {
            return Ok(());
        };
        Err(match Refusal::of(&error) {
            Some(refusal) if !refusal.is_temporary() => {
                refusal.into_error(ErrorKind::Authentication, "the login")
            }
            // XOAUTH2 refuses a token with a challenge, which the driver does not answer.
            None if error.is_client() => Error::new(
                ErrorKind::Authentication,
                "the server answered the login with a challenge, which usually means a bad token",
            ),
            _ => failed("the login", error),
        })
    }
}

fn failed(step: &str, error: DriverError) -> Error {
    match Refusal::of(&error) {
        Some(refusal) => refusal.into_error(ErrorKind::Connection, step),
        None => lost(ErrorKind::Connection, &format!("during {step}"), error),
    }
}
