//! What a statement's text shows that its session needs. None of it ever spares a reset.

use std::borrow::Cow;
use std::sync::Arc;

use super::settings::{OWN_PREFIX, READING};
use crate::postgres::relay::{span, tokens};

/// The first words of statements that matter here.
const LEADING: [&str; 10] = [
    "set",
    "reset",
    "discard",
    "deallocate",
    "prepare",
    "listen",
    "unlisten",
    "copy",
    "do",
    "fetch",
];

/// What matters wherever it stands.
const WORDS: [&str; 4] = ["set_config", "setseed", "pg_prepared_statement", "execute"];

/// The server cuts a longer name off.
const LONGEST_NAME: usize = 63;

/// What becomes true when the server reports that a statement of this kind is complete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Set,
    Reset(Reset),
    /// With its zero byte.
    Deallocate(Vec<u8>),
    Prepare(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Reset {
    /// `None` for all settings.
    pub(super) name: Option<String>,
    pub(super) is_local: bool,
    /// Where in the text its statement ends.
    pub(super) end: usize,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Text {
    /// One for each `SET`, `RESET`, `PREPARE` and `DEALLOCATE` of one statement, in their order.
    pub(super) effects: Vec<Effect>,
    /// The prepared statements that it executes, each with its zero byte.
    pub(super) statements: Vec<Vec<u8>>,
    pub(super) lists_statements: bool,
    /// The settings that it may make, of those that the server does not list.
    pub(super) customs: Vec<String>,
    /// Which of its arguments name more of them, counting from 0.
    pub(super) naming_arguments: Vec<usize>,
    /// It is `DISCARD ALL`.
    pub(super) discards: bool,
    /// It may change how the server reads statements.
    pub(super) changes_reading: bool,
    /// It may change the channels.
    pub(super) listens: bool,
    /// It leaves what no question would find: a seed of `random()`, a library, or a setting whose name it works out.
    pub(super) lasts: bool,
    /// Its result's columns depend on a cursor or another statement.
    pub(super) has_late_columns: bool,
    /// What follows it cannot be sent before its answer has come.
    pub(super) is_barrier: bool,
    /// The connection's next holder is to begin afresh, even if that is the same client.
    pub(super) ends_turn: bool,
}

impl Text {
    /// `None` for nearly every statement.
    pub(super) fn of(sql: &[u8]) -> Option<Arc<Self>> {
        // In another encoding, every byte keeps its place.
        let masked = |_| {
            Cow::from_iter(sql.iter().map(|byte| {
                if byte.is_ascii() {
                    char::from(*byte)
                } else {
                    '_'
                }
            }))
        };
        let sql = str::from_utf8(sql).map_or_else(masked, Cow::Borrowed);
        let lower = sql.to_ascii_lowercase();
        let has = |word: &str| lower.contains(word);
        let is_one = !lower.trim_end_matches([';', ' ', '\n']).contains(';');
        let is_leading = |word: &str| LEADING.contains(&word);
        if is_one && !tokens(&lower).next().is_some_and(is_leading) && !WORDS.into_iter().any(has) {
            return None;
        }
        let mut text = Self {
            lists_statements: has("pg_prepared_statement"),
            lasts: has("setseed"),
            ..Self::default()
        };
        for words in heads(&sql) {
            text.add(&words, span(&sql, &words).end);
        }
        if has("set_config") {
            text.add_calls(&lower);
            text.changes_reading |= READING.into_iter().any(has);
        }
        text.ends_turn |= text.customs.iter().any(|name| name.starts_with(OWN_PREFIX));
        text.is_barrier |= text.lists_statements || text.ends_turn || text.listens;
        (text != Self::default()).then(|| Arc::new(text))
    }

    fn add(&mut self, words: &[&str], end: usize) {
        let lower = Vec::from_iter(words.iter().map(|word| word.to_ascii_lowercase()));
        let lower = Vec::from_iter(lower.iter().map(String::as_str));
        match lower[..] {
            ["set", "constraints", ..] => {}
            ["set", ref rest @ ..] => {
                let is_local = matches!(rest, ["local", next, ..] if *next != ".");
                let (name, value) = setting(&rest[usize::from(is_local)..]);
                self.note_setting(&name, is_local);
                let is_default = matches!(value, ["default" | "local"] | [_, "default"]);
                self.ends_turn |= is_default;
                self.effects.push(match is_default {
                    true => Effect::Reset(Reset {
                        name: Some(name),
                        is_local,
                        end,
                    }),
                    false => Effect::Set,
                });
            }
            ["reset", ref rest @ ..] => {
                let (name, is_local) = ((rest != ["all"]).then(|| setting(rest).0), false);
                self.effects.push(Effect::Reset(Reset {
                    name,
                    is_local,
                    end,
                }));
                self.ends_turn = true;
            }
            ["discard", "all"] => {
                (self.discards, self.ends_turn, self.listens) = (true, true, true)
            }
            ["do", ref rest @ ..] => {
                for code in rest {
                    self.customs
                        .extend(customs(code).filter(|_| code.contains("set")));
                    self.changes_reading |= READING.iter().any(|name| code.contains(name));
                    self.lasts |= code.contains("load '");
                }
            }
            ["deallocate", .., "all"] | ["copy", ..] => self.is_barrier = true,
            ["deallocate", ref rest @ ..] => {
                let start = 1 + usize::from(matches!(rest, ["prepare", _, ..]));
                self.effects
                    .push(Effect::Deallocate(identifier(&words[start..])));
                self.is_barrier = true;
            }
            ["listen" | "unlisten", ..] => self.listens = true,
            ["fetch", ..] => self.has_late_columns = true,
            ["prepare", "transaction", quoted, ..] if quoted.starts_with('\'') => {}
            ["prepare", ..] => {
                self.effects.push(Effect::Prepare(identifier(&words[1..])));
                self.is_barrier = true;
            }
            _ => {
                if let Some(at) = lower.iter().position(|word| *word == "execute") {
                    self.statements.push(identifier(&words[at + 1..]));
                    self.has_late_columns = true;
                }
            }
        }
    }

    fn note_setting(&mut self, name: &str, is_local: bool) {
        self.changes_reading |= READING.contains(&name);
        self.lasts |= name == "seed";
        if !is_local && (name.contains('.') || name == "role") {
            self.customs.push(name.to_owned());
        }
    }

    /// Notes each call of `set_config` that may outlast its transaction.
    fn add_calls(&mut self, lower: &str) {
        // For each open parenthesis: the words of the call's first argument, and how many commas have come.
        let (mut open, mut last) = (Vec::<Option<(Vec<&str>, u8)>>::new(), "");
        for token in tokens(lower) {
            match (token, open.last_mut()) {
                ("(", call) => {
                    if let Some(Some((first, 0))) = call {
                        first.push(token);
                    }
                    open.push((last.trim_matches('"') == "set_config").then(Default::default));
                }
                (")", _) => match open.pop().flatten() {
                    Some((first, _)) if !matches!(last, "true" | "'true'" | "'t'" | "'on'") => {
                        self.add_call(&first)
                    }
                    _ => {}
                },
                (",", Some(Some((_, commas)))) => *commas = 1,
                (_, Some(Some((first, 0)))) => first.push(token),
                _ => {}
            }
            last = token;
        }
    }

    fn add_call(&mut self, name: &[&str]) {
        let name = if let [name @ .., ":", ":", _] = name {
            name
        } else {
            name
        };
        match *name {
            [quoted] if quoted.ends_with('\'') => {
                self.note_setting(quoted.trim_start_matches('e').trim_matches('\''), false);
            }
            ["$", number] => self.naming_arguments.extend(
                number
                    .parse::<usize>()
                    .ok()
                    .and_then(|nth| nth.checked_sub(1)),
            ),
            _ => self.lasts = true,
        }
    }
}

/// The first words of each statement, which are enough for all that is asked here.
fn heads(sql: &str) -> impl Iterator<Item = Vec<&str>> {
    let mut tokens = tokens(sql).peekable();
    std::iter::from_fn(move || {
        while tokens.next_if_eq(&";").is_some() {}
        let mut statement = tokens.by_ref().take_while(|token| *token != ";");
        let head = Vec::from_iter(statement.by_ref().take(32));
        if head.len() == 32 {
            statement.for_each(drop);
        }
        Some(head).filter(|head| !head.is_empty())
    })
}

/// The setting that the words after `SET` or `RESET` name, and the words after that name.
fn setting<'a>(words: &'a [&'a str]) -> (String, &'a [&'a str]) {
    let (name, rest) = match words {
        ["session", "authorization", rest @ ..] => ("session_authorization", rest),
        ["session", next, ..] if *next != "." => return setting(&words[1..]),
        ["time", "zone", rest @ ..] => ("timezone", rest),
        ["xml", "option", rest @ ..] => ("xmloption", rest),
        [_, ".", ..] => {
            let dots = words[1..]
                .iter()
                .step_by(2)
                .take_while(|word| **word == ".")
                .count();
            let (parts, rest) = words.split_at(words.len().min(2 * dots + 1));
            return (parts.concat().replace('"', ""), rest);
        }
        ["names", rest @ ..] => ("client_encoding", rest),
        ["schema", rest @ ..] => ("search_path", rest),
        [name, rest @ ..] => (name.trim_matches('"'), rest),
        [] => ("", words),
    };
    (name.to_owned(), rest)
}

/// The name that these words begin with, as the server reads it, and a zero byte.
fn identifier(words: &[&str]) -> Vec<u8> {
    // A doubled quote parts a name into two words.
    let quoted = words
        .iter()
        .map_while(|word| word.strip_prefix('"')?.strip_suffix('"'));
    let name = match Vec::from_iter(quoted) {
        parts if parts.is_empty() => words.first().unwrap_or(&"").to_ascii_lowercase(),
        parts => parts.join("\""),
    };
    [
        &name.as_bytes()[..name.floor_char_boundary(LONGEST_NAME)],
        b"\0",
    ]
    .concat()
}

/// Every run of letters in `text` that could name a custom setting.
pub(super) fn customs(text: &str) -> impl Iterator<Item = String> {
    let in_name =
        |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '$') || !c.is_ascii();
    let is_part = |part: &str| part.starts_with(|c: char| !c.is_ascii_digit() && c != '$');
    let is_custom = move |run: &&str| {
        run.len() <= 2 * LONGEST_NAME && run.contains('.') && run.split('.').all(is_part)
    };
    let runs = text.split(move |c| !in_name(c)).filter(is_custom);
    runs.map(str::to_ascii_lowercase)
        .filter(|name| !name.starts_with("pg_catalog."))
}

/// Whether `sql` would leave a transaction open, if it begins or ends one.
pub(super) fn opens_transaction(sql: &[u8]) -> Option<bool> {
    let sql = String::from_utf8_lossy(sql).to_ascii_lowercase();
    let controls = heads(&sql).filter_map(|words| match words[..] {
        ["begin" | "start", ..] => Some(true),
        _ if words.contains(&"to") || words.ends_with(&["and", "chain"]) => None,
        ["commit" | "end" | "rollback" | "abort", ..] => Some(false),
        _ => None,
    });
    controls.last()
}

/// The query of the one statement in `source` that prepares `name`.
pub(super) fn prepared_query<'a>(source: &'a str, name: &[u8]) -> Option<&'a str> {
    let tokens = Vec::from_iter(tokens(source));
    let mut preparing = tokens.split(|token| *token == ";").filter(|words| {
        matches!(words, [first, rest @ ..] if first.eq_ignore_ascii_case("prepare") && identifier(rest) == name)
    });
    let words = preparing.next().filter(|_| preparing.next().is_none())?;
    let start = words
        .iter()
        .position(|word| word.eq_ignore_ascii_case("as"))?
        + 1;
    Some(&source[span(source, &words[start..])])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_statements_need_nothing() {
        for sql in [
            "select 1;",
            "update t set a = 'set'",
            "begin; select 1; commit",
            "",
        ] {
            assert_eq!(Text::of(sql.as_bytes()), None, "{sql}");
        }
    }

    #[test]
    fn each_statement_that_the_server_will_report_has_its_effect() {
        let sql = r#"SET SESSION "App".Tenant = 1; set local a.b = 2; set constraints all deferred;
            set time zone default; reset all; /* ; */ deallocate prepare "a""B"; deallocate all"#;
        let text = Text::of(sql.as_bytes()).unwrap();
        let reset = |name, next| {
            Effect::Reset(Reset {
                name,
                is_local: false,
                end: sql.find(next).unwrap(),
            })
        };
        let expected = [
            Effect::Set,
            Effect::Set,
            reset(Some("timezone".into()), "; reset"),
            reset(None, "; /*"),
            Effect::Deallocate(b"a\"B\0".into()),
        ];
        assert_eq!(
            (&text.effects[..], &text.customs[..]),
            (&expected[..], &["app.tenant".to_owned()][..])
        );
    }

    #[test]
    fn only_the_first_argument_of_a_lasting_set_config_names_a_setting() {
        let sql = b"select set_config('a.b', $1, false), set_config($2::text, f(1, 2), $3), set_config($4, 'c.d', true)";
        let text = Text::of(sql).unwrap();
        assert_eq!(
            (&text.customs[..], &text.naming_arguments[..], text.lasts),
            (&["a.b".to_owned()][..], &[1][..], false)
        );
        assert!(
            Text::of(b"select set_config('a.' || k, v, false) from t")
                .unwrap()
                .lasts
        );
        assert_eq!(
            Text::of(b"select set_config(lower(k), v, true) from t"),
            None
        );
    }

    #[test]
    fn a_prepared_query_is_found_unless_two_could_be_it() {
        let source = "select 1; PREPARE Q (int) AS select $1 as a /* b */; prepare r as select 2";
        assert_eq!(prepared_query(source, b"q\0"), Some("select $1 as a"));
        assert_eq!(
            prepared_query(&format!("{source}; prepare q as select 3"), b"q\0"),
            None
        );
    }
}
