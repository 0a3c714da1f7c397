//! `towline etcd`

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use towline_common::{dial::explain, unix_millis};
use towline_plan::{
    operation::{Defragmentation, Procedure, Restore},
    snapshot::{self, Cause, Snapshot},
    view::EtcdMember,
};
use towline_proto::{Empty, EtcdRequest, NodeName, SnapshotRef, TakeSnapshot, etcd_request::Ask};
use towline_server::{bundle, etcd::Summed};

use super::{
    ClusterArg,
    change::{self, OrderArgs},
    status,
};
use crate::{
    client::{Client, read, reply},
    show,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ask each member for its role, size and alarms
    #[command(visible_alias = "members")]
    Status(status::Args),
    /// Take a snapshot now, which the controller keeps
    Snapshot {
        /// The cluster is meant to have shrunk, so stop keeping its last full snapshot
        #[arg(long)]
        accept_shrink: bool,
        #[command(flatten)]
        args: status::Args,
    },
    /// List the snapshots that the controller keeps, newest first
    Snapshots(status::Args),
    /// Copy a snapshot to a new file on this machine. It holds all of the cluster's objects
    Export {
        /// From `towline etcd snapshots` [default: the latest]
        snapshot: Option<String>,
        /// Where to write it
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        cluster: ClusterArg,
    },
    /// Put the cluster back to a snapshot. It needs no quorum; the API is down meanwhile, and later writes are lost
    Restore(RestoreArgs),
    /// Give free space back, one member at a time, and then disarm a NOSPACE alarm
    Defrag(OrderArgs),
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// From `towline etcd snapshots` [default: the latest]
    snapshot: Option<String>,
    /// Restore this file, from `towline etcd export` or `etcdctl snapshot save`
    #[arg(long, value_name = "FILE", conflicts_with = "snapshot")]
    file: Option<PathBuf>,
    /// Go on without these lost hosts, which then are no members of etcd
    #[arg(long, value_name = "NODES", value_delimiter = ',')]
    without: Vec<NodeName>,
    /// Start again on the old data, if a restore has got no further than stopping
    #[arg(long, conflicts_with_all = ["snapshot", "file", "without"])]
    cancel: bool,
    #[command(flatten)]
    order: OrderArgs,
}

pub async fn run(client: &mut Client, command: Command) -> Result<()> {
    match command {
        Command::Status(status::Args { cluster, output }) => {
            let members: Vec<EtcdMember> = ask(client, &cluster, Ask::Members(Empty {})).await?;
            let etcd = client.watch(&cluster.reference()).await?.next().await?.etcd;
            output.print(&show::etcd::Whole { members, etcd }, show::etcd::whole)
        }
        Command::Snapshot { accept_shrink, args } => {
            let taken: Snapshot = ask(client, &args.cluster, Ask::Take(TakeSnapshot { accept_shrink })).await?;
            args.output.print(&taken, |it| format!("Took snapshot {} ({}).", it.name(), show::etcd::size(it.bytes)))
        }
        Command::Snapshots(status::Args { cluster, output }) => {
            let all = list(client, &cluster).await?;
            let named: Vec<_> =
                all.iter().map(|snapshot| show::etcd::Named { name: snapshot.name(), snapshot }).collect();
            output.print(&named, |_| show::etcd::snapshots(&all))
        }
        Command::Export { snapshot, out, cluster } => export(client, &cluster, snapshot, &out).await,
        Command::Restore(args) => {
            let procedure = if args.cancel { Procedure::CancelRestore } else { restore(client, &args).await? };
            change::order(client, &procedure, BTreeMap::new(), &args.order).await
        }
        Command::Defrag(args) => {
            let procedure = Procedure::Defragment(Defragmentation { id: unix_millis().to_string() });
            change::order(client, &procedure, BTreeMap::new(), &args).await
        }
    }
}

async fn ask<T: DeserializeOwned>(client: &mut Client, cluster: &ClusterArg, ask: Ask) -> Result<T> {
    let request = EtcdRequest { cluster: Some(cluster.reference()), ask: Some(ask) };
    read(reply(client.operator().await?.etcd(request).await)?)
}

async fn list(client: &mut Client, cluster: &ClusterArg) -> Result<Vec<Snapshot>> {
    ask(client, cluster, Ask::Snapshots(Empty {})).await
}

