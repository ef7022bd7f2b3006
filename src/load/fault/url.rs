//! Pointing a URL at the relay, while TLS still asks for the server's own name.
//!
//! The URLs here have passed their adapter's checks. No error quotes one.

use std::net::SocketAddr;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tollgate::Adapter;
use tollgate::ftp::Ftp;
use tollgate::postgres::{Params, Postgres};
use tollgate::redis::Redis;

use super::relay::LOOPBACK;

const UNIX_SOCKET: &str = "it is reached by a Unix socket; give a URL with a host and port";

/// `listen` takes a server's host and port, and gives the relay's port for it.
pub(super) fn divert(
    url: &str,
    listen: impl FnMut(&str, u16) -> Result<u16, String>,
) -> Result<String, String> {
    let (scheme, rest) = split(url.trim(), ':');
    let scheme = &*scheme.to_ascii_lowercase();
    match scheme {
        _ if scheme.ends_with("unix") => Err(UNIX_SOCKET.into()),
        _ if Postgres::SCHEMES.contains(&scheme) => postgres(url.trim(), listen),
        _ if Redis::SCHEMES.contains(&scheme) => redis(scheme, rest, listen),
        _ if Ftp::SCHEMES.contains(&scheme) => {
            Err("FTP's data connections would go past it".into())
        }
        _ => tunnel(scheme, rest, listen),
    }
}

/// For the types that take `connect_to`.
fn tunnel(
    scheme: &str,
    rest: &str,
    mut listen: impl FnMut(&str, u16) -> Result<u16, String>,
) -> Result<String, String> {
    let (place, query) = split(rest, '?');
    let bare = |word| decode(word).replace(['-', '_'], "").to_ascii_lowercase();
    let (tunnels, others): (Vec<_>, Vec<_>) =
        (query.split('&')).partition(|pair| bare(split(pair, '=').0) == "connectto");
    let has = |start| others.iter().any(|pair| bare(pair).starts_with(start));
    let usual = match scheme {
        "amqp" => 5672,
        "amqps" => 5671,
        "http" => 80,
        "https" => 443,
        "mariadb" | "mysql" => 3306,
        "sftp" => 22,
        "smtp" if has("tls=off") => 25,
        "smtp" => 587,
        "smtps" => 465,
        // Their URLs always have a port.
        "tcp" | "tls" => 0,
        _ => return Err(format!("`{scheme}` has no TCP address")),
    };
    let authority = split(place.strip_prefix("//").unwrap_or(place), '/').0;
    let (host, written_port) = host_and_port(authority.rsplit('@').next().unwrap_or(""));
    let first = tunnels.first().map(|pair| decode(split(pair, '=').1));
    let port = match (first.and_then(|text| text.parse::<SocketAddr>().ok()), host) {
        (Some(tunnel), _) => listen(&tunnel.ip().to_string(), tunnel.port())?,
        _ if has("socket=") || decode(host).starts_with('/') => return Err(UNIX_SOCKET.into()),
        (None, "") => listen("localhost", port(written_port, usual)?)?,
        (None, host) => listen(&ascii(host), port(written_port, usual)?)?,
    };
    let others = others.join("&");
    Ok(format!(
        "{scheme}:{place}?{others}&connect_to={LOOPBACK}:{port}"
    ))
}

/// The adapter goes on judging each server by its own name, port and address. A later parameter
/// outranks an earlier one, so the URL is only added to.
fn postgres(
    url: &str,
    mut listen: impl FnMut(&str, u16) -> Result<u16, String>,
) -> Result<String, String> {
    let mut tunnels = Vec::new();
    for server in Params::servers_of(url).map_err(|error| error.to_string())? {
        let (host, port) = server.ok_or(UNIX_SOCKET)?;
        tunnels.push(format!("{LOOPBACK}:{}", listen(&host, port)?));
    }
    let mark = if url.contains('?') { '&' } else { '?' };
    Ok(format!("{url}{mark}connect_to={}", tunnels.join(",")))
}

/// The host is replaced, and `sni` keeps its name.
fn redis(
    scheme: &str,
    rest: &str,
    mut listen: impl FnMut(&str, u16) -> Result<u16, String>,
) -> Result<String, String> {
    let (rest, fragment) = split(rest.strip_prefix("//").unwrap_or(rest), '#');
    let (place, query) = split(rest, '?');
    let (authority, path) = split(place, '/');
    let (credentials, address) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let (host, written_port) = host_and_port(address);
    let host = match host {
        "" => LOOPBACK.to_string(),
        host => ascii(host),
    };
    let port = listen(&host, port(written_port, 6379)?)?;
    let mut pairs = query.split('&').map(|pair| split(pair, '='));
    let has_name = pairs.any(|(key, value)| key.eq_ignore_ascii_case("sni") && !value.is_empty());
    let name = match matches!(scheme, "rediss" | "valkeys") && !has_name {
        true => format!("&sni={}", encode(&host)),
        false => String::new(),
    };
    Ok(format!(
        "{scheme}://{credentials}{LOOPBACK}:{port}/{path}?{query}{name}#{fragment}"
    ))
}

