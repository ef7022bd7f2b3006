//! What a user who is no admin may put in a definition. Whatever is not known to be harmless is
//! refused, so a URL must be plainer than its adapter would take it.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::caller::Caller;
use super::problem::{Answer, Problem};
use crate::Broker;
use crate::adapter::{Parameter, ParameterKind, Place, Role, Server, Url};
use crate::registry::Definition;
use crate::registry::entry::Entry;

/// These read the server's files or environment, or take from what all users share.
const ADMINS_KEYS: &[&str] = &[
    "replicas",
    "url_env",
    "password_env",
    "password_file",
    "budget",
    "metrics_label",
];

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

/// The host of a rule in lower case, and its port. `None` if either is not plain.
fn host_and_port(text: &str) -> Option<(String, Option<u16>)> {
    let url = Url::parse(&format!("rule://{text}"), &[]).ok()?;
    let [(host, port)] = <[_; 1]>::try_from(url.hosts().ok()?).ok()?;
    let is_whole = url.host_list().as_written() == text && !text.ends_with(':');
    (is_whole && is_plain(&host)).then(|| (host.to_ascii_lowercase(), port))
}

/// Whether it is an address, or a name in which a resolver finds no other.
fn is_plain(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (!name.is_empty() && name.bytes().all(is_allowed)) || name.parse::<IpAddr>().is_ok()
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

fn is_local(parameters: &[Parameter]) -> bool {
    !parameters.iter().any(|one| one.place == Place::Host)
}

/// Refuses what `caller` may not set. `given` is a new definition, or a change to `old`.
pub(super) fn check(caller: &Caller, given: &Definition, old: Option<&Entry>) -> Answer<()> {
    let Caller { app, who, .. } = caller;
    if who.admin {
        return Ok(());
    }
    let refuse = |what: String| Err(Problem::forbidden(format!("{what} for admins")));
    if let Some(key) = ADMINS_KEYS.iter().find(|key| given.has(key)) {
        return refuse(format!("`{key}` is"));
    }
    if given.0.get("max").and_then(|max| max.as_u64()) > Some(LARGEST_POOL) {
        return refuse(format!("a `max` above {LARGEST_POOL} is"));
    }
    let compiled = old.and_then(|old| old.compiled.as_ref().ok());
    let is_harmless = |key: &String| key == "enabled" || key == "shared_with";
    if old.is_some()
        && compiled.is_none_or(|old| is_local(old.validated.kind.parameters))
        && !given.0.keys().all(is_harmless)
    {
        return refuse("the settings of a resource on the server's own machine are".into());
    }
    let check = |url| check_url(app.registry.broker(), &app.options.allow_host, url);
    given.urls().try_for_each(check)
}

fn check_url(broker: &Broker, allowed: &[AllowedHost], text: &str) -> Answer<()> {
    let refuse = |detail: &str| Err(Problem::forbidden(detail));
    let own_machine = || refuse("a resource on the server's own machine is for admins");
    let url = Url::parse(text, &broker.url_syntaxes());
    let url = url.map_err(|error| Problem::bad(error.to_string()))?;
    if url.syntax().schemes.is_empty() {
        return Err(Problem::bad(
            "the URL must begin with its type, as in `TYPE://`; see /v1/types",
        ));
    }
    if is_local(url.syntax().parameters) || url.is_unix_socket() {
        return own_machine();
    }
    // An adapter with a parser of its own could find other hosts in a URL that has any of these.
    let is_odd = |c: char| c.is_whitespace() || c.is_control() || c == '\\' || c == '#';
    let has_second_at = url.user().as_written().contains('@');
    if !url.has_authority() || has_second_at || url.to_string().contains(is_odd) {
        return refuse(
            "write the URL as TYPE://user@host/path, with spaces, `#`, `\\` and any further `@` escaped",
        );
    }
    // A URL that its adapter refuses is judged as written, and so fails here or with that cause.
    let stated = broker.servers(&url, false).unwrap_or_default();
    let mut hosts = Vec::new();
    for server in &stated {
        match server {
            Server::Tcp(host, port) => hosts.push((host.clone(), Some(*port))),
            Server::Discovered => {
                return refuse("a URL whose servers name further ones is for admins");
            }
            _ => return own_machine(),
        }
    }
    if stated.is_empty() && !url.host_list().as_written().contains('%') {
        hosts = url.hosts().unwrap_or_default();
    }
    if hosts.is_empty() || !hosts.iter().all(|(host, _)| is_plain(host)) {
        return refuse("the URL must name each host, by a name or an address");
    }
    for (host, port) in hosts {
        let host = host.to_ascii_lowercase();
        if !allowed.iter().any(|one| one.allows(&host, port)) {
            let hint = port.map_or(", or only with its port written out", |_| "");
            return refuse(&format!(
                "the host is not among those that users may reach{hint}; an admin allows one with --allow-host"
            ));
        }
    }
    check_options(&url, !stated.is_empty())
}

/// Options may name a host only where the adapter has `stated` what comes of them.
fn check_options(url: &Url, stated: bool) -> Answer<()> {
    let refuse = |detail: String| Err(Problem::forbidden(detail));
    let parameters = url.syntax().parameters;
    let is_harmless = |one: &&Parameter| {
        let is_key = match one.place {
            Place::Query | Place::User | Place::Password => true,
            Place::Host | Place::Port | Place::Path => stated,
            _ => false,
        };
        is_key && one.kind != ParameterKind::LocalPath && one.role != Some(Role::Redirects)
    };
    let harmless = Vec::from_iter(parameters.iter().filter(is_harmless).map(|one| one.name));
    if !url.query().all(|pair| harmless.contains(&&*pair.key())) {
        let harmless = harmless.join(", ");
        return refuse(format!(
            "a user's URL may have only these options: {harmless}"
        ));
    }
    for Parameter {
        name, place, role, ..
    } in parameters
    {
        let pairs = url.query().filter(|pair| pair.is(name));
        let mut values = Vec::from_iter(pairs.map(|pair| pair.value()));
        if values.is_empty() && *place == Place::User {
            values.push(url.user());
        }
        let is_large = |text: String| text.parse().is_ok_and(|max: u64| max > LARGEST_POOL);
        match role {
            Some(Role::Max) if values.iter().flat_map(|one| one.text()).any(is_large) => {
                return refuse(format!("a `{name}` above {LARGEST_POOL} is for admins"));
            }
            Some(Role::RequiredOfUsers)
                if values.is_empty() || values.iter().any(|one| one.is_empty()) =>
            {
                return refuse(format!("a user's URL of this type needs a `{name}`"));
            }
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[tokio::test]
    async fn a_users_url_leads_only_to_an_allowed_host_and_to_no_file() {
        let broker = Config::default().base_builder().start().await.unwrap();
        let rules = [
            "DB.internal",
            "*.eu.internal:5432",
            "10.1.0.0/16",
            "10.2.0.0/16:80",
            "[::1]:6379",
        ];
        let allowed = rules.map(|rule| rule.parse().unwrap());
        let passes = |url| check_url(&broker, &allowed, url).is_ok();
        for url in [
            "postgres://app:s%40c@db.internal:1,a.eu.internal:5432/shop?sslmode=require",
            "postgres://app@a.eu.internal/shop",
            "postgres://app@other/shop?host=db.internal",
            "host=db.internal user=app password='a b'",
            "jdbc:mysql://db.internal/shop?user=app&password=a&useSSL=false",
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
            "mysql://app@a.eu.internal/shop",
            "host=db.internal,other user=app",
            "host='other .eu.internal' user=app",
            "user=app",
            "sqlite+pysqlite:///a.db",
            "jdbc:postgresql:///shop?user=app",
            "postgres://app@db.internal/shop?user=",
            "postgres://app@db.internal/shop?connection_limit=101",
            "mysql+pymysql://app@db.internal/shop?unix_socket=/run/m.sock",
            "postgres://app@a.eu.internal:5433/shop",
            "postgres://app@aeu.internal:5432/shop",
            "postgres://app@db.internal/shop?host=other",
            "postgres://app@a.eu.internal:5432/shop?port=22",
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
