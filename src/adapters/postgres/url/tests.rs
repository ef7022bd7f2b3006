use super::*;
use crate::adapters::{parameters::url, postgres::Postgres};

pub(crate) fn parse(text: &str, environment: bool) -> Result<Params> {
    super::parse(&url::<Postgres>(text)?, environment)
}

fn params(url: &str) -> Params {
    parse(url, false).expect(url)
}

#[test]
fn spelling_makes_no_difference() {
    let groups: [&[&str]; 5] = [
        &[
            "postgres://app:p%40ss@db/app",
            "postgresql://app:p%40ss@DB:5432",
            "postgres://%61pp:p%40%73s@db:/app?connect_timeout=0&",
            "host=other password = 'p@s\\s'\tuser=app host=db",
            "postgresql+psycopg://app:p%40ss@db?statement-cache-capacity=256",
            "jdbc:postgresql://db/app?user=app&password=p%40ss&ssl=false",
            "postgres://?host=db&password=p@ss&user=app&client_encoding=UTF8",
            "postgres://other:other@elsewhere:1/x?host=db&port=5432&user=app&password=p@ss&dbname=app",
        ],
        &[
            "postgres://a:7,[::1]:7",
            "postgres://?host=a,0:0::1&port=7",
            "host=a,::1 port=7",
        ],
        &[
            "postgres://%2Frun%2FPg/db",
            "postgres:///db?host=/run/Pg/",
            "host=/run/Pg dbname=db",
        ],
        &[
            "postgres://db?sslmode=verify-full",
            "postgres://db?sslrootcert=system",
            "jdbc:postgresql://db?ssl=true",
            "postgresql+asyncpg://db?ssl=verify-full",
        ],
        &[
            "postgres://db?sslmode=verify-ca&sslrootcert=ca.pem",
            "postgres://db?sslrootcert=ca.pem&ssl=true",
        ],
    ];
    for group in groups {
        for url in group {
            assert_eq!(params(url), params(group[0]), "{url}");
        }
    }
}

#[test]
fn any_real_difference_makes_other_params() {
    let urls = [
        "postgres://app:one@db/shop",
        "postgres://app:One@db/shop",
        "postgres://app:%FF@db/shop",
        "postgres://app:%FE@db/shop",
        "postgres://app@db/shop",
        "postgres://App:one@db/shop",
        "postgres://app:one@db/Shop",
        "postgres://app:one@db:5433/shop",
        "postgres://app:one@db,spare/shop",
        "postgres://app:one@spare,db/shop",
        "postgres://app:one@db/shop?sslmode=prefer",
        "postgres://app:one@db/shop?sslmode=require",
        "postgres://app:one@db/shop?require_auth=password",
        "postgres://app:one@db/shop?sslcert=a.pem",
        "postgres://app:one@db/shop?sslcert=b.pem",
        "postgres://app:one@db/shop?options=-c%20role%3Dx",
        "postgres://app:one@db/shop?pooler=transaction",
    ];
    let distinct: std::collections::HashSet<_> = urls.map(params).into();
    assert_eq!(distinct.len(), urls.len());
}

#[test]
fn a_wrong_url_is_refused_with_the_cause_and_no_value() {
    for (url, cause) in [
        ("postgres:app:marker@db", "begins with"),
        ("postgres://app:marker", "port must be"),
        ("host=db password=a marker=b", "%26"),
        ("postgres://db?schema=marker&pgbouncer=true", "ALTER ROLE"),
        ("postgres://db:65536", "port must be"),
        ("postgres://app:marker%@db", "%25"),
        ("postgres://[::1/marker", "IPv6"),
        ("postgres://db?password=a&marker", "%26"),
        ("postgres://db?password=a&marker=b", "%26"),
        ("postgres://db?sslmod=marker", "did you mean `sslmode`"),
        ("postgres://db?sslmode=marker", "verify-ca, verify-full"),
        ("postgres://db?sslpassword=marker", "not supported"),
        ("postgres://db?sslmode=verify-ca", "`sslrootcert`"),
        (
            "postgres://db?sslmode=require&sslrootcert=system",
            "verify-full",
        ),
        ("postgres://db?require_auth=marker", "scram-sha-256"),
        ("postgres://db?require_auth=md5,!none", "all without"),
        ("postgres://db?passfile=marker", "registered resource"),
        ("postgres://a,b?connect_to=127.0.0.1:1", "for 2 hosts"),
        ("postgres://db?sslkey=marker", "`sslcert`"),
        ("postgres://db?sslnegotiation=direct", "sslmode=require"),
        ("postgres://db?connect_timeout=marker", "whole number"),
        ("postgres://db?user=marker%00", "zero byte"),
        ("postgres://app:marker%00@db", "zero byte"),
        ("postgres://a,b,c?port=1,2", "2 ports for 3 hosts"),
        ("postgres://a,b?hostaddr=::1", "`hostaddr`"),
    ] {
        let error = parse(url, false).expect_err(url).to_string();
        assert!(error.contains(cause), "{url}: {error}");
        assert!(!error.contains("marker"), "{url}: {error}");
    }
}

#[test]
fn debug_shows_no_password() {
    let shown = format!("{:?}", params("postgres://app:marker@db"));
    assert!(shown.contains("app") && !shown.contains("marker"));
}
