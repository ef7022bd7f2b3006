//! The literals of the text search types.

use std::fmt::Write;

use super::{Fault, MALFORMED, Reader};

fn quoted(lexeme: &str) -> String {
    format!("'{}'", lexeme.replace('\\', "\\\\").replace('\'', "''"))
}

pub(super) fn vector(raw: &mut Reader<'_>) -> Result<String, Fault> {
    let lexemes = raw.counted(|raw| {
        let mut text = quoted(raw.word()?);
        for index in 0..raw.u16()? {
            let (before, position) = (if index == 0 { ':' } else { ',' }, raw.u16()?);
            let weight = ["", "C", "B", "A"][usize::from(position >> 14)];
            write!(text, "{before}{}{weight}", position & 0x3FFF)?;
        }
        Ok(text)
    })?;
    Ok(lexemes.join(" "))
}

/// How tightly each operator binds.
const OR: u8 = 1;
const AND: u8 = 2;
const PHRASE: u8 = 3;
const NOT: u8 = 4;

enum Node {
    Operand(String),
    Not,
    Binary(u8, String),
}

fn node(raw: &mut Reader<'_>) -> Result<Node, Fault> {
    Ok(match raw.array()? {
        [1, weights] => {
            let (is_prefix, mut text) = (raw.u8()? != 0, quoted(raw.word()?));
            let marks = [(is_prefix, '*')].into_iter();
            let marks = marks.chain(
                [8, 4, 2, 1]
                    .map(|bit| weights & bit != 0)
                    .into_iter()
                    .zip('A'..),
            );
            let marks: String = marks
                .filter_map(|(set, mark)| set.then_some(mark))
                .collect();
            if !marks.is_empty() {
                write!(text, ":{marks}")?;
            }
            Node::Operand(text)
        }
        [2, 1] => Node::Not,
        [2, 2] => Node::Binary(AND, " & ".to_owned()),
        [2, 3] => Node::Binary(OR, " | ".to_owned()),
        [2, 4] => match raw.u16()? {
            1 => Node::Binary(PHRASE, " <-> ".to_owned()),
            distance => Node::Binary(PHRASE, format!(" <{distance}> ")),
        },
        _ => return Err(MALFORMED.into()),
    })
}

/// Each operator comes before its right operand, and that before its left one. Read backwards,
/// a query of any depth needs no recursion.
pub(super) fn query(raw: &mut Reader<'_>) -> Result<String, Fault> {
    let mut done: Vec<(u8, String)> = Vec::new();
    for node in raw.counted(node)?.into_iter().rev() {
        let mut operand = |at_least| match done.pop() {
            Some((binding, text)) if binding < at_least => Ok(format!("( {text} )")),
            Some((_, text)) => Ok(text),
            None => Err(MALFORMED),
        };
        let part = match node {
            Node::Operand(text) => (u8::MAX, text),
            Node::Not => (NOT, format!("!{}", operand(NOT)?)),
            Node::Binary(binding, operator) => {
                // Operators group to the left, so the same one on the right needs brackets.
                let right = operand(binding + 1)?;
                (binding, operand(binding)? + &operator + &right)
            }
        };
        done.push(part);
    }
    Ok(done.pop().map(|(_, text)| text).unwrap_or_default())
}
