//! Asks a running etcd for its members, and each of those whether it is where the list says.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use http::uri::PathAndQuery;
use rustls::ClientConfig;
use tonic::{Request, client::Grpc};
use tonic_prost::ProstCodec;
use towline_plan::adopt::{self, Hosts, Member};
use towline_proto::{Authority, Empty, NodeName};

use super::{Keyring, refused};
use crate::{
    cluster::Cluster,
    refusal::invalid,
    tunnel::{self, Service},
};

#[derive(prost::Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member_id: u64,
}

#[derive(prost::Message)]
struct Status {
    #[prost(message, tag = "1")]
    header: Option<Header>,
    #[prost(string, tag = "2")]
    version: String,
}

#[derive(prost::Message)]
struct List {
    #[prost(message, repeated, tag = "2")]
    members: Vec<Listed>,
}

#[derive(prost::Message)]
struct Listed {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, repeated, tag = "3")]
    peer_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    is_learner: bool,
}

pub async fn members(cluster: &Arc<Cluster>, hosts: &Hosts, keyring: &Keyring) -> Result<Vec<Member>> {
    let (tls, mut list) = (keyring.client(Authority::Etcd)?, Err(anyhow!("no member of etcd is known")));
    for node in adopt::etcd_hosts(hosts).map_err(refused)? {
        if list.is_err() {
            list = call::<List>(cluster, node, &tls, "/etcdserverpb.Cluster/MemberList").await;
        }
    }
    let fix = "start it, and add https://127.0.0.1:2379 to its listen-client-urls and its certificate";
    let list = list.map_err(|error| invalid(format!("{error}\n  fix: {fix}")))?;
    let mut members = Vec::new();
    for Listed { id, name, peer_urls, is_learner } in list.members {
        let status = match adopt::holder(hosts, &peer_urls.join(",")) {
            Ok(node) => call::<Status>(cluster, node, &tls, "/etcdserverpb.Maintenance/Status").await.ok(),
            Err(_) => None,
        };
        let own = status.filter(|it| it.header.as_ref().is_some_and(|header| header.member_id == id));
        members.push(Member {
            name,
            peer_urls,
            is_learner,
            version: own.and_then(|it| adopt::version_in(&it.version)),
        });
    }
    members.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(members)
}

async fn call<T: prost::Message + Default + 'static>(
    cluster: &Arc<Cluster>,
    node: &NodeName,
    tls: &ClientConfig,
    method: &'static str,
) -> Result<T> {
    let mut etcd = Grpc::new(tunnel::open(cluster, Service::Etcd, Some(node.clone()), Some(tls.clone())));
    let answer = tokio::time::timeout(Duration::from_secs(10), async {
        etcd.ready().await?;
        let answer = etcd.unary(Request::new(Empty {}), PathAndQuery::from_static(method), ProstCodec::default());
        anyhow::Ok(answer.await?.into_inner())
    });
    let answer = answer.await.map_err(anyhow::Error::from).and_then(|it| it);
    answer.map_err(|error| anyhow!("etcd on {node} does not answer: {}", error.root_cause()))
}
