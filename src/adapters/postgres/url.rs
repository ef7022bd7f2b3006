//! Reading a URL as libpq does. No error quotes a value, which may be a piece of a password.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::link::login::Methods;
use super::params::{Binding, DEFAULT_PORT, Params, Pooling, SslMode, Wanted};
use crate::adapter::{Url, UrlPart};
use crate::adapters::bad_setting;
use crate::adapters::sql::convert::did_you_mean;
use crate::{Error, Result};

/// Other drivers' names for parameters.
const ALIASES: &[(&str, &str)] = &[
    ("ApplicationName", "application_name"),
    ("connectTimeout", "connect_timeout"),
    ("ssl-mode", "sslmode"),
    ("statement-cache-capacity", "statement_cache"),
    ("statement_cache_size", "statement_cache"),
];

/// With `environment`, what the URL leaves out comes from the process, as in libpq.
pub(super) fn parse(url: &Url, environment: bool) -> Result<Params> {
    if !url.has_authority() {
        return Err(bad_setting("a PostgreSQL URL begins with `postgres://`"));
    }
    let (mut params, mut given) = (Params::new(), Vec::new());
    refuse_raw_percent(url.host_list())?;
    let (mut hosts, ports): (Vec<_>, Vec<_>) = url.hosts()?.into_iter().unzip();
    let port = |port: Option<u16>| port.map(|port| port.to_string()).unwrap_or_default();
    let ports = Vec::from_iter(ports.into_iter().map(port));
    if url.is_jdbc() && hosts == [""] {
        hosts = vec!["localhost".into()];
    }
    for (name, value) in [("host", hosts.join(",")), ("port", ports.join(","))] {
        params.set(name, &value)?;
        given.extend((!value.is_empty()).then(|| name.to_owned()));
    }
    for (name, value) in [
        ("user", url.user()),
        ("password", url.password()),
        ("dbname", url.path().without_slash()),
    ] {
        params.set_encoded(name, value)?;
        given.extend((!value.is_empty()).then(|| name.to_owned()));
    }

    // After a password, what looks like a name may be the rest of it, cut off by a raw `&`.
    let (mut showable, mut search_path) = (true, None);
    for pair in url.query() {
        if !pair.has_value() {
            return Err(bad_setting(
                "a parameter of the URL lacks its `=`; write `&` in a value as %26",
            ));
        }
        let (key, value) = (pair.key(), pair.value());
        let alias = ALIASES.iter().find(|(alias, _)| *alias == key);
        let name = alias.map_or(&*key, |(_, name)| name);
        match name {
            "connection_limit" | "pool_timeout" => {}
            "schema" => search_path = Some(format!("\"{}\"", value.text()?.replace('"', "\"\""))),
            "currentSchema" => search_path = Some(value.text()?),
            "ssl" if value.as_written() == "false" => continue,
            // To JDBC it means a verified server, unless `sslmode` says less.
            "ssl" if url.is_jdbc() && value.as_written().eq_ignore_ascii_case("true") => {
                params.sslmode.get_or_insert(SslMode::VerifyFull);
            }
            // asyncpg's name.
            "ssl" if url.has_driver() && value.as_written() != "true" => {
                params.set_encoded("sslmode", value)?;
            }
            _ if params.set_encoded(name, value)? => {}
            _ => return Err(unknown(name, showable)),
        }
        showable &= !name.contains("pass");
        given.push(if name == "ssl" { "sslmode" } else { name }.to_owned());
    }
    if environment {
        params.take_environment(&given)?;
    } else if params.passfile.is_some() {
        return Err(bad_setting(
            "a registered resource reads no `passfile`; give it a password of its own",
        ));
    }
    if let Some(path) = search_path {
        params.set_search_path(&path)?;
    }
    params.normalize()
}

fn refuse_raw_percent(part: UrlPart<'_>) -> Result<()> {
    let is_sound = part.as_written().split('%').skip(1).all(|after| {
        let digits = after.as_bytes().get(..2);
        digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    });
    (is_sound.then_some(())).ok_or_else(|| bad_setting("the URL holds a raw `%`; write it as %25"))
}

pub(super) fn unknown(name: &str, showable: bool) -> Error {
    if !showable {
        return bad_setting(
            "an unknown parameter follows the password; remove it, or write `&` in a password as %26",
        );
    }
    let known = super::parameters::ALL.iter().map(|one| one.name);
    let (name, hint) = (name.escape_debug(), did_you_mean(name, known));
    bad_setting(format!("unknown parameter `{name}`{hint}"))
}

