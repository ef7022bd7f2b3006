//! Statements and names.

use super::effect::Effect;
use super::name::Name;
use crate::fuzz::{Parser, parser};

pub(crate) const PARSERS: &[Parser] = &[parser(
    "mysql_sql",
    sql,
    &[
        b"SET STATEMENT a=1 FOR /*!50000 select */ @a, 'b\\'' -- c\n# d",
        b"create or replace temporary table `a` /* b */",
        b"shop.`a``b`",
    ],
)];

fn sql(input: &[u8]) {
    let sql = String::from_utf8_lossy(input);
    assert_eq!(Effect::of(&format!("/* set */ {sql}")), Effect::of(&sql));
    if let Some(name) = Name::parse(&sql) {
        for text in [name.to_string(), name.plain()] {
            assert!(Name::parse(&text).as_ref() == Some(&name), "{text}");
        }
    }
}
