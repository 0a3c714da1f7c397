//! How changes to a running cluster are paced.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_proto::Invalid;

use super::formats;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Rollout {
    /// Nodes that may be disrupted or down at once: a number, or a percentage of the nodes.
    #[schemars(with = "formats::Limit")]
    pub max_unavailable: Limit,
    /// The same, within each zone.
    #[schemars(with = "Option<formats::Limit>")]
    pub max_unavailable_per_zone: Option<Limit>,
    /// The Node label that names the zone.
    pub zone_label: String,
    /// Let drains evict pods that have no controller to make them again.
    pub evict_bare_pods: bool,
    pub gates: Gates,
    /// Disruptions start only within these, as in `Sat,Sun 02:00-06:00` or `Mon-Fri 22:00-04:00`. Times are UTC.
    #[schemars(with = "Vec<formats::Window>")]
    pub windows: Vec<Window>,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            max_unavailable: Limit::Percent(10),
            max_unavailable_per_zone: None,
            zone_label: "topology.kubernetes.io/zone".into(),
            evict_bare_pods: false,
            gates: Gates::default(),
            windows: Vec::new(),
        }
    }
}

/// Jobs that must succeed around each node's disruption.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Gates {
    pub before: Option<Gate>,
    pub after: Option<Gate>,
}

/// One container, which finds the node's name in `NODE_NAME`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Gate {
    pub image: String,
    pub command: Vec<String>,
    /// `kube-system` by default.
    #[serde(default)]
    pub namespace: Option<String>,
    #[serde(default)]
    pub service_account: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Limit {
    Count(usize),
    Percent(usize),
}

impl Limit {
    /// Rounds down, but never to nothing.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (total * percent / 100).max(1),
        }
    }
}

impl FromStr for Limit {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match (text.trim().strip_suffix('%').map(|it| it.trim().parse()), text.trim().parse()) {
            (Some(Ok(percent @ 1..=100)), _) => Ok(Self::Percent(percent)),
            (None, Ok(count @ 1..)) => Ok(Self::Count(count)),
            _ => Err(Invalid::new(text, "limit", "give a number from 1 up, or a percentage from 1% to 100%")),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const DAY: u32 = 24 * 60;

/// Opens on each of `days`, and may run past midnight. Times are minutes into the day.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Window {
    days: [bool; 7],
    from: u32,
    to: u32,
}

impl Window {
    pub fn is_open(self, unix_seconds: i64) -> bool {
        // 1970 began on a Thursday.
        let minute_of_week = (unix_seconds / 60 + i64::from(3 * DAY)).rem_euclid(i64::from(7 * DAY)) as u32;
        let length = if self.to > self.from { self.to - self.from } else { self.to + DAY - self.from };
        let opened = |day: u32| (minute_of_week + 7 * DAY - day * DAY - self.from) % (7 * DAY) < length;
        self.days.into_iter().zip(0..).any(|(listed, day)| listed && opened(day))
    }

    fn read(text: &str) -> Option<Self> {
        let (days, times) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
        let day = |name: &str| DAYS.iter().position(|day| day.eq_ignore_ascii_case(name.trim()));
        let mut listed = [days.trim().is_empty(); 7];
        for range in days.split(',').filter(|range| !range.trim().is_empty()) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (day(first)?, day(last)?);
            (0..=(last + 7 - first) % 7).for_each(|offset| listed[(first + offset) % 7] = true);
        }
        let minutes = |time: &str| {
            let (hour, minute) = time.trim().split_once(':')?;
            let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok()?);
            Some(u32::from(hour) * 60 + u32::from(minute)).filter(|&total| minute < 60 && total <= DAY)
        };
        let (from, to) = times.split_once('-')?;
        let (from, to) = (minutes(from)?, minutes(to)?);
        (from != to && from < DAY && listed.contains(&true)).then_some(Self { days: listed, from, to })
    }
}

impl FromStr for Window {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let fix = "write days and UTC times, as in `Sat,Sun 02:00-06:00`, `Mon-Fri 22:00-04:00` or `00:00-24:00`";
        Self::read(text).ok_or_else(|| Invalid::new(text, "window", fix))
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days: Vec<_> = DAYS.into_iter().zip(self.days).filter_map(|(day, listed)| listed.then_some(day)).collect();
        write!(
            f,
            "{} {:02}:{:02}-{:02}:{:02}",
            days.join(","),
            self.from / 60,
            self.from % 60,
            self.to / 60,
            self.to % 60
        )
    }
}

macro_rules! as_text {
    ($($type:ty),*) => {$(
        impl TryFrom<String> for $type {
            type Error = Invalid;

            fn try_from(text: String) -> Result<Self, Invalid> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> Self {
                value.to_string()
            }
        }
    )*};
}
as_text!(Limit, Window);

#[cfg(test)]
mod tests {
    use super::*;

    /// 2027-01-02 00:00 UTC, a Saturday.
    const SATURDAY: i64 = 1_798_848_000;
    const HOUR: i64 = 3600;

    #[test]
    fn a_window_that_runs_past_midnight_belongs_to_the_day_that_it_opens() {
        let window: Window = "mon - Fri 22:00-04:00".parse().unwrap();
        assert!(window.is_open(SATURDAY + 3 * HOUR));
        assert!(!window.is_open(SATURDAY + 4 * HOUR));
        assert!(!window.is_open(SATURDAY + 23 * HOUR));
        assert!(!window.is_open(SATURDAY + 49 * HOUR));
        assert!(window.is_open(SATURDAY + 70 * HOUR));
        assert_eq!(window.to_string().parse(), Ok(window));
    }

    #[test]
    fn unclear_windows_and_limits_are_refused() {
        for text in
            ["", "Sat", "Sat 2-6", "Sat 02:00-02:00", "Sat 25:00-26:00", "Caturday 02:00-03:00", ", 01:00-02:00"]
        {
            assert!(text.parse::<Window>().is_err(), "{text}");
        }
        for text in ["0", "0%", "101%", "-1", "1.5", "half"] {
            assert!(text.parse::<Limit>().is_err(), "{text}");
        }
    }
}
