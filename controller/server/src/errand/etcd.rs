//! The few calls that the controller makes on etcd, with only the fields of them that it reads.

use std::{collections::BTreeSet, io::Write, sync::Arc};

use anyhow::{Context, Result};
use http::uri::PathAndQuery;
use tokio::task::block_in_place;
use tonic::{Request, client::Grpc, transport::Channel};
use tonic_prost::ProstCodec;
use towline_plan::view::{Alarm, MemberAnswer};
use towline_proto::{Empty, NodeName};

use crate::{
    cluster::Cluster,
    tunnel::{self, Service},
};

#[derive(prost::Message)]
pub struct RangeRequest {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub limit: i64,
    #[prost(bool, tag = "9")]
    pub count_only: bool,
}

#[derive(prost::Message)]
pub struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    pub kvs: Vec<KeyValue>,
    #[prost(uint64, tag = "4")]
    count: u64,
}

#[derive(prost::Message)]
pub struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes, tag = "5")]
    pub value: Vec<u8>,
}

#[derive(prost::Message)]
struct ResponseHeader {
    #[prost(uint64, tag = "2")]
    member_id: u64,
}

#[derive(prost::Message)]
pub struct StatusResponse {
    #[prost(message, tag = "1")]
    header: Option<ResponseHeader>,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(uint64, tag = "3")]
    pub db_size: u64,
    #[prost(uint64, tag = "4")]
    leader: u64,
    /// Among them each of the cluster's alarms, as `memberID:123 alarm:NOSPACE`.
    #[prost(string, repeated, tag = "8")]
    errors: Vec<String>,
    #[prost(uint64, tag = "9")]
    db_size_in_use: u64,
    #[prost(bool, tag = "10")]
    is_learner: bool,
}

#[derive(prost::Message)]
struct SnapshotResponse {
    #[prost(bytes, tag = "3")]
    blob: Vec<u8>,
}

impl StatusResponse {
    pub fn id(&self) -> u64 {
        self.header.as_ref().map_or(0, |header| header.member_id)
    }

    /// The whole cluster's.
    pub fn alarms(&self) -> BTreeSet<Alarm> {
        self.errors.iter().filter_map(|error| alarm(error)).collect()
    }

    pub fn answer(&self) -> MemberAnswer {
        let own = format!("memberID:{}", self.id());
        let own = self.errors.iter().filter(|error| error.split_whitespace().any(|word| word == own));
        let role = match self.leader {
            _ if self.is_learner => "learner",
            0 => "leaderless",
            leader if leader == self.id() => "leader",
            _ => "follower",
        };
        MemberAnswer {
            id: format!("{:x}", self.id()),
            role: role.into(),
            version: self.version.clone(),
            bytes: self.db_size,
            bytes_in_use: self.db_size_in_use,
            alarms: own.filter_map(|error| alarm(error)).collect(),
        }
    }
}

fn alarm(error: &str) -> Option<Alarm> {
    let known = [("alarm:NOSPACE", Alarm::NoSpace), ("alarm:CORRUPT", Alarm::Corrupt)];
    known.into_iter().find(|(text, _)| error.contains(text)).map(|(_, alarm)| alarm)
}

pub struct Member(Grpc<Channel>);

impl Member {
    pub fn on(cluster: &Arc<Cluster>, node: &NodeName) -> Self {
        Self::over(tunnel::channel(cluster, Service::Etcd, Some(node.clone())))
    }

    pub fn over(channel: Channel) -> Self {
        Self(Grpc::new(channel))
    }

    pub(crate) async fn call<T: prost::Message + Default + 'static>(
        &mut self,
        method: &'static str,
        request: impl prost::Message + 'static,
    ) -> Result<tonic::Streaming<T>> {
        self.0.ready().await?;
        let response =
            self.0.server_streaming(Request::new(request), PathAndQuery::from_static(method), ProstCodec::default());
        Ok(response.await?.into_inner())
    }

    /// The read is linearizable, so it takes a quorum and a member that has caught up with it.
    async fn count(&mut self, from: &str, until: &str) -> Result<u64> {
        let read = RangeRequest { key: from.into(), range_end: until.into(), limit: 0, count_only: true };
        let answer = self.call::<RangeResponse>("/etcdserverpb.KV/Range", read).await?.message().await?;
        Ok(answer.context("etcd sent no answer")?.count)
    }

    /// Without Events, which come and go in floods.
    pub async fn objects(&mut self) -> Result<u64> {
        Ok(self.count("\0", "/registry/events/").await? + self.count("/registry/events0", "\0").await?)
    }

    /// It needs no quorum.
    pub async fn status(&mut self) -> Result<StatusResponse> {
        self.call("/etcdserverpb.Maintenance/Status", Empty {}).await?.message().await?.context("etcd sent no answer")
    }

    /// Fails unless the member serves.
    pub async fn leads(mut self) -> Result<bool> {
        self.count("health", "").await?;
        self.status().await.map(|status| status.id() == status.leader)
    }

    pub async fn snapshot(&mut self, out: &mut (impl Write + Send)) -> Result<()> {
        let mut chunks = self.call::<SnapshotResponse>("/etcdserverpb.Maintenance/Snapshot", Empty {}).await?;
        while let Some(SnapshotResponse { blob }) = chunks.message().await? {
            block_in_place(|| out.write_all(&blob))?;
        }
        Ok(())
    }
}
