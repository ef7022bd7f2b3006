//! URLs as `redis-cli` and the client libraries write them. No error quotes any part of one,
//! since a stray delimiter can move a piece of the password anywhere.

use std::collections::BTreeSet;

use super::params::{Credentials, Params, Sentinels, Server, Tuning};
use crate::Result;
use crate::adapter::{Place, Url};
use crate::adapters::site::{self, Endpoint, Login, Options};
use crate::adapters::tls::{Tls, Verify};
use crate::adapters::{bad_setting, dial};

/// The names that other clients have for our options.
const ALIASES: &[(&str, &str)] = &[
    ("database", "db"),
    ("username", "user"),
    ("pass", "password"),
    ("sentinel_username", "sentinel_user"),
    ("ssl_ca_certs", "cacert"),
    ("ssl_certfile", "cert"),
    ("ssl_keyfile", "key"),
    ("skip_verify", "insecure"),
];

const AMBIGUOUS: &str = "the URL is ambiguous, probably because its password holds a raw `@`, \
    `#`, `/` or `?`; write these as %40, %23, %2F and %3F, or give the password separately";

pub(super) fn parse(url: &Url) -> Result<Params> {
    let (scheme, path) = (url.scheme(), url.path().as_written());
    let (is_unix, fragment) = (url.is_unix_socket(), url.fragment().unwrap_or(""));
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

    let url = &in_our_words(url)?;
    let advice = "; pool sizes are settings of the resource";
    let options = &mut Options::new(url, &[Place::User, Place::Password, Place::Path], advice)?;
    let credentials = credentials(url, options)?;
    let (server, tls, db) = if is_unix {
        let is_local = matches!(url.host_list().as_written(), "" | "localhost");
        if !is_local || path.len() < 2 || options.has("connect_to") {
            return Err(bad_setting(
                "a socket's URL holds its whole path and no other place, as in `unix:///run/redis.sock`",
            ));
        }
        (Server::Unix(url.path().text()?.into()), None, "")
    } else if scheme.ends_with("+sentinel") {
        let (name, db) =
            (path.trim_matches('/').split_once('/')).unwrap_or((path.trim_matches('/'), ""));
        let tls = scheme
            .starts_with("rediss")
            .then(|| secured("", options))
            .transpose()?;
        (Server::Watched(sentinels(url, name, options)?), tls, db)
    } else {
        let (host, port) = site::only_host(url)?;
        let host = if host.is_empty() { "127.0.0.1" } else { &host };
        let named = Endpoint::new(host, port.or(Some(6379)), options)?;
        let secure = matches!(scheme, "rediss" | "valkeys");
        let tls = secure.then(|| secured(&named.host, options)).transpose()?;
        let tunnel = (named.tunnel).map(|to| Endpoint::direct(to.ip().to_string(), to.port()));
        let server = Server::Tcp(tunnel.unwrap_or(named), Tuning::default());
        (server, tls, path.trim_matches('/'))
    };
    options.refuse(
        &["sentinel_user", "sentinel_password"],
        "a `redis+sentinel://` URL",
    )?;
    let db = agreed(options, "db", db)?;
    let params = Params {
        server,
        tls,
        credentials,
        database: if db.is_empty() { 0 } else { database(&db)? },
        resp3: match word(options, "protocol")?.as_deref() {
            None | Some("2" | "resp2") => false,
            Some("3" | "resp3") => true,
            Some(_) => return Err(bad_setting("`protocol` in the URL must be 2 or 3")),
        },
        client_name: options.text("client_name")?,
        cluster: options.flag("cluster")?,
    };
    match options.unused() {
        Some(name) => Err(bad_setting(format!(
            "`{name}` is for TLS, which this URL does not use; begin it with `rediss://`"
        ))),
        None => Ok(params),
    }
}

