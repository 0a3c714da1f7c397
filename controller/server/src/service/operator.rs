//! What the CLI asks for.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use tokio::time::Instant;
use tonic::{Code, Request, Status, Streaming};
use towline_common::identity::Principal;
use towline_plan::{
    operation::Scope,
    spec::{self, Spec},
};
use towline_proto::{
    ApplyRequest, BundleRef, Chunk, ClusterName, ClusterRef, ControlRequest, Document, Empty, KubeAccess,
    KubeconfigRequest, NewToken, Proposal, Published, TokenRef, TokenRequest, operator_server::Operator, proposal,
    token_request,
};

use super::{Answer, Messages};
use crate::{
    cluster::{self, Cluster, Goal, Secret, State, TokenScope},
    controller::Controller,
    listener::Caller,
    pki,
    refusal::{answer, invalid, refuse},
};

pub fn authorise(request: Request<()>) -> Result<Request<()>, Status> {
    match request.extensions().get() {
        Some(Caller { principal: Principal::Operator { .. }, .. }) => Ok(request),
        _ => Err(Status::permission_denied("this call needs an operator's certificate")),
    }
}

#[tonic::async_trait]
impl Operator for Controller {
    type GetSnapshotStream = Messages<Chunk>;
    type WatchStream = Messages<Document>;
    type BackupStream = Messages<Chunk>;

    async fn plan(&self, request: Request<Proposal>) -> Answer<Document> {
        answer(plan(self, request.into_inner()).await)
    }

    async fn survey(&self, request: Request<ClusterRef>) -> Answer<Document> {
        answer(
            async { document(&crate::survey::run(&self.find(Some(request.get_ref()))?).await?.finding.survey) }.await,
        )
    }

    async fn apply(&self, request: Request<ApplyRequest>) -> Answer<Published> {
        answer(apply(self, request.into_inner()).await)
    }

    async fn watch(&self, request: Request<ClusterRef>) -> Answer<Messages<Document>> {
        let cluster = request.get_ref();
        answer(self.latest(&cluster.name).map_or_else(|| self.find(Some(cluster)), Ok).map(statuses))
    }

    async fn control(&self, request: Request<ControlRequest>) -> Answer<Empty> {
        let ControlRequest { cluster, order } = request.into_inner();
        let control =
            async { self.find(cluster.as_ref())?.control(order.ok_or_else(|| invalid("unknown order"))?).await };
        answer(control.await.map(|()| Empty {}))
    }

    async fn history(&self, request: Request<ClusterRef>) -> Answer<Document> {
        answer(async { document(&self.find(Some(request.get_ref()))?.state.lock().await.history()) }.await)
    }

    async fn create_token(&self, request: Request<TokenRequest>) -> Answer<NewToken> {
        answer(create_token(self, request.into_inner()).await)
    }

    async fn list_tokens(&self, request: Request<ClusterRef>) -> Answer<Document> {
        answer(async { document(&self.find(Some(request.get_ref()))?.tokens().await) }.await)
    }

    async fn revoke_token(&self, request: Request<TokenRef>) -> Answer<Empty> {
        answer(revoke_token(self, &request.get_ref().id).await)
    }

    async fn etcd(&self, request: Request<towline_proto::EtcdRequest>) -> Answer<Document> {
        answer(super::etcd::ask(self, request.into_inner()).await)
    }

    async fn get_snapshot(&self, request: Request<towline_proto::SnapshotRef>) -> Answer<Messages<Chunk>> {
        answer(super::etcd::get(self, request.into_inner()))
    }

    async fn put_snapshot(&self, request: Request<Streaming<Chunk>>) -> Answer<Document> {
        answer(super::etcd::put(self, request).await)
    }

    async fn import_bundle(&self, request: Request<Streaming<Chunk>>) -> Answer<Document> {
        let imported = self.shared.imported.receive(request.into_inner(), true).await;
        answer(imported.inspect(|_| self.shared.previewed.clear()).and_then(|summary| document(&summary)))
    }

    async fn list_bundles(&self, _: Request<Empty>) -> Answer<Document> {
        answer(document(&self.shared.imported.list()))
    }

    async fn forget_bundle(&self, request: Request<BundleRef>) -> Answer<Document> {
        answer(self.drop_bundle(request.into_inner().id).await.and_then(|summary| document(&summary)))
    }

