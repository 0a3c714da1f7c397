//! Leadership: a key under a lease. The revision at which it was created is the term, and etcd takes a write only
//! while the key still has that revision. So safety rests on no clock.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    task::AbortHandle,
    time::{self, Instant},
};
use towline_common::backoff::{Backoff, jitter};
use towline_proto::Empty;

use super::{
    Etcd,
    client::{Client, Lease, Number, Operation, Put, Range},
};
use crate::store::Broken;

/// How long a dead leader keeps the others waiting.
const LEASE: Duration = Duration::from_secs(10);

const DEPOSED: &str = "another controller leads now";

pub struct Term {
    client: Arc<Client>,
    key: String,
    number: i64,
    lease: Number,
    renewal: AbortHandle,
}

impl Term {
    /// `None` while another controller leads.
    pub async fn win(etcd: &Etcd, broken: Broken) -> Result<Option<Self>> {
        let (client, key) = (etcd.client.clone(), format!("{}/leader", etcd.folder));
        let leader =
            async || anyhow::Ok(client.range(Range { from: key.clone(), ..Range::default() }).await?.pairs.pop());
        if leader().await?.is_some() {
            return Ok(None);
        }
        let (asked, seconds) = (Instant::now(), Number { value: LEASE.as_secs() as i64 });
        let Lease { id, .. } = client.call("/etcdserverpb.Lease/LeaseGrant", seconds).await?;
        let claim = Put { key: key.clone(), value: Vec::new(), lease: id };
        client.when_created(&key, 0, vec![Operation { put: Some(claim), delete: None }]).await?;
        // The claim may have been sent twice, so its own answer does not say who won.
        let Some(won) = leader().await?.filter(|it| it.lease == id) else { return Ok(None) };
        tracing::info!("leading, in term {}", won.created);
        let lease = Number { value: id };
        let renewal = tokio::spawn(renew(client.clone(), lease.clone(), asked, broken)).abort_handle();
        Ok(Some(Self { client, key, number: won.created, lease, renewal }))
    }

    /// Returns etcd's new revision. The operations must be safe to repeat.
    pub async fn write(&self, operations: Vec<Operation>) -> Result<i64> {
        let (mut backoff, limit) = (Backoff::up_to(Duration::from_secs(1)), Instant::now() + LEASE);
        loop {
            match self.client.when_created(&self.key, self.number, operations.clone()).await {
                Err(_) if Instant::now() < limit => backoff.wait().await,
                written => return written?.context(DEPOSED),
            }
        }
    }

    /// If etcd cannot be told, the lease runs out by itself.
    pub async fn resign(&self) {
        self.renewal.abort();
        let _ = self.client.call::<Empty>("/etcdserverpb.Lease/LeaseRevoke", self.lease.clone()).await;
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        self.renewal.abort();
    }
}

/// A leader that has nothing to write must also learn that it is none, or its agents would stay with it.
async fn renew(client: Arc<Client>, lease: Number, mut renewed: Instant, broken: Broken) {
    let reason = loop {
        let attempt = async {
            time::sleep(jitter(LEASE / 5)).await;
            (Instant::now(), client.call::<Lease>("/etcdserverpb.Lease/LeaseKeepAlive", lease.clone()).await)
        };
        match time::timeout_at(renewed + LEASE, attempt).await {
            Ok((asked, Ok(lease))) if lease.seconds > 0 => renewed = asked,
            Ok((_, Ok(_))) => break DEPOSED,
            Ok((_, Err(error))) => tracing::warn!("cannot renew the lease: {error:#}"),
            Err(_) => break "the lease has run out, so another controller may lead now",
        }
    };
    broken.send_replace(Some(reason.into()));
}
