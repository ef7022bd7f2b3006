//! What the operators and functions of an expression do.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use fastrand::Rng;

use super::expression::Expression;
use super::random;
use super::variable::Variable::{self, Bool, Double, Int, Null};
use super::variable::{Names, Variables};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Function {
    Or,
    And,
    Not,
    Is,
    Case,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    BitOr,
    Xor,
    BitAnd,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Abs,
    Debug,
    ToDouble,
    ToInt,
    Exp,
    Ln,
    Sqrt,
    Pi,
    Power,
    Greatest,
    Least,
    Fnv,
    Murmur,
    Permute,
    Uniform,
    Exponential,
    Gaussian,
    Zipfian,
}

use Function::*;

impl Function {
    /// With the number of its arguments.
    pub(super) fn named(name: &str) -> Option<(Self, RangeInclusive<usize>)> {
        Some(match name {
            "abs" => (Abs, 1..=1),
            "debug" => (Debug, 1..=1),
            "double" => (ToDouble, 1..=1),
            "int" => (ToInt, 1..=1),
            "exp" => (Exp, 1..=1),
            "ln" => (Ln, 1..=1),
            "sqrt" => (Sqrt, 1..=1),
            "pi" => (Pi, 0..=0),
            "mod" => (Remainder, 2..=2),
            "pow" | "power" => (Power, 2..=2),
            "greatest" => (Greatest, 1..=usize::MAX),
            "least" => (Least, 1..=usize::MAX),
            "hash_fnv1a" => (Fnv, 1..=2),
            "hash" | "hash_murmur2" => (Murmur, 1..=2),
            "permute" => (Permute, 2..=3),
            "random" => (Uniform, 2..=2),
            "random_exponential" => (Exponential, 3..=3),
            "random_gaussian" => (Gaussian, 3..=3),
            "random_zipfian" => (Zipfian, 3..=3),
            _ => return None,
        })
    }

    /// Whether its last argument is a seed, which may be left out.
    pub(super) fn has_seed(self) -> bool {
        matches!(self, Fnv | Murmur | Permute)
    }
}

pub(super) struct Evaluator<'a> {
    pub(super) names: &'a Names,
    pub(super) variables: &'a Variables,
    pub(super) random: &'a mut Rng,
}

