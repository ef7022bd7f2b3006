//! For the fuzzer: a URL's way to its adapter, without a broker that would connect to it.

use std::collections::BTreeMap;

use crate::Adapter;
use crate::adapter::{Address, Url, UrlSyntax};

/// All that a user could be shown of a URL, before the broker blanks the passwords in it.
pub fn shown<A: Adapter>(adapter: &A, url: &str, options: &BTreeMap<String, String>) -> String {
    let split = match Url::parse(url, &[UrlSyntax::of::<A>()]) {
        Ok(split) => split,
        Err(error) => return error.to_string(),
    };
    drop((split.secrets(), split.settings()));
    if A::SCHEMES.contains(&split.scheme())
        && let Err(error) = adapter.parse(&Address {
            url: &split.to_string(),
            parsed: &split,
            options,
            uses_environment: false,
        })
    {
        return format!("{}: {error}", split.display());
    }
    split.display()
}
