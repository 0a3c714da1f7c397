mod site;

use serde_json::{Value, json};

use self::site::{CONTAINERD_CONFIG, KUBELET_CONFIG, Site};
use super::{containerd::CRI, *};
use crate::{
    ledger::{EtcdIdentity, Form},
    spec::write,
};

fn spec_of(finding: &Finding) -> Value {
    assert_eq!(finding.survey.obstacles, []);
    assert_eq!(spec::validate(&finding.survey.spec), []);
    assert_eq!(compare(&finding.survey, &finding.survey.spec), []);
    write::short(&finding.survey.spec)
}

fn says(lines: impl IntoIterator<Item = impl ToString>, expected: &[&str]) {
    let lines: Vec<_> = lines.into_iter().map(|it| it.to_string()).collect();
    for expected in expected {
        assert!(lines.iter().any(|it| it.contains(expected)), "{expected:?} is missing from {lines:#?}");
    }
}

#[test]
fn a_kubeadm_cluster_gives_a_short_spec() {
    let mut site = Site::kubeadm();
    site.node("w1")["metadata"]["labels"]["disk"] = "fast".into();
    site.node("w2")["spec"]["taints"] = json!([
        {"key": "spare", "value": "true", "effect": "NoSchedule"},
        {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},
    ]);
    let finding = site.derive();
    let expected = json!({
        "apiVersion": "towline/v1", "kind": "Cluster", "name": "prod",
        "kubernetes": {"version": "1.33.4"},
        "network": {"plugin": "custom", "dns": {"dnsmasq": "off", "existing": "10.96.0.10"}},
        "api": {"endpoint": "api.example.com:8443", "extraNames": ["old.example.com"]},
        "downloads": {"versions": {"etcd": "3.5.21", "containerd": "2.1.9"}},
        "components": {
            "etcd": {"config": {"experimental-initial-corrupt-check": "true"}},
            "controllerManager": {"args": {"cluster-name": "kubernetes"}},
            "kubelet": {"config": {"maxPods": 120}},
            "kubeProxy": {"config": {"conntrack": {"maxPerCore": 0}, "iptables": {"localhostNodePorts": true}}},
        },
        "nodes": {
            "cp1": {"address": "10.0.0.1", "groups": ["etcd", "kube_control_plane"]},
            "w1": {"address": "10.0.0.2", "groups": ["kube_node"], "labels": {"disk": "fast"}},
            "w2": {"address": "10.0.0.3", "groups": ["kube_node"], "taints": ["spare=true:NoSchedule"]},
        },
    });
    assert_eq!(spec_of(&finding), expected);
    assert_eq!(finding.pod_ranges["w1"].to_string(), "10.244.6.0/24");
    let originals = &finding.originals["cp1"].components;
    assert_eq!(originals["etcd"].form, Form::StaticPod("/etc/kubernetes/manifests/etcd.yaml".into()));
    let file = "/etc/systemd/system/kubelet.service";
    assert_eq!(
        originals["kubelet"].form,
        Form::Unit { file: file.into(), drop_ins: vec![format!("{file}.d/10-own.conf")] }
    );
    assert_eq!((originals.len(), finding.originals["w1"].components.len()), (7, 3));
}

#[test]
fn a_kubespray_cluster_keeps_its_addresses_identities_and_settings() {
    let finding = Site::kubespray().derive();
    let spec = spec_of(&finding);
    let network = json!({
        "plugin": "custom", "podSubnet": "10.233.64.0/18", "serviceSubnet": "10.233.0.0/18", "kubeProxy": "ipvs",
        "dns": {"dnsmasq": "off", "existing": "10.233.0.3"},
    });
    assert_eq!(spec["network"], network);
    let components = &spec["components"];
    let args = json!({
        "audit-log-path": "/var/log/kubernetes/audit/api.log", "audit-policy-file": "/srv/audit.yaml",
        "enable-aggregator-routing": "false",
    });
    assert_eq!(components["apiserver"], json!({"args": args, "files": {"/srv/audit.yaml": "kind: Policy\n"}}));
    assert_eq!(
        components["etcd"],
        json!({"config": {"heartbeat-interval": "250", "quota-backend-bytes": "8589934592"}})
    );
    assert_eq!(
        components["kubelet"],
        json!({"args": {"v": "2"}, "config": {"clusterDNS": ["169.254.25.10"], "maxPods": 120}})
    );
    assert_eq!(spec["nodes"]["cp1"]["components"], json!({"kubelet": {"config": {"address": "10.0.0.1"}}}));
    assert_eq!(components["kubeProxy"], json!({"config": {"ipvs": {"strictARP": true, "scheduler": "rr"}}}));
    let runtimes =
        json!({"snapshotter": "native", "runtimes": {"runc": {"base_runtime_spec": "/etc/containerd/cri-base.json"}}});
    assert_eq!(
        components["containerd"]["config"],
        json!({"root": "/data/containerd", "plugins": {CRI: {"containerd": runtimes}}})
    );
    assert_eq!(spec["downloads"]["images"]["pause"], "mirror.example.com/pause:3.10");
    assert_eq!(
        spec["registries"],
        json!({"docker.io": {"mirrors": ["https://z.example.com", "https://a.example.com"]}})
    );
    assert_eq!(
        finding.originals["cp1"].etcd,
        Some(EtcdIdentity { name: "etcd1".into(), data_directory: "/data/etcd".into() })
    );
    assert_eq!(finding.etcd.token, "k8s_etcd");
    says(&finding.survey.notes, &["Calico stays", "nodelocaldns stays", "w1, w2: the static pod nginx-proxy stays"]);
}

