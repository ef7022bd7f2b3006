//! What the server says that a client has left on a connection.

use std::collections::BTreeSet;

use super::message::values;
use super::settings::Values;
use super::text::prepared_query;

/// Why a client keeps its connection between transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pin {
    /// It or the resource has asked for that.
    Session,
    Temporary,
    Cursor,
    Lock,
    /// It listens on the connection itself.
    Listen,
    /// It has state that cannot be listed or made again, or the server has not answered the question.
    Other,
}

impl Pin {
    pub(super) const ALL: [Self; 6] = [
        Self::Session,
        Self::Temporary,
        Self::Cursor,
        Self::Lock,
        Self::Listen,
        Self::Other,
    ];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Session => "session",
            Self::Temporary => "temporary",
            Self::Cursor => "cursor",
            Self::Lock => "lock",
            Self::Listen => "listen",
            Self::Other => "other",
        }
    }
}

#[derive(Default)]
pub(super) struct Survey {
    pub(super) pin: Option<Pin>,
    pub(super) channels: BTreeSet<String>,
    /// How many named statements the protocol has made.
    pub(super) prepared: usize,
    /// Those that SQL has made: each one's name with a zero byte, and its definition if that can be told.
    pub(super) statements: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// None, while there is a `pin`.
    pub(super) settings: Values,
    /// Those among them that not every role may make.
    pub(super) privileged: Vec<String>,
}

impl Survey {
    /// From the answer to `question.sql`.
    pub(super) fn of(rows: &[Vec<u8>]) -> Self {
        let mut survey = Self::default();
        for row in rows {
            let mut columns = values(row).map(Option::unwrap_or_default);
            let [kind, name, value] = [(); 3].map(|()| columns.next().unwrap_or_default());
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            match (kind, name) {
                (b"pin", _) => {
                    survey.pin = Pin::ALL
                        .into_iter()
                        .find(|one| one.as_str().as_bytes() == name)
                }
                (b"channel", _) => drop(survey.channels.insert(text(value))),
                (b"count", _) => survey.prepared = text(name).parse().unwrap_or(0),
                (b"statement", _) => {
                    let name = [name, b"\0"].concat();
                    let definition = definition(&name, value);
                    survey.statements.push((name, definition));
                }
                _ => {
                    let name = text(name).to_ascii_lowercase();
                    survey
                        .privileged
                        .extend((kind != b"user").then(|| name.clone()));
                    survey.settings.insert(name, value.into());
                }
            }
        }
        survey
    }
}

/// As a Parse would have given it.
fn definition(name: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    let (types, source) = str::from_utf8(value).ok()?.split_once(':')?;
    let types: Vec<u32> = types
        .split_whitespace()
        .map(|oid| oid.parse().ok())
        .collect::<Option<_>>()?;
    let count = u16::try_from(types.len()).ok()?.to_be_bytes();
    let mut definition = [prepared_query(source, name)?.as_bytes(), b"\0", &count].concat();
    definition.extend(types.into_iter().flat_map(u32::to_be_bytes));
    Some(definition)
}
