//! etcd's snapshots and alarms.

mod shelf;

pub use shelf::{Shelf, Spool, Summed};
