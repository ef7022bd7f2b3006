//! Where to connect, as whom, and what goes with every request.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{AUTHORIZATION, HOST, USER_AGENT};
use http::{HeaderName, HeaderValue, Uri};

use super::{headers, path};
use crate::Result;
use crate::adapter::ParameterKind::{Choice, Integer, Text};
use crate::adapter::{Address, Parameter, Place, Url};
use crate::adapters::site::{self, Endpoint, Options, option};
use crate::adapters::tls::Tls;
use crate::adapters::{bad_setting, dial};

const MAX_REPLY: usize = 16 << 20;

pub(super) const PARAMETERS: &[Parameter] = &[
    site::USER.about("The user for basic authentication."),
    site::PASSWORD.about("The user's password, or a token."),
    site::HOST,
    site::PORT.about("The server's port, if it is not 80 for http or 443 for https."),
    Parameter::new("path", Place::Path, Text)
        .default("/")
        .about("The base path, which no request can leave."),
    option("auth", Choice(&["basic", "bearer"]))
        .about("How to send the password: basic if the URL has credentials, and else bearer."),
    option("auth_header", Text).about("A header that takes the password as it is."),
    option("ping", Text).about("The path that a ping asks for with HEAD, and that must exist."),
    option("max_reply", Integer)
        .default("16777216")
        .about("The most bytes of a reply that are held in memory."),
    site::CONNECT_TO,
    dial::CACERT,
    dial::CERT,
    dial::KEY,
    dial::INSECURE,
    Parameter::new("headers", Place::Setting, Text)
        .secret()
        .about("Headers for every request, a `Name: value` on each line."),
];

/// A parsed HTTP URL with its settings.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Params(pub(super) Arc<Site>);

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Site {
    pub(super) endpoint: Endpoint,
    pub(super) tls: Option<Tls>,
    /// Percent-encoded, and with its leading slash.
    pub(super) base: String,
    /// A later one replaces an earlier one of its name.
    pub(super) headers: Vec<(HeaderName, HeaderValue)>,
    pub(super) ping: Option<Uri>,
    pub(super) max_reply: usize,
    pub(super) scheme: Scheme,
    /// What the URL's own credentials make.
    pub(super) credentials: Option<(HeaderName, HeaderValue)>,
}

/// How a password is sent.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Scheme {
    Basic { user: Vec<u8> },
    Bearer,
    Header(HeaderName),
}

impl Params {
    pub(super) fn parse(address: &Address<'_>) -> Result<Self> {
        let advice = "; a query for the server goes with the path of the request";
        let mut site = site::Site::new(address.parsed_url(), advice)?;
        let secured = site.url.scheme() == "https";
        let usual_port = if secured { 443 } else { 80 };
        let endpoint = site.endpoint(Some(usual_port))?;
        let base = Some(site.encoded_path()?).filter(|path| !path.is_empty());
        let base = base.unwrap_or("/".into());
        let site::Site { url, mut options } = site;
        let ping = options.text("ping")?;
        let ping = ping.map(|ping| path::resolve(&base, &ping, &[]));
        let ping = (ping.transpose()).map_err(|error| bad_setting(format!("`ping`: {error}")))?;

        let host = match endpoint.host.contains(':') {
            true => format!("[{}]", endpoint.host),
            false => endpoint.host.clone(),
        };
        let host = HeaderValue::try_from(match endpoint.port {
            port if port == usual_port => host,
            port => format!("{host}:{port}"),
        });
        let host = host.map_err(|_| bad_setting("the URL's host is malformed"))?;
        let agent = HeaderValue::from_static(concat!("tollgate/", env!("CARGO_PKG_VERSION")));
        let mut headers = vec![(HOST, host), (USER_AGENT, agent)];
        let own = headers::setting(address.option("headers").unwrap_or(""));
        headers.extend(own.map_err(|error| error.with_settings(["headers"]))?);

        let scheme = Scheme::of(url, &mut options)?;
        let credentials = has_credentials(url).then(|| scheme.header(&url.password().bytes()));
        Ok(Self(Arc::new(Site {
            endpoint,
            tls: dial::security(&mut options, secured)?,
            max_reply: (options.number("max_reply", 1..=1 << 30)?).unwrap_or(MAX_REPLY),
            credentials: credentials.transpose()?,
            base,
            headers,
            ping,
            scheme,
        })))
    }
}

fn has_credentials(url: &Url) -> bool {
    !url.user().is_empty() || !url.password().is_empty()
}

impl Scheme {
    fn of(url: &Url, options: &mut Options) -> Result<Self> {
        let user = url.user().bytes();
        let scheme = if let Some(name) = options.text("auth_header")? {
            options.refuse(&["auth"], "a URL without `auth_header`")?;
            let name = headers::name(&name);
            Self::Header(name.map_err(|cause| bad_setting(format!("`auth_header`: {cause}")))?)
        } else {
            let is_basic = options.choice("auth", &[("basic", true), ("bearer", false)])?;
            match is_basic.unwrap_or(has_credentials(url)) {
                true if user.contains(&b':') => {
                    return Err(bad_setting(
                        "basic authentication allows no `:` in the user",
                    ));
                }
                true => return Ok(Self::Basic { user }),
                false => Self::Bearer,
            }
        };
        match user.is_empty() {
            true => Ok(scheme),
            false => Err(bad_setting(
                "a token has no user; give it as the password, as in `https://:TOKEN@host`",
            )),
        }
    }

    pub(super) fn header(&self, password: &[u8]) -> Result<(HeaderName, HeaderValue)> {
        let (name, value) = match self {
            Self::Basic { user } => {
                let pair = STANDARD.encode([user, &b":"[..], password].concat());
                (AUTHORIZATION, format!("Basic {pair}").into_bytes())
            }
            Self::Bearer => (AUTHORIZATION, [b"Bearer ", password].concat()),
            Self::Header(name) => (name.clone(), password.to_vec()),
        };
        let mut value = HeaderValue::from_bytes(&value)
            .map_err(|_| bad_setting("the token holds a line break or a control character"))?;
        value.set_sensitive(true);
        Ok((name, value))
    }
}

/// Shows no credentials and no headers.
impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Params")
            .field("endpoint", &self.0.endpoint)
            .finish_non_exhaustive()
    }
}
