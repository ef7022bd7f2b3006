//! URLs as MySQL Shell and the connectors write them, which may have a user and no host. No error
//! quotes any part of one.

use super::params::{Encryption, Endpoint, PARAMETERS, Params, SSL_MODES};
use crate::Result;
use crate::adapter::{Place, Url, UrlPair, UrlPart};
use crate::adapters::site::{self, Options};
use crate::adapters::tls::{Tls, Verify};
use crate::adapters::{bad_setting, dial};

pub(super) fn parse(url: &Url, statement_cache: Option<&str>) -> Result<Params> {
    if !url.has_authority() {
        return Err(bad_setting("the URL must begin `mysql://` or `mariadb://`"));
    }
    if url.fragment().is_some() {
        return Err(bad_setting("a `#` in the URL must be written as %23"));
    }
    let is_encoded =
        |pair: UrlPair<'_>| pair.value().bytes() != pair.value().as_written().as_bytes();
    if url.is_jdbc() && url.scheme() == "mariadb" && url.query().any(is_encoded) {
        return Err(bad_setting(
            "a `%` or `+` in a `jdbc:mariadb:` URL is ambiguous, since MariaDB's driver does not \
             decode them; begin it with `mariadb:`, and write `%` as %25",
        ));
    }
    let mut options = Options::new(url, &[Place::User, Place::Password], "")?;
    let mut either = |name, part| Ok::<_, crate::Error>(options.text(name)?.or(decode(part)?));
    let (user, password) = (
        either("user", url.user())?,
        either("password", url.password())?,
    );
    let endpoint = match options.text("socket")?.or(options.text("unix_socket")?) {
        Some(path) => Endpoint::Socket(path),
        None => endpoint(url, &mut options)?,
    };
    options.refuse(&[site::CONNECT_TO.name], "a URL without a socket")?;
    let (mut encryption, tls) = security(url, &mut options)?;
    let cleartext_plugin = options.flag("enable-cleartext-plugin")?.unwrap_or(false);
    if matches!(endpoint, Endpoint::Socket(_)) {
        encryption = Encryption::Never;
    } else if cleartext_plugin && encryption != Encryption::Always {
        return Err(bad_setting(
            "`enable-cleartext-plugin` needs an `ssl-mode` of REQUIRED or stricter, or a socket",
        ));
    }
    if (options.text("charset")?).is_some_and(|name| !name.to_lowercase().starts_with("utf8")) {
        return Err(bad_setting(
            "`charset` can only be utf8mb4; the server converts to and from each column's own",
        ));
    }
    // These are taken where they ask for no more than happens anyway.
    options.choice("characterEncoding", &[("UTF-8", ()), ("utf8mb4", ())])?;
    options.choice("serverTimezone", &[("UTC", ())])?;
    options.choice("useUnicode", &[("true", ()), ("yes", ())])?;
    options.choice("allowPublicKeyRetrieval", &[("true", ())])?;
    let in_url = options.number("statement-cache-capacity", 0..=usize::MAX)?;
    let in_url = in_url.unwrap_or(64).max(1);
    let statement_cache = statement_cache.map_or(Some(in_url), |size| size.parse().ok());
    Ok(Params {
        endpoint,
        user: user.ok_or_else(|| bad_setting("the URL needs a user, as in `mysql://app@db`"))?,
        password,
        database: decode(url.path().without_slash())?,
        encryption,
        tls,
        server_name: options.text("ssl-server-name")?,
        cleartext_plugin,
        hosts_sqlx: false,
        statement_cache: (statement_cache.filter(|size| *size > 0)).ok_or_else(|| {
            bad_setting("`statement_cache` is a whole number, at least 1")
                .with_settings(["statement_cache"])
        })?,
    })
}

fn endpoint(url: &Url, options: &mut Options) -> Result<Endpoint> {
    let (host, port) = site::only_host(url)?;
    let host = if host.is_empty() { "localhost" } else { &host };
    Ok(match host.starts_with('/') {
        true => Endpoint::Socket(host.into()),
        false => Endpoint::Tcp(site::Endpoint::new(host, port.or(Some(3306)), options)?),
    })
}

/// The `ssl-mode` that JDBC's older switches stand for. One that asks for TLS never gets plain text.
fn switched_mode(url: &Url, options: &mut Options) -> Result<Option<&'static str>> {
    let (ssl, used) = (options.flag("ssl")?, options.flag("useSSL")?);
    let required = options.flag("requireSSL")?.filter(|required| *required);
    let verifies = options.flag("verifyServerCertificate")?;
    // Only MySQL's own driver accepts any certificate unless it is told otherwise.
    let usually_verifies = ssl.is_some() || url.scheme() == "mariadb";
    Ok(match (used.or(ssl).or(required), verifies) {
        (Some(false), _) => Some("DISABLED"),
        (Some(true), _) if verifies.unwrap_or(usually_verifies) => Some("VERIFY_IDENTITY"),
        (Some(true), _) => Some("REQUIRED"),
        (None, Some(true)) => Some("VERIFY_IDENTITY"),
        (None, Some(false)) => Some("PREFERRED"),
        (None, None) => None,
    })
}

fn security(url: &Url, options: &mut Options) -> Result<(Encryption, Tls)> {
    let modes = Vec::from_iter(SSL_MODES.iter().map(|mode| (*mode, *mode)));
    let mode = (options.choice("ssl-mode", &modes)?).or(switched_mode(url, options)?);
    let mut names = PARAMETERS.iter().map(|one| one.name);
    let asks_for_tls = names.any(|name| name.starts_with("ssl-") && options.has(name));
    let ca_file = options.text("ssl-ca")?.map(Into::into);
    let if_asked = match ca_file.is_some() || options.has("ssl-server-name") {
        true => Verify::ChainAndName,
        false => Verify::None,
    };
    let (encryption, verify) = match mode {
        None if !asks_for_tls => (Encryption::IfOffered, Verify::ChainAndName),
        Some("DISABLED") => return Ok((Encryption::Never, Tls::default())),
        Some("PREFERRED") => (Encryption::IfOffered, if_asked),
        Some("REQUIRED") => (Encryption::Always, if_asked),
        // VERIFY_CA too: the driver's switch to pass over the name has no effect with rustls 0.23.
        _ => (Encryption::Always, Verify::ChainAndName),
    };
    let identity = dial::identity(options, "ssl-cert", "ssl-key")?;
    let tls = Tls {
        verify,
        ca_file,
        identity,
    };
    Ok((encryption, tls))
}

/// `None` for an empty part.
fn decode(part: UrlPart<'_>) -> Result<Option<String>> {
    Ok(Some(part.text()?).filter(|text| !text.is_empty()))
}
