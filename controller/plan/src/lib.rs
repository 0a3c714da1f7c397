//! Towline's pure core. Nothing here does I/O or reads a clock.

pub mod catalogue;
pub mod spec;
mod version;

pub use version::Version;
