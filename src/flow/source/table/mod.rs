//! A SQL table or query, read in the order of some columns.

mod cursor;
mod ordered;
mod origin;
mod outbox;
mod relation;

use super::{Base, OpenSource};
use crate::Result;
use crate::adapter::Dialect;
use crate::flow::checkpoint::Access;
use crate::flow::{After, wrong};

pub(super) async fn open(
    base: Base,
    dialect: Dialect,
    access: &Access,
) -> Result<Box<dyn OpenSource>> {
    match &base.from.after {
        None => Ok(Box::new(cursor::Cursor::open(base, dialect, access).await?)),
        Some(After::Delete) => Ok(Box::new(outbox::Outbox::open(base, dialect)?)),
        Some(_) => Err(wrong(
            r#"`from` is a table, so `after` can only be "delete"; to keep its rows, use `cursor`"#,
        )),
    }
}
