//! The one list of the built-in types.

use crate::Adapter;

/// Collects adapters, which are of different Rust types.
pub(crate) trait Visitor {
    fn with<A: Adapter>(self, make: impl Fn() -> A + Send + Sync + 'static) -> Self;
}

macro_rules! built_in {
    ($($feature:literal $schemes:tt => $adapter:ty,)*) => {
        /// Each type's cargo feature, which is its name, and its other schemes. It is for the message
        /// about a type that was left out of the build, whose adapter cannot be asked.
        pub(crate) const FEATURES: &[(&str, &[&str])] = &[$(($feature, &$schemes),)*];

        /// Gives the visitor each adapter that is compiled in.
        pub(crate) fn visit<V: Visitor>(visitor: V) -> V {
            $(
                #[cfg(feature = $feature)]
                let visitor = visitor.with(<$adapter>::default);
            )*
            visitor
        }
    };
}

built_in! {
    "amqp" ["amqps"] => super::amqp::Amqp,
    "file" [] => super::file::File,
    "ftp" ["ftps", "ftpes"] => super::ftp::Ftp,
    "http" ["https"] => super::http::Http,
    "mysql" ["mariadb"] => super::mysql::MySql,
    "postgres" ["postgresql"] => super::postgres::Postgres,
    "redis" ["rediss", "redis+unix", "unix", "valkey", "valkeys", "valkey+unix"] => super::redis::Redis,
    "sftp" [] => super::sftp::Sftp,
    "smtp" ["smtps"] => super::smtp::Smtp,
    "sqlite" [] => super::sqlite::Sqlite,
    "tcp" ["tls"] => super::tcp::Tcp,
}
