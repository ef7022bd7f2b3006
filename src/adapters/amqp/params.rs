//! URLs as RabbitMQ's clients write them.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::Result;
use crate::adapter::ParameterKind::{Choice, Integer, LocalPath, Text};
use crate::adapter::{Address, Parameter, Place};
use crate::adapters::site::{self, Endpoint, Login, Options, Site, option};
use crate::adapters::tls::{Tls, Verify};
use crate::adapters::{bad_setting, dial};

/// The protocol allows no lower `frame_max`.
const SMALLEST_FRAME: u32 = 4096;

/// How many channels a connection may need at once.
const CHANNELS: u16 = 3;

pub(super) const PARAMETERS: &[Parameter] = &[
    site::USER.default("guest").about("The user to log in as."),
    site::PASSWORD.about("The user's password; `guest` if the URL has no user either."),
    site::HOST.default("localhost"),
    site::PORT
        .default("5672")
        .about("The server's port; with `amqps://` the default is 5671."),
    Parameter::new("vhost", Place::Path, Text)
        .default("/")
        .about("The virtual host."),
    option("heartbeat", Integer)
        .about("The heartbeat timeout in seconds, if it is to be shorter than the server's."),
    option("frame_max", Integer)
        .about("The largest frame in bytes, if it is to be smaller than the server's."),
    option("channel_max", Integer)
        .about("The most channels on a connection, if they are to be fewer than the server's."),
    option("connection_timeout", Integer)
        .about("Milliseconds that a connect may take, if fewer than `connect_timeout` allows."),
    option("auth_mechanism", Choice(&["plain", "external"]))
        .default("plain")
        .about("Whether to log in with the password or with the client certificate."),
    option("connection_name", Text)
        .default("tollgate")
        .about("What the server's list of connections calls these."),
    site::CONNECT_TO,
    option("cacertfile", LocalPath)
        .about("A PEM file of the authorities to trust in place of the system's."),
    option("certfile", LocalPath).about("A PEM file with the client certificate."),
    option("keyfile", LocalPath)
        .about("A PEM file with the client certificate's key, unless `certfile` holds it."),
    option("verify", Choice(&["verify_peer", "verify_none"]))
        .default("verify_peer")
        .about("Whether the server's certificate is checked."),
    option("server_name_indication", Text)
        .about("The name that the server's certificate must have, if it is not the host."),
    Parameter::new("buffer_mib", Place::Setting, Integer)
        .default("64")
        .about("The most MiB that one put, or all the puts of a scope, may hold."),
];

/// A parsed AMQP URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Params {
    pub(super) endpoint: Endpoint,
    pub(super) vhost: String,
    pub(super) login: Login,
    pub(super) by_certificate: bool,
    pub(super) tls: Option<Tls>,
    pub(super) tls_name: String,
    pub(super) heartbeat: Option<u16>,
    pub(super) frame_max: Option<u32>,
    pub(super) channel_max: Option<u16>,
    pub(super) connection_timeout: Option<Duration>,
    pub(super) connection_name: String,
    pub(super) buffer_mib: u16,
}

impl Params {
    pub(super) fn parse(address: &Address<'_>) -> Result<Self> {
        let mut site = Site::new(address.parsed_url(), "")?;
        let secured = site.url.scheme() == "amqps";
        let (host, port) = site::only_host(site.url)?;
        let host = if host.is_empty() { "localhost" } else { &host };
        let port = port.unwrap_or(if secured { 5671 } else { 5672 });
        // The specification reads a lone `/` as the empty name, which RabbitMQ's users never mean.
        let vhost = Some(site.path()?).filter(|name| !name.is_empty());
        if vhost.as_ref().is_some_and(|name| name.len() > 255) {
            return Err(bad_setting(
                "the virtual host's name is longer than 255 bytes",
            ));
        }
        let login = site.login()?;
        let login = match login.with(None) {
            ("", "") => Login::new("guest", "guest"),
            ("", password) => Login::new("guest", password),
            _ => login,
        };
        let options = &mut site.options;
        let endpoint = Endpoint::new(host, Some(port), options)?;
        let tls = security(options, secured)?;
        let by_certificate =
            options.choice("auth_mechanism", &[("plain", false), ("external", true)])?;
        if by_certificate == Some(true) && tls.as_ref().is_none_or(|tls| tls.identity.is_none()) {
            return Err(bad_setting(
                "`auth_mechanism=external` needs `amqps://` and a `certfile`",
            ));
        }
        let buffer_mib = address.option("buffer_mib").unwrap_or("64").parse();
        Ok(Self {
            tls_name: (options.text("server_name_indication")?).unwrap_or(endpoint.host.clone()),
            endpoint,
            vhost: vhost.unwrap_or("/".into()),
            login,
            by_certificate: by_certificate == Some(true),
            tls,
            heartbeat: options.number("heartbeat", 0..=u16::MAX)?,
            frame_max: ceiling(options, "frame_max", SMALLEST_FRAME..=u32::MAX)?,
            channel_max: ceiling(options, "channel_max", CHANNELS..=u16::MAX)?,
            connection_timeout: ceiling(options, "connection_timeout", 1..=u32::MAX)?
                .map(|millis| Duration::from_millis(millis.into())),
            connection_name: (options.text("connection_name")?).unwrap_or("tollgate".into()),
            buffer_mib: (buffer_mib.ok().filter(|mib| *mib > 0)).ok_or_else(|| {
                bad_setting("`buffer_mib` must be a whole number from 1 to 65535")
                    .with_settings(["buffer_mib"])
            })?,
        })
    }
}

/// An option for which 0 sets no limit of ours.
fn ceiling<T>(options: &mut Options, name: &str, of: RangeInclusive<T>) -> Result<Option<T>>
where
    T: Copy + Default + Display + FromStr + PartialOrd,
{
    let (none, least) = (T::default(), *of.start());
    match options.number(name, none..=*of.end())? {
        Some(number) if number == none => Ok(None),
        Some(number) if number < least => Err(bad_setting(format!(
            "`{name}` must be 0 or at least {least}"
        ))),
        number => Ok(number),
    }
}

fn security(options: &mut Options, secured: bool) -> Result<Option<Tls>> {
    if !secured {
        let names = [
            "cacertfile",
            "certfile",
            "keyfile",
            "verify",
            "server_name_indication",
        ];
        let purpose = format!("{}; begin it with `amqps://`", dial::NOT_SECURED);
        return options.refuse(&names, &purpose).map(|()| None);
    }
    let checks = [
        ("verify_peer", Verify::ChainAndName),
        ("verify_none", Verify::None),
    ];
    Ok(Some(Tls {
        verify: options.choice("verify", &checks)?.unwrap_or_default(),
        ca_file: options.text("cacertfile")?.map(Into::into),
        identity: dial::identity(options, "certfile", "keyfile")?,
    }))
}
