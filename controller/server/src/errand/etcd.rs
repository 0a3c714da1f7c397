//! The few calls that the controller makes on etcd, with only the fields of them that it reads.

use std::{io::Write, sync::Arc};

use anyhow::{Context, Result, ensure};
use http::uri::PathAndQuery;
use sha2::{Digest as _, Sha256};
use tokio::task::block_in_place;
use tonic::{Request, client::Grpc, transport::Channel};
use tonic_prost::ProstCodec;
use towline_common::durable;
use towline_plan::{advance::Found, render};
use towline_proto::{Empty, NodeName};

use crate::{
    cluster::Cluster,
    tunnel::{self, Service},
};

#[derive(prost::Message)]
struct RangeRequest {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
}

#[derive(prost::Message)]
struct ResponseHeader {
    #[prost(uint64, tag = "2")]
    member_id: u64,
}

#[derive(prost::Message)]
struct StatusResponse {
    #[prost(message, tag = "1")]
    header: Option<ResponseHeader>,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(prost::Message)]
struct SnapshotResponse {
    #[prost(bytes, tag = "3")]
    blob: Vec<u8>,
}

pub struct Member(Grpc<Channel>);

impl Member {
    pub fn on(cluster: &Arc<Cluster>, node: &NodeName) -> Self {
        Self(Grpc::new(tunnel::channel(cluster, Service::Etcd, Some(node.clone()))))
    }

    async fn call<T: prost::Message + Default + 'static>(
        &mut self,
        method: &'static str,
        request: impl prost::Message + 'static,
    ) -> Result<tonic::Streaming<T>> {
        self.0.ready().await?;
        let response =
            self.0.server_streaming(Request::new(request), PathAndQuery::from_static(method), ProstCodec::default());
        Ok(response.await?.into_inner())
    }

    /// Fails unless a linearizable read through this member succeeds, which takes a quorum and a member that has
    /// caught up with it.
    pub async fn leads(mut self) -> Result<bool> {
        let read = RangeRequest { key: b"health".into() };
        self.call::<Empty>("/etcdserverpb.KV/Range", read).await?.message().await?.context("etcd sent no answer")?;
        let status = self.call::<StatusResponse>("/etcdserverpb.Maintenance/Status", Empty {}).await?.message().await?;
        Ok(status.is_some_and(|status| status.header.is_some_and(|header| header.member_id == status.leader)))
    }
}

/// Saves a snapshot in the controller's data directory, once its trailing SHA-256 has matched.
pub async fn snapshot(cluster: &Arc<Cluster>, plan: u64) -> Result<Found> {
    let node =
        fastrand::choice(cluster.state.lock().await.serving(render::ETCD)).context("no member of etcd is healthy")?;
    let directory = cluster.shared.data_dir.join("snapshots").join(&*cluster.name);
    durable::create_dirs(&directory, 0o700)?;
    let mut file = tempfile::NamedTempFile::new_in(&directory)?;
    let mut chunks =
        Member::on(cluster, &node).call::<SnapshotResponse>("/etcdserverpb.Maintenance/Snapshot", Empty {}).await?;
    // The last message is the digest of all before it.
    let (mut hasher, mut last) = (Sha256::new(), Vec::new());
    while let Some(SnapshotResponse { blob }) = chunks.message().await? {
        block_in_place(|| file.write_all(&blob))?;
        hasher.update(std::mem::replace(&mut last, blob));
    }
    ensure!(hasher.finalize()[..] == last, "the snapshot from {node} does not match its own digest");
    let path = directory.join(format!("before-plan-{plan}.db"));
    block_in_place(|| {
        file.as_file().sync_all()?;
        file.persist(&path)?;
        durable::sync(&directory)
    })?;
    tracing::info!("{}: saved a snapshot of etcd as {}", cluster.name, path.display());
    Ok(Found::Done)
}
