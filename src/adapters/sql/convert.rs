//! What the adapters for database servers do alike to values and names on their way in.

use std::borrow::Cow;

use crate::BoxError;
pub(crate) use crate::exact_json::{deeper, json};

/// Rewrites a date such as `31/12/2024` or `12/31/2024` to begin with its year. A server would
/// read `03/04/2024` without a word as one of two days.
pub(crate) fn year_first(text: &str) -> Result<Cow<'_, str>, BoxError> {
    let trimmed = text.trim_start();
    let (date, rest) = trimmed.split_at(trimmed.find([' ', 'T']).unwrap_or(trimmed.len()));
    let mut parts = date.split(['/', '.', '-']);
    let mut small = || {
        parts
            .next()
            .filter(|part| part.len() <= 2)?
            .parse::<u8>()
            .ok()
    };
    let (Some(first), Some(second), Some(year), None) =
        (small(), small(), parts.next(), parts.next())
    else {
        return Ok(text.into());
    };
    let (month, day) = (first.min(second), first.max(second));
    if year.len() < 4 || (day <= 12 && month != day) {
        let message = format!(
            "the date `{}` can be read in more than one way; write it as YYYY-MM-DD",
            date.escape_debug()
        );
        return Err(message.into());
    }
    Ok(format!("{year}-{month:02}-{day:02}{rest}").into())
}

/// A hint to follow the error about an unknown name; empty when none of `known` is close.
pub(crate) fn did_you_mean<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let alike = known.map(|one| (strsim::jaro_winkler(name, one), one));
    let nearest = alike
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map_or_else(String::new, |(_, one)| format!("; did you mean `{one}`?"))
}
