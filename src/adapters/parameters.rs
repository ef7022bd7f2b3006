//! For tests: that an adapter's list of parameters is in step with its URL parser.

use std::fmt::Debug;

use crate::adapter::{Parameter, ParameterKind, Place, Url, UrlSyntax};
use crate::{Adapter, Result};

pub(crate) fn url<A: Adapter>(text: &str) -> Result<Url> {
    Url::parse(text, &[UrlSyntax::of::<A>()])
}

/// `parse` reads a URL with one more pair in its query, and `source` is the parser's own text.
///
/// Each listed key takes a value of its kind, and its default changes nothing. Of the strings in
/// `source`, none is taken as a key or as a choice unless it is listed.
pub(crate) fn assert_parsed<P: PartialEq + Debug>(
    parameters: &[Parameter],
    source: &str,
    parse: impl Fn(&str, &str) -> Result<P>,
) {
    let is_word = |text: &&str| {
        text.chars()
            .all(|c| c.is_alphanumeric() || "_-.".contains(c))
    };
    let mut words: Vec<_> = source.split('"').filter(is_word).collect();
    words.retain(|word| !word.is_empty());
    words.sort_unstable();
    words.dedup();
    let takes = |name: &str, value: &str| parse(name, value).is_ok();

    for parameter in parameters {
        let name = parameter.name;
        assert!(parameter.about.ends_with('.'), "{name} is not described");
        let is_secret = (name.starts_with("pass") || name.ends_with("_password"))
            && parameter.kind != ParameterKind::LocalPath;
        assert_eq!(parameter.secret, is_secret, "{name}");
        if !matches!(parameter.place, Place::Query | Place::Setting) {
            continue;
        }
        let values = match parameter.kind {
            ParameterKind::Choice(choices) => choices,
            ParameterKind::Boolean => &["true", "false"],
            ParameterKind::Integer => &["7"],
            _ => &["127.0.0.1"],
        };
        for value in values {
            parse(name, value).unwrap_or_else(|error| panic!("{name}={value}: {error}"));
        }
        if let ParameterKind::Choice(choices) = parameter.kind {
            for word in words.iter().filter(|word| takes(name, word)) {
                let is_alike = |choice: &&str| parse(name, choice).ok() == parse(name, word).ok();
                assert!(choices.iter().any(is_alike), "{name}={word} is not listed");
            }
        }
    }

    let listed = |name: &str| parameters.iter().any(|one| one.name == name);
    for key in words.iter().filter(|word| !listed(word)) {
        for value in words.iter().filter(|value| takes(key, value)) {
            // Another client's name for a listed parameter.
            let is_alike = |one: &Parameter| parse(one.name, value).ok() == parse(key, value).ok();
            assert!(parameters.iter().any(is_alike), "{key} is not listed");
        }
    }

    let in_query = |one: &&Parameter| matches!(one.place, Place::Query | Place::Setting);
    let with_default = |one: &Parameter| Some((one.name, parse(one.name, one.default?).ok()));
    let defaults = parameters.iter().filter(in_query).filter_map(with_default);
    let defaults: Vec<_> = defaults.collect();
    for (name, params) in &defaults {
        assert!(params.is_some() && *params == defaults[0].1, "{name}");
    }
}
