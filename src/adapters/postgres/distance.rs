//! How far away a server is, which decides what may be sent to it unprotected.

use std::net::IpAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Distance {
    ThisMachine,
    /// At an address that the internet does not route.
    Private,
    Public,
}

impl Distance {
    pub(super) fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            any if any.is_loopback() || any.is_unspecified() => Self::ThisMachine,
            IpAddr::V4(v4) if v4.is_private() || v4.is_link_local() => Self::Private,
            // 100.64.0.0/10, which overlay networks and clusters use.
            IpAddr::V4(v4) if matches!(v4.octets(), [100, 64..128, ..]) => Self::Private,
            IpAddr::V6(v6) if v6.is_unique_local() || v6.is_unicast_link_local() => Self::Private,
            _ => Self::Public,
        }
    }
}

#[test]
fn an_address_is_public_unless_its_range_is_known_not_to_be() {
    let near = "127.0.0.1 127.255.0.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1";
    let private = "10.0.0.1 172.16.0.1 172.31.255.255 192.168.0.1 169.254.0.1 100.64.0.0 \
        100.127.255.255 fc00::1 fdff::1 fe80::1 ::ffff:10.0.0.1";
    let public = "11.0.0.0 172.15.255.255 172.32.0.0 192.169.0.1 100.63.255.255 100.128.0.0 \
        198.18.0.1 203.0.113.7 2001:db8::1 ::ffff:203.0.113.7 64:ff9b::a00:1 2002:a00:1::1";
    for (addresses, distance) in [
        (near, Distance::ThisMachine),
        (private, Distance::Private),
        (public, Distance::Public),
    ] {
        for address in addresses.split_whitespace() {
            let found = Distance::of(address.parse().expect(address));
            assert_eq!(found, distance, "{address}");
        }
    }
}
