//! What a span or a log may show of a request's text.

use crate::adapter::{Dialect, Model};

/// The most bytes of a statement that are read.
const LONGEST: usize = 4096;

/// The first word, in upper case, where that is a statement's or a command's name.
pub(crate) fn operation(model: &Model, what: &str) -> Option<String> {
    let word = what.split_ascii_whitespace().next()?;
    let is_name = word.len() <= 32 && word.bytes().all(|b| b.is_ascii_alphabetic() || b == b'.');
    let has_names = matches!(model, Model::Tables(_) | Model::Keys(_));
    (is_name && has_names).then(|| word.to_ascii_uppercase())
}

/// SQL without its literals and comments, or a command's name. Any other text may be all data.
pub(crate) fn without_values(model: &Model, what: &str) -> Option<String> {
    match model {
        Model::Tables(dialect) => Some(sql(dialect, &what[..what.floor_char_boundary(LONGEST)])),
        _ => operation(model, what),
    }
}

/// Where dialects or settings differ on where a literal ends, the rest is left out.
fn sql(dialect: &Dialect, mut rest: &str) -> String {
    let (open, close) = dialect.name_quotes();
    let mut shown = String::new();
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let run = |of: &dyn Fn(char) -> bool| after.trim_start_matches(of);
        let (next, replacement) = match first {
            _ if first == open => (after.split_once(close).map(|both| both.1), None),
            '\'' | '"' => {
                let plain = after
                    .split_once(first)
                    .filter(|both| !both.0.contains('\\'));
                (plain.map(|both| both.1), Some("?"))
            }
            '$' | '?' if after.starts_with(|c: char| c.is_ascii_digit()) => {
                (Some(run(&|c| c.is_ascii_digit())), None)
            }
            '$' | '#' => (None, None),
            '-' if after.starts_with('-') => {
                let line = after.split_once('\n').unwrap_or((after, ""));
                let is_plain = line.0.starts_with("- ") && !line.0.contains('\r');
                (is_plain.then_some(line.1), Some(" "))
            }
            '/' if after.starts_with('*') => {
                let flat = after[1..].split_once("*/");
                let flat = flat.filter(|both| !both.0.contains("/*") && !both.0.contains('!'));
                (flat.map(|both| both.1), Some(" "))
            }
            '0'..='9' => (Some(run(&|c| is_word(c) || c == '.')), Some("?")),
            _ if is_word(first) => (Some(run(&is_word)), None),
            _ => (Some(after), None),
        };
        let Some(next) = next else {
            return shown + "…";
        };
        match replacement {
            Some(mark) if shown.ends_with(mark) => {}
            Some(mark) => shown += mark,
            None => shown += &rest[..rest.len() - next.len()],
        }
        rest = next;
    }
    shown
}

#[test]
fn no_literal_or_comment_is_shown() {
    let backticks = Dialect::STANDARD.quotes('`', '`');
    for (dialect, text, shown) in [
        (
            Dialect::STANDARD,
            r#"select "a'1", t2.b from t2 where c = $1 and d in (7, 1.5e3, 'it''s') -- secret"#,
            r#"select "a'1", t2.b from t2 where c = $1 and d in (?, ?, ?) "#,
        ),
        (
            backticks,
            r#"select `a`, "secret", 0x73"#,
            "select `a`, ?, ?",
        ),
        (backticks, r"select 'a\' secret', 1", "select …"),
        (backticks, "select 1 # ' \n, ' secret '", "select ? …"),
        (backticks, "select 1--'\n secret'", "select ?…"),
        (Dialect::STANDARD, "select $x$ secret $x$", "select …"),
        (Dialect::STANDARD, "/* /* */ secret */ select", "…"),
        (
            Dialect::STANDARD,
            "select /* secret */é, 'open",
            "select é, …",
        ),
    ] {
        assert_eq!(sql(&dialect, text), shown);
    }
}
