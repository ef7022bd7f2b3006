//! Statements, names, values and messages.

use tokio_postgres::types::Type;

use super::clean::Reach;
use super::effect::{changes_the_session, commits_in_steps, controls_a_transaction};
use super::link::fuzz::{pooler, wire};
use super::tokens::tokens;
use super::value::{Argument, Decoder, Target};
use crate::Value;
use crate::adapters::sql::Table;
use crate::fuzz::{Parser, parser};

/// A tag with its high bit set is the driver's, and any other the server's.
const MESSAGES: &[&[u8]] = &[
    b"\xd1\0\0\0\x0bCOMMIT\0C\0\0\0\x0bCOMMIT\0Z\0\0\0\x05I",
    b"\xd0\0\0\0\x0as\0a\0\0\0\xd3\0\0\0\x04T\0\0\0\x1a\0\x01a\0tableccTYPEszmodifZ\0\0\0\x05T\
      \xc2\0\0\0\x07\0s\0\xd3\0\0\0\x04n\0\0\0\x04E\0\0\0\x0cC26000\0\0",
];

pub(crate) const PARSERS: &[Parser] = &[
    parser(
        "postgres_passfile",
        |input| drop(super::passfile::find(input, ["db", "1", "shop", "app"])),
        &[b"# a\n*:1:sh\\op:app:a\\:b\r\n"],
    ),
    parser("postgres_pooler", pooler, MESSAGES),
    parser(
        "postgres_sql",
        sql,
        &[
            b"/* a /* b */ */ -- c\n; select set_config('a', $x$b$x$, true), E'\\'', $1",
            b"create index concurrently on a; commit prepared 'b'",
            br#"shop."a""b""#,
        ],
    ),
    parser(
        "postgres_value",
        value,
        &[
            // `numeric`, `timestamptz`, `interval`, `int4range`, `tsquery`, `record` and `int4[]`.
            b"\x06\xa4\0\x02\0\0\x40\0\0\x02\0\x0c\x13\x88",
            b"\x04\xa0\0\x02\0\0\0\0\0\x01",
            b"\x04\xa2\0\0\0\0\0\0\0\x01\0\0\0\x02\0\0\0\x03",
            b"\x0f\x40\x12\0\0\0\x04\0\0\0\x01",
            b"\x0e\x1f\0\0\0\x03\x02\x02\x01\0\0b\0\x01\x08\x01a\0",
            b"\x08\xc9\0\0\0\x01\0\0\0\x19\0\0\0\x01a",
            b"\x03\xef\0\0\0\x01\0\0\0\0\0\0\0\x17\0\0\0\x01\0\0\0\0\0\0\0\x04\0\0\0\x07",
            b"\x03\xef[[1,null],[\"2\",3]]",
        ],
    ),
    parser("postgres_wire", wire, MESSAGES),
];

fn sql(input: &[u8]) {
    let sql = String::from_utf8_lossy(input);
    let _ = (
        Reach::of(&sql),
        changes_the_session(&sql),
        controls_a_transaction(&sql),
        commits_in_steps(&sql),
    );
    if let Ok(table) = Table::parse(&sql) {
        let quoted = table.to_string();
        assert!(tokens(&quoted).all(|token| token == "." || token.starts_with('"')));
        assert_eq!(Table::parse(&quoted).ok(), Some(table));
    }
}

/// Two bytes of a type's number, then a value of the server's or the text of an argument.
fn value(input: &[u8]) {
    let Some((oid, raw)) = input.split_first_chunk::<2>() else {
        return;
    };
    let Some(ty) = Type::from_oid(u16::from_be_bytes(*oid).into()) else {
        return;
    };
    let text = Value::Text(String::from_utf8_lossy(raw).into_owned());
    let decoded = Decoder::for_version(Some("17")).value(&ty, Some(raw), &Default::default());
    for value in decoded.iter().chain([&text]) {
        drop(Argument::of_field(
            value,
            &Target::column(&ty, -1, None),
            Default::default(),
        ));
    }
}
