//! The roles that kubeconfigs are issued for. Kubernetes cannot revoke a certificate, so each names a group with a
//! generation in it, and only the latest generation's group has any rights.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use towline_proto::Invalid;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    Edit,
    View,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Admin, Self::Edit, Self::View];

    /// Also the name of its binding.
    pub fn user(self) -> String {
        format!("towline:{self}")
    }

    pub fn group(self, generation: u64) -> String {
        format!("{}:{generation}", self.user())
    }

    pub fn generation_of(self, group: &str) -> Option<u64> {
        group.strip_prefix(&self.user())?.strip_prefix(':')?.parse::<u32>().ok().map(u64::from)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Admin => "admin",
            Self::Edit => "edit",
            Self::View => "view",
        })
    }
}

impl FromStr for Role {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let found = Self::ALL.into_iter().find(|role| role.to_string() == text);
        found.ok_or_else(|| Invalid::new(text, "role", "choose admin, edit or view"))
    }
}

/// Each role's generation, which only ever rises.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Roles(BTreeMap<Role, u64>);

impl Roles {
    pub fn generation(&self, role: Role) -> u64 {
        self.0.get(&role).copied().unwrap_or(1)
    }

    pub fn raise(&mut self, role: Role, generation: u64) {
        self.0.insert(role, generation.max(self.generation(role)));
    }
}
