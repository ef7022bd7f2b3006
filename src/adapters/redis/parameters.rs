//! What a URL can say. The user, password and database can be keys of its query too.

use crate::adapter::ParameterKind::{Boolean, Choice, Integer, LocalPath, Text};
use crate::adapter::{Parameter, Place, Role};
use crate::adapters::site::{self, option};

pub(super) const ALL: &[Parameter] = &[
    site::USER
        .default("default")
        .about("The ACL user to log in as."),
    site::PASSWORD.about("The user's password."),
    site::HOST.default("127.0.0.1"),
    site::PORT.default("6379"),
    Parameter::new("db", Place::Path, Integer)
        .default("0")
        .about("The database. In a `unix://` URL the path is the socket, and this is `?db=`."),
    option("protocol", Choice(&["2", "3"]))
        .default("2")
        .about("The version of RESP to speak."),
    option("client_name", Text).about("The name that the server shows for each connection."),
    site::CONNECT_TO,
    option("cluster", Boolean)
        .role(Role::Redirects)
        .about("Whether to follow a cluster's other nodes; left out, as the server says."),
    option("sentinel_user", Text).about("With `redis+sentinel://`, the user at the sentinels."),
    option("sentinel_password", Text)
        .secret()
        .about("With `redis+sentinel://`, the password at the sentinels."),
    option("cacert", LocalPath)
        .about("With TLS, the CA file to trust in place of the system's roots."),
    option("cert", LocalPath).about("With TLS, the client's certificate."),
    option("key", LocalPath).about("The key of `cert`, if it is not in that file."),
    option("sni", Text).about("With TLS, the name to ask for and check in place of the host."),
    option("insecure", Boolean)
        .default("false")
        .about("With TLS, whether to accept any certificate."),
    option("ssl_cert_reqs", Choice(&["required", "none"]))
        .default("required")
        .about("redis-py's way to say `insecure`, with `none`."),
    option("ssl_check_hostname", Boolean)
        .default("true")
        .about("With TLS, whether the certificate must name the host."),
];

#[cfg(test)]
mod tests {
    use crate::adapters::parameters::assert_parsed;
    use crate::adapters::redis::url::tests::parse;

    #[test]
    fn the_parameters_are_those_that_a_url_takes() {
        assert_parsed(super::ALL, include_str!("url.rs"), |name, value| {
            let needed = match name {
                "key" | "ssl_keyfile" => "cert=client.pem",
                _ => "",
            };
            let value = match (name, value) {
                ("connect_to", "127.0.0.1") => "127.0.0.1:1",
                _ => value,
            };
            let url = match name.starts_with("sentinel_") {
                true => "rediss+sentinel://cache/main",
                false => "rediss://cache",
            };
            parse(&format!("{url}?{needed}&{name}={value}"))
        });
    }
}
