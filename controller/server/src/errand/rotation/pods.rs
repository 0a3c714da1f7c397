//! Pods that the next pass would cut off from the API. Any pod that is given a token is taken to call it.

use anyhow::Result;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{Client, ResourceExt};
use towline_common::unix_seconds;
use towline_plan::{advance::Found, ledger::Keys, render::keys::RESTARTS};

use super::{none_of, pick};

/// A pending pod may have its volumes, and be running its init containers.
const LIVE: &str = "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!=";

/// kubelet renews a token at four fifths of its life, and after a day at the latest.
const DAY: i64 = 24 * 3600;
/// For kubelet to write the file, and a client to read it again.
const SLACK: i64 = 180;

/// Clients read the CA once, when they start.
pub async fn restarted(client: &Client, keys: &Keys, since: i64) -> Result<Found> {
    let stale = pick(client, LIVE, |pod| token_life(pod).is_some() && is_older(pod, keys, since)).await?;
    Ok(none_of(&stale, "these pods started before the new CA was trusted, and would lose the API"))
}

pub async fn refreshed(client: &Client, keys: &Keys, since: i64) -> Result<Found> {
    let mut last = since;
    let is_stale = |pod: &Pod| {
        let renewed = token_life(pod).map(|life| since + (life / 5 * 4).min(DAY) + SLACK);
        let pending = renewed.filter(|&at| at > unix_seconds() && is_older(pod, keys, since));
        pending.inspect(|&at| last = last.max(at)).is_some()
    };
    let stale = pick(client, LIVE, is_stale).await?;
    Ok(none_of(&stale, &format!("these pods may hold a token of the old key until {}", Timestamp::from_second(last)?)))
}

/// Of its longest-lived token, in seconds.
fn token_life(pod: &Pod) -> Option<i64> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let sources = volumes.filter_map(|volume| volume.projected.as_ref()?.sources.as_ref()).flatten();
    sources.filter_map(|it| Some(it.service_account_token.as_ref()?.expiration_seconds.unwrap_or(3600))).max()
}

/// Towline's own pods are replaced the moment after `since`, too soon for two clocks to tell, and so carry a mark.
fn is_older(pod: &Pod, keys: &Keys, since: i64) -> bool {
    let is_marked = pod.annotations().get(RESTARTS) == Some(&keys.pod_restarts.to_string());
    let created = pod.creation_timestamp().map_or(0, |it| it.0.as_second());
    !is_marked && pod.metadata.deletion_timestamp.is_none() && created < since
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_pod_from_before_with_a_token_and_no_current_mark_is_in_the_way() {
        let keys = Keys { pod_restarts: 2, ..Keys::default() };
        let is_in_the_way = |created: &str, mark: &str, source: &str| {
            let pod = json!({
                "metadata": {"creationTimestamp": format!("1970-01-01T00:00:{created}Z"), "annotations": {RESTARTS: mark}},
                "spec": {"containers": [], "volumes": [{"name": "v", "projected": {"sources": [{source: {"path": "p"}}]}}]},
            });
            let pod = serde_json::from_value(pod).unwrap();
            token_life(&pod).is_some() && is_older(&pod, &keys, 30)
        };
        assert!(is_in_the_way("29", "1", "serviceAccountToken"));
        assert!(!is_in_the_way("31", "1", "serviceAccountToken"));
        assert!(!is_in_the_way("29", "2", "serviceAccountToken"));
        assert!(!is_in_the_way("29", "1", "downwardAPI"));
    }
}
