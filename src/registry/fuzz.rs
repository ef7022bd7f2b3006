//! A stored URL is shown without its password.

use super::address::Address;
use crate::adapter::UrlSyntax;
use crate::fuzz::{Parser, assert_hides_password, parser};
use crate::{postgres::Postgres, redis::Redis};

pub(crate) const PARSERS: &[Parser] = &[parser(
    "registry_url",
    url,
    &[
        b"redis://token@cache:1/2?pass=a&db=1#insecure",
        b"sftp://box/in?passphrase=a&connect_to=b",
    ],
)];

fn url(input: &[u8]) {
    assert_hides_password(input, &String::from_utf8_lossy(input), |url| {
        let types = [UrlSyntax::of::<Postgres>(), UrlSyntax::of::<Redis>()];
        let shown = Address::parse(url, &types, false).map(|one| one.without_secrets().to_string());
        shown.unwrap_or_else(|error| error.to_string())
    });
}
