//! URLs as MySQL Shell and the connectors write them, which may have a user and no host. No error
//! quotes any part of one.

use super::params::{Encryption, Endpoint, PARAMETERS, Params, SSL_MODES};
use crate::Result;
use crate::adapter::Place;
use crate::adapters::site::{self, Options};
use crate::adapters::tls::{Tls, Verify};
use crate::adapters::{bad_setting, dial};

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

    let elsewhere = [Place::Host, Place::Port, Place::Path];
    let parameters = (PARAMETERS.iter()).filter(|one| !elsewhere.contains(&one.place));
    let mut options = Options::new(query, parameters, "")?;
    let mut either = |name, part| Ok::<_, crate::Error>(options.text(name)?.or(decode(part)?));
    let (user, password) = (either("user", user)?, either("password", password)?);
    let endpoint = match options.text("socket")? {
        Some(path) => Endpoint::Socket(path),
        None => endpoint(address, &mut options)?,
    };
    options.refuse(&[site::CONNECT_TO.name], "a URL without a socket")?;
    let (mut encryption, tls) = security(&mut options)?;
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
    let statement_cache = statement_cache.map_or(Some(64), |size| size.parse().ok());
    Ok(Params {
        endpoint,
        user: user.ok_or_else(|| bad_setting("the URL needs a user, as in `mysql://app@db`"))?,
        password,
        database: decode(database)?,
        encryption,
        tls,
        server_name: options.text("ssl-server-name")?,
        cleartext_plugin,
        statement_cache: (statement_cache.filter(|size| *size > 0))
            .ok_or_else(|| bad_setting("`statement_cache` is a whole number, at least 1"))?,
    })
}

fn endpoint(address: &str, options: &mut Options) -> Result<Endpoint> {
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') && !address.contains(',') => {
            (host, port.parse().ok())
        }
        _ => (address, Some(3306)),
    };
    Ok(match decode(host)? {
        Some(path) if path.starts_with('/') => Endpoint::Socket(path),
        Some(_) => Endpoint::Tcp(site::Endpoint::new(host, port, options)?),
        None => Endpoint::Tcp(site::Endpoint::new("localhost", port, options)?),
    })
}

fn security(options: &mut Options) -> Result<(Encryption, Tls)> {
    let modes = Vec::from_iter(SSL_MODES.iter().map(|mode| (*mode, *mode)));
    let mode = options.choice("ssl-mode", &modes)?;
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
fn decode(part: &str) -> Result<Option<String>> {
    Ok(Some(site::decode(part)?).filter(|text| !text.is_empty()))
}
