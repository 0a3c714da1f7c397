//! Learning of other controllers, and going over to one.

use anyhow::{Context, Result};
use towline_common::{dial::explain, tls};
use towline_proto::{Destination, RenewRequest, enrolment_client::EnrolmentClient};

use super::Identity;
use crate::{
    command,
    host::{Host, Linux},
    proxy,
};

const MAX_CONTROLLERS: usize = 16;

impl Identity {
    /// Keeps the addresses that it has, since one of them is known to work.
    pub(super) fn learn_of(&mut self, host: &dyn Host, addresses: Vec<String>) -> Result<()> {
        let known = &mut self.credentials.controllers;
        let room = MAX_CONTROLLERS.saturating_sub(known.len());
        let new: Vec<_> = addresses.into_iter().filter(|address| !known.contains(address)).take(room).collect();
        if new.is_empty() {
            return Ok(());
        }
        known.extend(new);
        host.write_identity(self)
    }

    /// Nothing changes unless that controller knows this node's key.
    pub(super) async fn move_to(
        &mut self,
        host: &dyn Host,
        Destination { controllers, pin }: Destination,
    ) -> Result<()> {
        let channel = proxy::dial(&controllers, tls::pinned(pin.parse()?)?).await?.channel;
        let request = self.credentials.key.request()?;
        let request = RenewRequest { cluster: self.cluster.to_string(), node: self.node.to_string(), request };
        let signed = EnrolmentClient::new(channel).renew(request).await.map_err(explain)?.into_inner();
        tracing::info!("moving to the controller at {}", controllers.join(", "));
        let credentials = &mut self.credentials;
        (credentials.controllers, credentials.certificate, credentials.trust) = (controllers, signed.pem, signed.trust);
        host.write_identity(self)
    }
}

/// For when the old controller is gone, and cannot send the agent on.
pub async fn move_by_hand(destination: Destination) -> Result<()> {
    let mut identity = Identity::read()?.context("this host has not joined a cluster")?;
    // A running agent might write its old identity over the new one.
    command::run(&["systemctl", "stop", "towline-agent"])?;
    let moved = identity.move_to(&Linux, destination).await.context("the agent stays with its controller");
    command::run(&["systemctl", "start", "towline-agent"])?;
    moved
}
