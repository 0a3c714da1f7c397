//! Enrols the host. A join that fails leaves nothing behind, and one that was cut short can be run again.

use std::{
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tonic::Code;
use towline_common::{
    backoff::Backoff,
    dial::{self, Connection},
    durable,
    identity::{Credentials, Key},
    tls,
};
use towline_proto::{Digest, JoinRequest, JoinToken, NodeName, Survey, enrolment_client::EnrolmentClient};

use crate::{command, connection::Identity, facts, paths};

#[derive(clap::Args)]
pub struct Args {
    /// From `towline token create`. `-` reads it from standard input, which keeps it out of the process list
    token: String,
    /// Where other nodes reach this one [default: the address that reaches the controller]
    #[arg(long)]
    address: Option<Ipv4Addr>,
    /// The node's name, with a group token [default: the host name]
    #[arg(long)]
    name: Option<NodeName>,
    /// Keep trying while the controller cannot be reached
    #[arg(long)]
    wait: bool,
}

pub async fn join(args: Args) -> Result<()> {
    let text = if args.token == "-" { std::io::read_to_string(std::io::stdin())? } else { args.token.clone() };
    let token: JoinToken = text.parse()?;
    ensure!(facts::has_systemd(), "this host does not run systemd, which Towline needs for every component");
    let identity = match Identity::read()? {
        Some(identity) if identity.token == token.id => identity,
        Some(identity) => bail!("this host has already joined cluster {} as {}", identity.cluster, identity.node),
        None => enrol(&token, &args).await?,
    };
    for verb in [&["enable", "--no-reload"][..], &["start"]] {
        command::run(&[&["systemctl"], verb, &["towline-agent"]].concat())
            .context("joined, but cannot start the agent")?;
    }
    eprintln!("Joined cluster {} as {}.", identity.cluster, identity.node);
    Ok(())
}

async fn enrol(token: &JoinToken, args: &Args) -> Result<Identity> {
    let Connection { channel, local_address } = reach(token, args.wait).await?;
    let address = match (args.address, local_address.ip()) {
        (Some(address), _) => address,
        (None, IpAddr::V4(address)) if !address.is_loopback() => address,
        (None, other) => bail!("the controller is reached from {other}, which other nodes cannot use; pass --address"),
    };
    let facts = facts::gather(&Survey::default())?;
    // Kept from before the token is spent: if the answer is lost, only this key can ask again.
    let key_path = paths::state("joining.key");
    let key = durable::read(&key_path)?.map_or_else(Key::generate, Key::from_pem)?;
    paths::create_state()?;
    durable::write(&key_path, 0o600, key.reveal().as_bytes())?;
    let request = JoinRequest {
        token_id: token.id.clone(),
        token_secret: token.secret.clone(),
        name: args.name.as_ref().map_or_else(|| facts.hostname.clone(), NodeName::to_string),
        address: address.to_string(),
        request: key.request()?,
        facts: Some(facts),
    };
    let signed = match EnrolmentClient::new(channel).join(request).await {
        Ok(response) => response.into_inner(),
        Err(status) => {
            if status.code() == Code::PermissionDenied {
                durable::remove(&key_path)?;
            }
            return Err(dial::explain(status));
        }
    };
    let controllers = token.controllers.clone();
    let identity =
        Identity::new(&token.id, Credentials { controllers, trust: signed.trust, certificate: signed.pem, key })?;
    identity.write()?;
    durable::remove(&key_path)?;
    Ok(identity)
}

async fn reach(token: &JoinToken, wait: bool) -> Result<Connection> {
    let pin = Digest(token.pin.as_slice().try_into()?);
    let (mut backoff, mut said) = (Backoff::up_to(Duration::from_secs(5)), String::new());
    loop {
        match dial::dial(&token.controllers, tls::pinned(pin)?).await {
            Ok(connection) => return Ok(connection),
            Err(error) if !wait => {
                bail!(
                    "{error}\n  fix: start `towline serve` and open its port to this host, or pass --wait to keep trying"
                )
            }
            Err(error) if said != error.to_string() => {
                said = error.to_string();
                eprintln!("Waiting: {said}");
            }
            Err(_) => {}
        }
        backoff.wait().await;
    }
}
