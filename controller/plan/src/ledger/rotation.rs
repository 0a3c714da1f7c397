//! How far the rotation of a set has got. Each phase works beside the one before it, and beside no other.

use serde::{Deserialize, Serialize};

use super::{KeyName, KeySet, Keys};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rotating {
    /// The generation that it leads to.
    pub to: u64,
    /// Since when every node has had the set as it is now, in Unix seconds.
    pub since: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyPhase {
    /// The new generation is trusted, and the old signs.
    Trust,
    /// The new signs, and the old is still trusted.
    Switch,
    Drop,
}

impl KeySet {
    /// `None` unless it is being rotated.
    pub fn phase(&self) -> Option<KeyPhase> {
        Some(match self.rotating? {
            Rotating { to, .. } if to != self.signer => KeyPhase::Trust,
            _ if self.trusted.len() > 1 => KeyPhase::Switch,
            _ => KeyPhase::Drop,
        })
    }

    /// When every node had reached the present phase.
    pub fn since(&self) -> Option<i64> {
        self.rotating?.since
    }

    /// Sets out for the signer of `new`, in place of any generation that was on its way and has not signed yet.
    pub fn begin(&mut self, new: &Self) {
        if let Some(Rotating { to, .. }) = self.rotating.filter(|it| it.to != self.signer) {
            self.trusted.remove(&to);
            self.chains.remove(&to);
        }
        self.trusted.extend(new.trusted.clone());
        self.chains.extend(new.chains.clone());
        self.rotating = Some(Rotating { to: new.signer, since: None });
    }

    /// It never goes back.
    pub fn reach(&mut self, phase: KeyPhase) {
        let Some(Rotating { to, .. }) = self.rotating.filter(|_| self.phase() < Some(phase)) else { return };
        (self.signer, self.rotating) = (to, Some(Rotating { to, since: None }));
        if phase == KeyPhase::Drop {
            self.trusted.retain(|generation, _| *generation == to);
            self.chains.retain(|generation, _| *generation == to);
        }
    }

    /// The new generation as soon as every node trusts it, so that a kubeconfig made then outlasts the rotation.
    pub fn signer_for_people(&self) -> u64 {
        self.rotating.filter(|it| it.since.is_some()).map_or(self.signer, |it| it.to)
    }
}

impl Keys {
    /// Those whose rotation has begun and not ended.
    pub fn rotating(&self) -> Vec<KeyName> {
        KeyName::ALL.into_iter().filter(|&name| self.get(name).rotating.is_some()).collect()
    }

    /// Another purpose that this CA serves. With one CA for two, a kubelet's certificate would open etcd.
    pub fn other_use(&self, name: KeyName, certificate: &str) -> Option<KeyName> {
        let serves = |other: &KeyName| self.get(*other).trusted.values().any(|it| it == certificate);
        KeyName::ALL.into_iter().filter(|other| other.is_authority() && *other != name).find(serves)
    }
}
