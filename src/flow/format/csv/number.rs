//! Numbers as a locale spells them.

use std::borrow::Cow;
use std::net::Ipv4Addr;

/// What sets off thousands, besides whichever of the point and the comma is not the decimal mark.
const GROUPERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// A number with this decimal mark, such as `-1.234,5`, in plain digits: `-1234.5`. `None` for any
/// other text, and for a whole number that is plain already.
pub(super) fn read(text: &str, mark: char) -> Option<String> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == mark) {
        return None;
    }
    let (whole, fraction) = match unsigned.split_once(mark) {
        Some((whole, fraction)) => (whole, Some(fraction)),
        None => (unsigned, None),
    };
    let is_number = match fraction {
        Some(fraction) => is_fraction(fraction) && (is_digits(whole) || is_grouped(whole, mark)),
        None => is_grouped(whole, mark) && text.parse::<Ipv4Addr>().is_err(),
    };
    is_number.then(|| {
        let mut plain = String::with_capacity(text.len() + 1);
        plain.extend(text.starts_with('-').then_some('-'));
        plain.extend(whole.is_empty().then_some('0'));
        plain.extend(whole.chars().filter(char::is_ascii_digit));
        plain.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
        plain
    })
}

/// With ASCII for full-width digits, and a leading `-` for `−17`, `(17)` and `17-`.
pub(super) fn in_ascii(text: &str) -> Cow<'_, str> {
    let narrow = |one: char| match one {
        '−' => '-',
        '０'..='９' | '．' | '－' | '＋' => char::from((u32::from(one) - 0xfee0) as u8),
        other => other,
    };
    let text: Cow<'_, str> = match text.is_ascii() {
        true => text.into(),
        false => text.chars().map(narrow).collect::<String>().into(),
    };
    let in_brackets = (text.strip_prefix('(')).and_then(|rest| rest.strip_suffix(')'));
    match in_brackets.or_else(|| text.strip_suffix('-')) {
        Some(unsigned) => format!("-{unsigned}").into(),
        None => text,
    }
}

/// Such as `-12.5` or `1e-3`, but not `-inf`.
pub(super) fn is_plain(text: &str) -> bool {
    text.ends_with(|c: char| c.is_ascii_digit()) && text.parse::<f64>().is_ok()
}

/// Such as `1.234`, which is a fraction in one country and a whole number in the next.
pub(super) fn reads_two_ways(text: &str) -> bool {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    matches!(unsigned.as_bytes(), [.., b'.', _, _, _] if unsigned.len() <= "999.999".len())
        && is_grouped(unsigned, ',')
}

fn is_grouped(whole: &str, mark: char) -> bool {
    let other = if mark == ',' { '.' } else { ',' };
    let Some(grouper) = whole.chars().find(|c| !c.is_ascii_digit()) else {
        return false;
    };
    let mut groups = whole.split(grouper);
    let leads = |first: &str| (1..=3).contains(&first.len()) && !first.starts_with('0');
    (grouper == other || GROUPERS.contains(&grouper))
        && groups.next().is_some_and(leads)
        && groups.all(|group| group.len() == 3 && is_digits(group))
}

fn is_fraction(text: &str) -> bool {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    !digits.is_empty() && is_digits(digits) && exponent.parse::<i32>().is_ok()
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
