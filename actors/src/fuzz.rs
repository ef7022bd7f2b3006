//! For the fuzzer: a URL's way to its adapter, without a broker that would connect to it.

use std::collections::BTreeMap;

use crate::Adapter;
use crate::adapter::Address;
use crate::contract::url::Url;

/// All that a user could be shown of a URL, before the broker blanks the passwords in it.
pub fn shown<A: Adapter>(adapter: &A, url: &str, options: &BTreeMap<String, String>) -> String {
    let split = match Url::split(url) {
        Ok(split) => split,
        Err(error) => return error.to_string(),
    };
    drop(split.secrets());
    let url = &split.normalized();
    if A::SCHEMES.contains(&split.scheme.as_str())
        && let Err(error) = adapter.parse(&Address {
            url,
            options,
            uses_environment: false,
        })
    {
        return format!("{}: {error}", split.display());
    }
    split.display()
}
