//! Fetches a running cluster's CAs and keys. Every API server's host must show the same ones.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::{Context, Result, ensure};
use rustls::ClientConfig;
use towline_plan::{
    Ledger,
    adopt::{self, Host, Hosts, KeyFiles},
    ledger::{KeyName, Keys},
};
use towline_proto::{Authority, NodeName};
use x509_parser::extensions::GeneralName;

use super::refused;
use crate::{
    cluster::{Cluster, Vault},
    keys::{Material, pem},
    refusal::invalid,
};

pub struct Keyring {
    pub materials: Vec<(KeyName, Material)>,
    /// The hosts that showed them, each with the names in its API server's certificate.
    pub servers: BTreeMap<NodeName, Vec<String>>,
}

/// Some of one host's files.
struct Files<'a> {
    node: &'a NodeName,
    host: Host,
}

impl Keyring {
    pub async fn fetch(cluster: &Cluster, hosts: &Hosts, ledger: &Ledger) -> Result<Self> {
        let (claims, mut shown) = (adopt::key_files(hosts, ledger).map_err(refused)?, Vec::new());
        for (node, paths) in &claims {
            shown.push((Files::fetch(cluster, node, paths.all()).await?, paths));
        }
        let mut keyring = Self::agreed(&shown)?;
        let (first, paths) = shown.first().context("no API server")?;
        let mut keys: Vec<_> =
            shown.iter().filter_map(|(files, paths)| files.host.file(&paths.etcd[1])).map(Vec::from).collect();
        for node in adopt::etcd_hosts(hosts).map_err(refused)? {
            if let Some(path) = hosts.get(node).and_then(adopt::etcd_key).filter(|_| keys.is_empty()) {
                keys.extend(Files::fetch(cluster, node, vec![path.clone()]).await?.host.file(&path).map(Vec::from));
            }
        }
        let key = keys.first().ok_or_else(|| external(KeyName::EtcdCa, "no host has", &paths.etcd[1]))?;
        let etcd = first.about(&paths.etcd[0], Material::found_authority(first.read(&paths.etcd[0])?, key))?;
        keyring.materials.push((KeyName::EtcdCa, etcd));
        Ok(keyring)
    }

    /// All but etcd's CA.
    fn agreed(shown: &[(Files, &KeyFiles)]) -> Result<Self> {
        let mut keyring = Self { materials: Vec::new(), servers: BTreeMap::new() };
        for (files, paths) in shown {
            let materials = files.materials(paths)?;
            for ((name, ours), (_, theirs)) in keyring.materials.iter().zip(&materials) {
                let is_same =
                    (&ours.public, &ours.others, &ours.private) == (&theirs.public, &theirs.others, &theirs.private);
                let (first, fix) = (shown[0].0.node, "finish any rotation, and join only the hosts of one cluster");
                ensure!(
                    is_same,
                    invalid(format!("{first} and {} do not have the same {name}\n  fix: {fix}", files.node))
                );
            }
            keyring.materials = materials;
            let names = files.about(&paths.serving, names(files.read(&paths.serving)?))?;
            keyring.servers.insert(files.node.clone(), names);
        }
        Ok(keyring)
    }

    /// The controller's identity towards the API or etcd, as the cluster's own CA would sign it.
    pub fn client(&self, authority: Authority) -> Result<ClientConfig> {
        let (name, mut keys, mut vault) = (KeyName::from(authority), Keys::default(), Vault::default());
        let (_, material) = self.materials.iter().find(|it| it.0 == name).context("no such CA")?;
        *keys.get_mut(name) = Vault::default().take(&keys, name, material.clone(), &mut vault);
        vault.client(&keys, authority)
    }
}

impl<'a> Files<'a> {
    async fn fetch(cluster: &Cluster, node: &'a NodeName, paths: Vec<String>) -> Result<Self> {
        let answer = async { cluster.sessions.get(node)?.inspect(Host::question(paths)).await };
        Ok(Self { node, host: Host(answer.await.map_err(|error| invalid(format!("{node}: {error}; try again")))?) })
    }

    fn read(&self, path: &str) -> Result<&[u8]> {
        let problem = || format!("{}: the API server uses {path}, which cannot be read\n  fix: put it back", self.node);
        self.host.file(path).ok_or_else(|| invalid(problem()))
    }

    fn about<T>(&self, path: &str, result: Result<T>) -> Result<T> {
        result.map_err(|error| invalid(format!("{}: {path}: {error}", self.node)))
    }

