//! Going over to another controller. Nothing changes here unless that one knows this node's key.

use anyhow::{Context, Result};
use towline_common::{dial::explain, tls};
use towline_proto::{Destination, RenewRequest, enrolment_client::EnrolmentClient};

use super::Identity;
use crate::{command, proxy};

impl Identity {
    pub(super) async fn move_to(&mut self, Destination { controllers, pin }: Destination) -> Result<()> {
        let channel = proxy::dial(&controllers, tls::pinned(pin.parse()?)?).await?.channel;
        let request = self.credentials.key.request()?;
        let request = RenewRequest { cluster: self.cluster.to_string(), node: self.node.to_string(), request };
        let signed = EnrolmentClient::new(channel).renew(request).await.map_err(explain)?.into_inner();
        tracing::info!("moving to the controller at {}", controllers.join(", "));
        let credentials = &mut self.credentials;
        (credentials.controllers, credentials.certificate, credentials.trust) = (controllers, signed.pem, signed.trust);
        self.write()
    }
}

/// For when the old controller is gone, and cannot send the agent on.
pub async fn move_by_hand(destination: Destination) -> Result<()> {
    let mut identity = Identity::read()?.context("this host has not joined a cluster")?;
    // A running agent might write its old identity over the new one.
    command::run(&["systemctl", "stop", "towline-agent"])?;
    let moved = identity.move_to(destination).await.context("the agent stays with its controller");
    command::run(&["systemctl", "start", "towline-agent"])?;
    moved
}