fn sentinels(url: &Url, name: &str, options: &mut Options) -> Result<Sentinels> {
    options.refuse(&["connect_to", "cluster"], "a URL without sentinels")?;
    let hosts = url.hosts()?;
    if name.is_empty() || hosts.iter().any(|(host, _)| host.is_empty()) {
        return Err(bad_setting(
            "the URL must name the sentinels and their primary, as in `redis+sentinel://a,b:26379/NAME`",
        ));
    }
    let endpoint = |(host, port): (String, Option<u16>)| {
        Ok(Endpoint::direct(
            site::canonical_host(&host)?,
            port.unwrap_or(26379),
        ))
    };
    let mut text = |name| options.text(name).map(Option::unwrap_or_default);
    Ok(Sentinels {
        endpoints: hosts.into_iter().map(endpoint).collect::<Result<_>>()?,
        name: percent_encoding::percent_decode_str(name)
            .decode_utf8_lossy()
            .into_owned(),
        login: Login::new(&text("sentinel_user")?, &text("sentinel_password")?),
    })
}

/// To Redis's clients `+` is a space, and an empty value or a repeated pair says nothing.
fn in_our_words(url: &Url) -> Result<Url> {
    let mut pairs = BTreeSet::new();
    for pair in url.query() {
        let alias = ALIASES.iter().find(|(alias, _)| pair.is(alias));
        let name = (alias.map(|(_, name)| *name)).or(pair.parameter().map(|one| one.name));
        pairs.insert(match (name, pair.value().as_written()) {
            (None, _) => pair.as_written().to_owned(),
            (Some("insecure"), _) if !pair.has_value() => "insecure=true".to_owned(),
            (Some(_), "") => continue,
            (Some(name), value) => format!("{name}={}", value.replace('+', "%20")),
        });
    }
    match url.fragment() {
        None | Some("") => {}
        Some("insecure") => _ = pairs.insert("insecure=true".to_owned()),
        _ => return Err(bad_setting("only `insecure` may follow a `#` in the URL")),
    }
    Ok(url.with_query(pairs))
}

/// The value of an option that a `part` of the URL may give too. Empty if neither does.
fn agreed(options: &mut Options, name: &str, part: &str) -> Result<String> {
    match options.text(name)? {
        Some(value) if !part.is_empty() && value != part => Err(bad_setting(format!(
            "the URL gives two different values for `{name}`"
        ))),
        value => Ok(value.unwrap_or_else(|| part.to_owned())),
    }
}

fn word(options: &mut Options, name: &str) -> Result<Option<String>> {
    Ok(options.text(name)?.map(|word| word.to_ascii_lowercase()))
}

fn credentials(url: &Url, options: &mut Options) -> Result<Credentials> {
    let (mut user, mut password) = (url.user().text()?, url.password().text()?);
    if url.login().1.is_none() && !user.is_empty() && !options.has("password") {
        password = std::mem::take(&mut user);
        if !options.has("user") {
            return Ok(Credentials::lone(&password));
        }
    }
    let user = agreed(options, "user", &user)?;
    Ok(Credentials::new(
        &user,
        &agreed(options, "password", &password)?,
    ))
}

pub(super) fn database(text: &str) -> Result<u32> {
    text.parse().map_err(|_| {
        bad_setting(match text.contains('/') {
            true => "the URL's path must be a database number; a socket is `unix:///path`",
            false => "the database must be a number from 0 up, as in `redis://host/2`",
        })
    })
}

fn secured(server: &str, options: &mut Options) -> Result<(Tls, String)> {
    let unverified = match word(options, "ssl_cert_reqs")?.as_deref() {
        None => None,
        Some("none" | "cert_none") => Some(true),
        Some("required" | "cert_required" | "optional" | "cert_optional") => Some(false),
        Some(_) => return Err(bad_setting("`ssl_cert_reqs` must be `required` or `none`")),
    };
    let insecure = options.flag("insecure")?;
    let verify = match (insecure, unverified, options.flag("ssl_check_hostname")?) {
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
    let tls = Tls {
        verify,
        ca_file: options.text("cacert")?.map(Into::into),
        identity: dial::identity(options, "cert", "key")?,
    };
    let name = options.text("sni")?;
    Ok(match name.as_deref().unwrap_or(server) {
        "" => (tls, String::new()),
        name => (tls, site::canonical_host(name)?),
    })
}

#[cfg(test)]
pub(super) mod tests;
