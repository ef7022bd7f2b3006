//! URLs as `redis-cli` and the client libraries write them. No error quotes any part of one,
//! since a stray delimiter can move a piece of the password anywhere.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::params::{Credentials, Params, Secured, Server, Tuning};
use crate::Result;
use crate::adapter::Url;
use crate::adapters::tls::{Identity, Tls, Verify};
use crate::adapters::{bad_setting, site};

/// Each option's name, followed by the names that other clients have for it.
const OPTIONS: &[&[&str]] = &[
    &["db", "database"],
    &["user", "username"],
    &["password", "pass"],
    &["protocol"],
    &["client_name"],
    &["connect_to"],
    &["cacert", "ssl_ca_certs"],
    &["cert", "ssl_certfile"],
    &["key", "ssl_keyfile"],
    &["sni"],
    &["insecure", "skip_verify"],
    &["ssl_cert_reqs"],
    &["ssl_check_hostname"],
];

const AMBIGUOUS: &str = "the URL is ambiguous, probably because its password holds a raw `@`, \
    `#`, `/` or `?`; write these as %40, %23, %2F and %3F, or give the password separately";

pub(super) fn parse(url: &Url) -> Result<Params> {
    let (scheme, path) = (url.scheme(), url.path().as_written());
    let (is_unix, fragment) = (scheme.ends_with("unix"), url.fragment().unwrap_or(""));
    if !(url.has_authority() || (is_unix && path.starts_with('/'))) {
        return Err(bad_setting(format!("the URL must begin `{scheme}://`")));
    }
    // A lone password has no `:` before it, by which the broker would have noticed these.
    if matches!(url.login(), (Some(lone), None) if lone.contains('@'))
        || (!is_unix && path.contains('@'))
        || fragment.contains('@')
        || url.query().any(|pair| pair.key().contains('@'))
    {
        return Err(bad_setting(AMBIGUOUS));
    }

    let mut options = Options::parse(url)?;
    match fragment {
        "" => {}
        "insecure" => options.set("insecure", "true".to_owned())?,
        _ => return Err(bad_setting("only `insecure` may follow a `#` in the URL")),
    }
    let credentials = credentials(url, &mut options)?;
    let server = if is_unix {
        let is_local = matches!(url.host_list().as_written(), "" | "localhost");
        if !is_local || path.len() < 2 || options.0.contains_key("connect_to") {
            return Err(bad_setting(
                "a socket's URL holds its whole path and no other place, as in `unix:///run/redis.sock`",
            ));
        }
        Server::Unix(decode(path)?.into())
    } else {
        options.set("db", path.trim_matches('/').to_owned())?;
        let (host, port) = site::only_host(url)?;
        let host = site::canonical_host(if host.is_empty() { "127.0.0.1" } else { &host })?;
        let secure = matches!(scheme, "rediss" | "valkeys");
        let tls = secure.then(|| secured(&host, &mut options)).transpose()?;
        let (host, port) = match options.take("connect_to") {
            Some(text) => site::tunnel(&text).map(|to| (to.ip().to_string(), to.port()))?,
            None => (host, port.unwrap_or(6379)),
        };
        Server::Tcp {
            tls,
            host,
            port,
            tuning: Tuning::default(),
        }
    };
    let params = Params {
        server,
        credentials,
        database: options.take("db").map_or(Ok(0), |text| database(&text))?,
        resp3: match options.take_word("protocol").as_deref() {
            None | Some("2" | "resp2") => false,
            Some("3" | "resp3") => true,
            Some(_) => return Err(bad_setting("`protocol` in the URL must be 2 or 3")),
        },
        client_name: options.take("client_name"),
    };
    match options.0.keys().next() {
        Some(name) => Err(bad_setting(format!(
            "`{name}` is for TLS, which this URL does not use; begin it with `rediss://`"
        ))),
        None => Ok(params),
    }
}

fn credentials(url: &Url, options: &mut Options) -> Result<Credentials> {
    let (first, password) = (url.user().as_written(), url.password().as_written());
    if url.login().1.is_none() && !first.is_empty() && !options.0.contains_key("password") {
        if !options.0.contains_key("user") {
            return Ok(Credentials::lone(&decode(first)?));
        }
        options.set("password", decode(first)?)?;
    } else {
        options.set("user", decode(first)?)?;
        options.set("password", decode(password)?)?;
    }
    let [user, password] = ["user", "password"].map(|name| options.take(name).unwrap_or_default());
    Ok(Credentials::new(&user, &password))
}

