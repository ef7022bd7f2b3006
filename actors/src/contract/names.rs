//! What a name may be, and the hint about a misspelt one.

/// What [`is_name`] accepts, for a message.
pub const NAME_RULE: &str = "1 to 64 of A-Z a-z 0-9 _ . -";

/// Whether `text` is a name. One that is not may be a URL with a password, so no message shows it.
pub fn is_name(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    (1..=64).contains(&text.len()) && text.bytes().all(allowed)
}

/// What `ssl-mode`, `ssl_mode` and `sslMode` have in common. The sign of `-1` stays.
pub fn bare(word: &str) -> String {
    let (first, rest) = word.split_at_checked(1).unwrap_or(("", word));
    (first.to_owned() + &rest.replace(['-', '_'], "")).to_ascii_lowercase()
}

/// A hint to append to the error about a misspelt name; empty when none of `known` is close.
pub fn did_you_mean<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    known
        .map(|candidate| (strsim::jaro_winkler(name, candidate), candidate))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, nearest)| format!("; did you mean `{nearest}`?"))
        .unwrap_or_default()
}
