//! `towline adopt`

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;
use towline_plan::{
    adopt::{self, Difference, Survey},
    operation::Procedure,
    spec::{KeyPath, write},
    view::abridge,
};
use towline_proto::{ClusterRef, NodeName};

use super::change::{self, OrderArgs};
use crate::{
    client::{Client, read, reply},
    show,
    spec_file::SpecFile,
};

const HEADER: &str = "Derived from the running cluster. Review it, then run `towline adopt -f` with this file.";
const COMMENTS: [(&[&str], &str); 3] = [
    (&["network", "plugin"], "The cluster's own plugin stays as it is."),
    (&["network", "dns", "existing"], "The cluster's own DNS server stays as it is."),
    (&["downloads", "versions"], "As they run today. Upgrade them once the cluster is adopted."),
];

#[derive(clap::Args)]
#[command(after_help = "First install towline-agent on every host, and join each under the name of its Node. With no \
                        option, this only prints the spec of what runs, and names whatever cannot be adopted.")]
pub struct Args {
    /// Adopt the cluster with this spec, after showing how it differs from what runs; `-` reads standard input
    #[arg(short, long, group = "action")]
    file: Option<PathBuf>,
    /// Carry on with an adoption that stopped, or take back nodes that were handed back [default: all nodes]
    #[arg(long, group = "action", value_name = "NODE", num_args = 0..)]
    resume: Option<Vec<NodeName>>,
    /// Have these nodes run their original components again
    #[arg(long, group = "action", value_name = "NODE", num_args = 1..)]
    hand_back: Option<Vec<NodeName>>,
    #[command(flatten)]
    order: OrderArgs,
}

pub async fn run(client: &mut Client, Args { file, resume, hand_back, order }: Args) -> Result<()> {
    if let Some(procedure) = resume.map(Procedure::Convert).or(hand_back.map(Procedure::HandBack)) {
        return change::order(client, &procedure, BTreeMap::new(), &order).await;
    }
    match file {
        Some(file) => adopt(client, &SpecFile::read(&file)?, &order).await,
        None => print(&survey(client, order.cluster.reference()).await?, &order),
    }
}

async fn survey(client: &mut Client, cluster: ClusterRef) -> Result<Survey> {
    read(reply(client.operator().await?.survey(cluster).await)?)
}

fn print(survey: &Survey, order: &OrderArgs) -> Result<()> {
    let spec = write::short(&survey.spec);
    let comments = COMMENTS.into_iter().chain([(&[][..], HEADER)]);
    let comments = comments.map(|(path, text)| (KeyPath::new(path.iter().copied()), text.into())).collect();
    let whole = json!({"spec": spec, "obstacles": survey.obstacles, "notes": survey.notes});
    order.output().print(&whole, |_| write::yaml(&spec, &comments))?;
    remark(survey, Vec::new())
}

async fn adopt(client: &mut Client, file: &SpecFile, order: &OrderArgs) -> Result<()> {
    let (loaded, named) = (file.load()?, order.cluster.reference().name);
    let name = loaded.spec.name.to_string();
    ensure!(named.is_empty() || named == name, "the spec is of cluster {name}, and not of {named}; change its `name`");
    let survey = survey(client, ClusterRef { name }).await?;
    let differences = adopt::compare(&survey, &loaded.spec);
    show::remark(table(&differences));
    let faults: Vec<_> = differences.iter().filter_map(Difference::fault).collect();
    remark(&survey, Vec::from_iter((!faults.is_empty()).then(|| loaded.source.report(faults).to_string())))?;
    change::adopt(client, file, order).await
}

/// Shows the notes, and fails with the obstacles and any other `reasons`.
fn remark(survey: &Survey, mut reasons: Vec<String>) -> Result<()> {
    survey.notes.iter().for_each(|note| show::remark(format_args!("note: {note}")));
    reasons.extend(survey.obstacles.iter().map(|it| format!("{}\n  fix: {}", it.problem, it.fix)));
    ensure!(reasons.is_empty(), "the cluster cannot be adopted like this; nothing was changed\n{}", reasons.join("\n"));
    Ok(())
}

fn table(differences: &[Difference]) -> String {
    if differences.is_empty() {
        return "The spec says what runs.".into();
    }
    let row = |it: &Difference| {
        let [runs, spec] = [&it.runs, &it.spec].map(|it| it.clone().unwrap_or_else(|| "-".into()));
        let outcome = if it.breaks.is_some() { "refused" } else { "changes" };
        [outcome.into(), it.path.to_string(), runs, spec, abridge(&it.nodes)]
    };
    let table = show::table(["", "SETTING", "RUNS", "SPEC", "NODES"], differences.iter().map(row));
    format!("The spec differs from what runs:\n{table}")
}
