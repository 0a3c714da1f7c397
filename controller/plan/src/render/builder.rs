//! What the components' files have in common: building a step, and laying the operator's overrides on it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use towline_proto::{
    After, Artifact, Authority, ClientTls, Credential, Directory, File, HttpProbe, Object, Package, Probe, Release,
    Resource, SecretRef, Step, Symlink, TarGz, Tier, Unit, after, artifact::Layout, file::Source, probe,
    resource::Kind,
};

use super::{Node, Unrendered, api_proxy, renewal, systemd};
use crate::{
    catalogue::Product,
    spec::{Arg, Component, Content},
};

/// Links to the current version of each tool.
pub const BIN: &str = "/opt/towline/bin";
pub const AGENT: &str = towline_proto::AGENT_COPY;

pub struct Builder<'a> {
    node: &'a Node<'a>,
    pub step: Step,
    flags: BTreeMap<String, Vec<String>>,
    /// The directory of this step's keys and certificates. No two steps share a file.
    pub pki: String,
}

/// Whom a certificate is for.
#[derive(Default)]
pub struct Subject<'a> {
    pub common_name: &'a str,
    pub organization: &'a str,
    /// With any, it may serve.
    pub names: Vec<String>,
    pub client: bool,
}

impl<'a> Subject<'a> {
    pub fn client(common_name: &'a str) -> Self {
        Self { common_name, client: true, ..Self::default() }
    }
}

/// How a service is run, besides its flags.
#[derive(Default)]
pub struct Service<'a> {
    pub description: &'a str,
    /// The program, and any arguments that are not flags.
    pub command: &'a [&'a str],
    pub after: &'a [&'a str],
    pub settings: &'a [(&'a str, &'a str)],
}

impl<'a> Builder<'a> {
    pub fn new(node: &'a Node, name: &str, tier: Tier) -> Self {
        let step = Step { name: name.into(), tier: tier.into(), timeout: 90, ..Step::default() };
        Self { node, step, flags: BTreeMap::new(), pki: format!("/etc/kubernetes/pki/{name}") }
    }

    pub fn add(&mut self, kind: Kind) {
        self.step.resources.push(kind.into());
    }

    /// Marks what `add` adds as taking effect without a restart.
    pub fn live<T>(&mut self, add: impl FnOnce(&mut Self) -> T) -> T {
        let (first, result) = (self.step.resources.len(), add(self));
        self.step.resources.iter_mut().skip(first).for_each(|resource| resource.live = true);
        result
    }

    /// Returns the directory that the programs are in.
    pub fn artifact(&mut self, product: Product) -> Result<String, Unrendered> {
        let (lock, arch) = (&self.node.inputs.lock, self.node.enrolled.host.arch);
        let version = lock.version_of(product);
        let locked = lock.artifact(product, arch).ok_or(Unrendered::NoArtifact(product, version, arch))?;
        let directory = format!("/opt/towline/{product}/{version}-{}", locked.sha256.short());
        let members = locked.members();
        let layout =
            if members.is_empty() { Layout::Program(product.to_string()) } else { Layout::TarGz(TarGz { members }) };
        let (title, sha256) = (format!("{product} {version}"), locked.sha256.into());
        self.add(Kind::Artifact(Artifact { title, sha256, directory: directory.clone(), layout: Some(layout) }));
        let release =
            Release { version: version.to_string(), minor: version.minor, kubernetes: product.is_kubernetes() };
        self.step.release = Some(release);
        Ok(directory)
    }

    /// Adds a program of the control plane, behaving as the minor that the lock says. Returns its path.
    pub fn control_plane_program(&mut self, product: Product) -> Result<String, Unrendered> {
        let directory = self.artifact(product)?;
        if let Some(minor) = self.node.inputs.lock.emulated {
            self.flag("emulated-version", format!("1.{minor}"));
            self.step.release.iter_mut().for_each(|release| release.minor = minor);
        }
        Ok(format!("{directory}/{product}"))
    }

