//! Operators' kubeconfigs. Each role's binding follows the ledger and no plan, so a revocation waits for no rollout.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tonic::Code;
use towline_common::{backoff::Backoff, identity::Validity, unix_seconds};
use towline_plan::{
    advance::Action,
    ledger::{Amendment, Role, Roles},
    render, spec,
    view::{Expiry, ExpiryKind, ExpiryState},
};
use towline_proto::{Authority, Certificate, KubeAccess};

use super::{Cluster, State};
use crate::{
    pki,
    refusal::{invalid, refuse},
    store::Batch,
};

/// How long the API has to take a binding, and how long a command waits for that.
const ATTEMPT: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(20);

/// What is kept of a kubeconfig, for `certs list`.
#[derive(Serialize, Deserialize)]
struct Issued {
    role: Role,
    generation: u64,
    /// The generation of the CA.
    signer: u64,
    expires: i64,
}

impl State {
    /// Those that have not expired.
    pub(super) fn kubeconfigs(&mut self) -> Result<Vec<Expiry>> {
        let (issued, ledger) = (self.records.list::<String, Issued>("kubeconfig")?, &self.observed.ledger);
        let entry = |it: Issued| {
            let stands = it.generation == ledger.roles.generation(it.role)
                && ledger.keys.kubernetes.trusted.contains_key(&it.signer);
            Expiry {
                generation: Some(it.generation),
                state: if stands { ExpiryState::Valid } else { ExpiryState::Revoked },
                ..Expiry::new(ExpiryKind::Kubeconfig, it.role.to_string(), Some(it.expires))
            }
        };
        Ok(issued.into_values().filter(|it| it.expires > unix_seconds()).map(entry).collect())
    }

    fn record_kubeconfig(&mut self, issued: &Issued) -> Result<()> {
        let mut batch = Batch::default().with(format!("kubeconfig/{}", hex::encode(pki::random::<8>()?)), issued)?;
        let earlier = self.records.list::<String, Issued>("kubeconfig")?.into_iter();
        earlier
            .filter(|(_, it)| it.expires <= unix_seconds())
            .for_each(|(id, _)| batch.delete(format!("kubeconfig/{id}")));
        self.records.commit(batch)
    }

    fn raise(&mut self, role: Role, generation: u64) -> Result<()> {
        self.commit(Batch::default(), vec![Action::Amend(Amendment::Role(role, generation))])
    }

    /// Where people reach the API, as `host:port`.
    fn api_endpoint(&self) -> Result<String> {
        let plans = self.plans.as_ref().ok_or_else(|| invalid("no spec has been applied yet; run `towline apply`"))?;
        let (spec, serving) = (plans.active.spec(), self.serving(render::APISERVER));
        let mut hosts = serving.iter().chain(spec.members(spec::CONTROL_PLANE).map(|(name, _)| name));
        let direct = hosts.find_map(|name| self.observed.ledger.address(spec, name));
        (spec.api.endpoint.clone().map(String::from))
            .or(direct.map(|address| format!("{address}:{}", render::API_PORT)))
            .ok_or_else(|| invalid("no control-plane host has joined yet"))
    }

    fn can_bind(&self) -> bool {
        self.observed.kube.is_some() && !self.observed.rollout.is_frozen()
    }
}

impl Cluster {
    pub async fn kubeconfig(&self, key: &rcgen::PublicKey, role: Role, life: Duration) -> Result<KubeAccess> {
        // So that it works at once, even if someone has deleted its binding. With no API it is issued all the same.
        if self.state.lock().await.can_bind() {
            self.rebind(|_| true).await;
        }
        let mut state = self.state.lock().await;
        let (server, ledger) = (format!("https://{}", state.api_endpoint()?), &state.observed.ledger);
        let (generation, signer) = (ledger.roles.generation(role), ledger.keys.kubernetes.signer_for_people());
        let authority = state.vault.authority(&ledger.keys, Authority::Kubernetes, signer)?;
        let pem = authority.sign(key, &pki::client(&role.group(generation), &role.user()), life)?;
        let (expires, trust) = (Validity::of(pem.as_bytes())?.until, ledger.keys.kubernetes.bundle_with_chains());
        state.record_kubeconfig(&Issued { role, generation, signer, expires })?;
        tracing::info!("{}: issued a kubeconfig for {role}", self.name);
        Ok(KubeAccess { cluster: self.name.to_string(), server, certificate: Some(Certificate { pem, trust }) })
    }