impl Params {
    fn set_encoded(&mut self, name: &str, value: UrlPart<'_>) -> Result<bool> {
        refuse_raw_percent(value)?;
        // It need not be UTF-8. One with a zero byte goes on, to be refused as any such value is.
        if name == "password" && !value.bytes().contains(&0) {
            self.password = Some(value.bytes()).filter(|_| !value.is_empty());
            return Ok(true);
        }
        self.set(name, &value.text()?)
    }

    /// As a start-up option it is the session's default, which a reset restores.
    fn set_search_path(&mut self, path: &str) -> Result<()> {
        if self.pooler == Some(Pooling::Transaction) {
            return match path.trim_matches('"') {
                "public" => Ok(()),
                _ => Err(bad_setting(
                    "a pooler in transaction mode keeps no schema for a client; leave it out, and \
                     use `ALTER ROLE ... SET search_path`",
                )),
            };
        }
        let options = self.options.get_or_insert_default();
        options.push_str(" -c search_path=");
        for c in path.chars() {
            options.extend((c == '\\' || c.is_whitespace()).then_some('\\'));
            options.push(c);
        }
        Ok(())
    }

    /// `false` if there is no parameter of this name.
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<bool> {
        if value.contains('\0') {
            return Err(bad_setting("a parameter holds a zero byte"));
        }
        let given = Given { name, value };
        let text = Some(value.to_owned()).filter(|_| !value.is_empty());
        let list = value.split(',').filter(|_| !value.is_empty());
        match name {
            "host" => self.hosts = list.map(canonical_host).collect(),
            "hostaddr" => self.addresses = list.map(address).collect::<Result<_>>()?,
            "port" => self.ports = list.map(port).collect::<Result<_>>()?,
            "connect_to" => self.tunnels = list.map(tunnel).collect::<Result<_>>()?,
            "user" => self.user = text,
            "password" => self.password = text.map(Into::into),
            "passfile" => self.passfile = text.map(Into::into),
            "require_auth" => self.methods = Methods::parse(value)?,
            "dbname" => self.dbname = text,
            "options" => self.options = text,
            "application_name" => self.application_name = text,
            "fallback_application_name" => {
                self.application_name = self.application_name.take().or(text);
            }
            "sslrootcert" => {
                self.system_roots = value == "system";
                self.sslrootcert = text.filter(|_| !self.system_roots).map(Into::into);
            }
            "sslcert" => self.sslcert = text.map(Into::into),
            "sslkey" => self.sslkey = text.map(Into::into),
            "sslcertmode" => self.withholds_certificate = given.switch("allow", "disable")?,
            "sslmode" => {
                self.sslmode = Some(given.one_of(&[
                    ("disable", SslMode::Disable),
                    ("allow", SslMode::Allow),
                    ("prefer", SslMode::Prefer),
                    ("require", SslMode::Require),
                    ("verify-ca", SslMode::VerifyCa),
                    ("verify-full", SslMode::VerifyFull),
                ])?);
            }
            "ssl" => {
                given.among(&["true"])?;
                self.sslmode = self.sslmode.max(Some(SslMode::Require));
            }
            "sslnegotiation" => self.direct_tls = given.switch("postgres", "direct")?,
            "sslsni" => self.sni = given.switch("0", "1")?,
            "channel_binding" => {
                self.channel_binding = given.one_of(&[
                    ("disable", Binding::Disable),
                    ("prefer", Binding::Prefer),
                    ("require", Binding::Require),
                ])?;
            }
            "connect_timeout" => self.connect_timeout = given.time(Duration::from_secs)?,
            "keepalives" => self.tcp.no_keepalives = given.positive()?.is_none(),
            "keepalives_idle" => self.tcp.idle = given.time(Duration::from_secs)?,
            "keepalives_interval" => self.tcp.interval = given.time(Duration::from_secs)?,
            "keepalives_count" | "keepalives_retries" => self.tcp.count = given.positive()?,
            "tcp_user_timeout" => self.tcp.user_timeout = given.time(Duration::from_millis)?,
            "target_session_attrs" => {
                self.wanted = given.one_of(&[
                    ("any", Wanted::Any),
                    ("read-write", Wanted::ReadWrite),
                    ("read-only", Wanted::ReadOnly),
                    ("primary", Wanted::Primary),
                    ("standby", Wanted::Standby),
                    ("prefer-standby", Wanted::PreferStandby),
                ])?;
            }
            "load_balance_hosts" => self.shuffle = given.switch("disable", "random")?,
            "pooler" => {
                self.pooler = given.one_of(&[
                    ("auto", None),
                    ("session", Some(Pooling::Session)),
                    ("transaction", Some(Pooling::Transaction)),
                ])?;
            }
            "pgbouncer" if given.switch("false", "true")? => {
                self.pooler = Some(Pooling::Transaction)
            }
            "pgbouncer" => {}
            "statement_cache" => self.statement_cache = given.positive()?.unwrap_or(0) as usize,
            // These are taken where they ask for no more than happens anyway.
            "client_encoding" => given.among(&["utf8", "utf-8", "auto"])?,
            "gssencmode" => given.among(&["disable", "prefer"])?,
            "sslcompression" => given.among(&["0", "1"])?,
            "ssl_min_protocol_version" => given.among(&["TLSv1", "TLSv1.1", "TLSv1.2"])?,
            "service"
            | "replication"
            | "requirepeer"
            | "requiressl"
            | "sslcrl"
            | "sslcrldir"
            | "sslpassword"
            | "ssl_max_protocol_version"
            | "krbsrvname"
            | "gsslib"
            | "gssdelegation" => {
                return Err(bad_setting(format!("libpq's `{name}` is not supported")));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Checks the whole, and writes out what is implied, so that spelling makes no difference.
    fn normalize(mut self) -> Result<Self> {
        let hosts = self.hosts()?.into_iter();
        let hosts = hosts.map(|host| (host.name.to_owned(), host.address, host.port));
        (self.hosts, self.addresses, self.ports) = hosts.collect();
        self.sslmode = match self.security()? {
            (Some(SslMode::Require), tls) if tls.ca_file.is_some() => Some(SslMode::VerifyCa),
            (mode, _) => mode,
        };
        // It only keeps the usual CA file from counting.
        self.system_roots &= self.usual != Default::default();
        self.dbname = self.dbname.or_else(|| self.user.clone());
        Ok(self)
    }
}

fn canonical_host(host: &str) -> String {
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_string(),
        Err(_) if host.starts_with('/') => format!("/{}", host.trim_matches('/')),
        Err(_) => host.to_ascii_lowercase(),
    }
}

fn address(text: &str) -> Result<Option<IpAddr>> {
    let address = (!text.is_empty()).then(|| text.parse()).transpose();
    address.map_err(|_| bad_setting("`hostaddr` must be an IP address"))
}

fn tunnel(text: &str) -> Result<SocketAddr> {
    (text.parse()).map_err(|_| bad_setting("`connect_to` must be an IP address with a port"))
}

fn port(text: &str) -> Result<u16> {
    match text.parse() {
        Ok(port @ 1..) => Ok(port),
        _ if text.is_empty() => Ok(DEFAULT_PORT),
        _ => Err(bad_setting("a port must be a number from 1 to 65535")),
    }
}

struct Given<'a> {
    name: &'a str,
    value: &'a str,
}

impl Given<'_> {
    fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let found = (choices.iter()).find(|(word, _)| word.eq_ignore_ascii_case(self.value));
        found.map(|(_, choice)| *choice).ok_or_else(|| {
            let words = Vec::from_iter(choices.iter().map(|(word, _)| *word)).join(", ");
            bad_setting(format!("`{}` must be one of: {words}", self.name))
        })
    }

    fn switch(&self, off: &str, on: &str) -> Result<bool> {
        self.one_of(&[(off, false), (on, true)])
    }

    fn among(&self, words: &[&str]) -> Result<()> {
        self.one_of(&words.iter().map(|word| (*word, ())).collect::<Vec<_>>())
    }

    /// Zero or less turns a parameter off.
    fn positive(&self) -> Result<Option<u32>> {
        let number = self.value.trim().parse::<i32>();
        let number =
            number.map_err(|_| bad_setting(format!("`{}` must be a whole number", self.name)))?;
        Ok((number > 0).then_some(number.unsigned_abs()))
    }

    fn time(&self, unit: fn(u64) -> Duration) -> Result<Option<Duration>> {
        Ok(self.positive()?.map(|number| unit(number.into())))
    }
}

#[cfg(test)]
pub(super) mod tests;
