//! The resource types that a settings file may name.

use std::fmt;
use std::sync::Arc;

use super::entry::{nearest, quoted};
use crate::adapter::{Url, UrlSyntax};
use crate::adapters::built_in::{self, FEATURES, Visitor};
use crate::{Adapter, Broker, BrokerBuilder};

#[derive(Clone, Copy, Debug)]
pub(super) struct Type {
    pub(super) name: &'static str,
    pub(super) syntax: UrlSyntax,
}

type AddAdapter = Arc<dyn Fn(BrokerBuilder) -> BrokerBuilder + Send + Sync>;

/// A later type outranks an earlier one, as in the broker.
#[derive(Clone)]
pub(super) struct Types {
    known: Vec<Type>,
    /// For those whose adapter the program does not add to the builder itself.
    adapters: Vec<AddAdapter>,
}

impl Default for Types {
    fn default() -> Self {
        let (known, adapters) = Default::default();
        built_in::visit(Self { known, adapters })
    }
}

impl Visitor for Types {
    fn with<A: Adapter>(mut self, make: impl Fn() -> A + Send + Sync + 'static) -> Self {
        self.add::<A>();
        (self.adapters).push(Arc::new(move |builder| builder.adapter(make())));
        self
    }
}

impl fmt::Debug for Types {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}

impl Types {
    pub(super) fn add<A: Adapter>(&mut self) {
        self.known.retain(|earlier| earlier.name != A::NAME);
        self.known.push(Type {
            name: A::NAME,
            syntax: UrlSyntax::of::<A>(),
        });
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.known.iter().map(|one| one.name)
    }

    pub(super) fn builder(&self) -> BrokerBuilder {
        (self.adapters.iter()).fold(Broker::builder(), |builder, add| add(builder))
    }

    /// The options of every type, for a table that is not tied to one.
    pub(super) fn options(&self) -> Vec<&'static str> {
        self.known
            .iter()
            .flat_map(|one| one.syntax.options())
            .collect()
    }

    pub(super) fn named(&self, name: &str) -> Result<Type, String> {
        let found = self.known.iter().find(|one| one.name == name);
        found
            .copied()
            .ok_or_else(|| missing(name, self.names().collect()))
    }

    pub(super) fn syntaxes(&self) -> Vec<UrlSyntax> {
        self.known.iter().map(|one| one.syntax).collect()
    }

    pub(super) fn of_url(&self, url: &str) -> Result<Type, String> {
        let Some(scheme) = Url::scheme_of(url, &self.syntaxes()) else {
            return Err("the URL must begin with its type, as in `sqlite:data.db`".to_owned());
        };
        let found = (self.known.iter()).rfind(|one| one.syntax.schemes.contains(&scheme.as_str()));
        let schemes = self
            .known
            .iter()
            .flat_map(|one| one.syntax.schemes)
            .copied();
        (found.copied()).ok_or_else(|| missing(&scheme, schemes.collect()))
    }
}

fn missing(name: &str, known: Vec<&str>) -> String {
    let feature = FEATURES
        .iter()
        .find(|(feature, others)| *feature == name || others.contains(&name));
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
        for built_in in Types::default().known {
            for scheme in built_in.syntax.schemes {
                let message = missing(scheme, Vec::new());
                let feature = format!("the cargo feature `{}`", built_in.name);
                assert!(message.contains(&feature), "{scheme}: {message}");
            }
        }
    }
}
