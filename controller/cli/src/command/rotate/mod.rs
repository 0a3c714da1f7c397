//! `towline certs rotate`

mod own_ca;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use towline_plan::{
    ledger::KeyName,
    operation::{Procedure, Rotation},
};
use towline_proto::SecretValue;

use super::change::{self, OrderArgs};
use crate::{client::Client, show, spec_file::at_most};

const OWN_CA: &str = "towline-ca";

#[derive(clap::Args)]
pub struct RotateArgs {
    /// kubernetes-ca, etcd-ca, front-proxy-ca, service-account, encryption (the key of Secrets), or towline-ca (the
    /// controller's own). With none, carry on with a rotation that has begun
    #[arg(value_name = "WHAT", value_delimiter = ',', value_parser = what)]
    what: Vec<What>,
    /// All of those
    #[arg(long, conflicts_with = "what")]
    all: bool,
    /// Change to your own CA: its certificate in PEM, with its chain if it has one. It is for the one CA that is
    /// rotated, or else for kubernetes-ca, unless you write `etcd-ca=FILE`. Repeat it for several
    #[arg(long, value_name = "[CA=]FILE", value_parser = file_for)]
    ca_cert: Vec<FileFor>,
    /// That CA's private key in PEM, named in the same way
    #[arg(long, value_name = "[CA=]FILE", value_parser = file_for)]
    ca_key: Vec<FileFor>,
    /// Do not wait for kubeconfigs, pods, tokens or agents that still depend on the old key. They will be refused
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    order: OrderArgs,
}

#[derive(Clone, Copy, PartialEq)]
enum What {
    Key(KeyName),
    OwnCa,
}

type FileFor = (Option<KeyName>, PathBuf);

fn what(text: &str) -> Result<What> {
    let known = KeyName::ALL.into_iter().find(|name| name.as_str() == text).map(What::Key);
    let choices = || format!("choose from {}, {OWN_CA}", KeyName::ALL.map(KeyName::as_str).join(", "));
    known.or((text == OWN_CA).then_some(What::OwnCa)).with_context(choices)
}

fn file_for(text: &str) -> Result<FileFor> {
    match text.split_once('=').and_then(|(name, path)| Some((what(name).ok()?, path))) {
        Some((What::Key(name), path)) if name.is_authority() => Ok((Some(name), path.into())),
        Some(_) => bail!("only kubernetes-ca, etcd-ca and front-proxy-ca can be your own"),
        None => Ok((None, text.into())),
    }
}

pub async fn run(client: &mut Client, args: RotateArgs) -> Result<()> {
    let is_wanted = |what| args.all || args.what.contains(&what);
    let names: BTreeSet<_> = KeyName::ALL.into_iter().filter(|&name| is_wanted(What::Key(name))).collect();
    let (brought, has_own_ca) = (brought(&args, &names)?, is_wanted(What::OwnCa));
    if names.is_empty() && has_own_ca {
        return own_ca::rotate(client, &args.order, args.force, true).await;
    }
    let unfinished = rotating(client, &args.order).await?;
    ensure!(
        !names.is_empty() || !unfinished.is_empty(),
        "no rotation has begun\n  fix: name what to rotate, as in `towline certs rotate kubernetes-ca`, or pass --all"
    );
    let rotation = Rotation { names, force: args.force, ..Rotation::default() };
    change::order(client, &Procedure::Rotate(rotation), brought, &args.order).await?;
    if args.order.publish.detach && !args.order.dry_run {
        has_own_ca.then(|| show::remark(format_args!("Then run `towline certs rotate {OWN_CA}`.")));
    } else if !args.order.dry_run && !rotating(client, &args.order).await?.is_empty() {
        show::remark(
            "\nThe rotation is not finished: both CAs are trusted, and the old one still signs. Before the next pass:\n  \
             1. Replace every kubeconfig with one from `towline kubeconfig`. Those made from now on work throughout.\n  \
             2. Restart your pods that call the API, so that they read both CAs. Towline has restarted its own.\n  \
             3. Run the same command again.",
        );
    } else if has_own_ca {
        own_ca::rotate(client, &args.order, args.force, false).await?;
    } else if !args.order.dry_run {
        show::remark("Back the controller up again: earlier backups lack the new keys.");
    }
    Ok(())
}

async fn rotating(client: &mut Client, order: &OrderArgs) -> Result<Vec<KeyName>> {
    Ok(client.watch(&order.cluster.reference()).await?.next().await?.rotating)
}

/// The operator's own CAs, as the controller takes them.
fn brought(args: &RotateArgs, names: &BTreeSet<KeyName>) -> Result<BTreeMap<String, SecretValue>> {
    let authorities: Vec<_> = names.iter().copied().filter(|name| name.is_authority()).collect();
    let usual = if let [only] = authorities[..] { only } else { KeyName::KubernetesCa };
    let (mut values, mut given) = (BTreeMap::new(), BTreeSet::new());
    for (part, files) in [&args.ca_cert, &args.ca_key].into_iter().enumerate() {
        for (name, path) in files {
            let name = name.unwrap_or(usual);
            ensure!(
                names.contains(&name),
                "{} is taken to be for {name}, which is not being rotated\n  fix: name that too, or write CA=FILE",
                path.display()
            );
            let read = || at_most(1 << 20, File::open(path)?);
            let value = SecretValue { value: read().with_context(|| format!("cannot read {}", path.display()))? };
            let earlier = values.insert(Rotation::brought(name)[part].clone(), value);
            ensure!(earlier.is_none(), "{name} is given two files for one purpose\n  fix: write CA=FILE for each");
            given.insert(name);
        }
    }
    for name in given {
        let is_whole = Rotation::brought(name).iter().all(|part| values.contains_key(part));
        ensure!(is_whole, "{name} needs both --ca-cert and --ca-key");
    }
    Ok(values)
}
