//! Three members of etcd on the hub, which ask every client for a certificate.

use std::process::Command;

use anyhow::Result;
use towline_lab::{
    Lab, Run,
    hub::{self, daemon::Daemon},
    paths, wait_for,
};
use towline_plan::catalogue::Product;
use towline_scenarios::PATIENCE;
use towline_server::store::EtcdSettings;

pub const MEMBERS: [&str; 3] = ["store1", "store2", "store3"];

fn endpoint(index: usize, port: usize) -> String {
    format!("{}:{}", hub::ADDRESS, port + 10 * index)
}

pub fn start(lab: &Lab) -> Result<()> {
    let (archive, address) = (lab.parts.file(Product::Etcd, lab.parts.usual(Product::Etcd)?), hub::ADDRESS);
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    lab.hub().sh(&format!(
        "mkdir store; tar -xzf {} -C store --strip-components=1; cd store
         {request} -subj /CN=ca -keyout ca.key -out ca.crt
         {request} -subj /CN=member -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
           -addext subjectAltName=IP:{address} -addext basicConstraints=CA:FALSE
         openssl rand -hex 32 >seal.key; openssl rand -hex 32 >wrong.key",
        archive.display()
    ))?;
    (0..MEMBERS.len()).try_for_each(start_member)?;
    wait_for("the store's etcd to serve", PATIENCE, || etcdctl().args(["endpoint", "health"]).run()).map(drop)
}

pub fn start_member(index: usize) -> Result<()> {
    let peers = MEMBERS.iter().enumerate().map(|(index, name)| format!("{name}=http://{}", endpoint(index, 2380)));
    let (name, client, peer) = (MEMBERS[index], endpoint(index, 2379), endpoint(index, 2380));
    let flags = format!(
        "--name={name} --data-dir=store/{name} --initial-cluster={} --listen-peer-urls=http://{peer} \
         --initial-advertise-peer-urls=http://{peer} --listen-client-urls=https://{client} \
         --advertise-client-urls=https://{client} --client-cert-auth --trusted-ca-file=store/ca.crt \
         --cert-file=store/tls.crt --key-file=store/tls.key",
        Vec::from_iter(peers).join(",")
    );
    let mut etcd = towline_lab::Host::hub().command("store/etcd");
    etcd.args(flags.split_whitespace());
    Daemon(name).start(etcd, |_| true)
}

fn members() -> String {
    Vec::from_iter((0..MEMBERS.len()).map(|index| endpoint(index, 2379))).join(",")
}

pub fn etcdctl() -> Command {
    let mut command = towline_lab::Host::hub().command("store/etcdctl");
    command.args(["--cacert=store/ca.crt", "--cert=store/tls.crt", "--key=store/tls.key", "--endpoints", &members()]);
    command
}

pub fn settings(folder: &str, seal_key: &str) -> EtcdSettings {
    let file = |name| paths::hub().join("store").join(name);
    let url = format!("etcd://{}/{folder}", members());
    EtcdSettings {
        url,
        ca: file("ca.crt"),
        certificate: file("tls.crt"),
        key: file("tls.key"),
        seal_key: file(seal_key),
    }
}

/// The same, for the command line.
pub fn options() -> String {
    format!(
        "--store etcd://{} --store-ca store/ca.crt --store-cert store/tls.crt --store-key store/tls.key \
         --seal-key store/seal.key",
        members()
    )
}
