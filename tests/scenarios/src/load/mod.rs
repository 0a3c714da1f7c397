//! What a cluster's users do while it changes: call a Service, and write to the API.

mod api;
pub mod web;
mod writer;

use anyhow::Result;
use towline_lab::Lab;

pub use self::{
    web::Callers,
    writer::{Writer, all_stored},
};

pub struct Load {
    callers: Callers,
    writer: Writer,
}

impl Load {
    pub fn start(lab: &Lab) -> Result<Self> {
        Ok(Self { callers: Callers::start(lab)?, writer: Writer::start(lab.host("w1")?)? })
    }

    /// Both clients are still at work, nothing has failed since they started, and no write is lost.
    pub fn is_unharmed(&mut self, lab: &Lab) -> Result<()> {
        self.writer.is_unharmed(lab)?;
        self.callers.are_unharmed(lab)
    }
}
