//! Keeping a text that may hold a secret out of the error that a server gave for it.

use crate::Error;

/// A shorter word is blanked only where the text has it whole, since any text has such pieces.
const SHORTEST_PIECE: usize = 4;

impl Error {
    /// This error with `***` for each word of `text` in its reason, and no source.
    ///
    /// Servers quote what they refuse: in part, cut short or in another case. Use this where that
    /// may hold a secret, as a statement of `on_connect` may.
    #[must_use]
    pub fn without_words_of(self, text: &str) -> Self {
        let is_gap = |c: char| !c.is_alphanumeric();
        let (text, message) = (text.to_lowercase(), self.reason());
        let is_quoted = |word: &str| match word.len() {
            ..SHORTEST_PIECE => text.split(is_gap).any(|whole| whole == word),
            _ => text.contains(word),
        };
        let (mut shown, mut rest) = (String::new(), message);
        while let Some(start) = rest.find(|c| !is_gap(c)) {
            let (gap, after) = rest.split_at(start);
            let word;
            (word, rest) = after.split_at(after.find(is_gap).unwrap_or(after.len()));
            let lower = word.to_lowercase();
            let goes_on = shown.ends_with("***") && text.contains(&format!("{gap}{lower}"));
            match is_quoted(&lower) {
                _ if goes_on => {}
                true => shown.extend([gap, "***"]),
                false => shown.extend([gap, word]),
            }
        }
        let reason = shown + rest;
        self.with_reason(reason).without_source()
    }
}

#[test]
fn no_piece_of_the_text_stays_in_the_message() {
    for (message, shown) in [
        (
            "unknown 'AUHT', with: 'Hun!ter2#x' ",
            "unknown '***', with: '***' ",
        ),
        ("error at or near \"hun\"", "error at or near \"***\""),
        ("near 'Hun!ter", "near '***"),
        ("wrong password", "wrong password"),
    ] {
        let error = Error::new(crate::ErrorKind::Request, message);
        assert_eq!(error.without_words_of("auht Hun!ter2#x").to_string(), shown);
    }
}
