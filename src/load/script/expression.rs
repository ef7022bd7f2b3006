//! Reading the expression of a `\set` or an `\if`.

use super::functions::Function;
use super::variable::{Names, Variable, name_at};

/// These bound the recursion of reading and evaluating it.
const MOST_TOKENS: usize = 1000;
const DEEPEST: usize = 100;

pub(super) enum Expression {
    Constant(Variable),
    Variable(usize),
    Call(Function, Vec<Expression>),
}

/// How tightly operators bind.
mod level {
    pub(super) const OR: u8 = 1;
    pub(super) const AND: u8 = 2;
    pub(super) const NOT: u8 = 3;
    pub(super) const IS: u8 = 4;
    pub(super) const COMPARISON: u8 = 5;
    pub(super) const BITS: u8 = 6;
    pub(super) const SUM: u8 = 7;
    pub(super) const PRODUCT: u8 = 8;
    pub(super) const SIGN: u8 = 9;
}

impl Expression {
    pub(super) fn parse(text: &str, names: &mut Names) -> Result<Self, String> {
        let mut tokens = tokens(text)?;
        tokens.reverse();
        let mut parser = Parser {
            tokens,
            names,
            depth: 0,
        };
        let whole = parser.expression(level::OR)?;
        match parser.tokens.last() {
            None => Ok(whole),
            Some(token) => Err(format!("`{token}` stands after the expression's end")),
        }
    }

    /// Calls `found` with the slot of each variable that it reads.
    pub(super) fn reads(&self, found: &mut impl FnMut(usize)) {
        match self {
            Self::Constant(_) => {}
            Self::Variable(slot) => found(*slot),
            Self::Call(_, operands) => operands.iter().for_each(|one| one.reads(found)),
        }
    }
}

fn tokens(mut text: &str) -> Result<Vec<&str>, String> {
    let mut tokens = Vec::new();
    while let Some(first) = text.trim_start().chars().next() {
        text = text.trim_start();
        let length = match first {
            ':' => 1 + name_at(&text[1..]).len(),
            '0'..='9' | '.' => number_length(text.as_bytes()),
            _ if ["<=", ">=", "<>", "!=", "<<", ">>"]
                .iter()
                .any(|two| text.starts_with(two)) =>
            {
                2
            }
            _ => name_at(text).len().max(1),
        };
        if tokens.len() == MOST_TOKENS {
            return Err(format!(
                "the expression has more than {MOST_TOKENS} words and signs"
            ));
        }
        tokens.push(&text[..length]);
        text = &text[length..];
    }
    Ok(tokens)
}

fn number_length(text: &[u8]) -> usize {
    let continues = |at: &usize| match text[*at] {
        b'+' | b'-' => text[at - 1].eq_ignore_ascii_case(&b'e'),
        byte => byte.is_ascii_alphanumeric() || byte == b'.',
    };
    (0..text.len()).take_while(continues).count()
}

struct Parser<'a> {
    /// The next is the last.
    tokens: Vec<&'a str>,
    names: &'a mut Names,
    depth: usize,
}

