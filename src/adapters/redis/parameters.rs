//! What a URL can say. The user, password and database can be keys of its query too.

use crate::adapter::ParameterKind::{Boolean, Choice, Integer, LocalPath, Text};
use crate::adapter::{Parameter, Place};

pub(super) const ALL: &[Parameter] = &[
    Parameter::new("user", Place::User, Text)
        .default("default")
        .about("The ACL user to log in as."),
    Parameter::new("password", Place::Password, Text)
        .secret()
        .about("The user's password."),
    Parameter::new("host", Place::Host, Text)
        .default("127.0.0.1")
        .about("The server's name or address."),
    Parameter::new("port", Place::Port, Integer)
        .default("6379")
        .about("The server's port."),
    Parameter::new("db", Place::Path, Integer)
        .default("0")
        .about("The database. In a `unix://` URL the path is the socket, and this is `?db=`."),
    Parameter::new("protocol", Place::Query, Choice(&["2", "3"]))
        .default("2")
        .about("The version of RESP to speak."),
    Parameter::new("client_name", Place::Query, Text)
        .about("The name that the server shows for each connection."),
    crate::adapters::site::CONNECT_TO,
    Parameter::new("cacert", Place::Query, LocalPath)
        .about("With TLS, the CA file to trust in place of the system's roots."),
    Parameter::new("cert", Place::Query, LocalPath).about("With TLS, the client's certificate."),
    Parameter::new("key", Place::Query, LocalPath)
        .about("The key of `cert`, if it is not in that file."),
    Parameter::new("sni", Place::Query, Text)
        .about("With TLS, the name to ask for and check in place of the host."),
    Parameter::new("insecure", Place::Query, Boolean)
        .default("false")
        .about("With TLS, whether to accept any certificate."),
    Parameter::new("ssl_cert_reqs", Place::Query, Choice(&["required", "none"]))
        .default("required")
        .about("redis-py's way to say `insecure`, with `none`."),
    Parameter::new("ssl_check_hostname", Place::Query, Boolean)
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
            parse(&format!("rediss://cache?{needed}&{name}={value}"))
        });
    }
}
