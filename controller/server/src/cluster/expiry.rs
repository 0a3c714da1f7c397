//! How long certificates last, and when each one ends.

use anyhow::Result;
use towline_common::{identity::Validity, unix_seconds};
use towline_plan::{
    ledger::{KeyName, KeySet},
    spec::Lifetime,
    view::{self, Expiries, Expiry, ExpiryKind, ExpiryState, Status},
};

use super::{Cluster, State};

impl State {
    pub fn lifetime(&self) -> Lifetime {
        self.plans.as_ref().map(|plans| plans.active.spec().certificates.lifetime).unwrap_or_default()
    }

    pub(super) fn with_renewals(&self, status: Status) -> Status {
        Status { renewals: view::renewals(&self.renewing, &self.observed, self.lifetime(), unix_seconds()), ..status }
    }
}

impl Cluster {
    pub async fn expiries(&self) -> Result<Expiries> {
        let mut entries: Vec<_> = generations("towline-ca", &self.shared.trust.set()).collect();
        let mut state = self.state.lock().await;
        for name in KeyName::ALL {
            entries.extend(generations(name.as_str(), state.observed.ledger.keys.get(name)));
        }
        entries.extend(state.kubeconfigs()?);
        Ok(Expiries::new(entries, &state.observed, state.lifetime(), unix_seconds()))
    }
}

fn generations<'a>(name: &'a str, set: &'a KeySet) -> impl Iterator<Item = Expiry> + 'a {
    set.trusted.iter().map(move |(&generation, public)| {
        let expires = Validity::of(public.as_bytes()).ok().map(|it| it.until);
        Expiry {
            generation: Some(generation),
            state: if generation == set.signer { ExpiryState::Valid } else { ExpiryState::Trusted },
            ..Expiry::new(if expires.is_some() { ExpiryKind::Ca } else { ExpiryKind::Key }, name, expires)
        }
    })
}
