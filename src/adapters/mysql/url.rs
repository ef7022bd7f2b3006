//! URLs as MySQL Shell and the connectors write them. No error quotes any part of one, since a
//! stray delimiter can move a piece of the password anywhere.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::failure::bad_setting;
use super::params::{Encryption, Endpoint, PARAMETERS, Params, SSL_MODES};
use crate::Result;
use crate::adapter::Place;
use crate::adapters::sql::convert::did_you_mean;
use crate::adapters::tls::{Identity, Tls, Verify};

type Options = BTreeMap<&'static str, String>;

pub(super) fn parse(url: &str, statement_cache: Option<&str>) -> Result<Params> {
    let (_, rest) = (url.split_once("://"))
        .ok_or_else(|| bad_setting("the URL must begin `mysql://` or `mariadb://`"))?;
    if rest.contains('#') {
        return Err(bad_setting("a `#` in the URL must be written as %23"));
    }
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (userinfo, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));

    let mut options = options(query)?;
    let mut either = |name, part| Ok::<_, crate::Error>(options.remove(name).or(decode(part)?));
    let (user, password) = (either("user", user)?, either("password", password)?);
    let endpoint = match options.remove("socket") {
        Some(path) => Endpoint::Socket(path),
        None => endpoint(address)?,
    };
    let (mut encryption, tls) = security(&mut options)?;
    let cleartext_plugin = match options.get("enable-cleartext-plugin").map(String::as_str) {
        None | Some("false" | "0") => false,
        Some("true" | "1") => true,
        _ => return Err(bad_setting("`enable-cleartext-plugin` is true or false")),
    };
    if matches!(endpoint, Endpoint::Socket(_)) {
        encryption = Encryption::Never;
    } else if cleartext_plugin && encryption != Encryption::Always {
        return Err(bad_setting(
            "`enable-cleartext-plugin` needs an `ssl-mode` of REQUIRED or stricter, or a socket",
        ));
    }
    if (options.get("charset")).is_some_and(|name| !name.to_lowercase().starts_with("utf8")) {
        return Err(bad_setting(
            "`charset` can only be utf8mb4; the server converts to and from each column's own",
        ));
    }
    let statement_cache = statement_cache.map_or(Some(64), |size| size.parse().ok());
    Ok(Params {
        endpoint,
        user: user.ok_or_else(|| bad_setting("the URL needs a user, as in `mysql://app@db`"))?,
        password,
        database: decode(database)?,
        encryption,
        tls,
        server_name: options.remove("ssl-server-name"),
        cleartext_plugin,
        statement_cache: (statement_cache.filter(|size| *size > 0))
            .ok_or_else(|| bad_setting("`statement_cache` is a whole number, at least 1"))?,
    })
}

/// The tools write `ssl-mode`, `ssl_mode` and `sslMode`, and so on.
fn is_spelling_of(given: &str, name: &str) -> bool {
    let bare = |text: &str| text.replace(['-', '_'], "").to_ascii_lowercase();
    bare(given) == bare(name)
}

fn options(query: &str) -> Result<Options> {
    let names = (PARAMETERS.iter())
        .filter(|one| matches!(one.place, Place::Query | Place::User | Place::Password))
        .map(|one| one.name);
    let mut options = Options::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let Some(name) = names.clone().find(|name| is_spelling_of(key, name)) else {
            let mut hint = did_you_mean(&key.to_lowercase(), names.clone());
            if hint.is_empty() {
                hint = format!("; the options are {}", Vec::from_iter(names).join(", "));
            }
            return Err(bad_setting(format!("the URL has an unknown option{hint}")));
        };
        let value = decode(value)?;
        let value = value.ok_or_else(|| bad_setting(format!("`{name}` needs a value")))?;
        if options.insert(name, value).is_some() {
            return Err(bad_setting(format!("the URL gives `{name}` twice")));
        }
    }
    Ok(options)
}

fn endpoint(address: &str) -> Result<Endpoint> {
    if address.contains(',') {
        return Err(bad_setting(
            "a URL names one host; give the others as the resource's `fallbacks`",
        ));
    }
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, port.parse().ok()),
        _ => (address, Some(3306)),
    };
    let port = (port.filter(|port| *port > 0))
        .ok_or_else(|| bad_setting("the URL's port is not a number from 1 to 65535"))?;
    Ok(match decode(host.trim_matches(['[', ']']))? {
        Some(path) if path.starts_with('/') => Endpoint::Socket(path),
        Some(host) => Endpoint::Tcp(host.to_lowercase(), port),
        None => Endpoint::Tcp("localhost".to_owned(), port),
    })
}

fn security(options: &mut Options) -> Result<(Encryption, Tls)> {
    let mode = options.remove("ssl-mode").map(|given| {
        let mode = SSL_MODES.iter().find(|mode| is_spelling_of(&given, mode));
        mode.ok_or_else(|| bad_setting(format!("`ssl-mode` is one of {}", SSL_MODES.join(", "))))
    });
    let asks_for_tls = options.keys().any(|name| name.starts_with("ssl-"));
    let ca_file = options.remove("ssl-ca").map(Into::into);
    let if_asked = match ca_file.is_some() || options.contains_key("ssl-server-name") {
        true => Verify::ChainAndName,
        false => Verify::None,
    };
    let (encryption, verify) = match mode.transpose()?.copied() {
        None if !asks_for_tls => (Encryption::IfOffered, Verify::ChainAndName),
        Some("DISABLED") => return Ok((Encryption::Never, Tls::default())),
        Some("PREFERRED") => (Encryption::IfOffered, if_asked),
        Some("REQUIRED") => (Encryption::Always, if_asked),
        // VERIFY_CA too: the driver's switch to pass over the name has no effect with rustls 0.23.
        _ => (Encryption::Always, Verify::ChainAndName),
    };
    let identity = match (options.remove("ssl-cert"), options.remove("ssl-key")) {
        (Some(certificate), key) => Some(Identity {
            key: key.as_ref().unwrap_or(&certificate).into(),
            certificate: certificate.into(),
        }),
        (None, Some(_)) => return Err(bad_setting("`ssl-key` needs `ssl-cert`")),
        (None, None) => None,
    };
    let tls = Tls {
        verify,
        ca_file,
        identity,
    };
    Ok((encryption, tls))
}

/// `None` for an empty part.
fn decode(part: &str) -> Result<Option<String>> {
    match percent_decode_str(part).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok((!text.is_empty()).then(|| text.into_owned())),
        _ => Err(bad_setting(
            "a `%` in the URL stands for a zero byte or for bytes that are not UTF-8; write a \
             percent sign as %25",
        )),
    }
}
