//! Pointing a URL at the relay, while TLS still asks for the server's own name.

use super::relay::LOOPBACK;
use crate::Broker;
use crate::adapter::{Place, Server, Url};

const TUNNEL: &str = "connect_to";
const UNIX_SOCKET: &str = "it is reached by a Unix socket; give a URL with a host and port";

/// `listen` takes a server's host and port, and gives the relay's port for it.
pub(super) fn divert(
    broker: &Broker,
    text: &str,
    mut listen: impl FnMut(&str, u16) -> Result<u16, String>,
) -> Result<String, String> {
    let url = Url::parse(text, &broker.url_syntaxes()).map_err(|error| error.to_string())?;
    let (scheme, parameters) = (url.scheme(), url.syntax().parameters);
    if !parameters.iter().any(|one| one.place == Place::Host) {
        return Err(format!("`{scheme}` has no TCP address"));
    }
    let servers = broker
        .servers(&url, true)
        .map_err(|error| error.to_string())?;
    if servers.is_empty() || !parameters.iter().any(|one| one.name == TUNNEL) {
        return Err(format!(
            "`{scheme}` takes no `{TUNNEL}`, so its data connections would go past it"
        ));
    }
    let tunnel = |server: &Server| match server {
        Server::Tcp(host, port) => Ok(format!("{LOOPBACK}:{}", listen(host, *port)?)),
        Server::Discovered => {
            Err("its servers name further ones, whose connections would go past it".to_owned())
        }
        _ => Err(UNIX_SOCKET.to_owned()),
    };
    let tunnels: Vec<_> = servers.iter().map(tunnel).collect::<Result<_, _>>()?;
    let ours = format!("{TUNNEL}={}", tunnels.join(","));
    let others = url.query().filter(|pair| !pair.is(TUNNEL));
    let others = others.map(|pair| pair.as_written());
    Ok(url.with_query(others.chain([&*ours])).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The new URL and the servers. Nothing listens or connects.
    fn diverted(url: &str) -> Result<(String, String), String> {
        let mut servers = Vec::new();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let builder = crate::config::Config::default().base_builder();
        let broker = runtime.block_on(builder.start()).unwrap();
        let url = divert(&broker, url, |host, port| {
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
            ("host=a,b port=7", "a 7, b 7"),
            ("jdbc:mysql://db/x?user=app", "db 3306"),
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
                "rediss://u:p@db/2?cacert=a&connect_to=127.0.0.1:1",
            ),
            (
                "rediss://db?SNI=other#insecure",
                "rediss://db?SNI=other&connect_to=127.0.0.1:1#insecure",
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