    fn materials(&self, paths: &KeyFiles) -> Result<Vec<(KeyName, Material)>> {
        let authority = |name, [certificates, key]: &[String; 2]| {
            let key =
                self.host.file(key).ok_or_else(|| external(name, &format!("{} does not have", self.node), key))?;
            self.about(certificates, Material::found_authority(self.read(certificates)?, key)).map(|it| (name, it))
        };
        let verifying = paths.verifying.iter().map(|it| self.read(it)).collect::<Result<Vec<_>>>()?;
        let signing = Material::service_account(self.read(&paths.signing)?, verifying);
        let encryption = Material::encryption(paths.encryption.as_ref().map(|it| self.read(it)).transpose()?);
        Ok(vec![
            authority(KeyName::KubernetesCa, &paths.kubernetes)?,
            authority(KeyName::FrontProxyCa, &paths.front_proxy)?,
            (KeyName::ServiceAccount, self.about(&paths.signing, signing)?),
            (KeyName::Encryption, self.about(paths.encryption.as_deref().unwrap_or_default(), encryption)?),
        ])
    }
}

fn external(name: KeyName, who_lacks: &str, key: &str) -> anyhow::Error {
    let fix = "Towline signs every certificate itself, so put the CA's key there";
    invalid(format!("{name} is an external CA: {who_lacks} {key}\n  fix: {fix}"))
}

/// What the first certificate in a file is valid for.
fn names(file: &[u8]) -> Result<Vec<String>> {
    let blocks = pem::blocks(file)?;
    let certificate = blocks.first().and_then(|it| it.parse_x509().ok()).context("this is not a certificate")?;
    let listed = certificate.subject_alternative_name()?.into_iter().flat_map(|it| &it.value.general_names);
    let name = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|it| it.to_canonical().to_string())
        }
        _ => None,
    };
    Ok(listed.filter_map(name).collect())
}

#[cfg(test)]
mod tests {
    use towline_proto::PathContent;

    use super::*;

    fn paths() -> KeyFiles {
        let pair = |name| [format!("/{name}.crt"), format!("/{name}.key")];
        KeyFiles {
            kubernetes: pair("ca"),
            front_proxy: pair("ca"),
            etcd: pair("ca"),
            signing: "/sa.key".into(),
            verifying: Vec::new(),
            encryption: Some("/encryption.yaml".into()),
            serving: "/apiserver.crt".into(),
        }
    }

    fn host(provider: &str) -> Host {
        let ca = Material::generate(KeyName::KubernetesCa, "old").unwrap();
        let serving = rcgen::generate_simple_self_signed(["api.example.com".into(), "10.0.0.1".into()]).unwrap();
        let encryption =
            format!("kind: EncryptionConfiguration\nresources: [{{resources: [secrets], providers: [{provider}]}}]");
        let files = [
            ("/ca.crt", ca.public),
            ("/sa.key", ca.private.clone()),
            ("/ca.key", ca.private),
            ("/apiserver.crt", serving.cert.pem()),
            ("/encryption.yaml", encryption),
        ];
        let mut host = Host::default();
        for (path, text) in files {
            host.0.paths.insert(path.into(), PathContent { exists: true, data: text.into(), ..Default::default() });
        }
        host
    }

    fn agreed(hosts: [Host; 2]) -> Result<Keyring, String> {
        let (nodes, paths): ([NodeName; 2], _) = (["cp1", "w1"].map(|it| it.parse().unwrap()), paths());
        let shown: Vec<_> = nodes.iter().zip(hosts).map(|(node, host)| (Files { node, host }, &paths)).collect();
        Keyring::agreed(&shown).map_err(|error| error.to_string())
    }

    #[test]
    fn only_a_host_with_the_clusters_keys_counts_as_an_api_server() {
        let (real, other) = (host("{identity: {}}"), host("{identity: {}}"));
        assert_eq!(agreed([real.clone(), real.clone()]).unwrap().servers["w1"], ["api.example.com", "10.0.0.1"]);
        let refusal = agreed([real.clone(), other]).err().unwrap();
        assert!(refusal.starts_with("cp1 and w1 do not have the same kubernetes-ca"), "{refusal}");
        let mut keyless = real.clone();
        keyless.0.paths.remove("/ca.key");
        let refusal = agreed([real, keyless]).err().unwrap();
        assert!(refusal.starts_with("kubernetes-ca is an external CA: w1 does not have /ca.key"), "{refusal}");
    }

    #[test]
    fn a_kms_provider_is_refused_by_name() {
        let host = host("{kms: {name: vault}}");
        let refusal = agreed([host.clone(), host]).err().unwrap();
        assert!(refusal.starts_with("cp1: /encryption.yaml: a kms provider"), "{refusal}");
    }
}
