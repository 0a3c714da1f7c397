//! Towline's pure core. Nothing here does I/O or reads a clock.
//!
//! ```text
//! spec + lock + ledger --render--> plan --advance--> assignments
//! ```

pub mod adopt;
pub mod advance;
pub mod blob;
pub mod catalogue;
pub mod check;
mod chore;
pub mod image;
pub mod ledger;
mod lock;
pub mod manifest;
pub mod openstack;
pub mod operation;
pub mod pins;
mod plan;
pub mod preflight;
pub mod render;
mod skew;
pub mod snapshot;
pub mod spec;
mod transition;
mod version;
pub mod view;

pub use chore::Chore;
pub use ledger::Ledger;
pub use lock::{Lock, Locked};
pub use plan::{Header, Inputs, Plan, Steps, Target};
pub use transition::{Cost, Transition, transition};
pub use version::Version;
