//! One statement or command of a script, and how its variables get into it.

use std::borrow::Cow;
use std::fmt::Write;

use super::lexer::{Kind, Language, Quote, Token};
use super::variable::{Names, Variable, Variables, is_in_name, name_at};
use crate::adapter::Dialect;
use crate::load::args::Protocol;
use crate::{Request, Value};

/// After these, an argument means what a literal would.
const BEFORE_A_VALUE: &[&str] = &[
    "=", "<", ">", "+", "-", "*", "/", "%", ",", "(", "|", "&", "^", "and", "or", "not", "between",
    "like", "ilike", "limit", "offset", "select", "where", "when", "then", "else",
];
/// The numbers in brackets after these are no values.
const SIZED_TYPES: &[&str] = &[
    "bit",
    "char",
    "character",
    "datetime",
    "decimal",
    "float",
    "numeric",
    "time",
    "timestamp",
    "timestamptz",
    "varchar",
    "varying",
];
const WRITES: &[&str] = &["insert", "update", "delete", "merge", "replace"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Reads,
    Writes,
    Begins,
    Ends,
    /// Outside a transaction, a savepoint begins one on some servers.
    Saves,
    Releases,
    /// Sets whether each later statement commits by itself.
    Autocommit(bool),
    /// It cannot have arguments, or needs its session.
    Other,
}