fn ascii(host: &str) -> String {
    url::Host::parse(host).map_or_else(|_| host.to_owned(), |host| host.to_string())
}

fn host_and_port(text: &str) -> (&str, &str) {
    match text.strip_prefix('[').map(|rest| split(rest, ']')) {
        Some((host, port)) => (host, port.trim_start_matches(':')),
        None => split(text, ':'),
    }
}

fn port(text: &str, usual: u16) -> Result<u16, &'static str> {
    match text {
        "" => Ok(usual),
        _ => text.parse().map_err(|_| "its port is not a number"),
    }
}

fn split(text: &str, at: char) -> (&str, &str) {
    text.split_once(at).unwrap_or((text, ""))
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The new URL and the servers. Nothing listens or connects.
    fn diverted(url: &str) -> Result<(String, String), String> {
        let mut servers = Vec::new();
        let url = divert(url, |host, port| {
            servers.push(format!("{host} {port}"));
            Ok(servers.len() as u16)
        });
        Ok((url?, servers.join(", ")))
    }

    #[test]
    fn the_relay_leads_where_the_adapter_would_have_gone() {
        for (url, servers) in [
            ("postgres://u:p%40@db/x", "db 5432"),
            (
                " PostgreSQL://me@corp:p@a:1,[::1]:2,c?user=a@b\n",
                "a 1, ::1 2, c 5432",
            ),
            ("postgres://a:1/x?host=b,c&port=7", "b 7, c 7"),
            ("postgres:///x?host=a&host=b%2Cc&port=1,2", "b 1, c 2"),
            ("postgres://a,b/x?hostaddr=,::1", "a 5432, ::1 5432"),
            ("postgres://%2Ftmp/x?hostaddr=127.0.0.2", "127.0.0.2 5432"),
            ("redis://", "127.0.0.1 6379"),
            ("valkey://:p@:7/2", "127.0.0.1 7"),
            ("redis://p@[::1]?db=1", "::1 6379"),
            ("rediss://Cache:7#insecure", "cache 7"),
            ("amqps://", "localhost 5671"),
            ("https://u:p@[::1]/a?ping=/b", "::1 443"),
            ("mysql://app@DB:7/x", "db 7"),
            ("smtp://mail?TLS=Off", "mail 25"),
            ("smtp://mail", "mail 587"),
            ("sftp://me@a:1/in?connect_to=127.0.0.2:2", "127.0.0.2 2"),
        ] {
            assert_eq!(diverted(url).unwrap().1, servers, "{url}");
        }
    }

    #[test]
    fn the_name_for_tls_and_all_else_in_the_url_are_kept() {
        for (url, expected) in [
            (
                "postgres://u:p@db/x?sslmode=verify-full",
                "postgres://u:p@db/x?sslmode=verify-full&connect_to=127.0.0.1:1",
            ),
            (
                "postgres://?hostaddr=::1",
                "postgres://?hostaddr=::1&connect_to=127.0.0.1:1",
            ),
            (
                "rediss://u:p@db/2?cacert=a",
                "rediss://u:p@127.0.0.1:1/2?cacert=a&sni=db#",
            ),
            (
                "rediss://db?SNI=other#insecure",
                "rediss://127.0.0.1:1/?SNI=other#insecure",
            ),
            (
                "https://a/b?connect-to=[::1]:7&ping=/c",
                "https://a/b?ping=/c&connect_to=127.0.0.1:1",
            ),
        ] {
            assert_eq!(diverted(url).unwrap().0, expected);
        }
    }

    #[test]
    fn a_url_without_a_tcp_address_is_refused() {
        for url in [
            "postgres:///x",
            "postgres://%2Ftmp/x",
            "postgres://a/x?host=b,/tmp",
            "redis+unix:///run/redis.sock",
            "mysql://app@/x?socket=/run/mysqld.sock",
            "mysql://app@%2Frun%2Fmysqld.sock/x",
        ] {
            assert_eq!(diverted(url).unwrap_err(), UNIX_SOCKET, "{url}");
        }
    }
}
