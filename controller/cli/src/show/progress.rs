//! A rollout as it happens: a live line for each node on a terminal, and otherwise a line for each event.

use std::{
    collections::{HashMap, HashSet},
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use towline_plan::{
    advance::Urgency,
    view::{NodeStatus, Status},
};

use super::{safe, status::activity};

/// Nodes on screen at once. The busiest come first.
const ROWS: usize = 15;

pub struct Progress {
    began: Instant,
    live: Option<ProgressBar>,
    /// Standard output is kept for JSON.
    to_stderr: bool,
    width: usize,
    plan: u64,
    /// The last state and attempt of each node's steps.
    steps: HashMap<(String, String), (String, u64)>,
    /// The waits that have been told of, and still hold.
    told: HashSet<(String, String, String)>,
}

impl Progress {
    pub fn new(first: &Status, to_stderr: bool) -> Self {
        let live = (io::stdout().is_terminal() && !to_stderr).then(|| {
            let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout());
            bar.set_style(
                ProgressStyle::with_template("\n{spinner} {elapsed} {msg}")
                    .unwrap_or_else(|_| ProgressStyle::default_spinner()),
            );
            bar.enable_steady_tick(Duration::from_millis(200));
            bar
        });
        let width = first.nodes.iter().map(|node| node.name.len()).fold("cluster".len(), usize::max);
        let healthy = steps(first).filter(|(_, (state, _))| state == "healthy");
        Self {
            began: Instant::now(),
            live,
            to_stderr,
            width,
            plan: first.plan,
            steps: healthy.collect(),
            told: HashSet::new(),
        }
    }

    pub fn update(&mut self, status: &Status) -> Result<()> {
        if self.live.is_none() {
            for (key, now) in steps(status) {
                let is_event =
                    matches!(&*now.0, "starting" | "healthy" | "unhealthy" | "failed" | "reverted" | "stopped");
                if is_event && self.steps.get(&key) != Some(&now) {
                    self.line(&key.0, &key.1, &now.0)?;
                    self.steps.insert(key, now);
                }
            }
        }
        if std::mem::replace(&mut self.plan, status.plan) != status.plan {
            self.line("cluster", "", &format!("plan {}: {}", status.plan, status.title))?;
        }
        let mut told = HashSet::new();
        for (target, wait) in status.waits() {
            let it = &wait.blocker;
            // A node's own steps have their events above.
            let is_news =
                it.urgency == Urgency::Working && self.live.is_none() && (it.step.is_empty() || target == "cluster");
            if is_news || wait.overdue || it.urgency >= Urgency::Stalled {
                let next = if it.next.is_empty() || it.urgency != Urgency::Stalled {
                    String::new()
                } else {
                    format!("; {}", it.next)
                };
                let text = format!("{}{}{next}", if wait.overdue { "overdue: " } else { "" }, it.reason);
                let key = (target.to_owned(), it.step.clone(), text);
                if !self.told.contains(&key) {
                    self.line(target, &it.step, &key.2)?;
                }
                told.insert(key);
            }
        }
        self.told = told;
        self.live.iter().for_each(|bar| bar.set_message(safe(self.board(status))));
        Ok(())
    }

    fn board(&self, status: &Status) -> String {
        let busy = |node: &NodeStatus| node.waiting.iter().map(|it| it.blocker.urgency).max();
        let mut nodes: Vec<_> = status.nodes.iter().collect();
        if nodes.len() > ROWS {
            nodes.sort_by_key(|node| std::cmp::Reverse(busy(node)));
        }
        let done = nodes.iter().filter(|node| busy(node).is_none()).count();
        let mut lines = vec![format!("plan {}: {}; {done} of {} nodes done", status.plan, status.title, nodes.len())];
        let width = self.width;
        for node in nodes.into_iter().take(ROWS) {
            let healthy = node.steps.values().filter(|step| step.state == "healthy").count();
            lines.push(format!("  {:width$}  {healthy:2} healthy  {:.100}", node.name, activity(node)));
        }
        let cluster = status.waiting.iter().map(|it| &it.blocker).max_by_key(|it| it.urgency);
        lines.extend(cluster.map(|it| format!("  {:width$}  {}: {:.100}", "cluster", it.step, it.reason)));
        lines.join("\n")
    }

    pub fn line(&self, target: &str, step: &str, text: &str) -> Result<()> {
        let (elapsed, width) = (self.began.elapsed().as_secs_f64(), self.width);
        let line = format!("{elapsed:6.1}s  {target:width$}  {step}{}{text}", if step.is_empty() { "" } else { "  " });
        match &self.live {
            Some(bar) => bar.println(safe(line)),
            None if self.to_stderr => super::remark(line),
            None => super::text(line)?,
        }
        Ok(())
    }

    pub fn finish(self) {
        self.live.inspect(ProgressBar::finish_and_clear);
    }
}

fn steps(status: &Status) -> impl Iterator<Item = ((String, String), (String, u64))> {
    let all = status.nodes.iter().flat_map(|node| node.steps.iter().map(move |(name, step)| (node, name, step)));
    all.map(|(node, name, step)| ((node.name.to_string(), name.clone()), (step.state.clone(), step.attempt)))
}