    pub fn tool(&mut self, directory: &str, name: &str) {
        let link = Symlink { path: format!("{BIN}/{name}"), target: format!("{directory}/{name}") };
        self.live(|step| step.add(Kind::Symlink(link)));
    }

    pub fn package(&mut self, program: &str, apt: &str, dnf: &str) {
        self.live(|step| {
            step.add(Kind::Package(Package { apt: apt.into(), dnf: dnf.into(), program: program.into() }))
        });
    }

    pub fn directory(&mut self, path: &str) {
        self.live(|step| step.add(Kind::Directory(Directory { path: path.into(), mode: 0o755 })));
    }

    /// Returns `path`, as do the other methods that add a file.
    pub fn text(&mut self, path: &str, text: impl Into<String>) -> String {
        self.file(path, 0o644, Source::Text(text.into()))
    }

    /// JSON is also YAML, and cannot be misread.
    pub fn json(&mut self, path: &str, value: impl Into<Value>) -> String {
        self.text(path, format!("{:#}\n", value.into()))
    }

    pub fn secret(&mut self, path: &str, name: &str, generation: u64) -> String {
        self.file(path, 0o600, Source::Secret(SecretRef { name: name.into(), generation, ..SecretRef::default() }))
    }

    pub fn file(&mut self, path: &str, mode: u32, source: Source) -> String {
        self.add(Kind::File(File { path: path.into(), mode, source: Some(source) }));
        path.into()
    }

    pub fn operator_files(&mut self, files: &BTreeMap<String, Content>) {
        for (path, content) in files {
            match content {
                Content::Text(text) => self.text(path, text),
                Content::Reference(reference) => {
                    let name = reference.secret_name();
                    self.secret(path, &name, self.generation(&name))
                }
            };
        }
    }

    fn generation(&self, secret: &str) -> u64 {
        self.node.inputs.secrets.get(secret).copied().unwrap_or_default()
    }

    fn trust_path(&self, authority: Authority) -> String {
        format!("{}/{}.crt", self.pki, self.node.ledger.keys.authority(authority).0)
    }

    /// Adds the file of an authority's trusted certificates, unless the step has it.
    pub fn trust(&mut self, authority: Authority) -> String {
        let (path, set) = (self.trust_path(authority), self.node.ledger.keys.authority(authority).1);
        if self.step.kinds().any(|kind| kind.identity().1 == path) { path } else { self.text(&path, set.bundle()) }
    }

    pub fn credential(&mut self, name: &str, authority: Authority, subject: Subject) -> ClientTls {
        let (key, certificate) = (format!("{}/{name}.key", self.pki), format!("{}/{name}.crt", self.pki));
        self.add(Kind::Credential(Credential {
            key_path: key.clone(),
            certificate_path: certificate.clone(),
            authority: authority.into(),
            signer: self.node.ledger.keys.authority(authority).1.signer,
            common_name: subject.common_name.into(),
            organization: subject.organization.into(),
            names: subject.names,
            client: subject.client,
        }));
        ClientTls { ca: self.trust(authority), certificate, key }
    }

    /// Makes the step a client of the API, through api-proxy. Returns the path of its kubeconfig.
    pub fn api_client(&mut self, path: &str, tls: &ClientTls) -> String {
        self.needs(&[api_proxy::NAME]);
        self.step.dependency = Some(api_proxy::dependency(tls));
        self.json(&self.node.own_path(path), kubeconfig(api_proxy::ENDPOINT, tls))
    }

    pub fn flag(&mut self, name: &str, value: impl ToString) {
        self.flags.insert(name.into(), vec![value.to_string()]);
    }

    pub fn flags<const N: usize>(&mut self, flags: [(&str, &str); N]) {
        flags.into_iter().for_each(|(name, value)| self.flag(name, value));
    }

    pub fn needs(&mut self, steps: &[&str]) {
        self.step.needs.extend(steps.iter().map(|&step| step.into()));
    }

