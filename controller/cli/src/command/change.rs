//! `towline plan`, `apply` and `rollback`: preview, confirm, publish, follow.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tonic::Code;
use towline_common::{dial::explain, durable::Document};
use towline_plan::{
    operation::Procedure,
    spec::{Downloader, Source},
    view::{Allowance, Preview},
};
use towline_proto::{ApplyRequest, ClusterRef, Digest, Proposal, Rollback, SecretValue, proposal::Goal};

use super::{
    ClusterArg, OutputArg,
    follow::{self, Operation},
    spec::FileArg,
    supply::Supplier,
};
use crate::{
    client::{Client, read, reply},
    show,
    spec_file::SpecFile,
};

/// With `--yes` nobody has read the preview, so one that a joining node has outdated is simply made again.
const STALE_TRIES: u32 = 10;

#[derive(clap::Args, Clone, Default, Serialize, Deserialize)]
struct ScopeArgs {
    /// Change only these components, as in `kubelet,containerd`
    #[arg(long, value_name = "COMPONENTS", value_delimiter = ',')]
    only: Vec<String>,
    /// Change only these nodes and groups
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    limit: Vec<String>,
    /// Revoke the nodes that the spec drops and that cannot be reached, with no drain
    #[arg(long)]
    #[serde(default)]
    force: bool,
}

#[derive(clap::Args)]
pub struct PlanArgs {
    #[command(flatten)]
    file: FileArg,
    #[command(flatten)]
    scope: ScopeArgs,
    /// Save the plan, for `towline apply --plan`. It holds no secret
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArg,
}

#[derive(clap::Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    file: FileArg,
    #[command(flatten)]
    scope: ScopeArgs,
    /// Apply a plan that `towline plan --out` saved, unless it has gone stale
    #[arg(long, value_name = "FILE", conflicts_with_all = ["file", "only", "limit", "force"])]
    plan: Option<PathBuf>,
    /// Stop while all can still be rolled back, until `towline rollout resume`
    #[arg(long)]
    pause_before_one_way: bool,
    #[command(flatten)]
    publish: PublishArgs,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// From `towline history` [default: the last completed plan before the current one]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    plan: Option<u64>,
    #[command(flatten)]
    cluster: ClusterArg,
    /// Revoke the nodes that the plan lacks and that cannot be reached, with no drain
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    publish: PublishArgs,
}

/// What every procedure's command takes.
#[derive(clap::Args)]
pub struct OrderArgs {
    /// Only show what it would do
    #[arg(long)]
    pub(super) dry_run: bool,
    #[command(flatten)]
    pub(super) cluster: ClusterArg,
    #[command(flatten)]
    pub(super) publish: PublishArgs,
}

#[derive(clap::Args)]
pub(super) struct PublishArgs {
    /// Do not ask. What needs a typed confirmation still needs --allow
    #[arg(short, long)]
    yes: bool,
    /// Accept these without being asked: removal, one-way, removed-apis
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = allowance)]
    allow: Vec<Allowance>,
    /// Publish, and do not follow the rollout
    #[arg(long)]
    pub(super) detach: bool,
    #[command(flatten)]
    follow: follow::Args,
    #[command(flatten)]
    pub(super) output: OutputArg,
}

