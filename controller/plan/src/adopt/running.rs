//! A component's process, and the unit or static pod that it comes from.

use std::collections::BTreeSet;

use serde_json::Value;
use towline_proto::{ActiveUnit, NodeName, Process};

use super::{
    flags::{Flags, is_named},
    host::{CONTAINERD, DOCKER, Host, SCHEDULER, container},
    items,
    remarks::Remarks,
    text, version_in,
};
use crate::{
    Version,
    ledger::Form,
    render::{ETCD, ETCD_PORT, KUBELET},
};

/// Ages are whole seconds from two clocks.
const SLACK_SECONDS: u64 = 5;

/// The settings of a unit that are carried over, or that Towline's own has a counterpart for.
const COVERED: &str = "Description Documentation After Wants StartLimit* Type NotifyAccess User Environment* ExecStart \
                       Restart* Delegate KillMode LimitNOFILE LimitNPROC LimitCORE TasksMax OOMScoreAdjust WantedBy";

pub struct Running<'a> {
    pub host: &'a Host,
    pub program: &'static str,
    /// With etcd's variables as the flags that they stand for.
    pub flags: Flags,
    process: &'a Process,
    unit: Option<&'a ActiveUnit>,
    /// Every manifest that would run it.
    pods: Vec<(String, Value)>,
}

impl<'a> Running<'a> {
    pub fn find(host: &'a Host, program: &'static str) -> Option<Self> {
        let unit = host.0.units.get(&format!("{program}.service"));
        let is_main = |process: &Process| unit.is_some_and(|it| it.main_process == process.id);
        let processes = host.0.processes.iter().filter(|it| it.program == program).map(|it| (it, flags_of(it)));
        // A host may run a second etcd, for events or for some application.
        let port = format!(":{ETCD_PORT}");
        let is_other_etcd = |flags: &Flags| !flags.list("listen-client-urls").any(|url| url.ends_with(&port));
        let processes = processes.filter(|(_, flags)| program != ETCD || !is_other_etcd(flags));
        let (process, flags) = processes.max_by_key(|(process, _)| (is_main(process), process.age_seconds))?;
        let unit = unit.filter(|_| is_main(process));
        let mut pods =
            if unit.is_some() || [KUBELET, CONTAINERD].contains(&program) { Vec::new() } else { host.static_pods() };
        pods.retain(|(_, pod)| container(pod, program).is_some());
        Some(Self { host, program, flags, process, unit, pods })
    }

    fn container(&self) -> Option<&Value> {
        container(&self.pods.first()?.1, self.program)
    }

    pub fn image_version(&self) -> Option<Version> {
        version_in(text(&self.container()?["image"]))
    }

    /// Where the host has what the process knows by this path.
    pub fn on_host(&self, path: &str) -> String {
        let mounts = self.container().into_iter().flat_map(|it| items(&it["volumeMounts"]));
        let mapped = mounts.filter_map(|mount| {
            let at = text(&mount["mountPath"]).trim_end_matches('/');
            let rest = path.strip_prefix(at).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
            let volume = items(&self.pods.first()?.1["spec"]["volumes"]).find(|it| it["name"] == mount["name"])?;
            let from = volume["hostPath"]["path"].as_str()?.trim_end_matches('/');
            let below = mount["subPath"].as_str().map(|it| format!("/{it}")).unwrap_or_default();
            Some((at.len(), format!("{from}{below}{rest}")))
        });
        mapped.max().map_or_else(|| path.into(), |(_, path)| path)
    }

    /// The host's path of the file that a flag names.
    pub fn path(&self, flag: &str) -> Option<String> {
        self.flags.get(flag).map(|it| self.on_host(it))
    }

    pub fn config_path(&self) -> Option<String> {
        match self.program {
            CONTAINERD => self.path("config").or(self.path("c")).or(Some("/etc/containerd/config.toml".into())),
            KUBELET | SCHEDULER => self.path("config"),
            _ => None,
        }
    }

    /// kubelet's or the scheduler's configuration. `Null` if it has none, or that cannot be read.
    pub fn config(&self) -> Value {
        self.config_path().and_then(|it| self.host.document(&it)).unwrap_or_default()
    }

    /// One that may be given as a flag, which wins, or as a key of the configuration.
    pub fn setting(&self, flag: &str, key: &str) -> Option<String> {
        let configured = || match self.config()[key].take() {
            Value::Null => None,
            Value::String(text) => Some(text).filter(|it| !it.is_empty()),
            other => Some(other.to_string()),
        };
        self.flags.get(flag).map(String::from).or_else(configured)
    }

