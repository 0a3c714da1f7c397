//! What comes before a step's resources are taken off the host.

use anyhow::Result;

use super::worker::{Task, Worker};
use crate::{journal::Journal, resource::traces};

impl Worker {
    /// Returns false if the removal was called off first.
    pub async fn erase_traces(&self) -> Result<bool> {
        let step = self.record().current().map(|digest| self.node.step(digest)).transpose()?;
        let Some(step) = step.filter(|step| traces::of(step).next().is_some()) else { return Ok(true) };
        // A step that needs this one would only make them again.
        let is_needed = |journal: &Journal| {
            let going = journal.assignment.remove.iter().filter_map(|name| journal.steps.get(name)?.current());
            going.filter_map(|digest| self.node.step(digest).ok()).any(|other| other.needs.contains(&self.name))
        };
        let mut journal = self.node.journal.subscribe();
        let free = async { journal.wait_for(|journal| !is_needed(journal)).await.map(drop) };
        if self.unless_superseded(&Task::Remove, free).await.transpose()?.is_none() {
            return Ok(false);
        }
        let host = self.host();
        host.work(move || host.erase_traces(&step)).await.map(|()| true)
    }
}
