//! Addresses as people write them, and the envelope made of them.

use std::collections::HashSet;

use lettre::Address;
use url::Host;

use crate::Result;
use crate::adapters::text::{bad_request, printable};

const MOST_RECIPIENTS: usize = 1000;

pub(super) struct Envelope {
    pub(super) sender: Option<Address>,
    /// Each once, and at least one.
    pub(super) recipients: Vec<Address>,
    /// Whether an address needs SMTPUTF8.
    pub(super) is_international: bool,
}

impl Envelope {
    pub(super) fn new(sender: Option<Address>, mut recipients: Vec<Address>) -> Result<Self> {
        let mut seen = HashSet::new();
        recipients.retain(|one| seen.insert(one.clone()));
        match recipients.len() {
            0 => Err(bad_request("the message has no recipient")),
            1..=MOST_RECIPIENTS => Ok(Self {
                is_international: sender.iter().chain(&recipients).any(is_international),
                sender,
                recipients,
            }),
            _ => Err(bad_request(format!(
                "the message has more than {MOST_RECIPIENTS} recipients"
            ))),
        }
    }
}

pub(super) fn is_international(address: &Address) -> bool {
    !address.user().is_ascii()
}

pub(super) struct Mailbox {
    pub(super) name: Option<String>,
    pub(super) address: Address,
}

/// Reads `ann@example.com, "Lee, Bo" <bo@example.com>`, with commas or semicolons.
pub(super) fn list(field: &str, text: &str) -> Result<Vec<Mailbox>> {
    if text.contains(|c: char| c.is_control() && c != '\t') {
        return Err(bad_request(format!(
            "`{field}` holds a line break or another control character"
        )));
    }
    let (mut quoted, mut escaped) = (false, false);
    let entries = text.split(|c| {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = quoted,
            '"' => quoted = !quoted,
            _ => return !quoted && matches!(c, ',' | ';'),
        }
        false
    });
    let entries = entries.map(str::trim).filter(|entry| !entry.is_empty());
    entries.map(|entry| mailbox(field, entry)).collect()
}

fn mailbox(field: &str, entry: &str) -> Result<Mailbox> {
    let bracketed = entry
        .strip_suffix('>')
        .and_then(|rest| rest.rsplit_once('<'));
    let (name, spec) = bracketed.map_or(("", entry), |(name, spec)| (name.trim(), spec.trim()));
    let name = match name
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
    {
        Some(inner) => unescape(inner),
        // Another address must not pass for a name, and so go without its copy.
        None if name != spec && name.contains(['@', '<', '>']) => None,
        None => Some(name.to_owned()),
    };
    let Some(name) = name else {
        return Err(bad_request(format!(
            "`{}` in `{field}` is not one address; put a comma between addresses",
            printable(entry)
        )));
    };
    Ok(Mailbox {
        name: Some(name).filter(|name| !name.is_empty()),
        address: address(field, spec)?,
    })
}

/// The inside of one quoted string, unless it is more than one.
fn unescape(inner: &str) -> Option<String> {
    let (mut name, mut chars) = (String::new(), inner.chars());
    while let Some(c) = chars.next() {
        name.push(match c {
            '"' => return None,
            '\\' => chars.next()?,
            _ => c,
        });
    }
    Some(name)
}

/// A bare address, with its domain in lower-case ASCII. A quoted local part is refused: it may hold
/// spaces and angle brackets, which servers do not read alike.
pub(super) fn address(field: &str, text: &str) -> Result<Address> {
    let parsed = text.parse::<Address>().ok().filter(|_| !text.contains('"'));
    let parsed = parsed.and_then(|address| match Host::parse(address.domain()) {
        Ok(Host::Domain(domain)) => Address::new(address.user(), domain).ok(),
        _ => address.domain().is_ascii().then_some(address),
    });
    parsed.ok_or_else(|| {
        bad_request(format!(
            "`{}` in `{field}` is not an address like `ann@example.com` or \
             `\"Lee, Ann\" <ann@example.com>`",
            printable(text)
        ))
    })
}
