//! Arguments written into the text of a request, and a server's text written into an error.

use std::borrow::Cow;

use crate::{Error, ErrorKind, Result, Value};

/// How many characters of a reply an error shows.
const EXCERPT: usize = 200;

pub(crate) fn bad_request(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Request, message)
}

/// One piece of a filled template.
pub(crate) enum Piece<'a> {
    Literal(&'a str),
    Argument(&'a [u8]),
}

/// Gives `write` the pieces of `template` in order, with an argument for each `{}`.
pub(crate) fn fill(
    template: &str,
    arguments: &[Value],
    mut write: impl FnMut(Piece<'_>) -> Result<()>,
) -> Result<()> {
    let (places, given) = (template.matches("{}").count(), arguments.len());
    if places != given {
        return Err(bad_request(format!(
            "each `{{}}` takes one argument, but the places are {places} and the arguments {given}"
        )));
    }
    for (index, literal) in template.split("{}").enumerate() {
        write(Piece::Literal(literal))?;
        if let Some(argument) = arguments.get(index) {
            write(Piece::Argument(&spell(argument, index + 1)?))?;
        }
    }
    Ok(())
}

fn spell(argument: &Value, number: usize) -> Result<Cow<'_, [u8]>> {
    Ok(match argument {
        Value::Text(text) | Value::Decimal(text) | Value::Time(text) => text.as_bytes().into(),
        Value::Bytes(bytes) => bytes.into(),
        Value::Bool(flag) => flag.to_string().into_bytes().into(),
        Value::Int(integer) => integer.to_string().into_bytes().into(),
        Value::Float(float) => float.to_string().into_bytes().into(),
        _ => {
            return Err(bad_request(format!(
                "argument {number} is a null, a list or a record, which has no form as text"
            )));
        }
    })
}

/// The start of `text` on one line, without anything that a terminal would act on.
pub(crate) fn excerpt(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let words = words.filter(|word| !word.is_empty());
    let mut line = words
        .flat_map(|word| [' '].into_iter().chain(word.chars()))
        .skip(1);
    let start: String = line.by_ref().take(EXCERPT).collect();
    start + line.next().map_or("", |_| "...")
}

/// The start of somebody else's text, spaced as it is but fit for one line of a terminal.
pub(crate) fn printable(text: &str) -> String {
    let blank = |c: char| if c.is_control() { ' ' } else { c };
    text.chars().take(500).map(blank).collect()
}
