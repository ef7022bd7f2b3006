//! The resource types that a settings file may name.

use super::entry::{nearest, quoted};
use crate::adapter::{Place, Url, UrlSyntax};
use crate::{Adapter, BrokerBuilder};

/// Each cargo feature that adds a type, with that type's schemes. It is for the message about a
/// type that was left out of the build, whose adapter cannot be asked.
const FEATURES: &[(&str, &[&str])] = &[
    ("postgres", &["postgres", "postgresql"]),
    (
        "redis",
        &[
            "redis",
            "rediss",
            "redis+unix",
            "unix",
            "valkey",
            "valkeys",
            "valkey+unix",
        ],
    ),
    ("sqlite", &["sqlite"]),
    ("mysql", &["mysql", "mariadb"]),
    ("amqp", &["amqp", "amqps"]),
    ("file", &["file"]),
    ("ftp", &["ftp", "ftps", "ftpes"]),
    ("sftp", &["sftp"]),
    ("smtp", &["smtp", "smtps"]),
    ("http", &["http", "https"]),
    ("tcp", &["tcp", "tls"]),
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Type {
    pub(super) name: &'static str,
    syntax: UrlSyntax,
}

impl Type {
    pub(super) const fn of<A: Adapter>() -> Self {
        Self {
            name: A::NAME,
            syntax: UrlSyntax::of::<A>(),
        }
    }

    /// The names of its own settings.
    pub(super) fn options(&self) -> Vec<&'static str> {
        let settings = (self.syntax.parameters.iter()).filter(|one| one.place == Place::Setting);
        settings.map(|one| one.name).collect()
    }
}

/// Lists the compiled-in adapters once, for both the file's checks and the builder.
macro_rules! built_in {
    ($($feature:literal => $adapter:ty,)*) => {
        const BUILT_IN: &[Type] = &[$(#[cfg(feature = $feature)] Type::of::<$adapter>(),)*];

        pub(super) fn with_adapters(builder: BrokerBuilder) -> BrokerBuilder {
            $(
                #[cfg(feature = $feature)]
                let builder = builder.adapter(<$adapter>::default());
            )*
            builder
        }
    };
}

built_in! {
    "amqp" => crate::amqp::Amqp,
    "file" => crate::file::File,
    "ftp" => crate::ftp::Ftp,
    "http" => crate::http::Http,
    "mysql" => crate::mysql::MySql,
    "postgres" => crate::postgres::Postgres,
    "redis" => crate::redis::Redis,
    "sftp" => crate::sftp::Sftp,
    "smtp" => crate::smtp::Smtp,
    "sqlite" => crate::sqlite::Sqlite,
    "tcp" => crate::tcp::Tcp,
}

/// A later type outranks an earlier one, as in the broker.
#[derive(Clone, Debug)]
pub(super) struct Types(Vec<Type>);

impl Default for Types {
    fn default() -> Self {
        Self(BUILT_IN.to_vec())
    }
}

impl Types {
    pub(super) fn add(&mut self, added: Type) {
        self.0.retain(|earlier| earlier.name != added.name);
        self.0.push(added);
    }

    /// The options of every type, for a table that is not tied to one.
    pub(super) fn options(&self) -> Vec<&'static str> {
        self.0.iter().flat_map(Type::options).collect()
    }

    pub(super) fn named(&self, name: &str) -> Result<Type, String> {
        let found = self.0.iter().find(|one| one.name == name);
        let names = self.0.iter().map(|one| one.name);
        found.copied().ok_or_else(|| missing(name, names.collect()))
    }

    pub(super) fn of_url(&self, url: &str) -> Result<Type, String> {
        let syntaxes = Vec::from_iter(self.0.iter().map(|one| one.syntax));
        let Some(scheme) = Url::scheme_of(url, &syntaxes) else {
            return Err("the URL must begin with its type, as in `sqlite:data.db`".to_owned());
        };
        let found = (self.0.iter()).rfind(|one| one.syntax.schemes.contains(&scheme.as_str()));
        let schemes = self.0.iter().flat_map(|one| one.syntax.schemes).copied();
        (found.copied()).ok_or_else(|| missing(&scheme, schemes.collect()))
    }
}

fn missing(name: &str, known: Vec<&str>) -> String {
    let feature = FEATURES.iter().find(|(_, schemes)| schemes.contains(&name));
    if let Some((feature, _)) = feature.filter(|(feature, _)| !known.contains(feature)) {
        return format!(
            "the type `{feature}` is not compiled in; enable the cargo feature `{feature}` of \
             `tollgate`"
        );
    }
    let hint = match nearest(name, known.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "none is compiled in".to_owned(),
        None => format!("the types are {}", known.join(", ")),
    };
    format!("unknown type {}; {hint}", quoted(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_without_a_type_would_name_its_feature_for_each_of_its_schemes() {
        for built_in in BUILT_IN {
            for scheme in built_in.syntax.schemes {
                let message = missing(scheme, Vec::new());
                let feature = format!("the cargo feature `{}`", built_in.name);
                assert!(message.contains(&feature), "{scheme}: {message}");
            }
        }
    }
}
