//! How long certificates last.

use std::{fmt, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_proto::Invalid;

use super::formats;

const DAY: u64 = 24 * 3600;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Certificates {
    /// Of components' certificates and agents' identities, from 2m to 3650d. Each is renewed by half its life.
    #[schemars(with = "formats::Lifetime")]
    pub lifetime: Lifetime,
}

/// In whole seconds.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Lifetime(pub Duration);

impl Lifetime {
    /// Half of it must hold a restart of every API server, one after another.
    const SHORTEST: Self = Self(Duration::from_secs(120));
    const LONGEST: Self = Self(Duration::from_secs(3650 * DAY));

    /// Whether a maintenance window, which comes at least once a week, is sure to open between renewal and expiry.
    pub fn outlasts_windows(self) -> bool {
        self.0.as_secs() >= 30 * DAY
    }
}

impl Default for Lifetime {
    fn default() -> Self {
        Self(Duration::from_secs(365 * DAY))
    }
}

impl FromStr for Lifetime {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parsed = humantime::parse_duration(text.trim()).ok().map(|it| Self(Duration::from_secs(it.as_secs())));
        parsed
            .filter(|it| (Self::SHORTEST..=Self::LONGEST).contains(it))
            .ok_or_else(|| Invalid::new(text, "lifetime", "give one from 2m to 3650d, as in 12h or 90d"))
    }
}

impl fmt::Display for Lifetime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, units) = (self.0.as_secs(), [("d", DAY), ("h", 3600), ("m", 60)]);
        let (name, unit) = units.into_iter().find(|&(_, unit)| seconds.is_multiple_of(unit)).unwrap_or(("s", 1));
        write!(f, "{}{name}", seconds / unit)
    }
}

impl TryFrom<String> for Lifetime {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Lifetime> for String {
    fn from(lifetime: Lifetime) -> Self {
        lifetime.to_string()
    }
}