    pub async fn revoke_kubeconfigs(&self, role: Role) -> Result<()> {
        // The cluster may know of a later generation than a ledger from a backup does.
        let can_bind = self.state.lock().await.can_bind();
        let is_reachable = can_bind && self.rebind(|_| true).await;
        let generation = {
            let mut state = self.state.lock().await;
            if state.observed.rollout.is_frozen() {
                return Err(invalid("the cluster is frozen, so this controller changes nothing; see `towline status`"));
            }
            let generation = state.observed.ledger.roles.generation(role) + 1;
            state.raise(role, generation).map(|()| generation)?
        };
        tracing::info!("{}: revoked the kubeconfigs for {role}", self.name);
        if self.rebind(|bound| bound.generation(role) >= generation).await {
            return Ok(());
        }
        let cause = if is_reachable { "has not taken it yet" } else { "cannot be reached" };
        let message = format!(
            "the revocation is recorded, but the Kubernetes API {cause}; the old kubeconfigs work until the controller \
             gets through, which it keeps trying"
        );
        Err(refuse(Code::FailedPrecondition, message))
    }

    /// Has the bindings checked afresh. Returns whether they came to be as `wanted` in time.
    async fn rebind(&self, wanted: impl Fn(&Roles) -> bool) -> bool {
        let mut bound = self.bound.subscribe();
        self.bound.send_replace(None);
        self.wake.notify_one();
        timeout(PATIENCE, bound.wait_for(|bound| bound.as_ref().is_some_and(&wanted))).await.is_ok()
    }

    /// The bindings' only writer, so an old generation never lands after a new one. It looks again whenever the API has
    /// been away, since a restore of etcd brings old bindings back.
    pub(super) async fn keep_bindings(self: Arc<Self>) {
        let (mut advanced, mut backoff) = (self.advanced.subscribe(), Backoff::up_to(Duration::from_secs(2)));
        loop {
            let wanted = {
                let state = self.state.lock().await;
                state.can_bind().then(|| state.observed.ledger.roles.clone())
            };
            if wanted == *self.bound.borrow() {
                let _ = advanced.changed().await;
                continue;
            }
            let binding = wanted.iter().flat_map(|roles| Role::ALL.map(|role| self.bind(role, roles.generation(role))));
            let outcome = timeout(ATTEMPT, try_join_all(Vec::from_iter(binding))).await.context("no answer");
            match outcome.flatten() {
                Ok(_) => drop(self.bound.send_replace(wanted)),
                Err(error) => {
                    tracing::debug!("{}: binding roles: {error:#}", self.name);
                    backoff.wait().await;
                }
            }
        }
    }

    async fn bind(self: &Arc<Self>, role: Role, generation: u64) -> Result<()> {
        let api = Api::<ClusterRoleBinding>::all(self.kubernetes());
        let subjects = api.get_opt(&role.user()).await?.and_then(|it| it.subjects).unwrap_or_default();
        // A controller that was restored from a backup must not undo a revocation that came after it.
        let live = subjects.iter().filter_map(|it| role.generation_of(&it.name)).max().unwrap_or_default();
        if live > generation {
            self.state.lock().await.raise(role, live)?;
        } else if live < generation || subjects.len() != 1 {
            let binding = Patch::Apply(render::role_binding(role, generation));
            api.patch(&role.user(), &PatchParams::apply("towline").force(), &binding).await?;
        }
        Ok(())
    }
}
