//! The shapes of text that several sections share.

use std::net::{Ipv4Addr, Ipv6Addr};

/// Not empty, and only ASCII letters, digits and the characters of `also`.
pub fn is_made_of(text: &str, also: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
}

/// Like [`is_made_of`], with a letter or digit at each end.
pub fn is_word(text: &str, also: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    is_made_of(text, also) && text.starts_with(plain) && text.ends_with(plain)
}

/// In either case. A last label of digits is a mistyped address, not a name.
pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253
        && text.split('.').all(|label| label.len() <= 63 && is_word(label, "-"))
        && !text.rsplit('.').take(1).all(|last| last.bytes().all(|b| b.is_ascii_digit()))
}

pub fn is_lower_case(text: &str) -> bool {
    !text.contains(char::is_uppercase)
}

/// `host` or `host:port`, as in a URL.
pub fn is_authority(text: &str) -> bool {
    let host = match text.rsplit_once(':') {
        Some((host, port)) if is_made_of(port, "") && port.parse().is_ok_and(|it: u16| it > 0) => host,
        _ => text,
    };
    match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => is_dns_name(host) || host.parse::<Ipv4Addr>().is_ok(),
    }
}
