//! The forms of an inventory, and Ansible's precedence.

use serde_json::json;

use crate::{HOSTS, at, import, import_with, refused, shows, with_variables};

#[test]
fn each_place_outranks_those_before_it() {
    let places = [
        ("hosts.ini", "[all:vars]\ndns_domain=@"),
        ("hosts.ini", "[etcd:vars]\ndns_domain=@"),
        ("hosts.ini", "[kube_control_plane:vars]\ndns_domain=@"),
        ("group_vars/all.yml", "dns_domain: @"),
        ("group_vars/etcd.yml", "dns_domain: @"),
        ("group_vars/k8s_cluster/a.yml", "dns_domain: @"),
        ("group_vars/k8s_cluster/b", "dns_domain: @"),
        ("group_vars/kube_control_plane.json", r#"{"dns_domain": "@"}"#),
        ("group_vars/a_urgent.yaml", "dns_domain: @"),
        ("group_vars/a_deep.yml", "dns_domain: @"),
        ("hosts.ini", "[all]\ncp1 dns_domain=@"),
        ("host_vars/cp1/main.yml", "dns_domain: @"),
    ];
    let groups = "[a_urgent]\ncp1\n[a_urgent:vars]\nansible_group_priority=5\n[site:children]\na_deep\n[a_deep]\ncp1\n";
    let mut files = vec![("hosts.ini", format!("{HOSTS}{groups}"))];
    for (index, (file, text)) in places.into_iter().enumerate() {
        let text = text.replace('@', &format!("place{index}")) + "\n";
        if file == "hosts.ini" {
            files[0].1.push_str(&text)
        } else {
            files.push((file, text))
        }
        let files: Vec<_> = files.iter().map(|(name, text)| (*name, &**text)).collect();
        let imported = import(&files).unwrap();
        assert_eq!(imported.spec.network.dns_domain, format!("place{index}"));
        let outranked: usize = imported.remarks.untranslated.iter().map(|it| it.lines.len()).sum();
        assert_eq!(outranked, index, "{}", imported.remarks);
        let extra = import_with(&files, |it| it.extra_vars = vec!["a=1 dns_domain='extra'".into()]).unwrap();
        assert_eq!(extra.spec.network.dns_domain, "extra");
    }
}

#[test]
fn a_directory_is_read_file_by_file() {
    let json = "{\n\t\"kube_node\": {\n\t\t\"hosts\": {\"w[1:2]\": null}\n\t}\n}";
    let imported = import(&[
        ("site/10-hosts", "[kube_control_plane]\ncp1\n[etcd:children]\nkube_control_plane\n"),
        ("site/more/workers.json", json),
        ("site/old.ini", "[kube_node]\nold\n"),
        ("site/README.md", "# Notes on kube_node"),
        ("site/credentials/key.creds", "hunter2"),
        ("site/patches/kube-scheduler.yaml", "apiVersion: v1\nkind: Pod\n"),
        ("site/group_vars/kube_node.yml", "kubelet_max_pods: 50"),
        ("site/group_vars/gone.yml", "kubelet_max_pods: 60"),
    ])
    .unwrap();
    assert_eq!(imported.spec.nodes.keys().map(|it| &**it).collect::<Vec<_>>(), ["cp1", "w1", "w2"]);
    assert_eq!(at(&imported, "/groups/kube_node/components/kubelet/config/maxPods"), 50);
    shows(&imported.remarks, &["old.ini is not read", "kube-scheduler.yaml is not read", "gone.yml is not read"]);

    assert_eq!(import(&[("site/inventory.ini", HOSTS)]).unwrap().spec.nodes.len(), 2);
    refused(import(&[("site/a", HOSTS), ("site/b", "[kube_node]\nw2 'open")]), &["site/b:2", "quotation mark"]);
}

#[test]
fn an_inventory_that_has_no_hosts_yet_gets_a_stand_in() {
    let imported =
        import(&[("hosts.ini", "[kube_control_plane]\n# node1\n[etcd:children]\nkube_control_plane\n")]).unwrap();
    assert_eq!(at(&imported, "/nodes"), json!({"example": {"groups": ["etcd", "kube_control_plane", "kube_node"]}}));
    shows(&imported.remarks, &["has no hosts"]);
    refused(import(&[("hosts.ini", "")]), &["no host is in the group kube_control_plane"]);
}

#[test]
fn an_address_that_only_ssh_can_use_is_left_to_the_agent() {
    let hosts = "w1 ansible_host=127.0.0.1\nw2 ansible_host=10.0.0.9\nw3 ansible_host=10.0.0.9\nw4 ansible_host=w4.example\n\
                 w5 ansible_host=10.0.0.5 ip='{{ ansible_eth1.ipv4.address }}'\nw6 ip= ansible_ssh_host=10.0.0.6\n";
    let imported = import(&[("hosts.ini", &format!("{HOSTS}{hosts}"))]).unwrap();
    let known: Vec<_> = imported.spec.nodes.values().filter_map(|it| Some(it.address?.to_string())).collect();
    assert_eq!(known, ["10.0.0.6"]);
    shows(&imported.remarks, &["w1, w2, w3, w4", "hosts.ini:11: ip: not translated, since `ansible_eth1` is a fact"]);
}

#[test]
fn every_node_ends_up_with_its_own_values() {
    let hosts: String =
        (0..24).map(|n| format!("[kube_node]\nn{n}\n[by2_{}]\nn{n}\n[by3_{}]\nn{n}\n", n % 2, n % 3)).collect();
    let imported = import(&[
        ("hosts.ini", &format!("{HOSTS}{hosts}")),
        ("group_vars/all.yml", "kubelet_max_pods: 50\nnode_labels: {all: x}"),
        ("group_vars/by2_0.yml", "kubelet_max_pods: 60\nnode_taints: ['even:NoSchedule']\nnode_labels: {even: x}"),
        ("group_vars/by3_0.yml", "kubelet_max_pods: 70\nnode_taints: []"),
        ("host_vars/n6.yml", "kubelet_max_pods: 110"),
    ])
    .unwrap();
    let spec = &imported.spec;
    for n in 0..24 {
        let node = &spec.nodes[&*format!("n{n}")];
        let pods = spec.components_of(node).kubelet.config.get("maxPods").cloned().unwrap_or(110.into());
        assert_eq!(
            pods,
            [(n == 6, 110), (n % 3 == 0, 70), (n % 2 == 0, 60), (true, 50)].iter().find(|it| it.0).unwrap().1
        );
        let labels: Vec<_> = spec.groups_of(node).flat_map(|it| it.labels.keys()).chain(node.labels.keys()).collect();
        assert_eq!(labels, [if n % 2 == 0 { "even" } else { "all" }], "n{n}");
        let taints = spec.groups_of(node).flat_map(|it| &it.taints).chain(&node.taints).count();
        assert_eq!(taints, usize::from(n % 2 == 0 && n % 3 != 0), "n{n}");
    }
}

#[test]
fn hosts_of_the_same_groups_may_still_differ() {
    let hosts = format!("{HOSTS}w2 zone=b\nw3\nw4 zone=c\n");
    for (template, expected) in [("{{ zone | d('a') }}", ["a", "b", "a", "c"]), ("{{ own }}", ["w1", "w2", "w3", "w4"])]
    {
        let variables = format!(
            "own: '{{{{ inventory_hostname }}}}'\nkube_override_hostname: '{{{{ own }}}}'\nnode_labels: {{a: \"{template}\"}}"
        );
        let spec = import(&[("hosts.ini", &hosts), ("group_vars/all.yml", &variables)]).unwrap().spec;
        assert_eq!(["w1", "w2", "w3", "w4"].map(|name| &*spec.nodes[name].labels["a"]), expected);
    }
}

#[test]
fn calico_clusters_may_outgrow_the_node_prefix() {
    let imported = import(&[("hosts.ini", &format!("{HOSTS}n[1:100]\n"))]).unwrap();
    assert_eq!(imported.spec.network.node_prefix, 25);
    assert_eq!(with_variables("kubelet_max_pods: 400").unwrap().spec.network.node_prefix, 23);
    let flannel = with_variables("kubelet_max_pods: 400\nkube_network_plugin: flannel");
    refused(flannel, &["all.yml:1: kubelet_max_pods", "kube_network_node_prefix"]);
}

#[test]
fn yaml_may_be_as_loose_as_ansible_takes_it() {
    let loose = "text: |\n  \"[ it's\nplain: it's [ok\nnode_labels: {\n\"a\": 'b'\n}# c\n\
                 kubelet_config_extra_args:\n  list: &a [\n  1, # one]\n2\n  ]\n  text: \"{{ 'x' |\n  upper }}\"\n";
    let imported = with_variables(loose).unwrap();
    let config = at(&imported, "/components/kubelet/config");
    assert_eq!([&config["list"], &config["text"]], [&json!([1, 2]), &json!("X")]);
    assert_eq!(at(&imported, "/groups/k8s_cluster/labels"), json!({"a": "b"}));
    shows(&imported.remarks, &["all.yml:3: plain"]);
}

#[test]
fn text_stays_text() {
    let text = "x\"\n# y: {z}\u{1b}[2J '$(id)' \\";
    let imported =
        with_variables(&format!("kube_kubeadm_apiserver_extra_args: {}", json!({"a": text, "b": "no", "c": 1.5})))
            .unwrap();
    let args = at(&imported, "/components/apiserver/args");
    assert_eq!([&args["a"], &args["b"], &args["c"]], [text, "no", "1.5"]);
    let hosts =
        "kube_node: {hosts: {w1: {ansible_host: \"a\\nname: other\\e\"}}}\netcd: {hosts: w1}\nkube-master: {hosts: w1}";
    assert!(!import(&[("hosts.yml", hosts)]).unwrap().text.contains(['\u{1b}']));
}
