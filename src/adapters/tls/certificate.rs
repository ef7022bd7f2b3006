//! The fields of an X.509 certificate of any version. rustls reads only version 3.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use der::asn1::{AnyRef, GeneralizedTime, ObjectIdentifier, UtcTime};
use der::{Decode, Reader, SliceReader};
use rustls::pki_types::ServerName;

const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
const KEY_USAGE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.15");
const ALTERNATIVE_NAMES: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.17");
const BASIC_CONSTRAINTS: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.19");
const NAME_CONSTRAINTS: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.30");
const PURPOSES: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.37");
const SERVER_PURPOSE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.1");

/// The tags of a certificate's optional fields, and of alternative names.
const VERSION: u8 = 0xA0;
const EXTENSIONS: u8 = 0xA3;
const DNS_NAME: u8 = 0x82;
const IP_ADDRESS: u8 = 0x87;

/// One value in DER.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Element<'a> {
    pub(super) whole: &'a [u8],
    pub(super) contents: &'a [u8],
}

impl<'a> Element<'a> {
    fn parse(whole: &'a [u8]) -> Option<Self> {
        let contents = AnyRef::from_der(whole).ok()?.value();
        Some(Self { whole, contents })
    }

    pub(crate) fn has_tag(self, tag: u8) -> bool {
        self.whole.first() == Some(&tag)
    }

    pub(crate) fn children(self) -> Option<Vec<Self>> {
        let (mut reader, mut children) = (SliceReader::new(self.contents).ok()?, Vec::new());
        while !reader.is_finished() {
            children.push(Self::parse(reader.tlv_bytes().ok()?)?);
        }
        Some(children)
    }

    fn exactly<const N: usize>(self) -> Option<[Self; N]> {
        self.children()?.try_into().ok()
    }

    pub(crate) fn decode<T: Decode<'a>>(self) -> Option<T> {
        T::from_der(self.whole).ok()
    }

    /// The bytes of a bit string that fills them all.
    fn bits(self) -> Option<&'a [u8]> {
        self.contents.strip_prefix(&[0])
    }
}

pub(crate) struct Certificate<'a> {
    pub(super) signed: &'a [u8],
    pub(crate) signature_algorithm: Element<'a>,
    pub(super) signature: &'a [u8],
    pub(super) issuer: Element<'a>,
    pub(super) subject: Element<'a>,
    pub(super) key_info: Element<'a>,
    pub(super) key_algorithm: Element<'a>,
    pub(super) key: &'a [u8],
    validity: Element<'a>,
    extensions: Option<Element<'a>>,
}

/// What a certificate's extensions say. A certificate without any may do anything but issue.
#[derive(Default)]
pub(super) struct Extensions<'a> {
    pub(super) is_authority: Option<bool>,
    /// How many authorities may stand between this one and a server.
    pub(super) path_length: Option<u32>,
    /// By its key's usages.
    pub(super) may_issue: Option<bool>,
    /// Its key is not for handshakes.
    pub(super) may_not_serve: bool,
    /// Its purposes leave TLS servers out.
    pub(super) has_other_purposes: bool,
    /// It has name constraints, or a critical extension that is not read here.
    pub(super) has_further_rules: bool,
    alternative_names: Vec<Element<'a>>,
}

impl<'a> Certificate<'a> {
    pub(crate) fn parse(der: &'a [u8]) -> Option<Self> {
        let [signed, signature_algorithm, signature] = Element::parse(der)?.exactly()?;
        let fields = signed.children()?;
        let fields = &fields[usize::from(fields.first()?.has_tag(VERSION))..];
        let (&[_serial, _, issuer, validity, subject, key_info], optional) =
            fields.split_first_chunk()?;
        let [key_algorithm, key] = key_info.exactly()?;
        Some(Self {
            signed: signed.whole,
            signature_algorithm,
            signature: signature.bits()?,
            issuer,
            subject,
            key_info,
            key_algorithm,
            key: key.bits()?,
            validity,
            extensions: optional.iter().copied().find(|one| one.has_tag(EXTENSIONS)),
        })
    }