impl Parser<'_> {
    fn takes(&mut self, word: &str) -> bool {
        (self.tokens.pop_if(|next| next.eq_ignore_ascii_case(word))).is_some()
    }

    fn expect(&mut self, word: &str) -> Result<(), String> {
        match (self.takes(word), self.tokens.last()) {
            (true, _) => Ok(()),
            (false, Some(other)) => Err(format!("`{word}` is missing before `{other}`")),
            (false, None) => Err(format!("`{word}` is missing at the end")),
        }
    }

    /// One whose operators bind at least as tightly as `least`.
    fn expression(&mut self, least: u8) -> Result<Expression, String> {
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(format!("the expression is nested more than {DEEPEST} deep"));
        }
        let mut left = self.operand()?;
        while let Some(word) = self.tokens.last().map(|word| word.to_ascii_lowercase()) {
            if least <= level::IS && ["is", "isnull", "notnull"].contains(&&*word) {
                self.tokens.pop();
                left = self.test(&word, left)?;
                continue;
            }
            let Some((function, level)) = operator(&word).filter(|(_, level)| *level >= least)
            else {
                break;
            };
            self.tokens.pop();
            left = Expression::Call(function, vec![left, self.expression(level + 1)?]);
        }
        self.depth -= 1;
        Ok(left)
    }

    /// What follows `IS`, `ISNULL` or `NOTNULL`.
    fn test(&mut self, word: &str, left: Expression) -> Result<Expression, String> {
        let is_negated = word == "notnull" || (word == "is" && self.takes("not"));
        let right = match () {
            () if word != "is" || self.takes("null") => Variable::Null,
            () if self.takes("true") => Variable::Bool(true),
            () if self.takes("false") => Variable::Bool(false),
            () => return Err("`is` must be followed by null, true or false".into()),
        };
        let test = Expression::Call(Function::Is, vec![left, Expression::Constant(right)]);
        Ok(match is_negated {
            true => Expression::Call(Function::Not, vec![test]),
            false => test,
        })
    }

    fn operand(&mut self) -> Result<Expression, String> {
        let token = self.tokens.pop().ok_or("the expression ends too early")?;
        let int = |number| Expression::Constant(Variable::Int(number));
        Ok(match token.to_ascii_lowercase().as_str() {
            "(" => {
                let inner = self.expression(level::OR)?;
                self.expect(")")?;
                inner
            }
            "-" if self.takes("9223372036854775808") => int(i64::MIN),
            "-" => Expression::Call(
                Function::Subtract,
                vec![int(0), self.expression(level::SIGN)?],
            ),
            "+" => self.expression(level::SIGN)?,
            "~" => Expression::Call(Function::Xor, vec![int(!0), self.expression(level::SUM)?]),
            "not" => Expression::Call(Function::Not, vec![self.expression(level::NOT)?]),
            "null" => Expression::Constant(Variable::Null),
            truth @ ("true" | "false") => Expression::Constant(Variable::Bool(truth == "true")),
            "case" => self.case()?,
            _ if token.len() > 1 && token.starts_with(':') => {
                Expression::Variable(self.names.slot(&token[1..]))
            }
            digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
                int((digits.parse())
                    .map_err(|_| format!("{token} is out of an integer's range"))?)
            }
            number if number.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
                let number = number
                    .parse()
                    .map_err(|_| format!("`{token}` is not a number"))?;
                Expression::Constant(Variable::Double(number))
            }
            name if self.takes("(") => self.call(name)?,
            _ if name_at(token).is_empty() => return Err(format!("`{token}` cannot stand here")),
            _ => {
                return Err(format!(
                    "`{token}` is unknown; for a variable, write :{token}"
                ));
            }
        })
    }

    /// Its operands are each condition and its result, and then the result for none.
    fn case(&mut self) -> Result<Expression, String> {
        let mut operands = Vec::new();
        self.expect("when")?;
        while operands.is_empty() || self.takes("when") {
            operands.push(self.expression(level::OR)?);
            self.expect("then")?;
            operands.push(self.expression(level::OR)?);
        }
        operands.push(match self.takes("else") {
            true => self.expression(level::OR)?,
            false => Expression::Constant(Variable::Null),
        });
        self.expect("end")?;
        Ok(Expression::Call(Function::Case, operands))
    }

    fn call(&mut self, name: &str) -> Result<Expression, String> {
        let (function, counts) =
            Function::named(name).ok_or_else(|| format!("there is no function `{name}`"))?;
        let mut operands = Vec::new();
        while !self.takes(")") {
            if !operands.is_empty() {
                self.expect(if self.tokens.is_empty() { ")" } else { "," })?;
            }
            operands.push(self.expression(level::OR)?);
        }
        if !counts.contains(&operands.len()) {
            return Err(format!("`{name}` cannot have {} arguments", operands.len()));
        }
        if function.has_seed() && operands.len() < *counts.end() {
            operands.push(Expression::Variable(self.names.slot("default_seed")));
        }
        Ok(Expression::Call(function, operands))
    }
}

fn operator(word: &str) -> Option<(Function, u8)> {
    Some(match word {
        "or" => (Function::Or, level::OR),
        "and" => (Function::And, level::AND),
        "=" => (Function::Equal, level::COMPARISON),
        "<>" | "!=" => (Function::Unequal, level::COMPARISON),
        "<" => (Function::Less, level::COMPARISON),
        "<=" => (Function::AtMost, level::COMPARISON),
        ">" => (Function::Greater, level::COMPARISON),
        ">=" => (Function::AtLeast, level::COMPARISON),
        "|" => (Function::BitOr, level::BITS),
        "#" => (Function::Xor, level::BITS),
        "&" => (Function::BitAnd, level::BITS),
        "<<" => (Function::ShiftLeft, level::BITS),
        ">>" => (Function::ShiftRight, level::BITS),
        "+" => (Function::Add, level::SUM),
        "-" => (Function::Subtract, level::SUM),
        "*" => (Function::Multiply, level::PRODUCT),
        "/" => (Function::Divide, level::PRODUCT),
        "%" => (Function::Remainder, level::PRODUCT),
        _ => return None,
    })
}
