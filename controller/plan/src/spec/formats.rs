//! Text with a syntax of its own. A marker type names each format in the schema, and the reader
//! checks the text with the parser of the real type.

use std::{borrow::Cow, net::Ipv4Addr};

use ipnet::Ipv4Net;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use towline_proto::{self as proto, Invalid};

macro_rules! markers {
    ($($type:ident = $format:literal),*) => {$(
        pub enum $type {}

        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                $format.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "format": $format})
            }
        }
    )*};
}

markers!(
    ClusterName = "cluster-name",
    GroupName = "group-name",
    Version = "version",
    Subnet = "subnet",
    Ipv6Subnet = "ipv6-subnet",
    NameServer = "name-server",
    Endpoint = "endpoint",
    Digest = "sha256",
    Taint = "taint",
    Lifetime = "lifetime",
    Limit = "limit",
    Interval = "interval",
    Size = "size",
    Window = "window"
);

pub fn check(format: &str, text: &str) -> Result<(), Invalid> {
    match format {
        "cluster-name" => text.parse::<proto::ClusterName>().map(drop),
        "group-name" => text.parse::<proto::GroupName>().map(drop),
        "node-name" => text.parse::<proto::NodeName>().map(drop),
        "version" => text.parse::<crate::Version>().map(drop),
        "sha256" => text.parse::<proto::Digest>().map(drop),
        "taint" => text.parse::<super::Taint>().map(drop),
        "lifetime" => text.parse::<super::Lifetime>().map(drop),
        "limit" => text.parse::<super::Limit>().map(drop),
        "interval" => text.parse::<super::Interval>().map(drop),
        "size" => text.parse::<super::Size>().map(drop),
        "window" => text.parse::<super::Window>().map(drop),
        "endpoint" => super::Endpoint::try_from(text.to_owned()).map(drop),
        "subnet" => text
            .parse::<Ipv4Net>()
            .map(drop)
            .map_err(|_| Invalid::new(text, "IPv4 subnet", "give an address and a length, as in 10.244.0.0/16")),
        "ipv6-subnet" => text
            .parse::<ipnet::Ipv6Net>()
            .map(drop)
            .map_err(|_| Invalid::new(text, "IPv6 subnet", "give an address and a length, as in fd00:10:244::/48")),
        "ipv6" => text
            .parse::<std::net::Ipv6Addr>()
            .map(drop)
            .map_err(|_| Invalid::new(text, "IPv6 address", "give one with no length, as in fd00::11")),
        "name-server" => super::NameServer::try_from(text.to_owned()).map(drop),
        "ipv4" => text.parse::<Ipv4Addr>().map(drop).map_err(|_| {
            let fix = "give four numbers up to 255 with no leading zeros, as in 10.0.0.11";
            Invalid::new(text, "IPv4 address", fix)
        }),
        _ => Ok(()),
    }
}
