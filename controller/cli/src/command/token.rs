//! `towline token`

use anyhow::Result;
use serde_json::json;
use towline_plan::view::TokenInfo;
use towline_proto::{GroupName, NodeName, TokenRef, TokenRequest, token_request::Scope};

use super::{ClusterArg, OutputArg};
use crate::{
    client::{Client, read, reply},
    show,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new token, for `towline-agent join`
    Create {
        #[command(flatten)]
        scope: ScopeArgs,
        /// How long it can be used
        #[arg(long, default_value = "24h")]
        ttl: humantime::Duration,
        #[command(flatten)]
        cluster: ClusterArg,
        #[command(flatten)]
        output: OutputArg,
    },
    /// List tokens, without their secrets
    List {
        #[command(flatten)]
        cluster: ClusterArg,
        #[command(flatten)]
        output: OutputArg,
    },
    /// Stop a token from working. Nodes that joined with it stay
    Revoke { id: String },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct ScopeArgs {
    /// For one node, once
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// For any number of workers of this group, which need no entry in the spec
    #[arg(long, value_name = "NAME")]
    group: Option<GroupName>,
}

pub async fn run(client: &mut Client, command: Command) -> Result<()> {
    let mut operator = client.operator().await?;
    match command {
        Command::Create { scope: ScopeArgs { node, group }, ttl, cluster, output } => {
            let scope = node.map(|it| Scope::Node(it.to_string())).or(group.map(|it| Scope::Group(it.to_string())));
            let request = TokenRequest { cluster: Some(cluster.reference()), scope, ttl_seconds: ttl.as_secs() };
            let new = reply(operator.create_token(request).await)?;
            output.print(&json!({"id": new.id, "token": new.token, "expires": new.expires}), |_| new.token.clone())
        }
        Command::List { cluster, output } => {
            let tokens: Vec<TokenInfo> = read(reply(operator.list_tokens(cluster.reference()).await)?)?;
            let row = |it: &TokenInfo| [it.id.clone(), it.scope.clone(), it.state.clone(), show::time(it.expires)];
            output.print(&tokens, |tokens| show::table(["ID", "FOR", "STATE", "EXPIRES"], tokens.iter().map(row)))
        }
        Command::Revoke { id } => {
            reply(operator.revoke_token(TokenRef { id: id.clone() }).await)?;
            show::text(format_args!("Token {id} is revoked."))
        }
    }
}
