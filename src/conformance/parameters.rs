//! What an adapter states about itself.

use super::verdict::{Seen, require};
use crate::Adapter;
use crate::adapter::{Parameter, ParameterKind, Place};

pub(super) fn check<A: Adapter>() -> Seen {
    let mut faults = Vec::new();
    if !is_word(A::NAME, "_.-") {
        faults.push("the name must be of a-z 0-9 _ . -".to_owned());
    }
    for scheme in A::SCHEMES.iter().filter(|scheme| !is_word(scheme, "+.-")) {
        faults.push(format!("the scheme `{scheme}` must be of a-z 0-9 + . -"));
    }
    for (index, parameter) in A::PARAMETERS.iter().enumerate() {
        let fault = fault(parameter, &A::PARAMETERS[..index]);
        faults.extend(fault.map(|fault| format!("`{}` {fault}", parameter.name)));
    }
    require(faults.is_empty(), faults.join("; "))
}

fn is_word(text: &str, marks: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || marks.contains(c);
    !text.is_empty() && text.chars().all(allowed)
}

fn fault(one: &Parameter, earlier: &[Parameter]) -> Option<&'static str> {
    let has_key = matches!(one.place, Place::Query | Place::Setting);
    let clashes =
        |other: &Parameter| other.place == one.place && (!has_key || other.name == one.name);
    let suits = |default: &str| match one.kind {
        ParameterKind::Integer => default.parse::<i128>().is_ok(),
        ParameterKind::Boolean => default.parse::<bool>().is_ok(),
        ParameterKind::Duration => humantime::parse_duration(default).is_ok(),
        ParameterKind::Choice(words) => words.contains(&default),
        _ => true,
    };
    Some(match one.default {
        _ if !is_word(&one.name.to_ascii_lowercase(), "_.-") => "must be of A-Z a-z 0-9 _ . -",
        _ if earlier.iter().any(clashes) => "has the place of an earlier parameter",
        _ if one.about.trim().is_empty() => "has no `about`",
        _ if one.place == Place::Password && !one.secret => "is a password, but not `secret`",
        _ if one.kind == ParameterKind::Choice(&[]) => "is a choice of nothing",
        Some(default) if !suits(default) => "has a default that is not of its kind",
        _ => return None,
    })
}
