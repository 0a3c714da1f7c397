//! Changes etcd's members, and deletes Nodes. Each job reads what is there first, so it is safe to repeat.

use std::{collections::BTreeSet, net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use http::Uri;
use towline_plan::{
    advance::{Found, Job},
    render::{self, Admission},
};
use towline_proto::{Empty, NodeName};

use super::{etcd::Member, node};
use crate::cluster::Cluster;

/// For one voter to answer, before the next is asked.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(prost::Message)]
struct ListRequest {
    #[prost(bool, tag = "1")]
    linearizable: bool,
}

#[derive(prost::Message)]
struct ListResponse {
    #[prost(message, repeated, tag = "2")]
    members: Vec<Seat>,
}

#[derive(prost::Message)]
pub struct Seat {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// Empty until the member has started.
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "3")]
    pub peer_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    pub is_learner: bool,
}

#[derive(prost::Message)]
struct AddRequest {
    #[prost(string, repeated, tag = "1")]
    peer_urls: Vec<String>,
    #[prost(bool, tag = "2")]
    is_learner: bool,
}

/// To promote a member, remove it, or make it the leader.
#[derive(prost::Message)]
struct ById {
    #[prost(uint64, tag = "1")]
    id: u64,
}

impl Seat {
    fn addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.peer_urls.iter().filter_map(|url| url.parse::<Uri>().ok()?.host()?.parse().ok())
    }
}

/// A voter that answers, and the members as a quorum has them.
struct Roll {
    voter: Member,
    seats: Vec<Seat>,
}

/// The members, as a quorum has them.
pub async fn seats(voter: Member) -> Result<Vec<Seat>> {
    Ok(Roll::of(voter).await?.seats)
}

impl Roll {
    async fn of(mut voter: Member) -> Result<Self> {
        let listing =
            call::<ListResponse>(&mut voter, "/etcdserverpb.Cluster/MemberList", ListRequest { linearizable: true });
        let seats = tokio::time::timeout(TIMEOUT, listing).await.map_err(|_| anyhow!("no quorum answers"))??.members;
        Ok(Self { voter, seats })
    }

    async fn take(cluster: &Arc<Cluster>) -> Result<Self> {
        let etcd = cluster.state.lock().await.observed.ledger.etcd.clone();
        let mut voters: Vec<NodeName> = etcd.into_iter().flat_map(|it| it.members.into_keys()).collect();
        fastrand::shuffle(&mut voters);
        let mut roll = Err(anyhow!("no voter's agent is connected"));
        for node in voters.iter().filter(|node| cluster.sessions.get(node).is_ok()) {
            roll = Self::of(Member::on(cluster, node)).await;
            if roll.is_ok() {
                break;
            }
        }
        roll
    }

    fn at(&self, address: Ipv4Addr) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.addresses().any(|it| it == address))
    }

    async fn tell(&mut self, method: &'static str, request: impl prost::Message + 'static) -> Result<()> {
        call::<Empty>(&mut self.voter, method, request).await.map(drop)
    }
}

async fn call<T: prost::Message + Default + 'static>(
    member: &mut Member,
    method: &'static str,
    request: impl prost::Message + 'static,
) -> Result<T> {
    let answer = async { member.call::<T>(method, request).await?.message().await?.context("etcd sent no answer") };
    answer
        .await
        .map_err(|error| error.downcast::<tonic::Status>().map_or_else(|it| it, |it| anyhow!("{}", it.message())))
}

pub async fn run(cluster: &Arc<Cluster>, job: &Job) -> Result<Found> {
    match job {
        Job::AddLearner(address) => add_learner(cluster, *address).await,
        Job::Promote(address) => {
            let mut roll = Roll::take(cluster).await?;
            let &Seat { id, is_learner, .. } = roll.at(*address).context("etcd no longer has it as a learner")?;
            if is_learner {
                roll.tell("/etcdserverpb.Cluster/MemberPromote", ById { id }).await?;
            }
            Ok(Found::Done)
        }
        Job::Find(address) => Ok(Roll::take(cluster)
            .await?
            .at(*address)
            .map_or(Found::Done, |seat| Found::Seated { votes: !seat.is_learner })),
        Job::StepDown(leader, heir) => {
            let handing_over = async {
                let mut roll = Roll::of(Member::on(cluster, leader)).await?;
                let id = roll.at(*heir).context("no such member")?.id;
                roll.tell("/etcdserverpb.Maintenance/MoveLeader", ById { id }).await
            };
            // A failure costs only an election.
            let _ = tokio::time::timeout(2 * TIMEOUT, handing_over).await;
            Ok(Found::Done)
        }
        Job::RemoveMembers(addresses) => remove(Roll::take(cluster).await?, addresses).await,
        Job::DeleteNode(name) => node::delete(&cluster.kubernetes(), name).await,
        Job::Miss(_, time) => {
            tokio::time::sleep(*time).await;
            Ok(Found::Done)
        }
    }
}

async fn add_learner(cluster: &Arc<Cluster>, address: Ipv4Addr) -> Result<Found> {
    let mut roll = Roll::take(cluster).await?;
    if roll.at(address).is_none() {
        let request = AddRequest { peer_urls: vec![render::peer_url(address)], is_learner: true };
        roll.tell("/etcdserverpb.Cluster/MemberAdd", request).await?;
        roll = Roll::of(roll.voter).await?;
    }
    let seat = roll.at(address).context("etcd does not list the learner yet")?;
    // An empty directory must never take over an identity that has been used.
    if !seat.is_learner || !seat.name.is_empty() {
        let id = seat.id;
        return Ok(Found::Failed(format!(
            "etcd already has a member at {address}; run `etcdctl member remove {id:x}`"
        )));
    }
    let peers = roll.seats.iter().flat_map(|seat| seat.peer_urls.iter().map(|url| (seat.id, url.clone())));
    Ok(Found::Admitted(Admission { id: seat.id, peers: peers.collect() }))
}

/// etcd refuses a removal that would cost it its quorum, and another in the list may be the cure.
async fn remove(mut roll: Roll, addresses: &BTreeSet<Ipv4Addr>) -> Result<Found> {
    let mut outcome = Ok(Found::Done);
    for &address in addresses {
        if let Some(id) = roll.at(address).map(|seat| seat.id) {
            outcome = roll.tell("/etcdserverpb.Cluster/MemberRemove", ById { id }).await.and(outcome);
        } else if let Some(Seat { id, .. }) = roll.seats.iter().find(|seat| seat.addresses().next().is_none()) {
            return Ok(Found::Failed(format!(
                "member {id:x} has no address in its peer URL, and may be the one at {address}; \
                 give it one with `etcdctl member update`"
            )));
        }
    }
    outcome
}
