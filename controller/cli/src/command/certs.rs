//! `towline certs`

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use towline_common::unix_seconds;
use towline_plan::view::{Expiries, Expiry};
use towline_proto::NodeName;

use super::{ClusterArg, OutputArg};
use crate::{
    client::{Client, read, reply},
    show,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List every CA, key and certificate, the first to expire first
    List(ListArgs),
    /// Replace CAs, the service-account key or the key of Secrets, with no downtime
    Rotate(super::rotate::RotateArgs),
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only this node's
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// A row for each. Otherwise certificates that are alike share the row of the first to expire
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    cluster: ClusterArg,
    #[command(flatten)]
    output: OutputArg,
}

pub async fn run(client: &mut Client, command: Command) -> Result<()> {
    match command {
        Command::List(args) => list(client, args).await,
        Command::Rotate(args) => super::rotate::run(client, args).await,
    }
}

async fn list(client: &mut Client, ListArgs { node, all, cluster, output }: ListArgs) -> Result<()> {
    let mut listed: Expiries = read(reply(client.operator().await?.list_certificates(cluster.reference()).await)?)?;
    if let Some(node) = &node {
        listed.entries.retain(|it| it.node.as_ref() == Some(node));
        listed.not_connected.retain(|it| it == node);
        let has_joined = !listed.entries.is_empty() || !listed.not_connected.is_empty();
        ensure!(has_joined, "no node has joined as {node}; see `towline status`");
    }
    output.print(&listed, |listed| as_text(listed, all, unix_seconds()))
}

fn as_text(listed: &Expiries, all: bool, now: i64) -> String {
    let (mut rows, mut alike) = (Vec::<(&Expiry, usize)>::new(), BTreeMap::new());
    for (index, it) in listed.entries.iter().enumerate() {
        let row =
            *alike.entry((all.then_some(index), it.kind, &it.name, it.generation, it.state)).or_insert(rows.len());
        match rows.get_mut(row) {
            Some((_, others)) => *others += 1,
            None => rows.push((it, 0)),
        }
    }
    let row = |&(it, others): &(&Expiry, usize)| {
        let which = it.node.as_ref().map(NodeName::to_string).or(it.generation.map(|it| format!("generation {it}")));
        [
            it.expires.map_or("never".into(), show::time),
            it.expires.map_or("-".into(), |at| left(at.saturating_sub(now))),
            show::word(&it.kind),
            it.name.clone(),
            show::word(&it.state),
            which.unwrap_or_default() + &if others > 0 { format!(" and {others} more") } else { String::new() },
        ]
    };
    let mut text = show::table(["EXPIRES", "LEFT", "KIND", "NAME", "STATE", "OF"], rows.iter().map(row));
    text += &format!("\n\nNodes' certificates last {}, and are renewed by half of that.", listed.lifetime);
    if let away @ [_, ..] = &listed.not_connected[..] {
        let names = Vec::from_iter(away.iter().take(5).map(|it| &**it)).join(", ");
        let more = if away.len() > 5 { format!(" and {} more", away.len() - 5) } else { String::new() };
        text += &format!("\nNot connected, and so not listed: {names}{more}");
    }
    text
}

fn left(seconds: i64) -> String {
    let units = [("d", 24 * 3600), ("h", 3600), ("m", 60)];
    let (name, unit) = units.into_iter().find(|&(_, unit)| seconds >= 2 * unit).unwrap_or(("s", 1));
    format!("{}{name}", seconds.max(0) / unit)
}

#[cfg(test)]
mod tests {
    use towline_plan::view::ExpiryKind;

    use super::*;

    #[test]
    fn a_fleets_certificates_share_the_row_of_the_first_to_expire() {
        let of_node = |number: i64| Expiry {
            node: format!("w{number}").parse().ok(),
            ..Expiry::new(ExpiryKind::Component, "kubelet/client", Some(3 * 24 * 3600 + number))
        };
        let entries = (1..=5000).map(of_node).collect();
        let listed = Expiries { lifetime: Default::default(), entries, not_connected: Vec::new() };
        let text = as_text(&listed, false, 0);
        assert_eq!(text.lines().count(), 4, "{text}");
        assert!(text.contains("1970-01-04T00:00:01Z  3d") && text.contains("w1 and 4999 more"), "{text}");
        assert_eq!(as_text(&listed, true, 0).lines().count(), 5003);
    }
}
