//! A command from a line of text and from values.

use redis::{Cmd, RedisWrite};

use crate::adapters::text::bad_request;
use crate::{Result, Value};

/// Splits a line into words as `redis-cli` does. No error quotes it, since it may hold a secret.
pub(super) fn parse(line: &str) -> Result<Cmd> {
    let mut command = Cmd::with_capacity(4, line.len() + 32);
    parse_into(&mut command, line).map(|()| command)
}

pub(super) fn parse_into(command: &mut Cmd, line: &str) -> Result<()> {
    let mut rest = line.as_bytes().trim_ascii();
    if rest.is_empty() {
        return Err(bad_request("the command is empty; try `GET key`"));
    }
    let mut word = Vec::new();
    while !rest.is_empty() {
        let plain = |byte: &&u8| !b" \t\r\n\"'".contains(byte);
        let (bare, after) = rest.split_at(rest.iter().take_while(plain).count());
        rest = match after {
            [quote @ (b'"' | b'\''), after @ ..] => {
                word.clear();
                word.extend(bare);
                let after = quoted(*quote, after, &mut word)?;
                command.write_arg(&word);
                after
            }
            _ => {
                command.write_arg(bare);
                after
            }
        };
        let (gap, after) = rest.split_at(rest.len() - rest.trim_ascii_start().len());
        if gap.contains(&b'\n') {
            return Err(bad_request(
                "the command has several lines; send one command at a time, on one line",
            ));
        }
        rest = after;
    }
    Ok(())
}

/// Adds what stands before the closing quote to `word`, and returns what follows it.
fn quoted<'a>(quote: u8, mut rest: &'a [u8], word: &mut Vec<u8>) -> Result<&'a [u8]> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    loop {
        let (byte, length) = match (quote, rest) {
            (_, []) => return Err(bad_request("the command has a quote that is not closed")),
            (b'"', [b'\\', b'x', high, low, ..])
                if let (Some(high), Some(low)) = (digit(*high), digit(*low)) =>
            {
                (high * 16 + low, 4)
            }
            (b'"', [b'\\', b'n', ..]) => (b'\n', 2),
            (b'"', [b'\\', b'r', ..]) => (b'\r', 2),
            (b'"', [b'\\', b't', ..]) => (b'\t', 2),
            (b'"', [b'\\', b'b', ..]) => (0x08, 2),
            (b'"', [b'\\', b'a', ..]) => (0x07, 2),
            (b'"', [b'\\', byte, ..]) | (b'\'', [b'\\', byte @ b'\'', ..]) => (*byte, 2),
            (_, [byte, after @ ..]) if *byte == quote => {
                return match after.first().is_none_or(u8::is_ascii_whitespace) {
                    true => Ok(after),
                    false => Err(bad_request(
                        "a closing quote in the command must be followed by a space; text that \
                         holds quotes is best passed as an argument",
                    )),
                };
            }
            (_, [byte, ..]) => (*byte, 1),
        };
        word.push(byte);
        rest = &rest[length..];
    }
}

/// Adds each value as exactly one word.
pub(super) fn add_arguments(command: &mut Cmd, arguments: &[Value]) -> Result<()> {
    for (number, argument) in (1..).zip(arguments) {
        let refuse = |what: &str| {
            let message = format!("argument {number} is {what}, and Redis takes only strings");
            Err(bad_request(message))
        };
        match argument {
            Value::Text(text) | Value::Decimal(text) | Value::Time(text) => {
                command.write_arg(text.as_bytes());
            }
            Value::Bytes(bytes) => command.write_arg(bytes),
            Value::Int(number) => command.write_arg_fmt(number),
            Value::Float(number) => command.write_arg_fmt(number),
            Value::Bool(truth) => command.write_arg_fmt(u8::from(*truth)),
            Value::Null => return refuse("null"),
            _ => return refuse("a list or a record"),
        }
    }
    Ok(())
}