    async fn lacks(&self, request: Request<Proposal>) -> Answer<Document> {
        let lacks = async {
            let (name, request) = read(self, request.into_inner()).await?;
            document(&self.lacking(&name, &request).await?)
        };
        answer(lacks.await)
    }

    async fn upload(&self, request: Request<Streaming<Chunk>>) -> Answer<Empty> {
        answer(self.shared.imported.receive(request.into_inner(), false).await.map(|_| Empty {}))
    }

    async fn kubeconfig(&self, request: Request<KubeconfigRequest>) -> Answer<KubeAccess> {
        answer(kubeconfig(self, request.into_inner()).await)
    }

    async fn backup(&self, request: Request<towline_proto::BackupRequest>) -> Answer<Messages<Chunk>> {
        let chunks = self.shared.backup(&request.get_ref().recipients);
        answer(chunks.map(|chunks| chunks.map(|chunk| answer(chunk).map(tonic::Response::into_inner)).boxed()))
    }

    async fn list_backups(&self, _: Request<Empty>) -> Answer<Document> {
        let unscheduled =
            || invalid("no backups are scheduled\n  fix: give `towline serve` --backup-dir and --backup-recipients");
        answer(self.shared.backups.as_ref().ok_or_else(unscheduled).and_then(|it| document(&it.list()?)))
    }

    async fn get_destination(&self, request: Request<ClusterRef>) -> Answer<towline_proto::Destination> {
        let pin = self.find(Some(request.get_ref())).and_then(|_| self.shared.trust.pin());
        answer(
            pin.map(|pin| towline_proto::Destination { controllers: self.shared.addresses.clone(), pin: pin.into() }),
        )
    }

    async fn revoke_kubeconfigs(&self, request: Request<towline_proto::RoleRef>) -> Answer<Empty> {
        let towline_proto::RoleRef { cluster, role } = request.into_inner();
        let revoke = async { self.find(cluster.as_ref())?.revoke_kubeconfigs(role.parse().map_err(invalid)?).await };
        answer(revoke.await.map(|()| Empty {}))
    }

    async fn list_certificates(&self, request: Request<ClusterRef>) -> Answer<Document> {
        answer(async { document(&self.find(Some(request.get_ref()))?.expiries().await?) }.await)
    }

    async fn rotate_trust(&self, request: Request<towline_proto::TrustRequest>) -> Answer<Document> {
        let caller = request.extensions().get().copied();
        answer(self.rotate_own_ca(request.into_inner(), caller).await.and_then(|it| document(&it)))
    }

    async fn check(&self, request: Request<towline_proto::CheckRequest>) -> Answer<Document> {
        let request = request.into_inner();
        answer(async { document(&crate::check::run(self.find(request.cluster.as_ref())?, request).await?) }.await)
    }
}

pub(super) fn document(value: &impl Serialize) -> Result<Document> {
    Ok(Document { json: serde_json::to_vec(value)? })
}

async fn read(controller: &Controller, proposal: Proposal) -> Result<(ClusterName, cluster::Request)> {
    let scope = Scope {
        only: proposal.only.into_iter().collect(),
        limit: proposal.limit.into_iter().collect(),
        force: proposal.force,
    };
    let secrets = proposal.secrets.into_iter().map(|(name, secret)| (name, Secret(secret.value))).collect();
    let unreadable = |error| {
        invalid(format!("the controller cannot read this request ({error}); use the same release of towline for both"))
    };
    let (name, goal) = match proposal.goal.ok_or_else(|| invalid("the proposal has no goal"))? {
        proposal::Goal::Spec(json) => {
            let spec: Spec = serde_json::from_slice(&json).map_err(unreadable)?;
            if let Some(fault) = spec::validate(&spec).first() {
                return Err(invalid(format!("{}: {}; {}", fault.path, fault.problem, fault.fix)));
            }
            (spec.name.clone(), Goal::Spec(spec.into(), secrets))
        }
        proposal::Goal::Procedure(ordered) => (
            controller.find(ordered.cluster.as_ref())?.name.clone(),
            Goal::Procedure(serde_json::from_slice(&ordered.json).map_err(unreadable)?, secrets),
        ),
        proposal::Goal::Rollback(rollback) => (
            controller.find(rollback.cluster.as_ref())?.name.clone(),
            Goal::Rollback(Some(rollback.plan).filter(|&it| it != 0)),
        ),
    };
    let pins = (!proposal.pins.is_empty()).then(|| serde_json::from_slice(&proposal.pins)).transpose();
    let cluster = proposal.adopt.then(|| controller.find(Some(&ClusterRef { name: name.to_string() }))).transpose()?;
    let adopting = if let Some(cluster) = cluster { Some(crate::survey::run(&cluster).await?) } else { None };
    Ok((name, cluster::Request { goal, scope, adopting, pins: pins.map_err(invalid)?.unwrap_or_default() }))
}