    pub fn after(&mut self, target: after::Target) {
        self.step.after.push(After { target: Some(target) });
    }

    pub fn listens<const N: usize>(&mut self, endpoints: [&str; N]) {
        self.step.listens.extend(endpoints.map(String::from));
    }

    /// Finishes the step with a service of the same name, which systemd keeps running.
    pub fn service(mut self, service: Service, overrides: &Component, probe: Option<Probe>) -> Step {
        for (name, value) in &overrides.args {
            match value {
                Some(Arg::One(value)) => self.flags.insert(name.clone(), vec![value.clone()]),
                Some(Arg::Many(values)) => self.flags.insert(name.clone(), values.clone()),
                None => self.flags.remove(name),
            };
        }
        // dnsmasq's switches take no value, so `true` is spelt as the bare flag, which Go programs read the same way.
        let bare = self.step.name == super::dnsmasq::NAME;
        let flag =
            |name, value: &str| if bare && value == "true" { format!("--{name}") } else { format!("--{name}={value}") };
        let flags = self.flags.iter().flat_map(|(name, values)| values.iter().map(move |value| flag(name, value)));
        let command = systemd::command(service.command.iter().map(|&word| word.to_owned()).chain(flags));

        let mut settings =
            vec![("Restart", "always".to_owned()), ("RestartSec", "1".into()), ("LimitNOFILE", "1048576".into())];
        settings.extend(service.settings.iter().map(|&(key, value)| (key, value.into())));
        for (variable, content) in &overrides.env {
            settings.push(match content {
                Content::Text(value) => ("Environment", systemd::environment(variable, value)),
                Content::Reference(reference) => {
                    let name = reference.secret_name();
                    let secret = SecretRef {
                        generation: self.generation(&name),
                        name,
                        variable: variable.clone(),
                        pieces: Vec::new(),
                    };
                    let path = format!("/etc/towline/env/{}/{variable}", self.step.name);
                    ("EnvironmentFile", self.file(&path, 0o600, Source::Secret(secret)))
                }
            });
        }
        settings.push(("ExecStart", command));
        // An operator's file at one of Towline's own paths takes its place.
        self.step
            .resources
            .retain(|it| !matches!(&it.kind, Some(Kind::File(file)) if overrides.files.contains_key(&file.path)));
        self.operator_files(&overrides.files);
        let name = format!("{}.service", self.step.name);
        self.add(Kind::Unit(Unit { name, text: systemd::unit(service.description, service.after, &settings) }));
        let ca = self.trust_path(Authority::Kubernetes);
        renewal::describe(&mut self.step, &ca);
        Step { probe, ..self.step }
    }
}

/// Certificates by path, not embedded: only those are reloaded when they are renewed.
pub fn kubeconfig(endpoint: &str, tls: &ClientTls) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {"server": format!("https://{endpoint}"), "certificate-authority": tls.ca}}],
        "users": [{"name": "local", "user": {"client-certificate": tls.certificate, "client-key": tls.key}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
        "current-context": "local",
    })
}

pub fn http(endpoint: impl ToString, path: &str, tls: Option<&ClientTls>) -> Probe {
    let probe = HttpProbe { endpoint: endpoint.to_string(), path: path.into(), tls: tls.cloned() };
    Probe { kind: Some(probe::Kind::Http(probe)) }
}

pub fn tcp(endpoint: impl ToString) -> Probe {
    Probe { kind: Some(probe::Kind::Tcp(endpoint.to_string())) }
}

pub fn cluster_step(name: &str, objects: impl IntoIterator<Item = Value>) -> Step {
    let resources = objects
        .into_iter()
        .map(|object| Resource::from(Kind::Object(Object { json: format!("{object:#}\n"), ..Object::default() })));
    Step {
        name: name.into(),
        tier: Tier::Cluster.into(),
        timeout: 300,
        resources: resources.collect(),
        ..Step::default()
    }
}
