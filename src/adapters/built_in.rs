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
    "redis" ["rediss", "redis+sentinel", "rediss+sentinel", "redis+unix", "unix", "valkey", "valkeys", "valkey+unix"] => super::redis::Redis,
    "sftp" [] => super::sftp::Sftp,
    "smtp" ["smtps"] => super::smtp::Smtp,
    "sqlite" [] => super::sqlite::Sqlite,
    "tcp" ["tls"] => super::tcp::Tcp,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::adapter::Place;
    use crate::{Broker, BrokerBuilder, Resource};

    struct All(BrokerBuilder);

    impl Visitor for All {
        fn with<A: Adapter>(self, make: impl Fn() -> A) -> Self {
            Self(self.0.adapter(make()))
        }
    }

    #[tokio::test]
    async fn each_type_names_the_setting_that_it_refuses() {
        let broker = visit(All(Broker::builder())).0.start().await.unwrap();
        for kind in broker.types() {
            let url = match kind.name {
                "file" | "sqlite" => format!("{}:///data", kind.name),
                name => format!("{name}://app:secret@localhost:1"),
            };
            for setting in kind
                .parameters
                .iter()
                .filter(|one| one.place == Place::Setting)
            {
                let resource = Resource::new(&url).option(setting.name, "a\0\nb");
                let error = broker.add("one", resource).await.expect_err(setting.name);
                assert_eq!(error.settings(), [setting.name], "{url}: {error}");
            }
        }
    }
}
