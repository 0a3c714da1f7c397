//! `towline kubeconfig`

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use towline_common::identity::Key;
use towline_proto::{KubeAccess, KubeconfigRequest};

use super::{ClusterArg, OutputArg};
use crate::{
    client::{Client, reply},
    show,
};

#[derive(clap::Args)]
pub struct Args {
    /// How long its certificate lasts. Kubernetes cannot revoke one
    #[arg(long, default_value = "24h")]
    ttl: humantime::Duration,
    #[command(flatten)]
    cluster: ClusterArg,
    /// A kubeconfig is always JSON, which kubectl reads as it does YAML
    #[command(flatten)]
    output: OutputArg,
}

pub async fn run(client: &mut Client, args: Args) -> Result<()> {
    let key = Key::generate()?;
    let request = KubeconfigRequest {
        cluster: Some(args.cluster.reference()),
        request: key.request()?,
        ttl_seconds: args.ttl.as_secs(),
    };
    let KubeAccess { cluster, server, certificate } = reply(client.operator().await?.kubeconfig(request).await)?;
    let (certificate, user) = (certificate.context("the controller sent no certificate")?, format!("admin@{cluster}"));
    let [ca, certificate, key] = [&*certificate.trust, &certificate.pem, key.reveal()].map(|pem| STANDARD.encode(pem));
    show::json(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": {"server": server, "certificate-authority-data": ca}}],
        "users": [{"name": user, "user": {"client-certificate-data": certificate, "client-key-data": key}}],
        "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": user}}],
        "current-context": cluster,
    }))
}