pub(super) struct Statement {
    pub(super) effect: Effect,
    /// Its first words, without any value.
    pub(super) title: String,
    language: Language,
    pieces: Vec<Piece>,
    /// Its text with placeholders: without casts, and while every argument is a small integer. `None` if a
    /// variable cannot be an argument.
    usual: Option<[&'static str; 2]>,
}

enum Piece {
    Text(String),
    Variable(usize, Place),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Value,
    /// Anywhere else outside quotes, such as in a table's name.
    Name,
    /// In a command, after a word and a further colon: `user::id`.
    InKey,
    /// In a command, straight after a word: `user:id`. That stays as it is written.
    Glued,
    Quoted(Quote),
}

impl Statement {
    /// `None` if the tokens are only spaces and comments.
    pub(super) fn new(tokens: &[Token<'_>], language: Language, names: &mut Names) -> Option<Self> {
        let is_code = |token: &&Token<'_>| !matches!(token.kind, Kind::Space | Kind::Comment);
        let words = Vec::from_iter(
            tokens
                .iter()
                .filter(is_code)
                .map(|token| token.text.to_ascii_lowercase()),
        );
        let tokens = &tokens[tokens.iter().position(|token| token.kind != Kind::Space)?
            ..=tokens.iter().rposition(|token| is_code(&token))?];
        let words = Vec::from_iter(words.iter().map(String::as_str));
        let effect = effect(&words, language);
        let named = tokens
            .iter()
            .filter(is_code)
            .take(if let Language::Commands = language {
                1
            } else {
                3
            });
        let title = Vec::from_iter(
            named
                .take_while(|token| token.kind == Kind::Word)
                .map(|token| token.text),
        );
        let mut statement = Self {
            effect,
            title: title.join(" "),
            language,
            pieces: Vec::new(),
            usual: None,
        };
        if let Some(standard) =
            standard_form(&words).filter(|_| matches!(language, Language::Sql(_)))
        {
            statement.push(standard);
            return Some(statement);
        }
        let (mut code, mut is_in_list) = (0, false);
        for (nth, token) in tokens.iter().enumerate() {
            match token.kind {
                // A comment, whose line's end follows.
                Kind::Space if !token.text.trim().is_empty() => {}
                Kind::Colon => statement.push(":"),
                Kind::Quoted(quote) => statement.push_quoted(token.text, quote, names),
                Kind::Variable => {
                    let stands_alone = !tokens[nth.saturating_sub(1)..nth].iter().any(joins)
                        && !tokens.get(nth + 1).is_some_and(joins);
                    let is_value = stands_alone
                        && match language {
                            Language::Sql(_) => {
                                !is_in_list
                                    && words[..code]
                                        .last()
                                        .is_some_and(|last| BEFORE_A_VALUE.contains(last))
                            }
                            Language::Commands => tokens[nth.saturating_sub(1)].kind == Kind::Space,
                        };
                    let place = match (language, &tokens[..nth]) {
                        _ if is_value => Place::Value,
                        (Language::Commands, [.., last]) if last.text == ":" => Place::InKey,
                        (Language::Commands, [.., last]) if last.kind == Kind::Word => Place::Glued,
                        _ => Place::Name,
                    };
                    statement
                        .pieces
                        .push(Piece::Variable(names.slot(&token.text[1..]), place));
                }
                _ => statement.push(token.text),
            }
            if is_code(&token) {
                code += 1;
                // A number in `order by` is a column's.
                is_in_list = match words[..code] {
                    [.., "by"] => true,
                    [.., name, "("] if SIZED_TYPES.contains(&name) => true,
                    [.., "limit" | "offset" | "having" | "select"] => false,
                    _ => is_in_list,
                };
            }
        }
        let is_plain =
            |piece: &Piece| matches!(piece, Piece::Text(_) | Piece::Variable(_, Place::Value));
        if let (Language::Sql(dialect), Effect::Reads | Effect::Writes) = (language, effect)
            && statement.pieces.iter().all(is_plain)
        {
            // Leaked once, so that no request has to copy it.
            let text = |cast| &*statement.with_placeholders(&dialect, |_| cast).leak();
            statement.usual = Some([None, Some("integer")].map(text));
        }
        Some(statement)
    }

    fn push(&mut self, text: &str) {
        match self.pieces.last_mut() {
            Some(Piece::Text(last)) => last.push_str(text),
            _ => self.pieces.push(Piece::Text(text.to_owned())),
        }
    }

    /// As in pgbench, quotes do not hide a variable.
    fn push_quoted(&mut self, mut text: &str, quote: Quote, names: &mut Names) {
        while let Some((before, after)) = text.split_once(':') {
            self.push(before);
            let colons = match self.language {
                Language::Sql(_) => after.len() - after.trim_start_matches(':').len(),
                Language::Commands => 0,
            };
            let name = name_at(after);
            match name.is_empty() {
                true => self.push(&":".repeat(1 + colons)),
                false => self
                    .pieces
                    .push(Piece::Variable(names.slot(name), Place::Quoted(quote))),
            }
            text = &after[colons + name.len()..];
        }
        self.push(text);
    }

    /// The variables without which it can only fail. Elsewhere, one that is not set stays as it is written.
    pub(super) fn needs(&self) -> impl Iterator<Item = usize> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Variable(slot, Place::Value | Place::InKey) => Some(*slot),
            _ => None,
        })
    }

    /// The names that could be meant as variables, and are not taken so.
    pub(super) fn glued(&self) -> impl Iterator<Item = usize> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Variable(slot, Place::Glued) => Some(*slot),
            _ => None,
        })
    }

    fn with_placeholders(
        &self,
        dialect: &Dialect,
        cast: impl Fn(usize) -> Option<&'static str>,
    ) -> String {
        let (mut text, mut count) = (String::new(), 0);
        for piece in &self.pieces {
            let Piece::Variable(..) = piece else {
                text.extend(piece.text());
                continue;
            };
            let (cast, mark) = (
                cast(count).filter(|_| dialect.infers_types),
                dialect.placeholder(count + 1),
            );
            text += &cast.map_or_else(
                || mark.to_string(),
                |name| format!("cast({mark} as {name})"),
            );
            count += 1;
        }
        text
    }

    /// With its variables as arguments, if each can be one.
    pub(super) fn prepared(&self, variables: &Variables, protocol: Protocol) -> Option<Request> {
        let (Language::Sql(dialect), Some([uncast, usual])) = (&self.language, self.usual) else {
            return None;
        };
        let is_inferred = protocol == Protocol::Prepared;
        let argument = |slot: usize| match variables[slot].as_ref()? {
            Variable::Bool(truth) => Some(Value::Bool(*truth)),
            Variable::Int(number) => Some(Value::Int(*number)),
            // Its literal has no fraction.
            Variable::Double(number) if number.fract() == 0.0 && number.abs() < 1e15 => {
                Some(Value::Int(*number as i64))
            }
            Variable::Double(number) if dialect.infers_types => {
                Some(Value::Decimal(number.to_string()))
            }
            Variable::Double(number) => Some(Value::Float(*number)),
            Variable::Data(text) => Some(Value::Text(text.clone())),
            Variable::Opaque(value) => Some(value.clone()),
            Variable::Null => is_inferred.then_some(Value::Null),
            Variable::Source(text) => is_inferred.then(|| Value::Text(text.clone())),
        };
        let arguments: Vec<_> = match protocol {
            Protocol::Simple => return None,
            _ => self.needs().map(argument).collect::<Option<_>>()?,
        };
        if is_inferred {
            return Some(Request::new(uncast).args(arguments));
        }
        let cast = |nth: usize| match arguments[nth] {
            Value::Int(number) if i32::try_from(number).is_ok() => Some("integer"),
            Value::Int(_) => Some("bigint"),
            Value::Decimal(_) => Some("numeric"),
            Value::Bool(_) => Some("boolean"),
            _ => None,
        };
        let is_usual =
            !dialect.infers_types || (0..arguments.len()).all(|nth| cast(nth) == Some("integer"));
        let text = match is_usual {
            true => Cow::Borrowed(usual),
            false => Cow::Owned(self.with_placeholders(dialect, cast)),
        };
        Some(Request::new(text).args(arguments))
    }

    /// With its variables written into it.
    pub(super) fn written(&self, variables: &Variables, names: &Names) -> Result<String, String> {
        let mut text = String::with_capacity(self.usual.map_or(0, |[_, longer]| longer.len()));
        for piece in &self.pieces {
            let Piece::Variable(slot, place) = piece else {
                text.extend(piece.text());
                continue;
            };
            let name = &names.all[*slot];
            let _ = match &variables[*slot] {
                None if matches!(place, Place::Value | Place::InKey) => {
                    return Err(format!("the variable {name} is not set"));
                }
                None => write!(text, ":{name}"),
                Some(_) if *place == Place::Glued => write!(text, ":{name}"),
                Some(Variable::Opaque(_)) => {
                    return Err(format!(
                        "{name} holds a list or binary data, which can only be an argument of a prepared statement"
                    ));
                }
                Some(Variable::Data(data)) => {
                    let refusal = || format!("the text in {name} cannot be quoted where it stands");
                    text.write_str(&self.escaped(data, *place).ok_or_else(refusal)?)
                }
                // Two minus signs would begin a comment.
                Some(number @ (Variable::Int(..0) | Variable::Double(..0.0)))
                    if text.ends_with('-') && *place == Place::Value =>
                {
                    write!(text, " {number}")
                }
                Some(value) => write!(text, "{value}"),
            };
        }
        Ok(text)
    }

    fn escaped(&self, data: &str, place: Place) -> Option<String> {
        let in_sql = |Quote { mark, has_escapes }| {
            let text = data.replace(mark, &String::from_iter([mark, mark]));
            if has_escapes {
                text.replace('\\', r"\\")
            } else {
                text
            }
        };
        let in_command = || String::from_iter(data.bytes().map(|byte| format!(r"\x{byte:02x}")));
        let is_word = !data.is_empty() && data.chars().all(is_in_name);
        Some(match (self.language, place) {
            (_, Place::Name | Place::InKey | Place::Quoted(_)) if is_word => data.to_owned(),
            (Language::Sql(_), Place::Quoted(Quote { mark: '$', .. })) => return None,
            (Language::Sql(_), Place::Quoted(quote)) => in_sql(quote),
            (Language::Sql(dialect), _) => {
                format!(
                    " '{}'",
                    in_sql(Quote {
                        mark: '\'',
                        has_escapes: dialect.backslash_escapes
                    })
                )
            }
            (Language::Commands, Place::Quoted(Quote { mark: '"', .. })) => in_command(),
            (Language::Commands, Place::Quoted(_)) => return None,
            (Language::Commands, _) => format!("\"{}\"", in_command()),
        })
    }
}

