//! Where to connect, as whom, and the headers that every message starts from.

use lettre::transport::smtp::authentication::Mechanism;
use url::Host;

use super::heading::{self, Fields};
use crate::Result;
use crate::adapter::ParameterKind::{Choice, Text};
use crate::adapter::{Address, Parameter, Place};
use crate::adapters::site::{self, Endpoint, Login, Site, option};
use crate::adapters::tls::Tls;
use crate::adapters::{bad_setting, dial};

pub(super) const PARAMETERS: &[Parameter] = &[
    site::USER.about("Who logs in. Without a user, nobody does."),
    site::PASSWORD.about("The user's password, or the access token for XOAUTH2."),
    site::HOST,
    site::PORT.about("By default 587; 465 for `smtps://`, and 25 with `tls=off`."),
    Parameter::new("client_name", Place::Path, Text)
        .about("The name to greet the server with; by default this end's IP address."),
    option("tls", Choice(&["required", "opportunistic", "off"]))
        .default("required")
        .about("Whether `smtp://` insists on STARTTLS, uses it where offered, or goes without."),
    option("auth", Choice(&["plain", "login", "xoauth2"]))
        .about("How to log in; by default PLAIN where it is offered, and otherwise LOGIN."),
    site::CONNECT_TO,
    dial::CACERT,
    dial::CERT,
    dial::KEY,
    dial::INSECURE,
    Parameter::new("from", Place::Setting, Text).about("The sender, unless a put names one."),
    Parameter::new("subject", Place::Setting, Text).about("The subject, unless a put gives one."),
    Parameter::new("reply_to", Place::Setting, Text).about("Where answers go."),
    Parameter::new("cc", Place::Setting, Text).about("Who gets a copy."),
    Parameter::new("bcc", Place::Setting, Text)
        .about("Who gets a copy that the others do not see."),
    Parameter::new("return_path", Place::Setting, Text)
        .about("Where bounces go; by default to the sender."),
    Parameter::new("headers", Place::Setting, Text)
        .secret()
        .about("Further headers, one `Name: value` on each line."),
];

/// A parsed SMTP URL with the resource's default headers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Params {
    pub(super) endpoint: Endpoint,
    pub(super) security: Security,
    pub(super) login: Login,
    pub(super) mechanisms: &'static [Mechanism],
    pub(super) client_name: Option<Host>,
    pub(super) defaults: Fields,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Security {
    Off,
    Implicit(Tls),
    StartTls { tls: Tls, required: bool },
}

impl Params {
    pub(super) fn parse(address: &Address<'_>) -> Result<Self> {
        let mut site = Site::new(address.parsed_url(), "")?;
        let implicit = site.url.scheme() == "smtps";
        let modes = ["required", "opportunistic", "off"].map(|mode| (mode, mode));
        let mode = site.options.choice("tls", &modes)?.unwrap_or("required");
        if implicit && mode != "required" {
            return Err(bad_setting(
                "`smtps://` always uses TLS; `tls` is for `smtp://`",
            ));
        }
        let required = mode == "required";
        let (security, port) = match dial::security(&mut site.options, mode != "off")? {
            None => (Security::Off, 25),
            Some(tls) if implicit => (Security::Implicit(tls), 465),
            Some(tls) => (Security::StartTls { tls, required }, 587),
        };
        let client_name = match site.path()?.trim_end_matches('/') {
            "" => None,
            name => Some(Host::parse(name).map_err(|_| {
                bad_setting(
                    "the URL's path is the name to greet the server with, and is no host name",
                )
            })?),
        };
        let mechanisms: [(_, &[_]); 3] = [
            ("plain", &[Mechanism::Plain]),
            ("login", &[Mechanism::Login]),
            ("xoauth2", &[Mechanism::Xoauth2]),
        ];
        Ok(Self {
            endpoint: site.endpoint(Some(port))?,
            mechanisms: (site.options.choice("auth", &mechanisms)?)
                .unwrap_or(&[Mechanism::Plain, Mechanism::Login]),
            defaults: defaults(address)
                .map_err(|error| bad_setting(error.reason()).with_settings(error.settings()))?,
            login: site.login()?,
            security,
            client_name,
        })
    }
}

fn defaults(address: &Address<'_>) -> Result<Fields> {
    let named = ["from", "subject", "reply_to", "cc", "bcc", "return_path"].into_iter();
    let pairs = Vec::from_iter(named.filter_map(|name| Some((name, address.option(name)?))));
    for &(name, value) in &pairs {
        heading::fields([(name, value)]).map_err(|error| error.with_settings([name]))?;
    }
    let headers = address.option("headers").unwrap_or("");
    with_headers(pairs, headers).map_err(|error| error.with_settings(["headers"]))
}

fn with_headers<'a>(mut pairs: Vec<(&'a str, &'a str)>, headers: &'a str) -> Result<Fields> {
    for line in headers.lines().filter(|line| !line.trim().is_empty()) {
        let pair = line.trim().split_once(':');
        pairs
            .push(pair.ok_or_else(|| bad_setting("each line of `headers` must be `Name: value`"))?);
    }
    let fields = heading::fields(pairs)?;
    if fields.get("message-id").is_some() {
        return Err(bad_setting(
            "a `Message-ID` belongs to one message, not in `headers`",
        ));
    }
    Ok(fields)
}