impl Evaluator<'_> {
    pub(super) fn value(&mut self, expression: &Expression) -> Result<Variable, String> {
        match expression {
            Expression::Constant(value) => Ok(value.clone()),
            Expression::Variable(slot) => match &self.variables[*slot] {
                Some(value) => value.operand(),
                None => Err(format!("the variable {} is not set", self.names.all[*slot])),
            },
            Expression::Call(function, operands) => self.call(*function, operands),
        }
    }

    fn call(
        &mut self,
        function: Function,
        mut operands: &[Expression],
    ) -> Result<Variable, String> {
        match function {
            Case => {
                while let [condition, result, rest @ ..] = operands {
                    if self.value(condition)?.is_true() {
                        return self.value(result);
                    }
                    operands = rest;
                }
                self.value(&operands[0])
            }
            And | Or => {
                for operand in operands {
                    match self.value(operand)? {
                        Null => return Ok(Null),
                        value if value.bool()? == (function == Or) => return Ok(value),
                        _ => {}
                    }
                }
                Ok(Bool(function == And))
            }
            Greatest | Least => {
                let first = self.value(&operands[0])?;
                operands.iter().skip(1).try_fold(first, |kept, next| {
                    let pair = [kept, self.value(next)?, Null];
                    self.apply(function, &pair, 2)
                })
            }
            _ => {
                let mut values = [Null, Null, Null];
                for (value, operand) in values.iter_mut().zip(operands) {
                    *value = self.value(operand)?;
                }
                self.apply(function, &values, operands.len())
            }
        }
    }

    /// The first `count` of the values are its arguments.
    fn apply(
        &mut self,
        function: Function,
        values: &[Variable; 3],
        count: usize,
    ) -> Result<Variable, String> {
        let [a, b, c] = values;
        let order = || match (a, b) {
            (Int(a), Int(b)) => Ok(Some(a.cmp(b))),
            _ => Ok::<_, String>(a.double()?.partial_cmp(&b.double()?)),
        };
        let arithmetic =
            |ints: fn(i64, i64) -> Option<i64>, doubles: fn(f64, f64) -> f64| match (a, b) {
                (Int(a), Int(b)) => (ints(*a, *b).map(Int))
                    .ok_or_else(|| "a result is out of an integer's range".to_owned()),
                _ => Ok(Double(doubles(a.double()?, b.double()?))),
            };
        Ok(match function {
            Is => Bool(a == b),
            Debug => {
                crate::shell::note(format_args!("debug: {a}"));
                a.clone()
            }
            _ if values[..count].contains(&Null) => Null,
            Not => Bool(!a.bool()?),
            Equal => Bool(order()?.is_some_and(Ordering::is_eq)),
            Unequal => Bool(!order()?.is_some_and(Ordering::is_eq)),
            Less => Bool(order()?.is_some_and(Ordering::is_lt)),
            AtMost => Bool(order()?.is_some_and(Ordering::is_le)),
            Greater => Bool(order()?.is_some_and(Ordering::is_gt)),
            AtLeast => Bool(order()?.is_some_and(Ordering::is_ge)),
            BitOr => Int(a.int()? | b.int()?),
            Xor => Int(a.int()? ^ b.int()?),
            BitAnd => Int(a.int()? & b.int()?),
            ShiftLeft => Int(a.int()?.wrapping_shl(b.int()? as u32)),
            ShiftRight => Int(a.int()?.wrapping_shr(b.int()? as u32)),
            Add => arithmetic(i64::checked_add, |a, b| a + b)?,
            Subtract => arithmetic(i64::checked_sub, |a, b| a - b)?,
            Multiply => arithmetic(i64::checked_mul, |a, b| a * b)?,
            Divide if matches!((a, b), (Int(_), Int(0))) => return Err("division by zero".into()),
            Remainder if b.int()? == 0 => return Err("division by zero".into()),
            Divide => arithmetic(i64::checked_div, |a, b| a / b)?,
            Remainder => Int(a.int()?.wrapping_rem(b.int()?)),
            Greatest => arithmetic(|a, b| Some(a.max(b)), f64::max)?,
            Least => arithmetic(|a, b| Some(a.min(b)), f64::min)?,
            Abs if let Int(number) = a => Int(number.wrapping_abs()),
            Abs => Double(a.double()?.abs()),
            ToDouble => Double(a.double()?),
            ToInt => Int(a.int()?),
            Exp => Double(a.double()?.exp()),
            Ln => Double(a.double()?.ln()),
            Sqrt => Double(a.double()?.sqrt()),
            Pi => Double(std::f64::consts::PI),
            Power => Double(a.double()?.powf(b.double()?)),
            Fnv => Int(random::fnv1a(a.int()?, b.int()?)),
            Murmur => Int(random::murmur2(a.int()?, b.int()?)),
            Permute => Int(random::permute(a.int()?, b.int()?, c.int()?)?),
            Uniform | Exponential | Gaussian | Zipfian => {
                let (low, high, random) = (a.int()?, b.int()?, &mut *self.random);
                let size = match high.checked_sub(low).and_then(|span| span.checked_add(1)) {
                    Some(size @ 1..) => size,
                    Some(_) => return Err(format!("there is no number from {low} to {high}")),
                    None => return Err("the range of a random number is too large".into()),
                };
                Int(low
                    + match function {
                        Exponential => random::exponential(random, size, c.double()?)?,
                        Gaussian => random::gaussian(random, size, c.double()?)?,
                        Zipfian => random::zipfian(random, size, c.double()?)?,
                        _ => random.i64(0..size),
                    })
            }
            Case | And | Or => unreachable!("these choose which operands are evaluated"),
        })
    }
}
