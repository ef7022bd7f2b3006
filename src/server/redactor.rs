//! Keeping a resource's address from those it is only shared with.

use secrecy::ExposeSecret;

use super::problem::{Answer, Problem};
use crate::adapter::UrlPart;
use crate::registry::address::{Address, is_way};
use crate::registry::entry::{Access, Entry};
use crate::{Error, ErrorKind, Request};

/// Refuses what the adapter allows only a resource's managers, such as a request that would show its address.
pub(super) fn check_request(entry: &Entry, request: &Request) -> Answer<()> {
    let compiled = entry.compiled.as_ref();
    let checked = compiled.map_or(Ok(()), |one| (one.validated.kind.check_shared)(request));
    checked.map_err(|cause| Problem::forbidden(cause.to_string()))
}

/// What one caller may not see of the resources that it uses. The default hides nothing.
#[derive(Clone, Default)]
pub(super) struct Redactor(Option<Vec<String>>);

impl Redactor {
    pub(super) fn over(&mut self, entry: &Entry, access: Access) {
        if access == Access::Manage {
            return;
        }
        let words = self.0.get_or_insert_default();
        for url in entry.compiled.iter().flat_map(|compiled| &compiled.urls) {
            let Ok(address) = Address::parse(url.expose_secret(), &entry.types, true) else {
                continue;
            };
            let url = &address.url;
            // A server's path is a database or a folder, which its errors may rightly name.
            let path = Some(url.path()).filter(|_| address.leads_to_path());
            let ways = url.query().filter(|pair| is_way(pair) && !pair.is("port"));
            let lists = ways.map(|pair| pair.value()).chain([url.host_list()]);
            let lists = Vec::from_iter(lists.flat_map(UrlPart::text));
            let listed = lists
                .iter()
                .flat_map(|list| list.split(','))
                .map(String::from);
            let names = url.hosts().into_iter().flatten().map(|(name, _)| name);
            let found = listed
                .chain(names)
                .chain(path.and_then(|path| path.text().ok()));
            words.extend(
                found
                    .filter(|word| word.len() > 1)
                    .map(|word| word.to_ascii_lowercase()),
            );
        }
        words.sort_by(|one, other| (other.len(), other).cmp(&(one.len(), one)));
        words.dedup();
    }

    /// Blanks each address that stands in `text` as a word of its own.
    pub(super) fn text(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for word in self.0.iter().flatten() {
            let lower = text.to_ascii_lowercase();
            let is_letter = |c: char| c.is_alphanumeric() || c == '_';
            for (at, _) in lower.rmatch_indices(word.as_str()) {
                let end = at + word.len();
                if !lower[..at].ends_with(is_letter) && !lower[end..].starts_with(is_letter) {
                    text.replace_range(at..end, "***");
                }
            }
        }
        text
    }

    /// Only the refusal of the caller's own request keeps its words. Any other error may hold a
    /// resolved address, a login or another user's name, in forms that cannot all be foreseen.
    /// The typed fields hold none of these, and stay.
    pub(super) fn problem(&self, error: &Error) -> Problem {
        let mut problem = Problem::of_request(error);
        let cause = match error.kind() {
            // The broker's words could suggest another user's resource.
            ErrorKind::UnknownTarget => "the resource has just been disabled, renamed or deleted",
            _ if self.0.is_none() => return problem,
            ErrorKind::Request | ErrorKind::Unsupported => {
                problem.detail = self.text(&problem.detail);
                problem.facts.reason =
                    (problem.facts.reason.take()).map(|reason| self.text(&reason));
                return problem;
            }
            ErrorKind::Timeout => "no connection came free, or its server did not answer in time",
            ErrorKind::Overloaded if error.code().is_some() => {
                "the resource's server turned the request down for now"
            }
            ErrorKind::Overloaded => "the resource is overloaded",
            ErrorKind::Connection => "the resource's server cannot be reached",
            ErrorKind::Authentication => "the resource's server refuses its credentials",
            ErrorKind::OutcomeUnknown => {
                "the request may have taken effect, and its reply was lost"
            }
            ErrorKind::Stopped => "the server is shutting down",
            _ => "the resource does not work as it is set up",
        };
        let more = if self.0.is_some() {
            "; its owner can see more"
        } else {
            ""
        };
        (problem.detail, problem.facts.reason) = (format!("{cause}{more}"), None);
        problem
    }
}
