//! etcd's snapshots and alarms.

mod shelf;
mod snapshots;
mod watch;

pub use shelf::{Shelf, Spool, Summed};
pub(crate) use watch::watch;