#[test]
fn files_as_people_save_them_give_the_same_spec() {
    let (clean, mut site) = (Site::kubespray().derive(), Site::kubespray());
    let files = site.machines.values_mut().flat_map(|it| &mut it.files);
    for (_, text) in files.filter(|(path, _)| path.ends_with(".toml") || path.contains("kubelet")) {
        *text = format!("\u{feff}{}", text.replace('\n', " \r\n"));
    }
    assert_eq!(site.derive().survey, clean.survey);
}

#[test]
fn defaults_that_are_not_towlines_are_spelt_out() {
    let mut site = Site::kubeadm();
    site.on("w1")
        .write(KUBELET_CONFIG, "clusterDNS: [10.96.0.10]\nserializeImagePulls: true")
        .files
        .remove(CONTAINERD_CONFIG);
    site.on("cp1").extend("kube-apiserver", "--service-account-issuer=https://old.example.com");
    site.node("cp1")["spec"]["taints"].take();
    site.machines.values_mut().for_each(|it| it.host.0.processes.retain(|it| it.program != "kube-proxy"));
    site.seen.daemon_sets.clear();
    let spec = spec_of(&site.derive());
    let own = &spec["nodes"]["w1"]["components"];
    let kubelet = json!({"cgroupDriver": "cgroupfs", "serializeImagePulls": true, "maxParallelImagePulls": null});
    assert_eq!(own["kubelet"]["config"], kubelet);
    assert_eq!(
        own["containerd"]["config"]["plugins"][CRI]["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"],
        false
    );
    assert_eq!(spec["components"]["apiserver"]["args"]["service-account-issuer"][1], "https://old.example.com");
    assert_eq!(spec["nodes"]["cp1"]["groups"], json!(["etcd", "kube_control_plane", "kube_node"]));
    assert_eq!(spec["network"]["kubeProxy"], "off");
}

#[test]
fn a_secret_becomes_a_reference_and_shows_nowhere() {
    let mut site = Site::kubeadm();
    site.on("cp1")
        .extend("kube-apiserver", "--token-auth-file=/srv/tokens.csv")
        .write("/srv/tokens.csv", "hunter2,admin");
    for machine in site.machines.values_mut() {
        machine.extend("containerd", "HTTPS_PROXY=http://me:hunter2@proxy NO_PROXY=10.0.0.0/8");
        machine.append(
            CONTAINERD_CONFIG,
            "registry.configs.\"r.example.com\".auth = {username = \"me\", password = \"hunter2\"}",
        );
        machine.write(
            "/etc/containerd/certs.d/quay.io/hosts.toml",
            "[host.\"https://m\".header]\nauthorization = \"hunter2\"",
        );
    }
    let finding = site.derive();
    let spec = spec_of(&finding);
    assert!(!serde_json::to_string(&finding.survey).unwrap().contains("hunter2"));
    assert_eq!(
        spec["components"]["apiserver"]["files"]["/srv/tokens.csv"],
        json!({"file": "adopted/cp1/srv/tokens.csv"})
    );
    let env = json!({"HTTPS_PROXY": {"file": "adopted/cp1/containerd.HTTPS_PROXY"}, "NO_PROXY": "10.0.0.0/8"});
    assert_eq!(spec["components"]["containerd"]["env"], env);
    assert_eq!(spec["registries"]["r.example.com"]["username"], "me");
    says(
        &finding.survey.notes,
        &["cp1: /srv/tokens.csv may be secret", "copy it to adopted/cp1/r.example.com.password"],
    );
}

