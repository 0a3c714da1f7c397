//! `towline kubeconfig`

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use towline_common::identity::Key;
use towline_plan::ledger::Role;
use towline_proto::{KubeAccess, KubeconfigRequest, RoleRef};

use super::{ClusterArg, OutputArg};
use crate::{
    client::{Client, reply},
    show,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// admin may do anything; edit may change workloads and read Secrets; view may read workloads
    #[arg(long, default_value = "admin")]
    role: Role,
    /// How long it lasts, up to 365 days
    #[arg(long, default_value = "24h")]
    ttl: humantime::Duration,
    #[command(flatten)]
    cluster: ClusterArg,
    /// A kubeconfig is always JSON, which kubectl reads as it does YAML
    #[command(flatten)]
    output: OutputArg,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Stop every kubeconfig that has been issued for a role from working. New ones work
    Revoke {
        /// admin, edit or view
        #[arg(long)]
        role: Role,
    },
}

pub async fn run(client: &mut Client, args: Args) -> Result<()> {
    let Some(Command::Revoke { role }) = args.command else { return issue(client, args).await };
    let request = RoleRef { cluster: Some(args.cluster.reference()), role: role.to_string() };
    reply(client.operator().await?.revoke_kubeconfigs(request).await)?;
    args.output.print(&json!({"revoked": role}), |_| format!("Every kubeconfig issued so far for {role} is revoked."))
}

async fn issue(client: &mut Client, args: Args) -> Result<()> {
    let key = Key::generate()?;
    let request = KubeconfigRequest {
        cluster: Some(args.cluster.reference()),
        request: key.request()?,
        ttl_seconds: args.ttl.as_secs(),
        role: args.role.to_string(),
    };
    let KubeAccess { cluster, server, certificate } = reply(client.operator().await?.kubeconfig(request).await)?;
    let certificate = certificate.context("the controller sent no certificate")?;
    let user = format!("{}@{cluster}", args.role);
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
