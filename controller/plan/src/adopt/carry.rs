//! Carries a component's flags, variables and files over into the spec, less those that Towline sets itself.

use serde_json::{Map, Value};
use towline_proto::NodeName;

use super::{
    flags::{Flags, is_named},
    host::{CONTAINERD, Host, KUBE_PROXY, SCHEDULER},
    remarks::Remarks,
    running::Running,
};
use crate::{
    render::{APISERVER, CONTROLLER_MANAGER, ETCD, KUBELET},
    spec::{Arg, Component, Content},
};

const SERVING: &str = "kubeconfig authentication-kubeconfig authorization-kubeconfig client-ca-file tls-cert-file \
    tls-private-key-file requestheader-client-ca-file secure-port leader-elect=true profiling=false";

/// The flags that are Towline's, and those whose value is what Towline or the program would use anyway.
fn towlines(program: &str) -> [&'static str; 2] {
    match program {
        ETCD => [
            "name data-dir initial-* advertise-client-urls listen-client-urls listen-peer-urls cert-file key-file \
             trusted-ca-file client-cert-auth peer-cert-file peer-key-file peer-trusted-ca-file peer-client-cert-auth",
            "proxy=off metrics=basic snapshot-count=10000 logger=zap pre-vote=true log-level=info max-snapshots=5 \
             max-wals=5 max-request-bytes=1572864 listen-metrics-urls=http://127.0.0.1:2381",
        ],
        APISERVER => [
            "advertise-address bind-address secure-port service-cluster-ip-range tls-cert-file tls-private-key-file \
             client-ca-file etcd-servers etcd-cafile etcd-certfile etcd-keyfile kubelet-client-* apiserver-count \
             kubelet-certificate-authority kubelet-preferred-address-types service-account-key-file proxy-client-* \
             service-account-signing-key-file requestheader-client-ca-file encryption-provider-config \
             enable-bootstrap-token-auth",
            "allow-privileged=true anonymous-auth=true authorization-mode=Node,RBAC profiling=false \
             enable-admission-plugins=NodeRestriction enable-aggregator-routing=true storage-backend=etcd3 \
             endpoint-reconciler-type=lease requestheader-allowed-names=front-proxy-client \
             requestheader-extra-headers-prefix=X-Remote-Extra- requestheader-group-headers=X-Remote-Group \
             requestheader-username-headers=X-Remote-User service-node-port-range=30000-32767",
        ],
        CONTROLLER_MANAGER => [
            SERVING,
            "allocate-node-cidrs cluster-cidr node-cidr-mask-size* service-cluster-ip-range configure-cloud-routes \
             root-ca-file cluster-signing-cert-file cluster-signing-key-file service-account-private-key-file \
             use-service-account-credentials=true controllers=*,bootstrapsigner,tokencleaner",
        ],
        SCHEDULER => [SERVING, "config"],
        KUBELET => [
            "config kubeconfig bootstrap-kubeconfig hostname-override node-ip node-labels register-with-taints \
             provider-id cloud-provider cert-dir client-ca-file tls-cert-file tls-private-key-file rotate-* \
             container-runtime-endpoint pod-infra-container-image healthz-* anonymous-auth authorization-mode \
             authentication-token-webhook manifest-url-header",
            "cgroup-driver=systemd",
        ],
        KUBE_PROXY => ["config kubeconfig hostname-override", ""],
        CONTAINERD => ["config c", ""],
        _ => ["", ""],
    }
}

/// What systemd sets, and what installers use to put a command line together.
const PLUMBING: &str = "PATH LANG LANGUAGE LC_* HOME LOGNAME USER SHELL TERM NOTIFY_SOCKET INVOCATION_ID JOURNAL_STREAM \
    SYSTEMD_* MEMORY_PRESSURE_* WATCHDOG_* XDG_* KUBELET_* KUBE_* ETCD_* ETCDCTL_* DAEMON_ARGS";