impl Piece {
    fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Variable(..) => None,
        }
    }
}

/// Whether a variable beside it is part of something longer.
fn joins(token: &Token<'_>) -> bool {
    matches!(token.kind, Kind::Word | Kind::Variable | Kind::Quoted(_)) || token.text == "."
}

fn effect(words: &[&str], language: Language) -> Effect {
    let Language::Sql(_) = language else {
        return match words {
            ["multi", ..] => Effect::Begins,
            ["exec" | "discard", ..] => Effect::Ends,
            ["watch" | "unwatch" | "select", ..] => Effect::Other,
            _ => Effect::Writes,
        };
    };
    let has = |word| words.contains(&word);
    match words {
        ["begin", "not", "atomic", ..] => Effect::Other,
        ["begin", ..] | ["start", "transaction", ..] => Effect::Begins,
        ["commit" | "end" | "rollback" | "abort", ..]
            if has("to") || (has("chain") && !has("no")) =>
        {
            Effect::Other
        }
        ["commit" | "end" | "rollback" | "abort", ..] | ["prepare", "transaction", ..] => {
            Effect::Ends
        }
        ["savepoint", ..] => Effect::Saves,
        ["release", ..] => Effect::Releases,
        ["set", .., "autocommit", "=", value] => {
            Effect::Autocommit(["1", "on", "true"].contains(value))
        }
        [first, ..] if WRITES.contains(first) => Effect::Writes,
        ["with", ..] if WRITES.iter().any(|word| has(word)) => Effect::Writes,
        ["select" | "with" | "values" | "(", ..] if !has("into") => Effect::Reads,
        _ => Effect::Other,
    }
}

/// The spelling that every server knows. pgbench's own scripts have `END`.
fn standard_form(words: &[&str]) -> Option<&'static str> {
    match words {
        ["start", "transaction"] => Some("BEGIN"),
        [first] | [first, "transaction" | "work"] => match *first {
            "begin" => Some("BEGIN"),
            "commit" | "end" => Some("COMMIT"),
            "rollback" | "abort" => Some("ROLLBACK"),
            _ => None,
        },
        _ => None,
    }
}