    /// In seconds of Unix time.
    pub(super) fn validity(&self) -> Option<RangeInclusive<u64>> {
        let seconds = |time: Element<'_>| match time.decode::<UtcTime>() {
            Some(time) => Some(time.to_unix_duration()),
            None => Some(time.decode::<GeneralizedTime>()?.to_unix_duration()),
        };
        let [from, until] = self.validity.exactly()?.map(seconds);
        // The parser takes no time before 1970, and Go writes the year 1 for a start that is not set.
        Some(from.unwrap_or_default().as_secs()..=until?.as_secs())
    }

    /// As a certificate of version 1 cannot.
    pub(super) fn has_extensions(&self) -> bool {
        self.extensions.is_some()
    }

    pub(super) fn extensions(&self) -> Option<Extensions<'a>> {
        let mut found = Extensions::default();
        let Some(field) = self.extensions else {
            return Some(found);
        };
        let ([list], mut seen) = (field.exactly()?, Vec::new());
        for extension in list.children()? {
            let (id, critical, value) = match extension.children()?[..] {
                [id, value] => (id, false, value),
                [id, critical, value] => (id, critical.decode()?, value),
                _ => return None,
            };
            if seen.contains(&id) {
                return None;
            }
            seen.push(id);
            let value = Element::parse(value.contents);
            match id.decode::<ObjectIdentifier>() {
                Some(BASIC_CONSTRAINTS) => {
                    let parts = value?.children()?;
                    let flag = parts.first().and_then(|one| one.decode());
                    found.is_authority = flag.or(Some(false));
                    if let Some(length) = parts.get(1) {
                        found.path_length = Some(length.decode()?);
                    }
                }
                Some(KEY_USAGE) => {
                    let usages = value?.contents.get(1)?;
                    // keyCertSign; digitalSignature, keyEncipherment and keyAgreement.
                    found.may_issue = Some(usages & 0b0000_0100 != 0);
                    found.may_not_serve = usages & 0b1010_1000 == 0;
                }
                Some(PURPOSES) => {
                    let serves = |one: &Element<'_>| one.decode() == Some(SERVER_PURPOSE);
                    found.has_other_purposes = !value?.children()?.iter().any(serves);
                }
                Some(ALTERNATIVE_NAMES) => found.alternative_names = value?.children()?,
                id => found.has_further_rules |= critical || id == Some(NAME_CONSTRAINTS),
            }
        }
        Some(found)
    }

    /// The names that count for `host`, by libpq's rule: the alternative names, and the common name
    /// unless one of those is of the host's kind.
    pub(super) fn names_for(&self, host: &ServerName<'_>) -> Option<Vec<String>> {
        let alternatives = self.extensions()?.alternative_names;
        let text = |name: &Element<'_>| String::from_utf8_lossy(name.contents).into_owned();
        let alternative = |name: &Element<'_>| match name.whole.first() {
            Some(&DNS_NAME) => Some(text(name)),
            Some(&IP_ADDRESS) => address(name.contents).map(|address| address.to_string()),
            _ => None,
        };
        let mut names: Vec<_> = alternatives.iter().filter_map(alternative).collect();
        let kind = match host {
            ServerName::IpAddress(_) => IP_ADDRESS,
            _ => DNS_NAME,
        };
        if !alternatives.iter().any(|name| name.has_tag(kind)) {
            names.extend(self.common_name().as_ref().map(text));
        }
        Some(names)
    }

    fn common_name(&self) -> Option<Element<'a>> {
        let parts = self.subject.children()?.into_iter();
        let attributes = parts.filter_map(Element::children).flatten();
        (attributes.filter_map(Element::exactly))
            .find_map(|[id, value]| (id.decode() == Some(COMMON_NAME)).then_some(value))
    }
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let short = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    (short.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))).ok()
}
