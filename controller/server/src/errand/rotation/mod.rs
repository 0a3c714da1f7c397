//! The controller's own work between the passes of a rotation.

mod authorities;
mod pods;
mod secrets;

use std::{fmt::Debug, sync::Arc, time::Duration};

use anyhow::Result;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, ObjectList},
};
use serde::de::DeserializeOwned;
use towline_plan::advance::{Duty, Found};

use crate::cluster::Cluster;

/// For one try, which may rewrite every Secret. The next goes on where it stopped.
pub const TIMEOUT: Duration = Duration::from_secs(600);
/// Objects in one answer.
const PAGE: u32 = 500;
/// Objects that a message names.
const NAMED: usize = 10;

pub async fn run(cluster: &Arc<Cluster>, duty: &Duty, age: Duration) -> Result<Found> {
    // Most of these list a kind across the whole cluster, and a wait for people can last days.
    tokio::time::sleep((age / 20).min(Duration::from_secs(60))).await;
    let (client, keys) = (cluster.kubernetes(), cluster.state.lock().await.observed.ledger.keys.clone());
    match *duty {
        Duty::Publish => authorities::published(&client, &keys.kubernetes).await,
        Duty::AwaitPods { since } => pods::restarted(&client, &keys, since).await,
        Duty::AwaitTokens { since } => pods::refreshed(&client, &keys, since).await,
        Duty::TokenSecrets { reissue } => secrets::tokens(&client, &keys.service_account, reissue).await,
        Duty::Rewrite => secrets::rewrite(cluster).await,
        Duty::Retract => authorities::retract(&client, &keys).await,
    }
}

/// Goes through the objects that `fields` selects in all namespaces, a page at a time. Returns the namespace and name
/// of those that are picked.
async fn pick<K>(client: &Client, fields: &str, mut picks: impl FnMut(&K) -> bool) -> Result<Vec<(String, String)>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let (api, mut params) = (Api::<K>::all(client.clone()), ListParams::default().fields(fields).limit(PAGE));
    let mut picked = Vec::new();
    loop {
        let ObjectList { items, metadata, .. } = api.list(&params).await?;
        picked
            .extend(items.iter().filter(|it| picks(it)).map(|it| (it.namespace().unwrap_or_default(), it.name_any())));
        params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(picked);
        }
    }
}

/// Done, unless there are objects to name.
fn none_of(objects: &[(String, String)], why: &str) -> Found {
    let named: Vec<_> = objects.iter().take(NAMED).map(|(namespace, name)| format!("{namespace}/{name}")).collect();
    match objects.len() - named.len() {
        _ if named.is_empty() => Found::Done,
        0 => Found::Failed(format!("{why}: {}", named.join(", "))),
        more => Found::Failed(format!("{why}: {} and {more} more", named.join(", "))),
    }
}
