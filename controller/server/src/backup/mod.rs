//! The controller's own backup: its whole store and each cluster's latest snapshot, in one encrypted file.

mod archive;
mod keys;
mod restore;
mod schedule;

use std::{fs::File, io::Write, sync::Arc};

use anyhow::{Context, Result};
pub use archive::{ClusterSummary, Summary, is_backup, verify};
use futures_util::{Stream, StreamExt, stream};
pub use keys::{Key, Recipients};
pub use restore::restore;
pub(crate) use schedule::Scheduled;
pub use schedule::{Kept, Listing, Schedule};
use towline_plan::snapshot;
use towline_proto::Chunk;

use crate::{bundle, controller::Shared, etcd::Shelf, refusal::invalid};

impl Shared {
    /// Blocks until it is all written.
    fn write_backup(&self, recipients: &Recipients, out: impl Write) -> Result<()> {
        // Snapshots first: the store then holds every key that they need.
        let mut files = Vec::new();
        for cluster in self.store.clusters()? {
            let shelf = Shelf::of(&self.data_dir, &cluster);
            for path in snapshot::latest(&shelf.list()?).into_iter().flat_map(|latest| shelf.files(latest)) {
                let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
                files.push((cluster.clone(), path.file_name().unwrap_or_default().display().to_string(), file));
            }
        }
        archive::write(self.store.export()?, files, recipients, out)
    }

    /// With no `recipients`, for those of the scheduled backups.
    pub fn backup(self: &Arc<Self>, recipients: &str) -> Result<impl Stream<Item = Result<Chunk>> + use<>> {
        let recipients = match (recipients, &self.backups) {
            ("", Some(scheduled)) => {
                Recipients::read(&scheduled.schedule.recipients).map_err(|it| invalid(format!("{it:#}")))?
            }
            ("", None) => return Err(invalid("nobody is named who could decrypt it\n  fix: pass --recipients FILE")),
            (text, _) => text.parse().map_err(invalid)?,
        };
        let shared = self.clone();
        let (chunks, writing) = bundle::chunks(move |out| shared.write_backup(&recipients, out));
        let writing = tokio::spawn(writing);
        let failure =
            stream::once(async { anyhow::Ok(writing.await??) }).filter_map(|ended| async { ended.err().map(Err) });
        Ok(chunks.map(Ok).chain(failure))
    }
}
