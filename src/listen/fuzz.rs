//! All that a client sends.

use super::message::{Frame, Message, arguments};
use super::scram::{Challenge, Verifier};
use super::settings::Settings;
use super::startup::Opening;
use super::statements::Statement;
use super::survey::Survey;
use super::text::{Text, customs, opens_transaction, prepared_query};
use crate::fuzz::{Parser, first_line, parser};

pub(crate) const PARSERS: &[Parser] = &[
    parser(
        "listener_login",
        login,
        &[
            b"\0\x03\0\x02user\0ann\0options\0-c a.b=c\\ d --tollgate.priority=low\0_pq_.x\0\0\0",
            b"\x04\xd2\x16\x2e12345678",
            b"SCRAM-SHA-256\0\0\0\0\0n,,n=,r=a\nc=biws,r=aAAAA,p=AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=",
        ],
    ),
    parser(
        "listener_messages",
        messages,
        &[
            b"P\0\0\0\x12s\0copy t\0\0\x01\0\0\0\x17B\0\0\0\x14\0s\0\0\0\0\x01\0\0\0\x03a.b\0\0",
            b"D\0\0\0\x07Ss\0E\0\0\0\x09\0\0\0\0\0H\0\0\0\x04d\0\0\0\x05xc\0\0\0\x04C\0\0\0\x06P\0S\0\0\0\x04",
            b"Q\0\0\0\x0bcommit\0X\0\0\0\x04",
        ],
    ),
    parser(
        "listener_sql",
        sql,
        &[
            br#"set session "a".b to default; reset time zone; deallocate prepare "a""b"; begin"#,
            b"prepare q (int) as select set_config('a.b', $1, false); explain execute q (1)",
        ],
    ),
];

fn login(input: &[u8]) {
    if let Ok(Opening::Startup(startup)) = Opening::parse(input) {
        assert!(!startup.user.is_empty() && !startup.database.is_empty());
        drop(Settings::new(startup.settings));
    }
    let (first, last) = first_line(input);
    if let Ok(challenge) = Challenge::new(first.as_bytes(), None, &[0; 16], &[0; 3]) {
        let verdict = challenge.judge(last, &[(1, Verifier([7; 64]))]);
        assert!(
            !matches!(verdict, Ok(Some(_))),
            "no password has this verifier"
        );
    }
}

/// What is passed on is what was sent, and no message is found before all of it has come.
fn messages(mut input: &[u8]) {
    while let Ok(Some(frame)) = Frame::first(input, 1 << 20) {
        assert!(matches!(
            Frame::first(&input[..frame.size() - 1], 1 << 20),
            Ok(None)
        ));
        match frame.message {
            Message::Query { sql: text } => sql(text),
            Message::Parse { name, definition } => {
                assert_eq!([name, definition].concat(), frame.body);
                Statement::new(definition, &Default::default()).columns(definition);
            }
            Message::Bind {
                portal,
                name,
                arguments: values,
            } => {
                assert_eq!([portal, name, values].concat(), frame.body);
                assert!(
                    arguments(values).flatten().map(<[u8]>::len).sum::<usize>() <= values.len()
                );
            }
            _ => drop(Survey::of(&[frame.body.into()])),
        }
        input = &input[frame.size()..];
    }
}

fn sql(input: &[u8]) {
    let source = String::from_utf8_lossy(input);
    opens_transaction(input);
    assert!(customs(&source).all(|name| !name.contains([' ', '\0'])));
    for name in Text::of(input).iter().flat_map(|text| &text.statements) {
        assert!(name.len() <= 64 && name.ends_with(b"\0"));
        assert!(prepared_query(&source, name).is_none_or(|query| source.contains(query)));
    }
}