/// Flags whose files say how a component behaves, and hold no credential. Any other file may hold one.
const PUBLIC_FILES: [&str; 5] =
    ["audit-policy-file", "authentication-config", "authorization-config", "oidc-ca-file", "tracing-config-file"];

fn operators(running: &Running) -> Flags {
    towlines(running.program).into_iter().fold(running.flags.clone(), Flags::without)
}

fn names_input(flag: &str) -> bool {
    ["-file", "config"].iter().any(|end| flag.ends_with(end)) && !["log-file", "lock-file"].contains(&flag)
}

/// The files that the operator's own flags name.
pub fn named_files(running: &Running) -> Vec<String> {
    operators(running).0.keys().filter(|flag| names_input(flag)).filter_map(|flag| running.path(flag)).collect()
}

pub fn component(node: &NodeName, running: &Running, remarks: &mut Remarks) -> Component {
    let (mut component, program) = (Component::default(), running.program);
    for (flag, values) in operators(running).0 {
        // It will run on the host, and no longer see the paths of its container.
        let mut values: Vec<_> = values.iter().map(|it| running.on_host(it)).collect();
        for path in values.iter().filter(|it| names_input(&flag) && it.starts_with('/')) {
            let content = file(node, running.host, path, PUBLIC_FILES.contains(&&*flag), remarks);
            component.files.extend(content.map(|it| (path.clone(), it)));
        }
        let value = if values.len() == 1 { values.pop().map(Arg::One) } else { Some(Arg::Many(values)) };
        component.args.insert(flag, value);
    }
    for (name, value) in running.environment() {
        if PLUMBING.split_whitespace().any(|it| is_named(name, it)) {
            continue;
        }
        let is_plain = name.starts_with("GO") && !name.starts_with("GOOGLE")
            || name.to_uppercase().ends_with("_PROXY") && !value.contains('@');
        let content = if is_plain || value.is_empty() {
            Content::Text(value.into())
        } else {
            let what = format!("the value of {program}'s {name}");
            Content::Reference(remarks.secret(node, &what, &format!("{program}.{name}"), value.as_bytes()))
        };
        component.env.insert(name.into(), content);
    }
    component
}

/// As text where it is known to hold no secret, and otherwise as a reference.
pub fn file(node: &NodeName, host: &Host, path: &str, is_public: bool, remarks: &mut Remarks) -> Option<Content> {
    let Some(bytes) = host.file(path) else {
        remarks.refuse_on(node, format!("{path} is in use, and cannot be read on the host"), "put it back");
        return None;
    };
    let text = host.text(path);
    if text.is_some_and(|it| it.contains("/etc/") && !it.contains("ociVersion")) {
        let note = format!("{path} may name other files; they stay on the hosts, and new nodes will not get them");
        remarks.note_on(node, note);
    }
    Some(match text.filter(|it| is_public && !it.contains("PRIVATE KEY")) {
        Some(text) => Content::Text(text.into()),
        None => Content::Reference(remarks.secret(node, path, path, bytes)),
    })
}

/// Stands for any value, in what [`settings`] leaves out.
pub const ANY: &str = "*";

/// A configuration file's settings, less the `usual` ones and the empty values that tools write for unset ones.
pub fn settings(config: Value, usual: &Value) -> Map<String, Value> {
    // For these, empty and unset differ.
    const MEANT: [&str; 4] = ["resolvConf", "evictionHard", "tcpEstablishedTimeout", "tcpCloseWaitTimeout"];
    let Value::Object(config) = config else { return Map::new() };
    let kept = config.into_iter().filter_map(|(key, value)| {
        let usual = &usual[&key];
        if value.is_null() || usual == ANY || *usual == value {
            return None;
        }
        let value = if value.is_object() { settings(value, usual).into() } else { value };
        let is_empty = match &value {
            Value::Object(map) => map.is_empty(),
            Value::Array(items) => items.is_empty(),
            other => other == "" || other == "0s",
        };
        (!is_empty || MEANT.contains(&&*key)).then_some((key, value))
    });
    kept.collect()
}
