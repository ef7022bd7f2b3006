//! What a user who is no admin may put in a definition. Whatever is not known to be harmless is
//! refused, so a URL must be plainer than its adapter would take it.

use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;

use super::app::App;
use super::problem::{Answer, Problem};
use crate::adapter::{Description, Parameter, ParameterKind, Place};
use crate::registry::Definition;
use crate::registry::address::Address;
use crate::registry::core::Actor;
use crate::registry::entry::Entry;

/// These read the server's files or environment, or take from what all users share.
const ADMINS_KEYS: &[&str] = &[
    "url_env",
    "password_env",
    "password_file",
    "budget",
    "metrics_label",
];

/// These send a connect somewhere else than to the URL's host.
const DETOURS: &[&str] = &["connect_to", "hostaddr"];

const LARGEST_POOL: u64 = 100;

/// A name, `*.` and a name, an address or a network, each with an optional port.
#[derive(Clone, Debug)]
pub struct AllowedHost {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug)]
enum Hosts {
    Name(String),
    /// With its leading dot.
    Under(String),
    Network(IpNet),
}

/// A host in lower case and without brackets, and its port. `None` if either is not plain.
fn host_and_port(text: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match text
        .rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'))
    {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => {
            (host, Some(port.parse().ok()?))
        }
        Some(_) => return None,
        None => (text, None),
    };
    match host.strip_prefix('[') {
        Some(rest) => Some((
            rest.strip_suffix(']')?
                .parse::<Ipv6Addr>()
                .ok()?
                .to_string(),
            port,
        )),
        None => is_plain(host).then(|| (host.to_ascii_lowercase(), port)),
    }
}

fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && (name.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

impl FromStr for AllowedHost {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = |text: &str| {
            text.parse()
                .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
                .ok()
        };
        let with_port = || {
            let (first, port) = text
                .rsplit_once(':')
                .filter(|(first, _)| first.contains('/'))?;
            Some((network(first)?, Some(port.parse().ok()?)))
        };
        if let Some((network, port)) = network(text)
            .map(|network| (network, None))
            .or_else(with_port)
        {
            let hosts = Hosts::Network(network);
            return Ok(Self { hosts, port });
        }
        let wrong = "write db.internal, db.internal:5432, *.db.internal, 10.1.2.3 or 10.1.0.0/16";
        let (host, port) = host_and_port(text.strip_prefix("*.").unwrap_or(text)).ok_or(wrong)?;
        // A resolver reads `2.1` at the end of a name as a part of an address.
        let is_name = host
            .rsplit('.')
            .next()
            .is_some_and(|last| last.starts_with(char::is_alphabetic));
        let hosts = match (text.starts_with("*."), network(&host)) {
            (false, Some(network)) => Hosts::Network(network),
            (false, None) => Hosts::Name(host),
            (true, None) if is_name => Hosts::Under(format!(".{host}")),
            (true, _) => return Err(wrong),
        };
        Ok(Self { hosts, port })
    }
}

impl AllowedHost {
    fn allows(&self, host: &str, port: Option<u16>) -> bool {
        let matches = match &self.hosts {
            Hosts::Name(name) => host == name,
            Hosts::Under(suffix) => host.ends_with(suffix),
            Hosts::Network(network) => host
                .parse::<IpAddr>()
                .is_ok_and(|address| network.contains(&address)),
        };
        matches && (self.port.is_none() || self.port == port)
    }
}

fn is_local(kind: &Description) -> bool {
    !kind.parameters.iter().any(|one| one.place == Place::Host)
}

/// Refuses what `actor` may not set. `given` is a new definition, or a change to `old`.
pub(super) fn check(
    app: &App,
    actor: &Actor,
    given: &Definition,
    old: Option<&Entry>,
) -> Answer<()> {
    if actor.admin {
        return Ok(());
    }
    let refuse = |what: String| Err(Problem::forbidden(format!("{what} for admins")));
    if let Some(key) = ADMINS_KEYS.iter().find(|key| given.has(key)) {
        return refuse(format!("`{key}` is"));
    }
    if given
        .0
        .get("max")
        .and_then(|max| max.as_u64())
        .is_some_and(|max| max > LARGEST_POOL)
    {
        return refuse(format!("a `max` above {LARGEST_POOL} is"));
    }
    let compiled = old.and_then(|old| old.compiled.as_ref().ok());
    let is_harmless = |key: &String| key == "enabled" || key == "shared_with";
    if old.is_some()
        && compiled.is_none_or(|old| is_local(&old.validated.kind))
        && !given.0.keys().all(is_harmless)
    {
        return refuse("the settings of a resource on the server's own machine are".into());
    }
    let check = |url| check_url(&app.types, &app.options.allowed_hosts, url);
    given.urls().try_for_each(check)
}

