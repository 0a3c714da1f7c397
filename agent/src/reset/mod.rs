//! Undoes all that Towline did on this host, at a person's word or at the controller's.
//!
//! The order to leave is journalled first. From then on the agent repairs nothing, and whatever runs next, be it
//! `reset`, `join` or the agent, carries on from the journal.

mod clean;
pub mod leave;

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use towline_common::{durable, unix_seconds};
use towline_proto::{Leave, Tree, resource::Kind};

use crate::{
    connection::Identity,
    join::service,
    journal::Journal,
    paths, proxy,
    resource::traces::{self, tree},
};

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Only list what it would undo
    #[arg(long)]
    dry_run: bool,
    /// Finish even if something cannot be undone. That is named, and left to you
    #[arg(long)]
    force: bool,
}

pub fn reset(args: &Args) -> Result<()> {
    let identity = Identity::read().ok().flatten();
    let steps = match Journal::read().and_then(|journal| clean::steps(&journal)) {
        Err(_) if args.force => clean::Steps::new(),
        steps => steps.map_err(with_fix)?,
    };
    let all = || steps.values().flatten();
    let trees: Vec<_> = all().flat_map(|step| traces::of(step)).flat_map(|it| it.trees.clone()).collect();
    if args.dry_run {
        let lines = steps.values().flat_map(|it| it.first()).flat_map(|step| step.kinds()).flat_map(describe);
        let own = [paths::PROGRAMS.into(), paths::state("").display().to_string()].map(|it| format!("delete {it}"));
        let text: String = lines.chain(own).chain(staying(&trees)?).map(|line| line + "\n").collect();
        return Ok(io::stdout().write_all(text.as_bytes())?);
    }
    if !paths::state("").exists() {
        eprintln!("This host is in no cluster, and there is nothing to undo.");
        return Ok(());
    }
    clean::ensure_no_task()?;
    all().flat_map(|step| traces::of(step)).try_for_each(traces::ensure_outside)?;
    if !args.yes {
        confirm(identity.as_ref())?;
    }
    undo(args.force)?;
    proxy::forget()?;
    staying(&trees)?.iter().for_each(|line| eprintln!("{line}"));
    eprintln!("This host is reset, and can join a cluster again.");
    let node = identity.as_ref().map_or("NAME", |it| &it.node);
    eprintln!(
        "If its cluster still has this node, it now counts it as down. Before the host joins again, run \
         `towline node replace {node}`. To go on without it, take it out of the spec and `towline apply --force`."
    );
    Ok(())
}

/// For `join`: sees a reset through that has begun.
pub fn finish_if_begun() -> Result<()> {
    if Journal::read()?.assignment.leave.is_some() { undo(false) } else { Ok(()) }
}

fn undo(force: bool) -> Result<()> {
    service::stop()?;
    let _sole = paths::lock()?;
    let cleaned = Journal::read().and_then(|mut journal| {
        journal.assignment.leave = Some(Leave {});
        journal.write()?;
        durable::remove(&paths::state("identity.json"))?;
        clean::host()
    });
    match cleaned {
        Err(error) if force => {
            eprintln!("Not undone: {error:#}");
            let kept = format!("{}.originals-{}", paths::state("").components().as_path().display(), unix_seconds());
            if durable::optional(durable::rename(&paths::state("originals"), kept.as_ref()))?.is_some() {
                eprintln!("The files that Towline replaced are in {kept}, each under the SHA-256 of its path.");
            }
        }
        cleaned => cleaned.map_err(with_fix)?,
    }
    clean::agent()
}

fn with_fix(error: anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!("{error:#}\n  fix: remove the cause and run `towline-agent reset` again, or pass --force to it")
}

fn confirm(identity: Option<&Identity>) -> Result<()> {
    ensure!(io::stdin().is_terminal(), "there is no terminal to ask on; nothing was changed\n  fix: pass --yes");
    if let Some(Identity { cluster, node, .. }) = identity {
        eprintln!(
            "This host is {node} of cluster {cluster}. Its pods stop with no drain, and so does its etcd, if any."
        );
        eprintln!("While the controller runs, taking {node} out of the spec does all this safely.");
    }
    eprint!("Undo all that Towline did here? `--dry-run` lists it. [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
    Ok(())
}

fn describe(kind: &Kind) -> Vec<String> {
    let (what, id) = kind.identity();
    let paths = |tree: &Tree| format!("delete from {}: {}", tree.root, tree.delete.join(" "));
    match kind {
        Kind::Package(_) | Kind::Module(_) | Kind::Artifact(_) | Kind::Images(_) => Vec::new(),
        Kind::DataDirectory(_) => vec![format!("move aside what is in {id}")],
        Kind::Sysctl(_) => vec![format!("put back {what} {id}")],
        Kind::Traces(traces) => {
            let data =
                traces.runtime.iter().flat_map(|it| &it.data).map(|it| paths(it) + ", unless it has other users");
            let heading = format!("remove the processes, mounts, links and rules {id}");
            [heading]
                .into_iter()
                .chain(traces.trees.iter().filter(|it| !it.delete.is_empty()).map(paths))
                .chain(data)
                .collect()
        }
        _ => vec![format!("remove {what} {id}")],
    }
}

fn staying(trees: &[Tree]) -> Result<Vec<String>> {
    let mut points = trees.iter().map(tree::foreign_mounts).collect::<Result<Vec<_>>>()?.concat();
    points.sort();
    points.dedup();
    Ok(points.iter().map(|point| format!("{} stays mounted, with its data", point.display())).collect())
}
