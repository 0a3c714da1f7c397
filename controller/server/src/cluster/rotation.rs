//! The new keys of a rotation, and the operator's own CAs.

use anyhow::Result;
use towline_plan::{
    Inputs,
    ledger::{Amendment, KeyName, Keys},
    operation::Rotation,
    spec::{Fault, Spec},
};

use towline_proto::{Empty, to_agent};

use super::{State, Vault, session::Session};
use crate::{keys::Material, refusal::invalid, resolve::Secrets};

fn shared(name: KeyName, other: KeyName) -> String {
    format!("this CA is the {other} too, whose certificates would then pass for the {name}'s")
}

impl Session {
    /// Has the agent fetch a certificate of Towline's new CA. One that is too busy to hear is asked again.
    pub fn ask_to_renew(&self) {
        let _ = self.outbox.try_send(to_agent::Kind::Renew(Empty {}));
    }
}

impl State {
    /// With a new generation for each key that is not on its way to one. The private halves go into `secrets`.
    pub(super) fn with_keys(&self, rotation: &Rotation, values: &Secrets, secrets: &mut Vault) -> Result<Rotation> {
        let (mut keys, mut rotation) = (self.observed.ledger.keys.clone(), rotation.clone());
        for &name in &rotation.names {
            let (set, brought) = (keys.get(name), Rotation::brought(name).map(|part| values.get(&part)));
            let material = match brought {
                [Some(certificate), Some(key)] if name.is_authority() => {
                    let refuse = |problem: String| invalid(format!("{name}: {problem}"));
                    let own = Material::own_authority(&certificate.0, &key.0).map_err(|it| refuse(it.to_string()))?;
                    if set.rotating.is_some_and(|it| set.trusted.get(&it.to) == Some(&own.public)) {
                        continue;
                    } else if set.signer_pem() == own.public {
                        return Err(refuse("the cluster signs with this CA already; bring another".into()));
                    } else if let Some(other) = keys.other_use(name, &own.public) {
                        return Err(refuse(format!("{}; give each a CA of its own", shared(name, other))));
                    }
                    own
                }
                _ if set.rotating.is_some() => continue,
                _ => self.vault.successor(name, set, self.plans.as_ref().map_or("", |it| &it.active.spec().name))?,
            };
            let new = self.vault.take(&keys, name, material, secrets);
            keys.get_mut(name).begin(&new);
            rotation.incoming.insert(name, new);
        }
        Ok(rotation)
    }

    fn has_started(&self) -> bool {
        self.observed.assigned.values().any(|it| it.is_started())
    }

    /// What is wrong with the spec's own CAs, in themselves or for this cluster.
    pub(super) fn authority_faults(&self, spec: &Spec, values: &Secrets) -> Vec<Fault> {
        let (mut given, mut faults) = (Keys::default(), Vec::new());
        for (name, at, own) in spec.authorities.given() {
            let [certificate, key] =
                [&own.certificate, &own.key].map(|it| values.get(&it.secret_name()).map_or(&[][..], |it| &it.0));
            let public = match Material::own_authority(certificate, key) {
                Ok(material) => material.public,
                Err(error) => {
                    let error = error.to_string();
                    let (problem, fix) = error.rsplit_once("; ").unwrap_or((&error, "give a CA and its key"));
                    faults.push(Fault::new(at, problem, fix));
                    continue;
                }
            };
            if let Some(other) = given.other_use(name, &public) {
                faults.push(Fault::new(at, shared(name, other), "give each a CA of its own"));
            } else if self.has_started() && self.observed.ledger.keys.get(name).trusted.values().all(|it| *it != public)
            {
                let fix = format!(
                    "take it out of the spec, or first run `towline certs rotate {name} --ca-cert FILE --ca-key FILE`"
                );
                faults.push(Fault::new(at, "this is not the CA that the cluster runs on", fix));
            }
            given.get_mut(name).trusted.insert(1, public);
        }
        faults
    }

    /// Puts the spec's own CAs in place of those that Towline made, while no node uses any.
    pub(super) fn own_authorities(&self, inputs: &Inputs, secrets: &mut Vault) -> Vec<Amendment> {
        let keys = &self.observed.ledger.keys;
        let given = inputs.spec.authorities.given().filter(|_| !self.has_started());
        let taken = given.filter_map(|(name, _, own)| {
            let [certificate, key] = [&own.certificate, &own.key].map(|reference| {
                let name = reference.secret_name();
                let generation = *inputs.secrets.get(&name)?;
                self.vault.get(&name, generation).or_else(|_| secrets.get(&name, generation)).ok()
            });
            let material = Material::own_authority(certificate?, key?).ok()?;
            let set = self.vault.take(keys, name, material, secrets);
            (set != *keys.get(name)).then_some(Amendment::Key(name, set))
        });
        taken.collect()
    }
}
