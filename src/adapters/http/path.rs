//! The target of a request: always a path under the base path, and never a host.

use http::Uri;
use percent_encoding::{
    AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, percent_encode, utf8_percent_encode,
};

use crate::adapters::text::{Piece, bad_request, fill};
use crate::{Result, Value};

/// The longest path with its query, once it is encoded.
const LONGEST: usize = 32 * 1024;

/// All but the unreserved characters of RFC 3986.
const IN_ARGUMENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// What people type into a path, but a URI cannot hold.
const IN_LITERAL: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

pub(super) fn resolve(base: &str, what: &str, arguments: &[Value]) -> Result<Uri> {
    within_limit(what.len())?;
    let (path, _) = what.split_once('?').unwrap_or((what, ""));
    check_literal(what, path)?;

    let mut target = String::with_capacity(base.len() + what.len() + 1);
    match path.is_empty() {
        true => target.push_str(base),
        false => target.extend([base.strip_suffix('/').unwrap_or(base), "/"]),
    }
    let (start, mut in_query) = (target.len(), false);
    let template = what.strip_prefix('/').unwrap_or(what);
    fill(template, arguments, |piece| {
        match piece {
            Piece::Literal(text) => {
                in_query |= text.contains('?');
                push_literal(&mut target, text);
            }
            // `items/{}` would otherwise name all the items.
            Piece::Argument([]) if !in_query => {
                return Err(bad_request("an argument in the path is empty"));
            }
            Piece::Argument(bytes) => {
                within_limit(bytes.len())?;
                target.extend(percent_encode(bytes, IN_ARGUMENT));
            }
        }
        within_limit(target.len())
    })?;

    if has_dot_segment(target[start..].split('?').next().unwrap_or("")) {
        return Err(bad_request(
            "the path has a `.` or `..` segment, which could lead out of the base path",
        ));
    }
    Uri::try_from(target).map_err(|error| bad_request(format!("the path is malformed: {error}")))
}

fn within_limit(length: usize) -> Result<()> {
    match length <= LONGEST {
        true => Ok(()),
        false => Err(bad_request("the path is longer than 32 KiB")),
    }
}

fn check_literal(what: &str, path: &str) -> Result<()> {
    let has_scheme = (path.split_once("://")).is_some_and(|(scheme, _)| !scheme.contains('/'));
    let cause = if has_scheme || path.starts_with("//") {
        "the path names a host; give only what follows the resource's URL"
    } else if path.contains('\\') {
        "the path holds a backslash, which some servers take for a slash"
    } else if what.contains(|c: char| c.is_ascii_control()) {
        "the path holds a line break or a control character"
    } else if what.contains('#') {
        "the path holds a `#`, which would never reach the server; write it as %23"
    } else {
        return Ok(());
    };
    Err(bad_request(cause))
}

/// Keeps the escapes that are there. Any other `%` stands for itself, so it cannot make an escape
/// of the argument that follows.
pub(super) fn push_literal(target: &mut String, text: &str) {
    for (index, run) in text.split('%').enumerate() {
        let digits = run.as_bytes().get(..2);
        match digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)) {
            _ if index == 0 => {}
            true => target.push('%'),
            false => target.push_str("%25"),
        }
        target.extend(utf8_percent_encode(run, IN_LITERAL));
    }
}

/// Reads the path as the most lenient server does: escapes decoded first, either slash a
/// separator, and a segment's parameters and padding dropped.
fn has_dot_segment(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\']).any(|segment| {
        let name = segment.split([';', '\0', '?', '#']).next().unwrap_or("");
        matches!(name.trim(), "." | "..")
    })
}
