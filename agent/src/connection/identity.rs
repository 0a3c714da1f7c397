//! Who this host is to the controller. Its key is made here and never leaves.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use towline_common::{
    dial::explain,
    durable::Document,
    identity::{Credentials, Principal, Validity},
    tls,
};
use towline_proto::{ClusterName, NodeName, RenewRequest, enrolment_client::EnrolmentClient};

use crate::{host::Host, paths, proxy};

#[derive(Serialize, Deserialize)]
pub struct Identity {
    pub cluster: ClusterName,
    pub node: NodeName,
    /// The id of the token that the host joined with.
    pub token: String,
    pub credentials: Credentials,
}

impl Document for Identity {
    const FORMAT: u32 = 1;
}

impl Identity {
    pub fn new(token: &str, credentials: Credentials) -> Result<Self> {
        match tls::certificates(credentials.certificate.as_bytes())?.first().and_then(|der| Principal::of(der)) {
            Some((Principal::Node { cluster, node }, _)) => {
                Ok(Self { cluster, node, token: token.into(), credentials })
            }
            _ => bail!("the controller answered with a certificate that names no node"),
        }
    }

    pub fn read() -> Result<Option<Self>> {
        Self::load(&paths::state("identity.json"))
    }

    pub fn write(&self) -> Result<()> {
        self.save(&paths::state("identity.json"))
    }

    pub fn is_due(&self) -> bool {
        Validity::of(self.credentials.certificate.as_bytes()).map_or(true, crate::renewal::is_due)
    }

    pub async fn renew_if_due(&mut self, host: &dyn Host) -> Result<()> {
        if self.is_due() { self.renew(host).await } else { Ok(()) }
    }

    /// Presents no certificate, since the one that it has may have expired, or be of a CA that has been replaced.
    pub async fn renew(&mut self, host: &dyn Host) -> Result<()> {
        let Credentials { controllers, trust, certificate, key } = &mut self.credentials;
        let channel = proxy::dial(controllers, tls::anonymous(trust.as_bytes())?).await?.channel;
        let request =
            RenewRequest { cluster: self.cluster.to_string(), node: self.node.to_string(), request: key.request()? };
        let signed = EnrolmentClient::new(channel).renew(request).await.map_err(explain)?.into_inner();
        (*certificate, *trust) = (signed.pem, signed.trust);
        host.write_identity(self)
    }
}
