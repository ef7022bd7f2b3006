//! The adapters' parsers, and the check of their URLs.

use std::collections::BTreeMap;

use super::{
    amqp, file, files, ftp, http, mysql, postgres, redis, sftp, smtp, sql, sqlite, tcp, tls,
};
use crate::Adapter;
use crate::fuzz::{Parser, assert_hides_password, first_line, parser};

pub(crate) const GROUPS: &[&[Parser]] = &[
    files::fuzz::PARSERS,
    ftp::fuzz::PARSERS,
    http::fuzz::PARSERS,
    mysql::fuzz::PARSERS,
    postgres::fuzz::PARSERS,
    redis::fuzz::PARSERS,
    sftp::fuzz::PARSERS,
    smtp::fuzz::PARSERS,
    sql::convert::fuzz::PARSERS,
    tcp::fuzz::PARSERS,
    tls::fuzz::PARSERS,
    URLS,
];

const URLS: &[Parser] = &[
    parser("amqp_url", url::<amqp::Amqp>, &[b"amqp://a:b@mq:5672/%2f?heartbeat=5&frame_max=8192\nbuffer_mib=8", b"amqps://[::1]?cacertfile=ca.pem&server_name_indication=mq"]),
    parser("file_url", url::<file::File>, &[b"file:///in/a%20b\nsync=false&overwrite=true", b"file:in\nafter=move&move_to=done"]),
    parser("ftp_url", url::<ftp::Ftp>, &[b"ftp://a:b@box:21/%2Fin\nafter=delete", b"ftpes://box/in?connect_to=127.0.0.1:21"]),
    parser("http_url", url::<http::Http>, &[b"https://api/v1/?auth=bearer&ping=/up&max_reply=9", b"http://a:b@[::1]:80?auth_header=x-key\nheaders=Accept: text/csv"]),
    parser("mysql_url", url::<mysql::MySql>, &[b"mysql://a:b@db:3306/shop?ssl-mode=REQUIRED&ssl-ca=ca.pem\nstatement_cache=8", b"mariadb:///shop?user=a&socket=/run/a.sock&charset=utf8mb4"]),
    parser("postgres_url", url::<postgres::Postgres>, &[b"postgres://a:b@db:1,[::1]:2/shop?sslmode=require&connect_timeout=3\npooler=transaction", b"host=db password='a\\' b' port = 7", b"jdbc:postgresql://db/a?currentSchema=a+b&connection_limit=2", b"postgresql://%2Frun?hostaddr=127.0.0.1&target_session_attrs=any&options=-c%20a"]),
    parser("redis_url", url::<redis::Redis>, &[b"rediss://a:b@cache:6379/2?protocol=3&sni=a&cert=a.pem#insecure", b"redis+unix:///run/a.sock?db=1&pass=b"]),
    parser("sftp_url", url::<sftp::Sftp>, &[b"sftp://a@box:22/~/in?key=~/id&passphrase=b&known_hosts=hosts", b"sftp://box/in?fingerprint=SHA256:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"]),
    parser("smtp_url", url::<smtp::Smtp>, &[b"smtps://a:b@mail:465/me?auth=login", b"smtp://mail\nfrom=A <a@example.com>&cc=b@example.com&subject=Hi&headers=X-A: b"]),
    parser("sqlite_url", url::<sqlite::Sqlite>, &[b"sqlite:../a%20b.db?mode=rwc&cache=shared\nconfined=true", b"sqlite://:memory:"]),
    parser("tcp_url", url::<tcp::Tcp>, &[b"tcp://box:7?delimiter=%00&ping=PING&pong=OK&greeting=1", b"tls://box:7?framing=length&width=2&byte_order=little&max_frame=99"]),
];

/// A URL, and on the next line its settings as `name=value&name=value`.
fn url<A: Adapter + Default>(input: &[u8]) {
    let (url, settings) = first_line(input);
    let settings = String::from_utf8_lossy(settings);
    let pairs = settings.split('&').filter_map(|pair| pair.split_once('='));
    let options: BTreeMap<String, String> = pairs
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    assert_hides_password(input, &url, |url| {
        tollgate_actors::internal::shown(&A::default(), url, &options)
    });
}
