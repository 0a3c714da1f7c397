//! Jinja, and what becomes of secrets.

use serde_json::{Value, json};

use crate::{HOSTS, at, import, import_with, refused, shows, with_variables};

const VARIABLES: &str = r#"
site: {name: north, ranges: [10.1.0.0/16, 10.2.0.0/16], login: {user: ann, password: hunter2}}
number: 3
octal: 010
switch: off
broken: "{{ missing }}"
raw: !unsafe "{{ left }}"
"#;

fn evaluate(template: &str) -> Result<Value, String> {
    let variables = format!("{VARIABLES}kubelet_config_extra_args: {}", json!({"result": template}));
    let files = [
        ("hosts.ini", HOSTS),
        ("group_vars/all.yml", &variables),
        ("host_vars/w1", "rack: 7"),
        ("note.txt", "hello\n"),
    ];
    let imported = import_with(&files, |it| it.environment = [("REGION".into(), "west".into())].into())?;
    let config = imported.spec.components_of(&imported.spec.nodes["cp1"]).kubelet.config;
    Ok(config.get("result").cloned().unwrap_or_default())
}

/// Each result but those of ansible.utils was checked against ansible-core 2.18.
#[test]
fn templates_give_what_ansible_gives() {
    let table = include_str!("templates.txt").lines().map(|line| line.split_once("  =>  ").unwrap());
    for (template, expected) in table {
        assert_eq!(evaluate(template), Ok(serde_json::from_str(expected).unwrap()), "{template}");
    }
}

#[test]
fn a_template_that_fails_names_its_variable_and_the_cause() {
    for (template, cause) in [
        ("{{ missing }}", "missing"),
        ("a{{ broken | lower }}", "missing"),
        ("{{ 'a' ~ missing }}", "missing"),
        ("{{ site.nmae }}", "nmae"),
        ("{{ 1 if missing else 2 }}", "missing"),
        ("{{ [missing] }}", "undefined"),
        ("{{ missing | bool }}", "undefined"),
        ("{{ number | no_such_filter }}", "no_such_filter"),
        ("{{ number + }}", "not valid"),
        ("{{ kubelet_config_extra_args }}", "by way of itself"),
        ("{% include 'hosts.ini' %}", "not valid"),
    ] {
        shows(evaluate(template).unwrap_err(), &["group_vars/all.yml:8: kubelet_config_extra_args", cause]);
    }
}

#[test]
fn no_lookup_runs_a_command_or_writes_a_file() {
    let root = tempfile::TempDir::new().unwrap();
    let path = root.path().join("made");
    for (plugin, term) in [("pipe", "touch "), ("lines", "touch "), ("password", ""), ("template", "")] {
        let template = format!("{{{{ lookup('{plugin}', '{term}{}') }}}}", path.display());
        shows(evaluate(&template).unwrap_err(), &["does not run the lookup", plugin]);
        with_variables(&format!("unused: \"{template}\"\nexternal_openstack_password: \"{template}\"")).unwrap();
    }
    let script = format!("#!/bin/sh\ntouch {}\n", path.display());
    refused(import(&[("hosts", &script)]), &["is a program", "ansible-inventory"]);
    refused(import(&[("hosts.yml", "plugin: openstack.cloud.openstack\n")]), &["inventory plugin"]);
    assert!(!path.exists());
}

#[test]
fn no_secret_shows_however_it_is_reached() {
    let outside = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&outside, "hunter2").unwrap();
    let file = format!("{{{{ lookup('file', '{}') }}}}", outside.path().display());
    let secrets =
        "db_password: hunter2\nlogin: {token: hunter2}\nsealed: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  hunter2\n";
    let sources = [
        "{{ db_password }}",
        "{{ db_password | b64encode | b64decode | upper }}",
        "{{ login.token }}",
        "{{ login | to_json }}",
        "{{ hostvars.w1.db_password }}",
        "{{ sealed }}",
        "{{ lookup('env', 'API_TOKEN') }}",
        "https://ann:hunter2@example.com",
        "https://example.com/?token=hunter2",
        &file,
    ];
    let uses = [
        "kube_version: @",
        "ip: @",
        "https_proxy: @",
        "github_url: @",
        "kubelet_custom_flags: [@]",
        "node_labels: {a: @}",
        "kube_kubeadm_apiserver_extra_args: {a: @}",
        "etcd_extra_vars: {ETCD_A: @}",
        "additional_sysctl: [{name: a.b, value: @}]",
        "loadbalancer_apiserver: {address: @}",
        "containerd_registries_mirrors: [{prefix: a.io, mirrors: [{host: @}]}]",
        "containerd_registry_auth: [{registry: a.io, username: @, password: hunter2}]",
        "kubernetes_audit_webhook: true\naudit_webhook_server_url: @",
        "cloud_provider: openstack\nexternal_openstack_auth_url: @",
    ];
    for (source, variable) in sources.iter().flat_map(|source| uses.map(|it| (source, it))) {
        let variables = format!("{secrets}{}", variable.replace('@', &json!(source).to_string()));
        let files = [("hosts.ini", HOSTS), ("group_vars/all.yml", &variables)];
        let outcome = import_with(&files, |it| it.environment = [("API_TOKEN".into(), "hunter2".into())].into());
        let printed = outcome.map_or_else(|error| error, |it| format!("{}{}", it.text, it.remarks));
        assert!(!printed.to_lowercase().contains("hunter2"), "{variables}\ngives\n{printed}");
    }
    let error = import(&[("hosts.ini", "w1 ansible_password=my hunter2\n")]).err().unwrap();
    assert!(error.contains("hosts.ini:1") && !error.contains("hunter2"), "{error}");
}

#[test]
fn a_secret_keeps_its_source_where_it_has_one() {
    for (password, reference) in [
        ("\"{{ lookup('env', 'HUB') }}\"", json!({"env": "HUB"})),
        ("\"{{ lookup('file', '/keys/hub') }}\"", json!({"file": "/keys/hub"})),
        ("\"{{ lookup('env', 'HUB') }}-more\"", json!({"env": "REGISTRY_A_IO_PASSWORD"})),
        ("\"{{ in_an_encrypted_file }}\"", json!({"env": "REGISTRY_A_IO_PASSWORD"})),
    ] {
        let login = format!("containerd_registry_auth: [{{registry: a.io, username: ann, password: {password}}}]");
        assert_eq!(at(&with_variables(&login).unwrap(), "/registries/a.io/password"), reference);
    }
    refused(
        with_variables("kube_pods_subnet: !vault abc"),
        &["all.yml:1: kube_pods_subnet", "encrypted", "--extra-vars"],
    );
}

#[test]
fn what_an_encrypted_file_would_define_is_a_secret() {
    let proxy = "http_proxy: http://me:{{ vault_proxy }}@proxy.example.com";
    let vault = ("group_vars/all/vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n3031\n");
    let import = import(&[("hosts.ini", HOSTS), ("group_vars/all/main.yml", proxy), vault]).unwrap();
    assert!(import.text.contains("TOWLINE_HTTP_PROXY"), "{}", import.text);
    refused(with_variables(proxy), &["`vault_proxy` is undefined"]);
}

#[test]
fn a_fact_costs_a_list_only_its_own_item() {
    let names = r#"supplementary_addresses_in_ssl_keys: [k8s.example.com, "{{ ansible_default_ipv4.address }}"]"#;
    let import = with_variables(names).unwrap();
    assert!(at(&import, "/api/extraNames").as_array().unwrap().contains(&json!("k8s.example.com")));
    assert!(import.remarks.to_string().contains("translated only in part"), "{}", import.remarks);
}
