//! The query of a URL.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::adapter::{Parameter, ParameterKind, Place, Url, UrlPart};
use crate::adapters::bad_setting;
use crate::names::bare;
use crate::{Error, Result};

/// A key of the query.
pub(crate) const fn option(name: &'static str, kind: ParameterKind) -> Parameter {
    Parameter::new(name, Place::Query, kind)
}

/// The options that nothing has used yet.
pub(crate) struct Options<'a>(BTreeMap<&'static str, UrlPart<'a>>);

impl<'a> Options<'a> {
    /// Takes the keys of the type's query, and the names of the parts in `also`. `advice` ends the
    /// error about a key that resembles none.
    pub(crate) fn new(url: &'a Url, also: &[Place], advice: &str) -> Result<Self> {
        let (known, others): (Vec<_>, Vec<_>) = (url.syntax().parameters.iter())
            .partition(|one| one.place == Place::Query || also.contains(&one.place));
        let mut options = BTreeMap::new();
        for pair in url.query() {
            let is_it = |one: &&&Parameter| pair.is(one.name);
            let Some(Parameter { name, .. }) = known.iter().find(is_it) else {
                return Err(match others.iter().find(is_it) {
                    Some(Parameter {
                        name,
                        place: Place::Setting,
                        ..
                    }) => bad_setting(format!(
                        "`{name}` is a setting of the resource, not an option of its URL"
                    )),
                    _ => unknown(&bare(&pair.key()), &known, advice),
                });
            };
            if options.insert(*name, pair.value()).is_some() {
                return Err(bad_setting(format!("the URL gives `{name}` twice")));
            }
        }
        Ok(Self(options))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn unused(&self) -> Option<&'static str> {
        self.0.keys().next().copied()
    }

    pub(crate) fn bytes(&mut self, name: &str) -> Option<Vec<u8>> {
        self.0.remove(name).map(UrlPart::bytes)
    }

    pub(crate) fn text(&mut self, name: &str) -> Result<Option<String>> {
        match self.0.remove(name) {
            Some(value) if value.is_empty() => Err(bad_setting(format!("`{name}` needs a value"))),
            value => value.map(UrlPart::text).transpose(),
        }
    }

    pub(crate) fn choice<T: Copy>(&mut self, name: &str, of: &[(&str, T)]) -> Result<Option<T>> {
        let Some(text) = self.text(name)? else {
            return Ok(None);
        };
        let found = of.iter().find(|(word, _)| bare(word) == bare(&text));
        found.map(|(_, value)| Some(*value)).ok_or_else(|| {
            let words: Vec<_> = of.iter().map(|(word, _)| *word).collect();
            bad_setting(format!("`{name}` must be one of {}", words.join(", ")))
        })
    }

    /// A key without a value is true.
    pub(crate) fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        let word = self.bytes(name).map(|word| word.to_ascii_lowercase());
        match word.as_deref() {
            None => Ok(None),
            Some(b"" | b"true" | b"yes" | b"1") => Ok(Some(true)),
            Some(b"false" | b"no" | b"0") => Ok(Some(false)),
            Some(_) => Err(bad_setting(format!("`{name}` must be true or false"))),
        }
    }

    pub(crate) fn number<T>(&mut self, name: &str, of: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: FromStr + PartialOrd + Display,
    {
        let Some(text) = self.text(name)? else {
            return Ok(None);
        };
        let number = text.parse().ok().filter(|number| of.contains(number));
        number.map(Some).ok_or_else(|| {
            let (least, most) = of.into_inner();
            bad_setting(format!("`{name}` must be a number from {least} to {most}"))
        })
    }

    /// Fails if one of `names` is left, since they are only for `purpose`.
    pub(crate) fn refuse(&self, names: &[&str], purpose: &str) -> Result<()> {
        match names.iter().find(|name| self.has(name)) {
            Some(name) => Err(bad_setting(format!("`{name}` is only for {purpose}"))),
            None => Ok(()),
        }
    }
}

fn unknown(key: &str, known: &[&Parameter], advice: &str) -> Error {
    let names = known.iter().map(|one| one.name);
    let distance = |name: &&str| strsim::damerau_levenshtein(key, &bare(name));
    let is_close = |name: &&str| distance(name) <= 2.min(key.len() / 3);
    let hint = match names.clone().min_by_key(distance).filter(is_close) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if key.contains("timeout") => "timeouts are settings of the resource".to_owned(),
        None => format!(
            "the options are {}{advice}",
            Vec::from_iter(names).join(", ")
        ),
    };
    bad_setting(format!("the URL has an unknown option; {hint}"))
}
