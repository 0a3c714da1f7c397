//! Joining, and renewing an agent's certificate.

use anyhow::Result;
use tonic::Request;
use towline_common::identity::Principal;
use towline_proto::{Certificate, JoinRequest, RenewRequest, enrolment_server::Enrolment};

use super::Answer;
use crate::{
    controller::Controller,
    pki,
    refusal::{answer, denied},
};

#[tonic::async_trait]
impl Enrolment for Controller {
    async fn join(&self, request: Request<JoinRequest>) -> Answer<Certificate> {
        answer(join(self, request.into_inner()).await)
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Answer<Certificate> {
        answer(renew(self, request.into_inner()).await)
    }
}

async fn join(controller: &Controller, request: JoinRequest) -> Result<Certificate> {
    let key = pki::requested_key(&request.request)?;
    for cluster in controller.clusters() {
        if let Some(node) = cluster.enrol(&request, pki::fingerprint(&key)).await? {
            let life = cluster.state.lock().await.lifetime().0;
            return controller.shared.trust.sign(&key, &Principal::Node { cluster: cluster.name.clone(), node }, life);
        }
    }
    Err(denied("the controller does not know this token; make another with `towline token create`"))
}

async fn renew(controller: &Controller, request: RenewRequest) -> Result<Certificate> {
    let key = pki::requested_key(&request.request)?;
    match controller.get(&request.cluster) {
        Some(cluster) if cluster.is_enrolled(&request.node, pki::fingerprint(&key)).await => {
            let node = Principal::Node { cluster: cluster.name.clone(), node: request.node.parse()? };
            controller.shared.trust.sign(&key, &node, cluster.state.lock().await.lifetime().0)
        }
        _ => Err(denied("no node is enrolled under that name with that key")),
    }
}
