//! The `backup` section.

use std::{fmt, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_proto::Invalid;

use super::formats;

/// Snapshots of etcd, which the controller takes and keeps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Backup {
    /// Take snapshots on a schedule. One is taken before a one-way change all the same.
    pub enabled: bool,
    /// The time between them, as in `30m` or `6h`.
    #[schemars(with = "formats::Interval")]
    pub interval: Interval,
    /// How many to keep of each kind: scheduled, manual, uploaded, and before a one-way change.
    pub keep: u16,
}

impl Default for Backup {
    fn default() -> Self {
        Self { enabled: true, interval: Interval(Duration::from_secs(3600)), keep: 24 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Interval(pub Duration);

impl FromStr for Interval {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let allowed = Duration::from_secs(10)..=Duration::from_secs(30 * 24 * 3600);
        let duration = humantime::parse_duration(text.trim()).ok().filter(|it| allowed.contains(it));
        duration.map(Self).ok_or_else(|| Invalid::new(text, "interval", "give a time from 10s to 30d, as in 30m or 6h"))
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl TryFrom<String> for Interval {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Interval> for String {
    fn from(interval: Interval) -> Self {
        interval.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_need_a_unit_and_survive_being_stored() {
        for (text, seconds) in [("10s", 10), (" 1h 30m ", 5400), ("30d", 2_592_000)] {
            let interval = Interval(Duration::from_secs(seconds));
            assert_eq!((text.parse(), interval.to_string().parse()), (Ok(interval), Ok(interval)));
        }
        for text in ["", "60", "9s", "31d", "-1h", "hourly", "99999999999999999999h"] {
            assert!(text.parse::<Interval>().is_err(), "{text}");
        }
    }
}
