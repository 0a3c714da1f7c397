//! The controller: stores what `towline_plan` decides, and carries it out.

mod artifacts;
pub mod backup;
pub mod bundle;
mod check;
mod cluster;
mod controller;
mod errand;
pub mod etcd;
pub mod keys;
mod listener;
mod pace;
mod pki;
mod refusal;
mod resolve;
mod service;
mod standby;
pub mod store;
mod survey;
mod transfer;
mod trust;
mod tunnel;

pub use controller::{CREDENTIALS_FILE, Config, serve};