async fn plan(controller: &Controller, proposal: Proposal) -> Result<Document> {
    let (name, request) = read(controller, proposal).await?;
    match controller.get(&name) {
        Some(cluster) => document(&cluster.preview(&request).await?),
        // A preview creates nothing, not even the cluster.
        None => {
            let state = State::load(&name, &controller.shared.store)?.into();
            document(&cluster::draft(&state, &name, &request, &controller.shared, true).await?.1.preview)
        }
    }
}

async fn apply(controller: &Controller, request: ApplyRequest) -> Result<Published> {
    let previewed = (request.base, request.digest.parse().map_err(invalid)?);
    let (name, proposal) = read(controller, request.proposal.unwrap_or_default()).await?;
    Ok(Published {
        plan: controller.get_or_create(&name)?.apply(&proposal, previewed, request.pause_before_one_way).await?,
    })
}

fn statuses(cluster: Arc<Cluster>) -> Messages<Document> {
    let mut advanced = cluster.advanced.subscribe();
    advanced.mark_changed();
    let statuses = stream::unfold(
        (cluster, advanced, Vec::new(), Duration::ZERO),
        |(cluster, mut advanced, sent, mut rest)| async move {
            loop {
                tokio::time::sleep(rest).await;
                advanced.changed().await.ok()?;
                let began = Instant::now();
                let document = document(&cluster.status().await).ok()?;
                // However large the fleet, one watcher takes a small share of the controller's time.
                rest = (began.elapsed() * 10).clamp(Duration::from_millis(30), Duration::from_secs(2));
                if document.json != sent {
                    return Some((Ok(document.clone()), (cluster, advanced, document.json, rest)));
                }
            }
        },
    );
    statuses.boxed()
}

fn life(seconds: u64) -> Result<Duration> {
    let life = Duration::from_secs(seconds);
    if seconds == 0 || life > pki::YEAR {
        Err(invalid("--ttl must be between a second and 365 days"))
    } else {
        Ok(life)
    }
}

async fn create_token(controller: &Controller, request: TokenRequest) -> Result<NewToken> {
    let scope = match request.scope.ok_or_else(|| invalid("a token is for a node or a group"))? {
        token_request::Scope::Node(name) => TokenScope::Node(name.parse().map_err(invalid)?),
        token_request::Scope::Group(name) => TokenScope::Group(name.parse().map_err(invalid)?),
    };
    scope.check()?;
    let life = life(request.ttl_seconds)?;
    // Hosts may join before there is a spec.
    let cluster = match request.cluster.filter(|it| !it.name.is_empty()) {
        Some(named) => controller.get_or_create(&named.name.parse().map_err(invalid)?)?,
        None => controller.find(None)?,
    };
    cluster.create_token(scope, life).await
}

async fn revoke_token(controller: &Controller, id: &str) -> Result<Empty> {
    for cluster in controller.clusters() {
        if cluster.revoke_token(id).await? {
            return Ok(Empty {});
        }
    }
    Err(refuse(Code::NotFound, "there is no token with that id; see `towline token list`"))
}

async fn kubeconfig(controller: &Controller, request: KubeconfigRequest) -> Result<KubeAccess> {
    let (cluster, key) = (controller.find(request.cluster.as_ref())?, pki::requested_key(&request.request)?);
    let role = if request.role.is_empty() { "admin" } else { &request.role }.parse().map_err(invalid)?;
    cluster.kubeconfig(&key, role, life(request.ttl_seconds)?).await
}
