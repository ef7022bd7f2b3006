//! One typed value.

use crate::Record;

/// An argument, or one field of a [`Record`]. A table stores it as it is, or refuses it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// An integer. One that does not fit is a [`Decimal`](Self::Decimal).
    Int(i64),
    /// A binary floating-point number, the infinities and NaN included.
    Float(f64),
    /// A decimal number of any size, as its digits: `-12.50`, or `NaN` or `Infinity`.
    Decimal(String),
    /// Text.
    Text(String),
    /// Binary data.
    Bytes(Vec<u8>),
    /// A date, a time of day or both, as RFC 3339 writes them wherever it can.
    Time(String),
    /// Values in order.
    List(Vec<Value>),
    /// Named values in order.
    Record(Record),
}

impl Value {
    /// Whether this is [`Null`](Self::Null).
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The number in an [`Int`](Self::Int).
    pub fn as_i64(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            _ => None,
        }
    }

    /// The text of a [`Text`](Self::Text), [`Decimal`](Self::Decimal) or [`Time`](Self::Time).
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Decimal(text) | Self::Time(text) => Some(text),
            _ => None,
        }
    }
}

macro_rules! value_from {
    ($($variant:ident: $($source:ty),+;)+) => {$($(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)+};
}

value_from! {
    Bool: bool;
    Int: i8, i16, i32, i64, u8, u16, u32;
    Float: f32, f64;
    Text: String, &String, &str;
    Bytes: Vec<u8>, &[u8];
    Record: Record;
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        i64::try_from(number).map_or_else(|_| Self::Decimal(number.to_string()), Self::Int)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// A type whose vectors, slices and arrays are [lists](Value::List). Those of `u8` are bytes.
pub trait ListItem: Into<Value> {}

macro_rules! list_items {
    ($($item:ty),+) => {$(impl ListItem for $item {})+};
}

list_items!(bool, i8, i16, i32, i64, u16, u32, u64, f32, f64);
list_items!(String, &String, &str, Vec<u8>, &[u8], Record, Value);

impl<T: ListItem> ListItem for Option<T> {}
impl<T: ListItem> ListItem for Vec<T> {}

impl<T: ListItem> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: ListItem, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}

impl<T: ListItem + Clone> From<&[T]> for Value {
    fn from(items: &[T]) -> Self {
        items.to_vec().into()
    }
}

impl<T: ListItem + Clone> From<&Vec<T>> for Value {
    fn from(items: &Vec<T>) -> Self {
        items.clone().into()
    }
}
