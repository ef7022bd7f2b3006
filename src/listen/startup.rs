//! The first messages of a connection, which have no tag.

use super::clients::Key;
use super::message::Refusal;
use super::settings::Values;

/// PostgreSQL's own limit.
pub(super) const LARGEST_OPENING: usize = 10_000;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Opening {
    Tls,
    Gss,
    /// `None` for a key that cannot be one of ours.
    Cancel(Option<Key>),
    Startup(Startup),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Startup {
    pub(super) user: String,
    pub(super) database: String,
    pub(super) settings: Values,
    /// `Some` if it asks for more than version 3.0 of the protocol: with the options among that.
    pub(super) beyond: Option<Vec<String>>,
}

impl Opening {
    /// `body` is all but the length.
    pub(super) fn parse(body: &[u8]) -> Result<Self, Refusal> {
        Ok(match body {
            [0x04, 0xd2, 0x16, 0x2e, key @ ..] => Self::Cancel(key.try_into().ok()),
            [0x04, 0xd2, 0x16, 0x2f] => Self::Tls,
            [0x04, 0xd2, 0x16, 0x30] => Self::Gss,
            [0, 3, high, low, pairs @ ..] => {
                Self::Startup(Startup::parse(pairs, (*high, *low) != (0, 0))?)
            }
            _ => {
                return Err(Refusal::new(
                    "protocol",
                    "0A000",
                    "unsupported frontend protocol: the listener speaks 3.0",
                ));
            }
        })
    }
}

impl Startup {
    fn parse(pairs: &[u8], is_newer: bool) -> Result<Self, Refusal> {
        let words = Vec::from_iter(pairs.split(|byte| *byte == 0));
        let (pairs, []) = words
            .strip_suffix(&[&[][..], &[]])
            .unwrap_or(&[&[]])
            .as_chunks()
        else {
            return Err(Refusal::violation("invalid startup packet layout"));
        };
        let (mut startup, mut options) = (Self::default(), Values::new());
        startup.beyond = is_newer.then(Vec::new);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        for [name, value] in pairs {
            match *name {
                b"user" => startup.user = text(value),
                b"database" => startup.database = text(value),
                b"options" => options = switches(value)?,
                b"replication" if matches!(*value, b"false" | b"off" | b"no" | b"0") => {}
                b"replication" => {
                    let message =
                        "the listener serves no replication; connect to the server itself";
                    return Err(Refusal::new("protocol", "0A000", message));
                }
                _ if name.starts_with(b"_pq_.") => {
                    startup.beyond.get_or_insert_default().push(text(name))
                }
                _ => drop(
                    startup
                        .settings
                        .insert(text(name).to_ascii_lowercase(), value.to_vec()),
                ),
            }
        }
        options.append(&mut startup.settings);
        startup.settings = options;
        if startup.user.is_empty() {
            return Err(Refusal::new(
                "protocol",
                "28000",
                "no PostgreSQL user name specified in startup packet",
            ));
        }
        if startup.database.is_empty() {
            startup.database.clone_from(&startup.user);
        }
        Ok(startup)
    }
}

/// The settings in `options`: each as `-c NAME=VALUE` or `--NAME=VALUE`, with a backslash before a space.
fn switches(options: &[u8]) -> Result<Values, Refusal> {
    let (mut words, mut bytes) = (vec![Vec::new()], options.iter());
    while let Some(byte) = bytes.next() {
        let last = words.len() - 1;
        match byte {
            b'\\' => words[last].extend(bytes.next()),
            _ if byte.is_ascii_whitespace() => words.push(Vec::new()),
            _ => words[last].push(*byte),
        }
    }
    let (mut words, mut settings) = (words.iter().filter(|word| !word.is_empty()), Values::new());
    while let Some(word) = words.next() {
        let pair = match &word[..] {
            b"-c" => words.next().map(Vec::as_slice),
            word => word.strip_prefix(b"-c").or(word.strip_prefix(b"--")),
        };
        let parts = pair.and_then(|pair| Some(pair.split_at(memchr::memchr(b'=', pair)?)));
        let wrong = || {
            Refusal::new(
                "settings",
                "42601",
                "write each of `options` as -c NAME=VALUE",
            )
        };
        let (name, value) = parts.ok_or_else(wrong)?;
        let name = String::from_utf8_lossy(name)
            .to_ascii_lowercase()
            .replace('-', "_");
        settings.insert(name, value[1..].to_vec());
    }
    Ok(settings)
}

#[test]
fn a_parameter_outranks_the_same_setting_in_the_options() {
    let body = b"\0\x03\0\x02user\0ann\0TimeZone\0UTC\0options\0-c timezone=CET  --work-mem=1MB -csearch_path=a,\\ b\0_pq_.x\0y\0\0";
    let settings = [
        ("search_path", "a, b"),
        ("timezone", "UTC"),
        ("work_mem", "1MB"),
    ];
    let expected = Startup {
        user: "ann".into(),
        database: "ann".into(),
        settings: settings
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
        beyond: Some(vec!["_pq_.x".into()]),
    };
    assert_eq!(Opening::parse(body).unwrap(), Opening::Startup(expected));
    assert!(Opening::parse(&body[..body.len() - 1]).is_err());
}