pub(super) fn database(text: &str) -> Result<u32> {
    text.parse().map_err(|_| {
        bad_setting(match text.contains('/') {
            true => "the URL's path must be a database number; a socket is `unix:///path`",
            false => "the database must be a number from 0 up, as in `redis://host/2`",
        })
    })
}

fn secured(server: &str, options: &mut Options) -> Result<Secured> {
    let unverified = match options.take_word("ssl_cert_reqs").as_deref() {
        None => None,
        Some("none" | "cert_none") => Some(true),
        Some("required" | "cert_required" | "optional" | "cert_optional") => Some(false),
        Some(_) => return Err(bad_setting("`ssl_cert_reqs` must be `required` or `none`")),
    };
    let insecure = options.take_flag("insecure")?;
    let verify = match (
        insecure,
        unverified,
        options.take_flag("ssl_check_hostname")?,
    ) {
        (Some(true), None | Some(true), None | Some(false))
        | (None, Some(true), None | Some(false)) => Verify::None,
        (Some(true), ..) | (_, Some(true), _) => {
            return Err(bad_setting(
                "the URL turns the check of the certificate both on and off",
            ));
        }
        (.., Some(false)) => Verify::Chain,
        _ => Verify::ChainAndName,
    };
    let identity = match (options.take("cert"), options.take("key")) {
        (None, None) => None,
        (None, Some(_)) => return Err(bad_setting("the URL has a `key` but no `cert`")),
        (Some(certificate), key) => Some(Identity {
            key: key.as_ref().unwrap_or(&certificate).into(),
            certificate: certificate.into(),
        }),
    };
    Ok(Secured {
        tls: Tls {
            verify,
            ca_file: options.take("cacert").map(Into::into),
            identity,
        },
        name: site::canonical_host(options.take("sni").as_deref().unwrap_or(server))?,
    })
}

/// What the URL says and nothing has used yet, by the first names of [`OPTIONS`].
struct Options(BTreeMap<&'static str, String>);

impl Options {
    fn parse(url: &Url) -> Result<Self> {
        let mut options = Self(BTreeMap::new());
        for pair in url.query() {
            let (name, value) = (&pair.key(), pair.value().as_written());
            let is_it = |known: &&str| known.eq_ignore_ascii_case(name);
            let Some(names) = OPTIONS.iter().find(|names| names.iter().any(is_it)) else {
                return Err(bad_setting(unknown_option(name)));
            };
            let value = match names[0] {
                "insecure" if !pair.has_value() => "true".to_owned(),
                _ => decode(&value.replace('+', " "))?,
            };
            options.set(names[0], value)?;
        }
        Ok(options)
    }

    /// An empty value says nothing.
    fn set(&mut self, name: &'static str, value: String) -> Result<()> {
        if value.is_empty() || *self.0.entry(name).or_insert_with(|| value.clone()) == value {
            return Ok(());
        }
        let message = format!("the URL gives two different values for `{name}`");
        Err(bad_setting(message))
    }

    fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    fn take_word(&mut self, name: &str) -> Option<String> {
        self.take(name).map(|word| word.to_ascii_lowercase())
    }

    fn take_flag(&mut self, name: &str) -> Result<Option<bool>> {
        match self.take_word(name).as_deref() {
            None => Ok(None),
            Some("true" | "yes" | "1") => Ok(Some(true)),
            Some("false" | "no" | "0") => Ok(Some(false)),
            Some(_) => Err(bad_setting(format!("`{name}` must be true or false"))),
        }
    }
}

fn unknown_option(name: &str) -> String {
    let known = OPTIONS.iter().copied().flatten();
    let nearest = known.min_by_key(|known| strsim::damerau_levenshtein(name, known));
    let hint = match nearest.filter(|known| strsim::damerau_levenshtein(name, known) <= 2) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if name.contains("timeout") || name.contains("pool") => {
            "timeouts and pool sizes are settings of the resource".to_owned()
        }
        None => {
            let names: Vec<_> = OPTIONS.iter().map(|names| names[0]).collect();
            format!("the options are {}", names.join(", "))
        }
    };
    format!("the URL has an unknown option; {hint}")
}

/// Strict, or passwords that differ only in invalid bytes would be equal.
fn decode(text: &str) -> Result<String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(bad_setting(
            "a `%` escape in the URL is not UTF-8; write a plain `%` as %25",
        )),
    }
}

#[cfg(test)]
pub(super) mod tests;