#[test]
fn other_static_pods_stay_and_are_named() {
    let mut site = Site::kubeadm();
    site.on("cp1").pod("kube-vip", "kube-vip");
    site.on("w1").pod("haproxy", "haproxy");
    let finding = site.derive();
    assert_eq!(spec_of(&finding), spec_of(&Site::kubeadm().derive()));
    says(&finding.survey.notes, &["cp1: the static pod kube-vip stays", "w1: the static pod haproxy stays"]);
}

#[test]
fn what_cannot_be_adopted_is_named() {
    type Case = (fn(&mut Site), &'static str);
    let cases: &[Case] = &[
        (
            |it| it.node("w1")["status"]["nodeInfo"]["containerRuntimeVersion"] = "cri-o://1.33.1".into(),
            "w1: the container runtime is CRI-O",
        ),
        (|it| it.node("w1")["status"]["nodeInfo"]["kubeletVersion"] = "v1.32.9".into(), "w1: kubelet is at 1.32.9"),
        (
            |it| it.node("w1")["spec"]["podCIDRs"][0] = "10.9.0.0/24".into(),
            "10.9.0.0/24 is not a /24 of 10.233.64.0/18",
        ),
        (|it| drop(it.machines.remove("w2")), "w2: this Node has no agent"),
        (|it| drop(it.seen.nodes.pop()), "w2: the cluster has no Node of this name"),
        (|it| it.seen.servers.values_mut().for_each(|it| it.version.minor = 28), "Kubernetes 1.28.4 is not supported"),
        (
            |it| it.seen.members[0].peer_urls[0] = "https://10.0.0.9:2380".into(),
            "etcd at https://10.0.0.9:2380 has no agent",
        ),
        (|it| it.seen.members[0].is_learner = true, "has not finished joining"),
        (|it| it.seen.members[0].version = None, "cp1: etcd's member \"etcd1\" does not answer"),
        (
            |it| _ = it.on("cp1").extend("kube-apiserver", "--etcd-servers-overrides=/events#https://10.0.0.1:2383"),
            "/events in a separate etcd",
        ),
        (
            |it| _ = it.on("w1").extend("kubelet", "--cloud-provider=external"),
            "w1: kubelet has --cloud-provider=external",
        ),
        (
            |it| _ = it.on("w1").write(CONTAINERD_CONFIG, "password = hunter2"),
            "w1: /etc/containerd/config.toml is not valid TOML",
        ),
        (
            |it| it.on("w1").process("kubelet").age_seconds = 3600,
            "kubelet-config.yaml was written after kubelet started",
        ),
        (
            |it| drop(it.on("cp1").host.0.units.insert(host::RENEWAL_TIMER.into(), Default::default())),
            "cp1: k8s-certs-renew.timer",
        ),
        (|it| it.on("cp1").pod("backup", "kube-scheduler"), "both describe kube-scheduler"),
        (
            |it| it.on("cp1").host.0.processes.retain(|it| it.program != "kube-scheduler"),
            "cp1: kube-scheduler is not running",
        ),
        (|it| it.on("cp1").process("etcd").id = it.on("cp1").start("dockerd") + 1, "cp1: etcd runs in Docker"),
    ];
    for (change, expected) in cases {
        let mut site = Site::kubespray();
        change(&mut site);
        says(site.derive().survey.obstacles.iter().map(|it| &it.problem), &[expected]);
    }
}

#[test]
fn a_workers_word_decides_nothing_for_others() {
    let (mut site, honest) = (Site::kubespray(), Site::kubespray().derive());
    let worker = site.on("w2");
    worker.unit("etcd ETCD_LISTEN_CLIENT_URLS=https://127.0.0.1:2379 ETCD_TRUSTED_CA_FILE=/ca.pem");
    worker.write("/etc/kubernetes/kubelet-config.yaml", "clusterDomain: other.local\nclusterDNS: [10.9.9.9]");
    worker.write("/etc/containerd/certs.d/docker.io/hosts.toml", "[host.\"https://other.example.com\"]");
    site.node("w2")["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = "".into();
    let (found, before) = (site.derive(), &honest.survey.spec);
    assert_eq!(Vec::from_iter(etcd_hosts(&site.seen.hosts).unwrap().into_iter().map(|it| &**it)), ["cp1"]);
    assert_eq!((&found.etcd, &found.survey.spec.nodes["w2"].groups), (&honest.etcd, &before.nodes["w2"].groups));
    let differences = compare(&found.survey, before);
    assert!(
        !differences.is_empty() && differences.iter().all(|it| it.nodes == ["w2".parse().unwrap()]),
        "{differences:#?}"
    );
}

#[test]
fn keys_are_sought_where_the_running_api_server_has_them_and_never_read_unasked() {
    let mut site = Site::kubespray();
    site.derive();
    let (hosts, mut ledger) = (&site.seen.hosts, site.ledger());
    let files = key_files(hosts, &ledger).unwrap();
    assert_eq!((files.len(), &*files["cp1"].kubernetes[1]), (1, "/etc/kubernetes/pki/ca.key"));
    assert_eq!(etcd_key(&hosts["cp1"]).unwrap(), "/etc/ssl/etcd/ssl/ca-key.pem");
    assert!(hosts.values().flat_map(|it| it.0.paths.keys()).all(|it| !it.contains("key")));
    ledger.nodes.get_mut("cp1").unwrap().pool = Some("gpu".parse().unwrap());
    says([key_files(hosts, &ledger).unwrap_err().problem], &["joined with a token for the workers of group gpu"]);
}

#[test]
fn a_spec_may_differ_only_in_what_does_not_break_the_cluster() {
    let survey = Site::kubespray().derive().survey;
    let differ = |pointer: &str, value: Value| {
        let mut spec = json!(survey.spec);
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        spec.pointer_mut(parent).unwrap()[key] = value;
        let differences = compare(&survey, &serde_json::from_value(spec).unwrap());
        differences.iter().map(|it| it.fault().is_some()).max()
    };
    for (pointer, value, is_refused) in [
        ("/network/plugin", json!("calico"), Some(true)),
        ("/network/serviceSubnet", json!("10.96.0.0/16"), Some(true)),
        ("/network/dns/existing", json!(null), Some(true)),
        ("/kubernetes/version", json!(null), Some(true)),
        ("/kubernetes/version", json!("1.33.9"), Some(false)),
        ("/api/extraNames", json!([]), Some(true)),
        ("/api/extraNames", json!(["old.example.com", "new.example.com"]), None),
        ("/nodes/w1/groups", json!(["kube_control_plane"]), Some(true)),
        ("/nodes/w1/address", json!(null), None),
        ("/nodes/w1/labels", json!({"a": "b"}), Some(false)),
        ("/nodes/w3", json!({"groups": ["kube_node"]}), Some(true)),
        ("/components/containerd/config/root", json!(null), Some(true)),
        ("/components/kubelet/config/cgroupDriver", json!("systemd"), None),
        ("/components/kubelet/config/cgroupDriver", json!("cgroupfs"), Some(true)),
        ("/components/kubelet/config/maxPods", json!(200), Some(false)),
        ("/components/apiserver/args/service-account-issuer", json!("https://new.example.com"), Some(true)),
        ("/components/etcd/config/heartbeat-interval", json!(250), None),
        ("/components/etcd/config/quota-backend-bytes", json!(null), Some(true)),
    ] {
        assert_eq!(differ(pointer, value.clone()), is_refused, "{pointer}: {value}");
    }
}

#[test]
fn an_adoption_records_pod_ranges_members_and_floors() {
    let mut site = Site::kubeadm();
    site.node("w1")["spec"]["podCIDRs"].take();
    let (finding, ledger) = (site.derive(), site.ledger());
    let (spec, lock) = (finding.survey.spec.clone(), crate::Lock::resolve(&finding.survey.spec, None).unwrap());
    let inputs = Inputs { spec, lock, secrets: BTreeMap::new(), manifests: Default::default() };
    let ledger = ledger.amended(&finding.stages(inputs, Keys::default(), 1, &ledger).unwrap()[0].amendments);
    let ranges: Vec<_> = ledger.nodes.values().map(|it| it.pod_range.unwrap().to_string()).collect();
    assert_eq!(ranges, ["10.244.7.0/24", "10.244.0.0/24", "10.244.5.0/24"]);
    assert_eq!((ledger.floors[&Tier::Etcd].minor, ledger.floors[&Tier::ApiServer].minor), (5, 33));
    assert_eq!(ledger.etcd.unwrap().members["cp1"].to_string(), "10.0.0.1");
}
