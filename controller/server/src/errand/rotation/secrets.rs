//! Secrets that hold a token of an old key, and Secrets that etcd holds under one.

use std::sync::Arc;

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::uri::PathAndQuery;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tonic::{Request, client::Grpc};
use tonic_prost::ProstCodec;
use towline_plan::{advance::Found, ledger::KeySet, render};
use towline_proto::Digest;

use super::{none_of, pick};
use crate::{
    cluster::Cluster,
    errand::{
        etcd::{KeyValue, RangeRequest, RangeResponse},
        rejected,
    },
    keys::pem,
    tunnel::{self, Service},
};

/// Secrets in one answer of etcd's. Each may have a megabyte.
const PAGE: i64 = 32;
/// Requests in flight.
const AT_ONCE: usize = 8;

/// Nothing renews these tokens, and to issue one again ends the old at once, wherever it has been copied to.
pub async fn tokens(client: &Client, set: &KeySet, reissue: bool) -> Result<Found> {
    let blocks = pem::blocks(set.signer_pem().as_bytes())?;
    let key_id = URL_SAFE_NO_PAD.encode(Digest::of(&blocks.first().context("no public key")?.contents).0);
    let is_old = |secret: &Secret| {
        let token = secret.data.as_ref().and_then(|data| data.get("token")).filter(|token| !token.0.is_empty());
        token.is_some_and(|token| key_id_of(&token.0).is_none_or(|it| it != key_id))
    };
    let old = pick(client, "type=kubernetes.io/service-account-token", is_old).await?;
    if reissue {
        return patch(client, old, &json!({"data": {"token": null}})).await;
    }
    Ok(none_of(&old, "these Secrets hold a token of the old key"))
}

fn key_id_of(token: &[u8]) -> Option<String> {
    let header = URL_SAFE_NO_PAD.decode(token.split(|&byte| byte == b'.').next()?).ok()?;
    Some(serde_json::from_slice::<Value>(&header).ok()?["kid"].as_str()?.into())
}

/// Done only once etcd itself shows every Secret under the new key.
pub async fn rewrite(cluster: &Arc<Cluster>) -> Result<Found> {
    let client = &cluster.kubernetes();
    let (count, stale) = scan(cluster).await?;
    let any = ListParams::default().limit(1);
    if count == 0 && !Api::<Secret>::all(client.clone()).list_metadata(&any).await?.items.is_empty() {
        return Ok(Found::Failed("the API has Secrets, and etcd has none where they are looked for".into()));
    } else if stale.is_empty() {
        return Ok(Found::Done);
    }
    // The API server writes an object again, even unchanged, if it was stored under another key.
    Ok(match patch(client, stale, &json!({})).await? {
        Found::Done => none_of(&scan(cluster).await?.1, "these Secrets are still stored under an old key"),
        refused => refused,
    })
}

/// How many Secrets etcd has, and those of them that are not under the signer's key.
async fn scan(cluster: &Arc<Cluster>) -> Result<(usize, Vec<(String, String)>)> {
    let (member, folder, prefix) = {
        let state = cluster.state.lock().await;
        let member = fastrand::choice(state.serving(render::ETCD)).context("no member of etcd is healthy")?;
        let folder = render::keys::secrets_in_etcd(state.plans.as_ref().context("no plan")?.active.spec());
        (member, folder, state.vault.encrypted_prefix(&state.observed.ledger.keys)?)
    };
    let mut etcd = Grpc::new(tunnel::channel(cluster, Service::Etcd, Some(member))).max_decoding_message_size(64 << 20);
    // `0` is the character after `/`.
    let (mut from, end) = (folder.clone(), format!("{}0", folder.trim_end_matches('/')));
    let (mut count, mut stale) = (0, Vec::new());
    loop {
        let request = Request::new(RangeRequest {
            key: from.into(),
            range_end: end.clone().into(),
            limit: PAGE,
            count_only: false,
        });
        etcd.ready().await?;
        let answer = etcd.unary(request, PathAndQuery::from_static("/etcdserverpb.KV/Range"), ProstCodec::default());
        let RangeResponse { kvs, .. } = answer.await?.into_inner();
        let Some(last) = kvs.last() else { return Ok((count, stale)) };
        (from, count) = (format!("{}\0", last.key), count + kvs.len());
        for KeyValue { key, .. } in kvs.iter().filter(|it| !it.value.starts_with(prefix.as_bytes())) {
            let named = key.strip_prefix(&folder).and_then(|it| it.split_once('/'));
            stale.extend(named.map(|(namespace, name)| (namespace.into(), name.into())));
        }
    }
}

/// Tries all, and then tells of the first that was refused.
async fn patch(client: &Client, secrets: Vec<(String, String)>, change: &Value) -> Result<Found> {
    let patches = secrets.into_iter().map(|(namespace, name)| {
        let (api, change) = (Api::<Secret>::namespaced(client.clone(), &namespace), Patch::Merge(change.clone()));
        async move {
            match api.patch_metadata(&name, &PatchParams::default(), &change).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(Found::Done),
                // A webhook's own words may quote the Secret.
                Err(kube::Error::Api(mut status)) => {
                    status.message = format!("an update was answered with {} {}", status.code, status.reason);
                    rejected(&format!("Secret {namespace}/{name}"), kube::Error::Api(status))
                }
                patched => Ok(patched.map(|_| Found::Done)?),
            }
        }
    });
    let outcomes: Vec<_> = stream::iter(Vec::from_iter(patches)).buffered(AT_ONCE).try_collect().await?;
    Ok(outcomes.into_iter().find(|it| !matches!(it, Found::Done)).unwrap_or(Found::Done))
}
