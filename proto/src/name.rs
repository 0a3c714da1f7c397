//! Names that are checked once, and are then safe in a path, a certificate and a store key.

use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// Text that is not what its place calls for.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {kind}; {fix}")]
pub struct Invalid {
    pub text: String,
    pub kind: &'static str,
    pub fix: &'static str,
}

impl Invalid {
    pub fn new(text: &str, kind: &'static str, fix: &'static str) -> Self {
        Self { text: text.chars().take(100).collect(), kind, fix }
    }
}

fn is_dns_label(text: &str) -> bool {
    let edges = !text.is_empty() && !text.starts_with('-') && !text.ends_with('-');
    edges && text.len() <= 63 && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

/// At most 63 bytes, since it is also the value of the label `kubernetes.io/hostname`. A name that reads as an
/// IP address would be one in a certificate.
fn is_node_name(text: &str) -> bool {
    text.len() <= 63 && text.split('.').all(is_dns_label) && text.parse::<std::net::IpAddr>().is_err()
}

fn is_group_name(text: &str) -> bool {
    (1..=63).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-')
}

macro_rules! name {
    ($type:ident, $kind:literal, $valid:ident, $fix:literal) => {
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $type(Arc<str>);

        impl FromStr for $type {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                if $valid(text) { Ok(Self(text.into())) } else { Err(Invalid::new(text, $kind, $fix)) }
            }
        }

        impl TryFrom<String> for $type {
            type Error = Invalid;

            fn try_from(text: String) -> Result<Self, Invalid> {
                text.parse()
            }
        }

        impl Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

name!(
    ClusterName,
    "cluster name",
    is_dns_label,
    "use up to 63 lower-case letters, digits and '-', with a letter or digit at each end"
);
name!(
    NodeName,
    "node name",
    is_node_name,
    "use a host name of up to 63 lower-case letters, digits, '-' and '.', with a letter or digit at each end"
);
name!(GroupName, "group name", is_group_name, "use up to 63 letters, digits, '_' and '-'");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_name_is_a_host_name_and_never_an_address_or_a_path() {
        for good in ["w1", "node-7.eu.example.com", "1"] {
            assert!(good.parse::<NodeName>().is_ok(), "{good}");
        }
        for bad in ["", "W1", "w_1", "-w", "w..1", "../w", "w/1", "w 1", "10.0.0.1", &"w".repeat(64)] {
            assert!(bad.parse::<NodeName>().is_err(), "{bad}");
        }
    }
}
