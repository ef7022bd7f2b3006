//! The parsers that `scripts/fuzz` runs. Each private one has its check in a `fuzz.rs` beside it.
//!
//! A check panics if its parser breaks a promise. None opens a socket or a file.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::slice::Chunks;

use crate::config::Config;
use crate::flow::Flow;
use crate::{Value, adapters, exact_json, flow, listen, registry, server};

pub struct Parser {
    pub name: &'static str,
    pub check: fn(&[u8]),
    /// Inputs for the fuzzer to start from.
    pub seeds: &'static [&'static [u8]],
}

pub(crate) const fn parser(
    name: &'static str,
    check: fn(&[u8]),
    seeds: &'static [&'static [u8]],
) -> Parser {
    Parser { name, check, seeds }
}

pub fn parsers() -> impl Iterator<Item = &'static Parser> {
    let others = [
        flow::fuzz::PARSERS,
        listen::fuzz::PARSERS,
        registry::fuzz::PARSERS,
        server::fuzz::PARSERS,
        PARSERS,
    ];
    adapters::fuzz::GROUPS
        .iter()
        .copied()
        .chain(others)
        .flatten()
}

/// The input as a network might cut it.
pub(crate) fn pieces(input: &[u8]) -> Chunks<'_, u8> {
    input.chunks(1 + input.len() % 7)
}

/// The first line, and all that follows it.
pub(crate) fn first_line(input: &[u8]) -> (String, &[u8]) {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let line = String::from_utf8_lossy(parts.next().unwrap_or_default());
    (line.into_owned(), parts.next().unwrap_or_default())
}

/// A password made from the whole input, so that the fuzzer cannot learn to write it in there too.
fn password_for(input: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    let letters = hasher.finish().to_be_bytes().map(|byte| b'a' + byte % 26);
    letters.into_iter().map(char::from).collect()
}

/// Asserts that `show` leaves out a password that is put into `url`, a part of `input`.
pub(crate) fn assert_hides_password(input: &[u8], url: &str, show: impl Fn(&str) -> String) {
    show(url);
    if let Some((scheme, rest)) = url
        .split_once("://")
        .filter(|(scheme, _)| !scheme.contains(':'))
    {
        let password = password_for(input);
        let shown = show(&format!("{scheme}://ann:{password}@{rest}"));
        assert!(!shown.contains(&password), "{shown}");
    }
}

const PARSERS: &[Parser] = &[
    parser(
        "config",
        config,
        &[
            b"version = 1\n[broker]\nmax_direct_pools = 4\n[listener]\nmax_clients = 9\n[budgets.db]\nmax = 8\n\
          [defaults]\nwait_timeout = '5s'\n[types.postgres]\npooler = 'session'\n\
          [resources.a]\nurl = 'postgres://db/shop'\nfallbacks = ['postgres://b']\nbudget = 'db'\n",
            b"[resources.a]\nurl = 'file:in'\n[flows.f]\nbatch = 9\nbatch_time = '1s'\n\
          from = { resource = 'a', what = '*.csv', after = 'delete', decimal = ',' }\n\
          to = { resource = 'a', what = 'out/', format = 'json', rename = { a = 'b' } }\n",
        ],
    ),
    parser(
        "exact_json",
        exact,
        &[
            br#"{"a":[1,-0.10,1e400,"\u00e9\n",null,true],"b":{}}"#,
            b"-12.50",
        ],
    ),
];

fn config(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let password = password_for(input);
    match Config::parse(&text.replace("://", &format!("://ann:{password}@"))) {
        Ok(config) => drop(Flow::all(&config)),
        Err(error) => assert!(!error.to_string().contains(&password), "{error}"),
    }
}

fn exact(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let again = |value: &Value| {
        let json = exact_json::json(value).expect("it is not too deep");
        Value::from_json(&json).expect("what is written is JSON")
    };
    if let Ok(value) = Value::from_json(&text) {
        assert_eq!(again(&value), value);
    }
    again(&Value::Decimal(text.into_owned()));
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_seed_passes_its_check() {
        for parser in super::parsers() {
            assert!(!parser.seeds.is_empty(), "{}", parser.name);
            parser.seeds.iter().for_each(|seed| (parser.check)(seed));
        }
    }
}
