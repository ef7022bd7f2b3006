//! What a URL and the settings can say. A part of the URL can be a key of its query too.

use crate::adapter::ParameterKind::{Boolean, Choice, Integer, LocalPath, Text};
use crate::adapter::{Parameter, ParameterKind, Place, Role};
use crate::adapters::prisma;

const fn query(name: &'static str, kind: ParameterKind) -> Parameter {
    Parameter::new(name, Place::Query, kind)
}

const SSL_MODES: &[&str] = &[
    "disable",
    "allow",
    "prefer",
    "require",
    "verify-ca",
    "verify-full",
];
const SESSIONS: &[&str] = &[
    "any",
    "read-write",
    "read-only",
    "primary",
    "standby",
    "prefer-standby",
];
const TLS_VERSIONS: &[&str] = &["TLSv1", "TLSv1.1", "TLSv1.2"];

pub(super) const ALL: &[Parameter] = &[
    Parameter::new("user", Place::User, Text).role(Role::RequiredOfUsers)
        .about("The role to log in as; without one, the name of the system's user."),
    Parameter::new("password", Place::Password, Text)
        .secret()
        .about("The role's password."),
    Parameter::new("host", Place::Host, Text).about(
        "Names, addresses or socket folders to try, with commas; without one, the local socket.",
    ),
    Parameter::new("port", Place::Port, Integer)
        .default("5432")
        .about("The server's port."),
    Parameter::new("dbname", Place::Path, Text)
        .about("The database; without one, that of the user's name."),
    query("hostaddr", Text).role(Role::Redirects).about("The IP address of each host, which spares looking it up."),
    query("connect_to", Text).role(Role::Redirects).about("The IP address and port of a tunnel to each host."),
    query("passfile", LocalPath).about("A file of passwords, in the form of `~/.pgpass`."),
    query("require_auth", Text)
        .about("The ways to log in that the server may ask for, such as `scram-sha-256`."),
    query("options", Text).about("Settings for the session, such as `-c search_path=shop`."),
    query("application_name", Text).about("The name that the server shows for each session."),
    query("fallback_application_name", Text).about("Stands in for a missing `application_name`."),
    query("sslmode", Choice(SSL_MODES))
        .about("Whether to use TLS, and how much to check; without one, `require` at a public address and else `prefer`."),
    query("sslrootcert", LocalPath)
        .about("The CA file to trust, or `system` for the system's roots."),
    query("sslcert", LocalPath).about("The client's certificate."),
    query("sslkey", LocalPath).about("The key of `sslcert`, if it is not in that file."),
    query("sslcertmode", Choice(&["allow", "disable"]))
        .default("allow")
        .about("Whether the client's certificate is sent."),
    query("ssl", Boolean).about("Asks for at least `sslmode=require`; in a JDBC URL, for `verify-full`."),
    query("sslnegotiation", Choice(&["postgres", "direct"]))
        .default("postgres")
        .about("Whether to ask the server for TLS first, or to begin with the handshake."),
    query("sslsni", Choice(&["0", "1"]))
        .default("1")
        .about("Whether the handshake names the host."),
    query("channel_binding", Choice(&["disable", "prefer", "require"]))
        .default("prefer")
        .about("Whether SCRAM proves that TLS ends at the server."),
    query("connect_timeout", Integer).about("Seconds that a connect to one host may take."),
    query("keepalives", Choice(&["0", "1"]))
        .default("1")
        .about("Whether TCP sends keepalives."),
    query("keepalives_idle", Integer).about("Seconds of silence before the first keepalive."),
    query("keepalives_interval", Integer).about("Seconds between keepalives."),
    query("keepalives_count", Integer).about("How many keepalives may go unanswered."),
    query("tcp_user_timeout", Integer).about("Milliseconds that sent data may go unacknowledged."),
    query("target_session_attrs", Choice(SESSIONS))
        .default("any")
        .about("Which kind of server to accept among the hosts."),
    query("load_balance_hosts", Choice(&["disable", "random"]))
        .default("disable")
        .about("Whether to try the hosts in order or at random."),
    query("client_encoding", Choice(&["utf8", "auto"])).about("Changes nothing: text is UTF-8."),
    query("gssencmode", Choice(&["disable", "prefer"]))
        .about("Changes nothing: GSSAPI is not used."),
    query("sslcompression", Choice(&["0", "1"])).about("Changes nothing: TLS is not compressed."),
    query("ssl_min_protocol_version", Choice(TLS_VERSIONS))
        .about("Changes nothing: TLS is 1.2 or later."),
    query("schema", Text).about("Prisma's way to make one schema the `search_path`."),
    query("currentSchema", Text).about("JDBC's way to set the `search_path`."),
    query("pgbouncer", Boolean).about("Prisma's way to say `pooler=transaction`."),
    query("statement-cache-capacity", Integer).about("sqlx's way to say `statement_cache`."),
    prisma::CONNECTION_LIMIT,
    prisma::POOL_TIMEOUT,
    Parameter::new(
        "pooler",
        Place::Setting,
        Choice(&["auto", "session", "transaction"]),
    )
    .default("auto")
    .about("The mode of a pooler such as PgBouncer; `auto` takes any proxy to share sessions."),
    Parameter::new("statement_cache", Place::Setting, Integer)
        .default("256")
        .about("How many prepared statements each connection keeps."),
];

#[cfg(test)]
mod tests {
    use crate::adapters::parameters::assert_parsed;
    use crate::adapters::postgres::url::tests::parse;

    #[test]
    fn the_parameters_are_those_that_a_url_takes() {
        assert_parsed(super::ALL, include_str!("url.rs"), |name, value| {
            let needed = match (name, value) {
                ("sslmode", "verify-ca") => "sslrootcert=ca.pem",
                ("sslnegotiation", "direct") => "sslmode=require",
                ("sslkey", _) => "sslcert=client.pem",
                _ => "",
            };
            let value = match (name, value) {
                ("connect_to", "127.0.0.1") => "127.0.0.1:1",
                ("require_auth", "127.0.0.1") => "md5",
                _ => value,
            };
            let url = format!("postgres://db?{needed}&{name}={value}");
            parse(&url, name == "passfile")
        });
    }
}