    /// The variables that its unit or manifest gives it, and not those that a container's runtime adds.
    pub fn environment(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_given = |name: &str| self.container().is_some_and(|it| items(&it["env"]).any(|it| it["name"] == name));
        let all = self.process.environment.iter().filter_map(|it| it.split_once('='));
        all.filter(move |(name, _)| self.unit.is_some() || is_given(name))
    }

    /// Its unit's file, and then its own drop-ins. Those for every service of the host apply to Towline's as well.
    pub fn unit_files(&self) -> impl Iterator<Item = String> {
        let directory = format!("/{}.service.d/", self.program);
        let drop_ins = self.unit.into_iter().flat_map(|it| &it.drop_ins).filter(move |it| it.contains(&directory));
        self.unit.map(|it| &it.file).into_iter().chain(drop_ins).cloned()
    }

    /// By their keys alone, since a value may be secret.
    fn note_unit_settings(&self, node: &NodeName, remarks: &mut Remarks) {
        let lines = self.unit_files().filter_map(|path| self.host.text(&path)).flat_map(str::lines);
        let keys = lines.filter_map(|line| Some(line.split_once('=')?.0.trim())).filter(|key| {
            let is_directive = key.starts_with(char::is_uppercase) && key.chars().all(char::is_alphanumeric);
            is_directive && !COVERED.split_whitespace().any(|it| is_named(key, it))
        });
        let (keys, program) = (Vec::from_iter(BTreeSet::from_iter(keys)).join(", "), self.program);
        if !keys.is_empty() {
            let path = format!("/etc/systemd/system/{program}.service.d/site.conf");
            let fix = format!("to keep it, add a drop-in such as {path} to the component's `files`");
            remarks.note_on(node, format!("Towline's unit for {program} will not have the original's {keys}; {fix}"));
        }
    }

    /// How it is started, if that is a way which can be taken over and handed back.
    pub fn form(&self, node: &NodeName, remarks: &mut Remarks) -> Option<Form> {
        let program = self.program;
        self.check_config(node, remarks);
        if let Some(unit) = self.unit {
            self.note_unit_settings(node, remarks);
            return Some(Form::Unit { file: unit.file.clone(), drop_ins: self.unit_files().skip(1).collect() });
        }
        let is_wrapped = self.host.0.units.contains_key("etcd.service") && self.host.running(DOCKER).is_some();
        let (problem, fix) = match &self.pods[..] {
            [(path, _)] => return Some(Form::StaticPod(path.clone())),
            [(one, _), (other, _), ..] => {
                (format!("{one} and {other} both describe {program}"), "move the stale one out of that directory")
            }
            [] if program == ETCD && is_wrapped => {
                ("etcd runs in Docker".into(), "run it on the host first; in Kubespray, set etcd_deployment_type: host")
            }
            [] => (
                format!("{program} is not started as kubeadm or Kubespray would start it"),
                "run kubelet and containerd from units of those names, the control plane as static pods, and etcd as either",
            ),
        };
        remarks.refuse_on(node, problem, fix);
        None
    }

    /// A file tells what runs only if the process has read it as it is now.
    fn check_config(&self, node: &NodeName, remarks: &mut Remarks) {
        let (Some(path), program) = (self.config_path(), self.program) else { return };
        let file = self.host.0.paths.get(&path).filter(|it| it.exists);
        if file.is_some_and(|it| it.age_seconds.saturating_add(SLACK_SECONDS) < self.process.age_seconds) {
            let problem = format!("{path} was written after {program} started, so it may not say what runs");
            remarks.refuse_on(node, problem, format!("check the file, and restart {program}"));
        } else if program != CONTAINERD && self.config().is_null() {
            let problem = format!("{program}'s configuration, {path}, is missing or is not YAML");
            remarks.refuse_on(node, problem, "put back the file that it started with");
        }
    }
}

fn flags_of(process: &Process) -> Flags {
    let mut flags = Flags::parse(&process.arguments);
    let variables = process.environment.iter().filter_map(|it| it.strip_prefix("ETCD_")?.split_once('='));
    for (name, value) in variables.filter(|(_, value)| process.program == ETCD && !value.is_empty()) {
        flags.add(&name.to_lowercase(), value);
    }
    flags
}