impl PublishArgs {
    fn can_ask(&self) -> bool {
        !self.yes && io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    pub(super) fn agree(&self) -> Result<()> {
        ensure!(self.yes || self.can_ask(), "there is no terminal to ask on; nothing was changed\n  fix: pass --yes");
        ensure!(self.yes || matches!(&*show::ask("Apply? [y/N] ")?.to_lowercase(), "y" | "yes"), "nothing was changed");
        Ok(())
    }
}

fn allowance(text: &str) -> Result<Allowance> {
    let known = Allowance::ALL.into_iter().find(|it| it.name() == text);
    known.with_context(|| format!("choose from {}", Allowance::ALL.map(Allowance::name).join(", ")))
}

#[derive(Serialize, Deserialize)]
struct SavedPlan {
    spec: SpecFile,
    scope: ScopeArgs,
    /// For whoever reviews the file. Only its base and digest are used again.
    preview: Preview,
}

impl Document for SavedPlan {
    const FORMAT: u32 = 1;
}

struct Change {
    proposal: Proposal,
    /// To give lines to the controller's refusals.
    source: Option<Source>,
    /// The base and digest of a saved plan.
    reviewed: Option<(u64, Digest)>,
    pause_before_one_way: bool,
    /// Where this machine does the downloading.
    supplier: Option<Supplier>,
}

impl From<Proposal> for Change {
    fn from(proposal: Proposal) -> Self {
        Self { proposal, source: None, reviewed: None, pause_before_one_way: false, supplier: None }
    }
}

impl Change {
    async fn of(client: &mut Client, file: &SpecFile, ScopeArgs { only, limit, force }: ScopeArgs) -> Result<Self> {
        let loaded = crate::openstack::load(file)?;
        let mut proposal = Proposal {
            goal: Some(Goal::Spec(serde_json::to_vec(&loaded.spec)?)),
            secrets: loaded.secrets,
            only,
            limit,
            force,
            ..Proposal::default()
        };
        let is_ours = loaded.spec.downloads.by == Downloader::Operator;
        let supplier = is_ours.then(|| Supplier::new(loaded.spec, &proposal)).transpose()?;
        if let Some(supplier) = &supplier {
            supplier.resolve(client, &mut proposal, &loaded.source).await?;
        }
        Ok(Self { proposal, source: Some(loaded.source), reviewed: None, pause_before_one_way: false, supplier })
    }

    async fn preview(&self, client: &mut Client) -> Result<Preview> {
        read(reply(client.operator().await?.plan(self.proposal.clone()).await)?)
    }

    /// Fails if the change is refused.
    async fn show(&self, client: &mut Client, output: &OutputArg) -> Result<Preview> {
        let preview = self.preview(client).await?;
        if output.is_json() || !preview.is_refused() {
            output.print(&preview, show::preview::whole)?;
        }
        self.refuse(&preview).map(|()| preview)
    }

    fn refuse(&self, preview: &Preview) -> Result<()> {
        ensure!(!preview.is_refused(), "{}", show::preview::refusal(preview, self.source.as_ref()));
        Ok(())
    }
}

pub async fn plan(client: &mut Client, PlanArgs { file, scope, out, output }: PlanArgs) -> Result<()> {
    let spec = SpecFile::read(&file.file)?;
    let change = Change::of(client, &spec, scope.clone()).await?;
    let preview = change.show(client, &output).await?;
    let Some(path) = out else { return Ok(()) };
    ensure!(
        !path.exists() || SavedPlan::load(&path).is_ok(),
        "{} exists and is no saved plan; choose another name",
        path.display()
    );
    SavedPlan { spec, scope, preview }.save(&path)?;
    show::remark(format_args!("Saved. Apply it with `towline apply --plan {}`.", path.display()));
    Ok(())
}

pub async fn apply(client: &mut Client, args: ApplyArgs) -> Result<()> {
    let change = match &args.plan {
        Some(path) => {
            let saved =
                SavedPlan::load(path)?.with_context(|| format!("there is no saved plan at {}", path.display()))?;
            Change {
                reviewed: Some((saved.preview.base, saved.preview.digest)),
                ..Change::of(client, &saved.spec, saved.scope).await?
            }
        }
        None => Change::of(client, &SpecFile::read(&args.file.file)?, args.scope).await?,
    };
    publish(client, &Change { pause_before_one_way: args.pause_before_one_way, ..change }, &args.publish).await
}

pub async fn rollback(client: &mut Client, args: RollbackArgs) -> Result<()> {
    let goal = Goal::Rollback(Rollback { cluster: Some(args.cluster.reference()), plan: args.plan.unwrap_or(0) });
    publish(client, &Proposal { goal: Some(goal), force: args.force, ..Proposal::default() }.into(), &args.publish)
        .await
}

/// Previews a procedure, and publishes and follows it as `apply` does. `secrets` are what the operator brings to it.
pub async fn order(
    client: &mut Client,
    procedure: &Procedure,
    secrets: BTreeMap<String, SecretValue>,
    args: &OrderArgs,
) -> Result<()> {
    let ordered =
        towline_proto::Procedure { cluster: Some(args.cluster.reference()), json: serde_json::to_vec(procedure)? };
    let change = Change::from(Proposal { goal: Some(Goal::Procedure(ordered)), secrets, ..Proposal::default() });
    args.carry_out(client, &change).await
}

/// The same for a spec that is to take over a running cluster.
pub async fn adopt(client: &mut Client, file: &SpecFile, args: &OrderArgs) -> Result<()> {
    let mut change = Change::of(client, file, ScopeArgs::default()).await?;
    change.proposal.adopt = true;
    args.carry_out(client, &change).await
}

impl OrderArgs {
    pub fn output(&self) -> &OutputArg {
        &self.publish.output
    }

