//! A server of each resource type, side by side.

use std::fs;
use std::path::PathBuf;

use crate::Authority;
use crate::amqp::AmqpServer;
use crate::ftp::FtpServer;
use crate::mysql::MySqlServer;
use crate::nginx::Nginx;
use crate::postgres::PostgresServer;
use crate::process::Folder;
use crate::redis::RedisServer;
use crate::sftp::SftpServer;
use crate::smtp::SmtpServer;

/// Each server that has TLS has a certificate for `localhost` alone.
pub struct Gallery {
    authority: Authority,
    folder: Folder,
    amqp: &'static AmqpServer,
    ftp: FtpServer,
    mysql: MySqlServer,
    nginx: Nginx,
    postgres: PostgresServer,
    redis: RedisServer,
    sftp: SftpServer,
    smtp: SmtpServer,
}

impl Gallery {
    /// Blocks until all are ready.
    pub fn start() -> Self {
        let (authority, folder) = (Authority::new(), Folder::new());
        let identity = authority.server(&["localhost"]);
        fs::create_dir(folder.path().join("root")).expect("a folder for files");
        Self {
            amqp: AmqpServer::shared(),
            ftp: FtpServer::with_tls(&identity, &[]),
            mysql: MySqlServer::start_with_tls(&authority, &identity),
            nginx: Nginx::builder().tls(&authority, &identity).start(),
            postgres: PostgresServer::builder().tls(&authority, &identity).start(),
            redis: RedisServer::builder().tls(&authority, &identity).start(),
            sftp: SftpServer::start(),
            smtp: SmtpServer::with_tls(&identity, &[]),
            authority,
            folder,
        }
    }

    /// Each type with its URL, which encrypts and verifies wherever there is a server. `tcp` leads
    /// to Redis.
    pub fn urls(&self) -> [(&'static str, String); 11] {
        let (ca, here) = (
            self.authority.certificate().display(),
            self.folder.path().display(),
        );
        let by_name = |url: String| url.replace("127.0.0.1", "localhost");
        let (amqp, amqp_ca) = (self.amqp.tls_port(), self.amqp.ca_file());
        let (ftp, http, redis) = (
            self.ftp.port(),
            self.nginx.tls_port(),
            self.redis.tls_port(),
        );
        let (mysql, postgres) = (by_name(self.mysql.url()), by_name(self.postgres.url()));
        let smtp = self.smtp.port();
        [
            (
                "amqp",
                format!("amqps://localhost:{amqp}?cacertfile={}", amqp_ca.display()),
            ),
            ("file", format!("file:{here}/root")),
            (
                "ftp",
                format!("ftpes://app:right-word@localhost:{ftp}?cacert={ca}"),
            ),
            ("http", format!("https://localhost:{http}?cacert={ca}")),
            (
                "mysql",
                mysql.replace("ssl-mode=DISABLED", &format!("ssl-ca={ca}")),
            ),
            (
                "postgres",
                format!("{postgres}?sslmode=verify-full&sslrootcert={ca}"),
            ),
            ("redis", format!("rediss://localhost:{redis}?cacert={ca}")),
            ("sftp", self.sftp.url(self.sftp.port())),
            ("smtp", format!("smtp://localhost:{smtp}?cacert={ca}")),
            ("sqlite", format!("sqlite:{here}/test.db?mode=rwc")),
            (
                "tcp",
                format!("tls://localhost:{redis}?ping=PING&pong=+PONG&cacert={ca}"),
            ),
        ]
    }

    /// Each message that the mail server has accepted.
    pub fn mail(&self) -> Vec<String> {
        self.smtp.mail()
    }

    /// The folders of `file`, `ftp` and `sftp`, which begin empty.
    pub fn roots(&self) -> [PathBuf; 3] {
        [
            self.folder.path().join("root"),
            self.ftp.root().into(),
            self.sftp.root(),
        ]
    }
}
