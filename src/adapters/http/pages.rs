//! A reply's `Link: <...>; rel="next"`, as the path of the next get.

use http::header::{HOST, LINK};
use http::{HeaderMap, Uri};
use url::{Position, Url};

use super::params::Site;
use super::path::push_literal;
use crate::adapter::ReplyWriter;
use crate::adapters::text::excerpt;

const THIS_PAGE: &str = "this_page";
const NEXT_PAGE: &str = "next_page";
const REFUSED: &str = "next_page_refused";

/// No header of a reply may pass for one of these.
pub(super) const METADATA: [&str; 3] = [THIS_PAGE, NEXT_PAGE, REFUSED];

/// Says in the metadata of the reply to `page` where its next page is, if it has one.
pub(super) fn write(site: &Site, page: &Uri, headers: &HeaderMap, reply: &ReplyWriter) {
    let mut links = headers.get_all(LINK).iter();
    let link = links
        .find_map(|all| next_link(&String::from_utf8_lossy(all.as_bytes())).map(str::to_owned));
    let Some(link) = link else {
        return;
    };
    match paths(site, page, &link) {
        Some([this, next]) => {
            reply.set_meta(THIS_PAGE, this);
            reply.set_meta(NEXT_PAGE, next);
        }
        None => {
            // Its query may hold a signature or a token.
            let place = excerpt(link.split(['?', '#']).next().unwrap_or(""));
            let cause = format!(
                "the next page is at {place}, which is not under the resource's URL; widen that, \
                 or ask for one page with the metadata `pages=one`"
            );
            reply.set_meta(REFUSED, cause);
        }
    }
}

/// What gets of `page` and of `link` would name. `None` if that cannot be reached.
fn paths(site: &Site, page: &Uri, link: &str) -> Option<[String; 2]> {
    let scheme = if site.tls.is_some() { "https" } else { "http" };
    let (_, host) = site.headers.iter().find(|(name, _)| name == HOST)?;
    let host = host.to_str().ok()?;
    let base = Url::parse(&format!("{scheme}://{host}{}", site.base)).ok()?;
    let page = Url::parse(&format!("{scheme}://{host}{page}")).ok()?;
    let under_base = |url: &Url| {
        let folder = base.path().strip_suffix('/').unwrap_or(base.path());
        let rest = url[Position::BeforePath..Position::AfterQuery].strip_prefix(folder)?;
        let is_under = rest.is_empty() || rest.starts_with(['/', '?']);
        (is_under && url.origin() == base.origin()).then(|| {
            let mut what = String::new();
            push_literal(&mut what, rest);
            what
        })
    };
    Some([under_base(&page)?, under_base(&page.join(link).ok()?)?])
}

/// The target of the first link with the relation `next`, by RFC 8288. A link with an `anchor` is
/// about something else.
pub(super) fn next_link(mut text: &str) -> Option<&str> {
    loop {
        let (target, mut rest) = text.split_once('<')?.1.split_once('>')?;
        let (mut relations, mut has_anchor) = (None, false);
        while let Some(parameters) = rest.trim_start().strip_prefix(';') {
            let parameter;
            (parameter, rest) = parameters.split_at(parameter_length(parameters));
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            has_anchor |= name.trim().eq_ignore_ascii_case("anchor");
            if name.trim().eq_ignore_ascii_case("rel") {
                relations.get_or_insert(value);
            }
        }
        let mut relations = relations.unwrap_or("").split([' ', '\t', '"', '\'']);
        if !has_anchor && relations.any(|one| one.eq_ignore_ascii_case("next")) {
            return Some(target.trim());
        }
        text = rest;
    }
}

/// Up to the first `;` or `,` outside quotes.
fn parameter_length(text: &str) -> usize {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let end = text.bytes().position(|byte| {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = is_quoted,
            b'"' => is_quoted = !is_quoted,
            b';' | b',' => return !is_quoted,
            _ => {}
        }
        false
    });
    end.unwrap_or(text.len())
}
