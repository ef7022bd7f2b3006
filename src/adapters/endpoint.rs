//! URLs of one host, whose query holds the adapter's options. No error quotes any part of one,
//! since a stray delimiter can move a piece of a password anywhere.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::dial::{self, Transport};
use super::tls::{Identity, Tls, Verify};
use crate::adapter::{Parameter, ParameterKind, Place};
use crate::{Error, ErrorKind, Result};

pub(crate) const HOST: Parameter =
    Parameter::new("host", Place::Host, ParameterKind::Text).about("The server's name or address.");
pub(crate) const CACERT: Parameter = option("cacert", ParameterKind::LocalPath)
    .about("A PEM file of the authorities to trust in place of the system's.");
pub(crate) const CERT: Parameter =
    option("cert", ParameterKind::LocalPath).about("The PEM file of a client certificate.");
pub(crate) const KEY: Parameter = option("key", ParameterKind::LocalPath)
    .about("The PEM file of the client certificate's key, if that is not in the same file.");
pub(crate) const INSECURE: Parameter = option("insecure", ParameterKind::Boolean)
    .default("false")
    .about("Accepts any certificate from the server.");

/// A key of the query.
pub(crate) const fn option(name: &'static str, kind: ParameterKind) -> Parameter {
    Parameter::new(name, Place::Query, kind)
}

pub(crate) fn bad_setting(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Settings, message)
}

/// Where to connect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Endpoint {
    host: String,
    port: u16,
    tls: Option<Tls>,
}

impl Endpoint {
    /// Reads the host, the port and the TLS options. `secure` is the scheme that has TLS.
    pub(crate) fn new(url: &Url, secure: &str, options: &mut Options) -> Result<Self> {
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string().to_ascii_lowercase(),
            None => return Err(bad_setting("the URL names no host")),
        };
        let port = url.port_or_known_default().filter(|port| *port != 0);
        let port = port.ok_or_else(|| bad_setting("the URL needs a port from 1 to 65535"))?;
        let tls = match url.scheme() == secure {
            true => Some(tls(options)?),
            false => None,
        };
        let names = [CACERT.name, CERT.name, KEY.name, INSECURE.name];
        options.refuse(&names, &format!("a URL that begins `{secure}://`"))?;
        Ok(Self { host, port, tls })
    }

    pub(crate) async fn dial(&self) -> Result<Box<dyn Transport>> {
        let socket = dial::tcp(&self.host, self.port);
        dial::open(socket, self.tls.as_ref(), &self.host).await
    }
}

fn tls(options: &mut Options) -> Result<Tls> {
    let identity = match (options.text(CERT.name)?, options.text(KEY.name)?) {
        (None, None) => None,
        (None, Some(_)) => return Err(bad_setting("the URL has a TLS `key` but no `cert`")),
        (Some(certificate), key) => Some(Identity {
            key: key.as_ref().unwrap_or(&certificate).into(),
            certificate: certificate.into(),
        }),
    };
    let choices = [("true", Verify::None), ("false", Verify::ChainAndName)];
    Ok(Tls {
        verify: options.choice(INSECURE.name, &choices)?.unwrap_or_default(),
        ca_file: options.text(CACERT.name)?.map(Into::into),
        identity,
    })
}

/// Parses a URL, and refuses what a browser would quietly mend.
pub(crate) fn parse(text: &str) -> Result<Url> {
    let (scheme, rest) = text.split_once(':').unwrap_or((text, ""));
    if !rest.starts_with("//") || rest.starts_with("///") {
        let message = format!("the URL must begin `{scheme}://` and a host");
        return Err(bad_setting(message));
    }
    let (place, _) = rest.split_once('?').unwrap_or((rest, ""));
    if place.contains('\\') || rest.contains(|c: char| c == '#' || c.is_ascii_control()) {
        return Err(bad_setting(
            "the URL holds a raw `#`, `\\` or control character; write it with `%`, as in %23",
        ));
    }
    Url::parse(text).map_err(|error| bad_setting(format!("the URL is malformed: {error}")))
}

/// The keys of the query that nothing has used yet. A `+` is a plus.
pub(crate) struct Options(BTreeMap<&'static str, Vec<u8>>);

impl Options {
    /// `advice` ends the error about a key that resembles none of the `parameters`.
    pub(crate) fn new(url: &Url, parameters: &[Parameter], advice: &str) -> Result<Self> {
        let in_query = parameters.iter().filter(|one| one.place == Place::Query);
        let known: Vec<_> = in_query.map(|one| one.name).collect();
        let mut options = BTreeMap::new();
        let pairs = url.query().unwrap_or("").split('&');
        for pair in pairs.filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let Some(name) = known.iter().find(|known| known.eq_ignore_ascii_case(name)) else {
                return Err(unknown(name, &known, advice));
            };
            let value = percent_decode_str(value).collect();
            if options.insert(*name, value).is_some() {
                return Err(bad_setting(format!("the URL gives `{name}` twice")));
            }
        }
        Ok(Self(options))
    }

    pub(crate) fn bytes(&mut self, name: &str) -> Option<Vec<u8>> {
        self.0.remove(name)
    }

    pub(crate) fn text(&mut self, name: &str) -> Result<Option<String>> {
        let text = self.bytes(name).map(String::from_utf8).transpose();
        text.map_err(|_| bad_setting(format!("`{name}` must be UTF-8")))
    }

    pub(crate) fn choice<T: Copy>(&mut self, name: &str, of: &[(&str, T)]) -> Result<Option<T>> {
        let Some(text) = self.text(name)? else {
            return Ok(None);
        };
        let found = of.iter().find(|(word, _)| word.eq_ignore_ascii_case(&text));
        found.map(|(_, value)| Some(*value)).ok_or_else(|| {
            let words: Vec<_> = of.iter().map(|(word, _)| *word).collect();
            bad_setting(format!("`{name}` must be one of {}", words.join(", ")))
        })
    }

    pub(crate) fn number(
        &mut self,
        name: &str,
        of: RangeInclusive<usize>,
    ) -> Result<Option<usize>> {
        let Some(text) = self.text(name)? else {
            return Ok(None);
        };
        let number = text.parse().ok().filter(|number| of.contains(number));
        number.map(Some).ok_or_else(|| {
            let (least, most) = of.into_inner();
            bad_setting(format!("`{name}` must be a number from {least} to {most}"))
        })
    }

    /// Fails if one of `names` is left, since they are only for `purpose`.
    pub(crate) fn refuse(&self, names: &[&str], purpose: &str) -> Result<()> {
        match names.iter().find(|name| self.0.contains_key(*name)) {
            Some(name) => Err(bad_setting(format!("`{name}` is only for {purpose}"))),
            None => Ok(()),
        }
    }
}

fn unknown(name: &str, known: &[&str], advice: &str) -> Error {
    let distance = |known: &&&str| strsim::damerau_levenshtein(name, known);
    let close = |known: &&&str| distance(known) <= 2.min(name.len() / 3);
    let hint = match known.iter().min_by_key(distance).filter(close) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("the options are {}{advice}", known.join(", ")),
    };
    bad_setting(format!("the URL has an unknown option; {hint}"))
}