fn choose(all: &[Snapshot], name: Option<&str>) -> Result<Snapshot> {
    let Some(name) = name.map(str::trim) else {
        let none =
            "the controller has no snapshot of this cluster\n  fix: `towline etcd snapshot`, or restore with --file";
        return snapshot::latest(all).cloned().context(none);
    };
    let found = all.iter().find(|it| it.name() == name.trim_end_matches(".db")).cloned();
    found.with_context(|| {
        format!("there is no snapshot {name:?}\n  fix: see `towline etcd snapshots`; a file is restored with --file")
    })
}

async fn export(client: &mut Client, cluster: &ClusterArg, name: Option<String>, out: &Path) -> Result<()> {
    ensure!(!out.exists(), "{} exists; choose another name", out.display());
    let snapshot = choose(&list(client, cluster).await?, name.as_deref())?;
    let unwritable = || format!("cannot write {}", out.display());
    let directory = std::path::absolute(out)?.with_file_name("");
    let mut file = Summed::new(tempfile::NamedTempFile::new_in(directory).with_context(unwritable)?);
    let request = SnapshotRef { cluster: Some(cluster.reference()), name: snapshot.name() };
    let mut chunks = reply(client.operator().await?.get_snapshot(request).await)?;
    while let Some(chunk) = chunks.message().await.map_err(explain)? {
        file.write_all(&chunk.data).with_context(unwritable)?;
    }
    let is_intact = file.finish().is_ok_and(|(sha256, _)| sha256 == snapshot.sha256);
    ensure!(is_intact, "snapshot {} has been damaged on the controller's disk; choose another", snapshot.name());
    file.out.as_file().sync_all().with_context(unwritable)?;
    file.out.persist_noclobber(out).with_context(unwritable)?;
    show::text(format_args!("Wrote snapshot {} to {}.", snapshot.name(), out.display()))
}

/// The snapshot is chosen here, so that one which is taken while the preview is being read does not take its place.
async fn restore(client: &mut Client, args: &RestoreArgs) -> Result<Procedure> {
    let snapshot = match &args.file {
        Some(path) => bring(client, path, &args.order).await?,
        None => choose(&list(client, &args.order.cluster).await?, args.snapshot.as_deref())?,
    };
    if let Some(peak) = snapshot.emptied_since().filter(|_| args.snapshot.is_none() && args.file.is_none()) {
        let (latest, full) = (snapshot.name(), &peak.name);
        bail!(
            "the latest snapshot, {latest}, has less than half of the objects of {full}\n  fix: name the one to restore"
        );
    }
    Ok(Procedure::Restore(Restore { snapshot, without: args.without.iter().cloned().collect() }.into()))
}

/// Checks a file, and gives it to the controller unless this is a dry run.
async fn bring(client: &mut Client, path: &Path, order: &OrderArgs) -> Result<Snapshot> {
    let unreadable = || format!("cannot read {}", path.display());
    ensure!(path.metadata().with_context(unreadable)?.is_file(), "{} is not a regular file", path.display());
    let summed = File::open(path).and_then(Summed::of).with_context(unreadable)?.finish();
    let (sha256, bytes) = summed.with_context(|| format!("cannot restore {}", path.display()))?;
    if order.dry_run {
        let all = list(client, &order.cluster).await?;
        let number = all.first().map_or(1, |it| it.number + 1);
        let new = Snapshot { number, cause: Cause::Uploaded, taken: 0, bytes, sha256, contents: None };
        return Ok(all.into_iter().find(|it| it.sha256 == sha256).unwrap_or(new));
    }
    let mut source = File::open(path).with_context(unreadable)?;
    let (chunks, reading) = bundle::chunks(move |out| Ok(io::copy(&mut source, out).map(drop)?));
    let (mut operator, mut request) = (client.operator().await?, tonic::Request::new(chunks));
    request.metadata_mut().insert("cluster", order.cluster.reference().name.parse()?);
    let (answer, reading) = tokio::join!(operator.put_snapshot(request), reading);
    reading.with_context(unreadable)?;
    let snapshot: Snapshot = read(reply(answer)?)?;
    show::remark(format_args!("The controller holds {} as snapshot {}.", path.display(), snapshot.name()));
    Ok(snapshot)
}
