//! A request's target stays under the base path, and a link's is one that the header has.

use super::pages::next_link;
use super::path::resolve;
use crate::Value;
use crate::fuzz::{Parser, first_line, parser};

pub(crate) const PARSERS: &[Parser] = &[
    parser(
        "http_path",
        path,
        &[
            b"/items/{}/a b?q={}&r=%41\n7/8",
            b"a/%2e{}/b;c\n.",
            b"//other/a#b",
        ],
    ),
    parser(
        "http_link",
        link,
        &[br#"</a,b>; title="x\", <c>"; rel=prev, <?p=2>; REL="last next""#],
    ),
];

fn link(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Some(target) = next_link(&text) {
        assert!(!target.contains('>') && text.to_lowercase().contains("next"));
    }
}

/// A path, and on the next line the argument for each of its places.
fn path(input: &[u8]) {
    let (what, argument) = first_line(input);
    let arguments = vec![Value::from(argument); what.matches("{}").count()];
    if let Ok(target) = resolve("/api/", &what, &arguments) {
        assert!(target.authority().is_none(), "{target}");
        let read = url::Url::parse(&format!("http://host{target}")).expect("it is a path");
        assert!(read.path().starts_with("/api/"), "{target}");
    }
}