fn check_url(types: &[Description], allowed: &[AllowedHost], url: &str) -> Answer<()> {
    let refuse = |detail: &str| Err(Problem::forbidden(detail));
    let address = Address::split(url, true);
    let scheme = address.scheme.to_ascii_lowercase();
    let Some(kind) = types.iter().find(|kind| kind.schemes.contains(&&*scheme)) else {
        return Err(Problem::bad(
            "the URL must begin with its type, as in `postgres://`; see /v1/types",
        ));
    };
    if is_local(kind) || scheme.ends_with("unix") {
        return refuse("a resource on the server's own machine is for admins");
    }
    // Two parsers could find different hosts in a URL that has any of these.
    let authority = url
        .split_once("//")
        .map_or("", |(_, rest)| rest.split(['/', '?']).next().unwrap_or(""));
    let is_odd = |c: char| c.is_whitespace() || c.is_control() || c == '\\' || c == '#';
    let is_plain = address.has_authority
        && !url.trim().contains(is_odd)
        && authority.matches('@').count() <= 1;
    if !is_plain {
        return refuse(
            "write the URL as TYPE://user@host/path, with spaces, `#`, `\\` and any further `@` escaped",
        );
    }
    for host in address.hosts.split(',') {
        let Some((host, port)) = host_and_port(host) else {
            return refuse("the URL must name each host, by a name or an address");
        };
        if !allowed.iter().any(|one| one.allows(&host, port)) {
            let hint = if port.is_none() {
                ", or only with its port written out"
            } else {
                ""
            };
            return refuse(&format!(
                "the host is not among those that users may reach{hint}; an admin allows one with --allow-host"
            ));
        }
    }
    let keys = Vec::from_iter(
        address
            .query
            .iter()
            .filter_map(|pair| pair.split('=').next()),
    );
    let is_harmless = |one: &&Parameter| {
        one.place == Place::Query
            && one.kind != ParameterKind::LocalPath
            && !DETOURS.contains(&one.name)
    };
    let harmless = Vec::from_iter(
        kind.parameters
            .iter()
            .filter(is_harmless)
            .map(|one| one.name),
    );
    if !keys.iter().all(|key| harmless.contains(key)) {
        return refuse(&format!(
            "a user's URL may have only these options: {}",
            harmless.join(", ")
        ));
    }
    // Without these, the adapter would turn to the server's own account.
    match kind.name {
        "sftp" if !keys.contains(&"fingerprint") => {
            refuse("a user's SFTP URL needs a `fingerprint`")
        }
        "postgres" if address.user.is_none_or(str::is_empty) => {
            refuse("a user's PostgreSQL URL needs a user")
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[tokio::test]
    async fn a_users_url_leads_only_to_an_allowed_host_and_to_no_file() {
        let types = Config::default()
            .base_builder()
            .start()
            .await
            .unwrap()
            .types();
        let rules = [
            "DB.internal",
            "*.eu.internal:5432",
            "10.1.0.0/16",
            "10.2.0.0/16:80",
            "[::1]:6379",
        ];
        let allowed = rules.map(|rule| rule.parse().unwrap());
        let passes = |url| check_url(&types, &allowed, url).is_ok();
        for url in [
            "postgres://app:s%40c@db.internal:1,a.eu.internal:5432/shop?sslmode=require",
            "redis://10.1.2.3",
            "http://10.2.0.1:80/a",
            "redis://[0::1]:6379",
            "sftp://ann@db.internal?fingerprint=SHA256:a",
        ] {
            assert!(passes(url), "{url}");
        }
        for url in [
            "sqlite::memory:",
            "file://db.internal/etc",
            "unix://db.internal/run/redis.sock",
            "redis+unix://db.internal/run/redis.sock",
            "postgres://app@/shop",
            "postgres://db.internal/shop",
            "postgres://app@db.internal,/shop",
            "postgres://app@db.internal,other/shop",
            "postgres://app@%2Ftmp/shop",
            "postgres://app@a.eu.internal/shop",
            "postgres://app@a.eu.internal:5433/shop",
            "postgres://app@aeu.internal:5432/shop",
            "postgres://app@db.internal/shop?host=other",
            "postgres://app@db.internal/shop?port=22",
            "postgres://app@db.internal/shop?hostaddr=127.0.0.1",
            "postgres://app@db.internal/shop?ssl%6Bey=/etc/key",
            "mysql://app@db.internal/shop?Socket=/run/m.sock",
            "rediss://db.internal?ssl_keyfile=/etc/key",
            "http://db.internal?connect_to=127.0.0.1:1",
            "http://other\\@db.internal/",
            "http://other#@db.internal/",
            "http://other?@db.internal/",
            "http://a@other@db.internal/",
            "http:db.internal",
            "http://db.internal.other",
            "http://010.1.0.1",
            "http://10.2.0.1:81",
            "http://10.2.0.1:+80",
            "http://[::ffff:10.1.0.1]",
            "sftp://ann@db.internal",
        ] {
            assert!(!passes(url), "{url}");
        }
    }

    #[test]
    fn a_rule_that_could_match_more_than_it_says_is_refused() {
        for rule in [
            "",
            "*",
            "*.",
            "*.0.1",
            "a b",
            "db:port",
            "http://db",
            "10.0.0.0/33",
        ] {
            assert!(rule.parse::<AllowedHost>().is_err(), "{rule}");
        }
    }
}
