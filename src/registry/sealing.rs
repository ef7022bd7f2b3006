//! Values that may hold a secret, as they are shown: encrypted, so that they can be given back.
//!
//! Nothing tells a harmless statement from a login, so every one is sealed. A sealed value opens only
//! for the same owner and the same servers, and so cannot be sent to a server that would reveal it.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value as Json;

use super::Definition;
use super::address::Address;
use super::core::wrong;
use super::store::key::Key;
use crate::Result;
use crate::adapter::UrlSyntax;
use crate::config::SEALED;

/// A value is padded to a multiple of this, to blur its length.
const STEP: usize = 32;

impl Definition {
    /// Whose values these are, and where they go.
    fn audience(&self, types: &[UrlSyntax], owner: Option<&str>) -> String {
        let places = Json::from_iter(self.places(types));
        format!("shown {}", serde_json::json!([owner, places]))
    }

    /// Replaces each statement of `on_connect`, and the `options` of each URL. `rewrite` is told which
    /// of the two it has.
    fn rewrite_values(
        &mut self,
        types: &[UrlSyntax],
        mut rewrite: impl FnMut(&str, &str) -> String,
    ) {
        let statements = self.0.get_mut("on_connect").and_then(Json::as_array_mut);
        for statement in statements.into_iter().flatten() {
            if let Json::String(text) = statement {
                *text = rewrite("on_connect", text);
            }
        }
        self.rewrite_urls(|_, url| {
            (Address::parse(url, types, true).ok())
                .and_then(|address| address.with_options(|value| rewrite("options", value)))
                .unwrap_or_else(|| url.to_owned())
        });
    }

    pub(super) fn sealed(mut self, key: &Key, types: &[UrlSyntax], audience_of: &Self) -> Self {
        let audience = audience_of.audience(types, audience_of.text("owner"));
        self.rewrite_values(types, |name, value| {
            let mut plain = Json::from(value).to_string();
            plain += &" ".repeat(plain.len().next_multiple_of(STEP) - plain.len());
            // Only a value of gigabytes fails, and a definition holds none.
            let sealed = key.seal_repeatably(&format!("{audience} {name}"), &plain);
            SEALED.to_owned() + &BASE64_URL_SAFE_NO_PAD.encode(sealed.unwrap_or_default())
        });
        self
    }

    /// Opens the values that were sealed for `owner`. If this is `older` after a change that adds no
    /// server, they may have been sealed for all of that one's.
    pub(super) fn opened(
        mut self,
        key: &Key,
        types: &[UrlSyntax],
        owner: Option<&str>,
        older: Option<&Self>,
    ) -> Result<Self> {
        let older = older.filter(|older| self.places(types).is_subset(&older.places(types)));
        let (audience, mut fault) = (older.unwrap_or(&self).audience(types, owner), None);
        self.rewrite_values(types, |name, value| {
            let Some(sealed) = value.strip_prefix(SEALED) else {
                return value.to_owned();
            };
            let mut sealed = BASE64_URL_SAFE_NO_PAD.decode(sealed).unwrap_or_default();
            let plain = key.open(&format!("{audience} {name}"), &mut sealed);
            let plain = plain.and_then(|plain| serde_json::from_slice(plain).ok());
            plain.unwrap_or_else(|| {
                fault = Some(wrong(format!(
                    "`{name}` was sealed for another host or owner, or with another registry's key; \
                     write it out again"
                )));
                String::new()
            })
        });
        fault.map_or(Ok(self), Err)
    }
}
