use std::collections::HashSet;

use redis::IntoConnectionInfo;

use super::*;
use crate::adapters::{parameters::url, redis::Redis};

pub(crate) fn parse(text: &str) -> Result<Params> {
    super::parse(&url::<Redis>(text)?)
}

/// The URLs of one line mean the same, and no two lines do.
const SPELLINGS: &[&[&str]] = &[
    &[
        "redis://cache",
        "redis://CACHE:6379/0",
        "valkey://cache:/00/?protocol=RESP2",
        "redis://:@cache/?db=0&",
        "redis://default:@cache",
    ],
    &["redis://", "redis://:6379", "redis://127.0.0.1/"],
    &["redis://[::1]", "redis://[0:0::0001]:6379"],
    &["redis://cache:6380"],
    &[
        "redis://cache/2",
        "redis://cache?DB=2",
        "redis://cache/2?database=2",
        "redis://cache?db=2&Database=2&client_name=",
    ],
    &["redis://cache?protocol=3", "redis://cache/?protocol=resp3"],
    &["redis://cache?client_name=web"],
    &[
        "redis://:p+w@cache",
        "redis://p+w@cache",
        "redis://default:%70%2Bw@cache",
        "redis://cache?password=p%2bw",
    ],
    &["redis://:p%20w@cache", "redis://cache?pass=p+w"],
    &["redis://:P+W@cache"],
    &["redis://app:@cache", "redis://cache?user=app"],
    &[
        "redis://app:pw@cache",
        "redis://app@cache?password=pw",
        "redis://pw@cache?username=app",
        "redis://cache?pass=pw&user=app",
    ],
    &["redis://App:pw@cache"],
    &["redis://app:p:w@cache", "redis://app:p%3Aw@cache"],
    &["redis://app%3Ap:w@cache"],
    &[
        "rediss://cache",
        "valkeys://cache?sni=Cache&insecure=false",
        "rediss://cache?ssl_cert_reqs=required&ssl_check_hostname=True",
    ],
    &[
        "rediss://cache/#insecure",
        "rediss://cache?insecure",
        "rediss://cache?skip_verify=true",
        "rediss://cache?ssl_cert_reqs=CERT_NONE&ssl_check_hostname=false",
    ],
    &["rediss://cache?ssl_check_hostname=no"],
    &["rediss://cache?sni=other"],
    &[
        "rediss://cache?connect_to=[::1]:7",
        "rediss://[::1]:7?sni=cache",
    ],
    &[
        "rediss://cache?cacert=/ca.pem",
        "rediss://cache?ssl_ca_certs=%2Fca.pem",
    ],
    &[
        "rediss://cache?cert=a.pem",
        "rediss://cache?ssl_certfile=a.pem&ssl_keyfile=a.pem",
    ],
    &["rediss://cache?cert=a.pem&key=a.key"],
    &[
        "unix:///run/my%20redis.sock",
        "unix:/run/my redis.sock",
        "redis+unix://localhost/run//my%20redis.sock?db=0",
    ],
    &[
        "unix://app:pw@/run/r.sock?db=1",
        "redis+unix:///run/r.sock?db=1&user=app&pass=pw",
    ],
];

#[test]
fn params_are_equal_however_the_url_is_spelt_and_only_then() {
    let mut seen = HashSet::new();
    for urls in SPELLINGS {
        let params: HashSet<_> = urls.iter().map(|url| parse(url).expect(url)).collect();
        assert_eq!(params.len(), 1, "{urls:?}");
        assert!(params.into_iter().all(|one| seen.insert(one)), "{urls:?}");
    }
}

#[test]
fn the_drivers_configuration_equals_its_url() {
    for url in [
        "redis://Cache",
        "redis://app:p%40w@[::1]:7000/3?protocol=3",
        "unix:///run/r.sock?db=1&user=app&pass=pw",
    ] {
        let info = url.into_connection_info().unwrap();
        assert_eq!(Params::try_from(info).unwrap(), parse(url).unwrap());
    }
    for (insecure, url) in [(false, "rediss://cache"), (true, "rediss://cache#insecure")] {
        let address = redis::ConnectionAddr::TcpTls {
            host: "cache".to_owned(),
            port: 6379,
            insecure,
            tls_params: None,
        };
        let info = address.into_connection_info().unwrap();
        assert_eq!(Params::try_from(info).unwrap(), parse(url).unwrap());
    }
}

#[test]
fn a_bad_url_is_refused_with_its_cause_and_none_of_its_text() {
    for (url, cause) in [
        ("redis:marker", "must begin `redis://`"),
        ("redis://mar/ker@cache", "ambiguous"),
        ("redis://mar@ker@cache", "ambiguous"),
        ("redis://mar#ker@cache", "ambiguous"),
        ("redis://mar?ker@cache", "ambiguous"),
        ("redis://mar?k=er@cache", "unknown option"),
        ("redis://app:marker", "port"),
        ("redis://cache:0", "port"),
        ("redis://cache:65536", "port"),
        ("redis://::1", "brackets"),
        ("redis://[::1", "invalid IPv6 address"),
        ("redis://mar ker", "host is malformed"),
        ("redis://a:1,b:2", "one host"),
        ("redis://cache/marker", "database must be a number"),
        ("redis://cache/-1", "database must be a number"),
        ("redis:///run/r.sock", "unix:///path"),
        ("redis://cache/1?db=2", "two different values for `db`"),
        ("redis://:marker@cache?pass=x", "values for `password`"),
        ("redis://:marker%FF@cache", "not UTF-8"),
        ("redis://cache?password=a&marker", "password, db, "),
        ("redis://cache?pasword=marker", "did you mean `password`?"),
        ("redis://cache?socket_timeout=1", "settings of the resource"),
        ("redis://cache?protocol=4", "2 or 3"),
        ("redis://cache#marker", "only `insecure`"),
        ("redis://cache?cacert=ca.pem", "`cacert` is for TLS"),
        ("rediss://cache?insecure=marker", "true or false"),
        (
            "rediss://cache?insecure&ssl_cert_reqs=required",
            "on and off",
        ),
        ("rediss://cache?key=a.key", "no `cert`"),
        ("unix://run/r.sock", "whole path"),
        ("unix://", "whole path"),
    ] {
        let error = parse(url).expect_err(url).to_string();
        assert!(error.contains(cause), "{url}: {error}");
        assert!(!error.contains("mar") && !error.contains("ker"), "{error}");
    }
}

#[test]
fn params_show_no_credentials() {
    for url in ["redis://marker:marker@cache", "redis://marker@cache"] {
        let shown = format!("{:?}", parse(url).unwrap());
        assert!(shown.contains("cache") && !shown.contains("marker"));
    }
}