    async fn carry_out(&self, client: &mut Client, change: &Change) -> Result<()> {
        if !self.dry_run {
            return publish(client, change, &self.publish).await;
        }
        change.show(client, self.output()).await.map(drop)
    }
}

async fn publish(client: &mut Client, change: &Change, args: &PublishArgs) -> Result<()> {
    let mut tries = 0;
    let (preview, plan) = loop {
        let preview = change.preview(client).await?;
        let (base, digest) = change.reviewed.unwrap_or((preview.base, preview.digest));
        // The controller refuses a stale plan, and says why.
        if (base, digest) == (preview.base, preview.digest) {
            change.refuse(&preview)?;
            if args.output.is_json() {
                show::remark(show::preview::whole(&preview))
            } else {
                show::text(show::preview::whole(&preview))?
            }
            confirm(&preview, args, args.yes || change.reviewed.is_some())?;
            if let Some(supplier) = &change.supplier {
                supplier.deliver(client, &change.proposal).await?;
            }
        }
        let (proposal, pause_before_one_way) = (Some(change.proposal.clone()), change.pause_before_one_way);
        tries += 1;
        match client
            .operator()
            .await?
            .apply(ApplyRequest { proposal, base, digest: digest.into(), pause_before_one_way })
            .await
        {
            Err(status)
                if status.code() == Code::Aborted && args.yes && change.reviewed.is_none() && tries < STALE_TRIES =>
            {
                // Another operator's plan is no mere join: applying over it unseen would undo it.
                ensure!(change.preview(client).await?.base == base, explain(status));
            }
            published => break (preview, reply(published)?.plan),
        }
    };
    if args.detach {
        let state = if preview.new { "published" } else { "current" };
        return args.output.print(&serde_json::json!({"plan": plan}), |_| {
            format!("Plan {plan} is {state}. Follow it with `towline rollout watch`.")
        });
    }
    let pause = preview.passes.iter().find(|pass| pass.one_way && change.pause_before_one_way).map(|pass| pass.plan);
    let operation = Operation { last: preview.passes.last().map_or(plan, |pass| pass.plan), pause };
    follow::follow(
        client,
        &ClusterRef { name: preview.cluster.to_string() },
        &args.follow,
        &args.output,
        Some(operation),
    )
    .await
}

fn confirm(preview: &Preview, args: &PublishArgs, agreed: bool) -> Result<()> {
    let missing: Vec<_> = preview.confirm.keys().filter(|it| !args.allow.contains(it)).map(|it| it.name()).collect();
    let can_ask = args.can_ask();
    if missing.contains(&Allowance::RemovedApis.name()) {
        bail!(
            "clients still call APIs that the new release removes; nothing was changed\n  fix: move them to the current APIs. \
             An API server remembers such calls until it restarts, so then pass --allow removed-apis"
        );
    }
    if !missing.is_empty() {
        ensure!(can_ask, "this needs confirming; nothing was changed\n  fix: pass --allow {}", missing.join(","));
        let answer = show::ask(&format!("Type the cluster's name, {}, to confirm: ", preview.cluster))?;
        ensure!(answer == *preview.cluster, "that is not the cluster's name; nothing was changed");
    } else if !agreed && (preview.new || !preview.changes_nothing()) {
        args.agree()?;
    }
    Ok(())
}
