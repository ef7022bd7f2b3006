//! The tokens of one reply as the items of a get or put. No I/O.

use std::sync::LazyLock;

use super::resp::{Leaf, Shape, Token};
use super::tree::{Builder, Tree, Unread};
use crate::{Columns, Item, Record, Value};

static ELEMENT: LazyLock<Columns> = LazyLock::new(|| Columns::from_iter(["value"]));
static ENTRY: LazyLock<Columns> = LazyLock::new(|| Columns::from_iter(["key", "value"]));

/// What a token comes to.
pub(super) enum Part {
    None,
    Item(Item),
    /// The whole reply is nil.
    Nil,
    /// The whole reply is an error.
    Error(Vec<u8>),
}

/// After a whole reply, it is ready for the next.
#[derive(Default)]
pub(super) struct ReplyReader {
    /// The shape of a reply that is a group, and how many of its values are still to come.
    group: Option<(Shape, u64)>,
    element: Builder<Value>,
    /// Of a map's entry, until its value has come.
    key: Option<Value>,
    is_in_string: bool,
}

impl ReplyReader {
    pub(super) fn is_done(&self) -> bool {
        self.group.is_none() && !self.is_in_string
    }

    #[inline]
    pub(super) fn push(&mut self, token: Token) -> Result<Part, Unread> {
        let record = |columns: &Columns, values| {
            Part::Item(Record::from_columns(columns.clone(), values).into())
        };
        let Some((shape, left)) = self.group else {
            self.is_in_string = matches!(token, Token::Piece(_));
            return Ok(match token {
                Token::Leaf(Leaf::Error(line)) => Part::Error(line),
                Token::Leaf(Leaf::Nil) => Part::Nil,
                Token::Piece(bytes)
                | Token::Leaf(
                    Leaf::String(bytes) | Leaf::Status(bytes) | Leaf::Verbatim { text: bytes, .. },
                ) => Part::Item(bytes.into()),
                Token::Leaf(leaf) => record(&ELEMENT, vec![Value::leaf(leaf)]),
                Token::Group(shape, values) => {
                    self.group = (values > 0).then_some((shape, values));
                    Part::None
                }
            });
        };
        let Some(value) = self.element.push(token, 1)? else {
            return Ok(Part::None);
        };
        self.group = (left > 1).then_some((shape, left - 1));
        Ok(match (shape, self.key.take()) {
            (Shape::Map, Some(key)) => record(&ENTRY, vec![key, value]),
            (Shape::Map, None) => {
                self.key = Some(value);
                Part::None
            }
            _ => record(&ELEMENT, vec![value]),
        })
    }
}
