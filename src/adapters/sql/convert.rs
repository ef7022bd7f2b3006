//! What the adapters for database servers do alike to values and names on their way in.

use std::borrow::Cow;

use crate::BoxError;
pub(crate) use crate::exact_json::{deeper, json};
pub(crate) use crate::names::did_you_mean;

/// Rewrites a date such as `31/12/2024` or `12/31/2024` to begin with its year. A server would
/// read `03/04/2024` without a word as one of two days.
pub(crate) fn year_first(text: &str) -> Result<Cow<'_, str>, BoxError> {
    if text.bytes().take(4).all(|byte| byte.is_ascii_digit()) {
        return Ok(text.into());
    }
    // Of the numbers outside a time of day, the first two could each be a day or a month.
    let words = text
        .split([' ', '\t', 'T', ','])
        .filter(|word| !word.contains(':'));
    let numbers = words.flat_map(|word| word.split(|c: char| !c.is_ascii_digit()));
    let mut numbers = numbers.filter(|number| !number.is_empty());
    let mut small = || numbers.next().filter(|n| n.len() <= 2)?.parse::<u8>().ok();
    let Some((first, second)) = small().and_then(|first| Some((first, small()?))) else {
        return Ok(text.into());
    };
    let Some(year) = numbers.next() else {
        return Ok(text.into());
    };
    let trimmed = text.trim_start();
    let (date, rest) = trimmed.split_at(trimmed.find([' ', 'T']).unwrap_or(trimmed.len()));
    let is_plain = date.starts_with(|c: char| c.is_ascii_digit()) && date.ends_with(year);
    let (month, day) = (first.min(second), first.max(second));
    if !is_plain || year.len() < 4 || (day <= 12 && month != day) {
        let message = format!(
            "the date `{}` can be read in more than one way; write it as YYYY-MM-DD, or for a CSV \
             file set --date-format (`date_format` in a flow)",
            text.trim().escape_debug()
        );
        return Err(message.into());
    }
    Ok(format!("{year}-{month:02}-{day:02}{rest}").into())
}

/// What exports write where a value is missing.
const GAPS: [&str; 6] = ["null", "none", "na", "n/a", "#n/a", "\\N"];

/// Refuses what a file has in place of a plain number, such as `1,5` or `N/A`, since a server's
/// own refusal does not say what to do.
pub(crate) fn check_number(text: &str) -> Result<(), &'static str> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(());
    }
    let is_numeral = |c: char| c.is_ascii_digit() || c.is_whitespace() || "+-.,'’".contains(c);
    let text = text.trim();
    let is_gap = || GAPS.iter().any(|gap| gap.eq_ignore_ascii_case(text));
    match text.parse::<f64>().is_err() && (text.chars().all(is_numeral) || is_gap()) {
        true => Err(super::NOT_A_NUMBER),
        false => Ok(()),
    }
}
