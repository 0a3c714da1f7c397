//! What the old keys opened, before and after.

use anyhow::{Result, ensure};
use serde_json::json;
use towline_lab::{Host, paths, wait_for};
use towline_scenarios::{CLUSTER_CA, PATIENCE, cluster::Cluster};

const PKI: &str = "/etc/kubernetes/pki";

/// Copies a certificate of each CA, a token of each kind and the private keys into a folder on cp1.
fn keep(cluster: &Cluster, folder: &str) -> Result<Host> {
    let cp1 = cluster.lab.host("cp1")?;
    let legacy = wait_for("the Secret to have a token", PATIENCE, || {
        let token = cluster.kubectl("get secret legacy -o jsonpath={.data.token}")?;
        ensure!(!token.is_empty(), "it has none");
        Ok(token)
    })?;
    cp1.write(&format!("{folder}/token"), &cluster.kubectl("create token default")?)?;
    cp1.sh(&format!(
        "cd {folder}; echo {legacy} | base64 -d >legacy
        cp /etc/etcd/pki/member.* {PKI}/kubelet/client.* {PKI}/kube-apiserver/* {PKI}/kube-controller-manager/signer.key ."
    ))?;
    Ok(cp1)
}

/// The HTTP status for: the Kubernetes CA, the front proxy's, a token, a Secret's token, and etcd's CA.
fn answers_are(cp1: &Host, folder: &str, expected: &str) -> Result<()> {
    let script = format!(
        r#"cd {folder}
        ask() {{ curl -s -m 10 -o /dev/null -w '%{{http_code}} ' "$@" || true; }}
        api() {{ ask --cacert {CLUSTER_CA} https://{address}:6443/api "$@"; }}
        api --cert client.crt --key client.key
        api --cert front-proxy-client.crt --key front-proxy-client.key -H 'X-Remote-User: someone'
        api -H "Authorization: Bearer $(cat token)"
        api -H "Authorization: Bearer $(cat legacy)"
        ask --http1.1 --cacert /etc/etcd/pki/etcd-ca.crt --cert member.crt --key member.key https://127.0.0.1:2379/version"#,
        address = cp1.address
    );
    wait_for(&format!("the keys in {folder} to get {expected}"), PATIENCE, || {
        let answers = cp1.sh(&script)?;
        ensure!(answers.trim() == expected, "they get {answers}");
        Ok(())
    })
}

pub fn the_old_keys_are_kept_for_later(cluster: &mut Cluster) -> Result<()> {
    let secret = |name, annotations, kind| {
        let metadata = json!({"name": name, "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "stringData": {"text": name}})
    };
    let account = json!({"kubernetes.io/service-account.name": "default"});
    // More than etcd is asked for at once.
    let mut secrets: Vec<_> = (0..40).map(|number| secret(format!("old-{number}"), json!({}), "Opaque")).collect();
    secrets.push(secret("legacy".into(), account, "kubernetes.io/service-account-token"));
    // The Secret of an account that does not exist yet would be deleted.
    wait_for("the default account", PATIENCE, || cluster.kubectl("get serviceaccount default"))?;
    cluster.lab.kubectl_apply(&secrets.into())?;
    std::fs::copy(paths::controller_data().join("admin.json"), paths::hub().join("old.json"))?;
    cluster.towline("status --credentials old.json")?;
    answers_are(&keep(cluster, "/root/old")?, "/root/old", "200 200 200 200 200")
}

pub fn old_certificates_and_tokens_are_refused(cluster: &mut Cluster) -> Result<()> {
    let cp1 = keep(cluster, "/root/new")?;
    answers_are(&cp1, "/root/new", "200 200 200 200 200")?;
    answers_are(&cp1, "/root/old", "401 401 401 401 000")?;
    cluster.towline_fails("status --credentials old.json")?;

    for (name, key, ca) in [
        ("extension-apiserver-authentication", "client-ca-file", "kubernetes-ca"),
        ("extension-apiserver-authentication", "requestheader-client-ca-file", "front-proxy-ca"),
        ("kube-root-ca.crt", "ca.crt", "kubernetes-ca"),
    ] {
        let new = cp1.sh(&format!("cat /root/new/{ca}.crt"))?;
        wait_for(&format!("{name} to offer only the new {ca}"), PATIENCE, || {
            let map = cluster.lab.kubectl_json(&["get", "--namespace=kube-system", "configmap", name])?;
            ensure!(map["data"][key].as_str().map(str::trim) == Some(&new), "it has {}", map["data"][key]);
            Ok(())
        })?;
    }
    Ok(())
}

pub fn no_host_has_an_old_key_and_old_secrets_read(cluster: &mut Cluster) -> Result<()> {
    let cp1 = cluster.lab.host("cp1")?;
    // Lines that no two keys share.
    let telling = |folder: &str| {
        cp1.sh(&format!(
            r#"cd {folder}; grep -o '"secret":"[^"]*"' encryption.json; sed -n 3p signer.key; sed -n 9p sa.key"#
        ))
    };
    let holders = |host: &Host, lines: &str| -> Result<String> {
        host.write("/root/lines", lines)?;
        Ok(host.try_sh("grep -rlFf /root/lines /etc/kubernetes /etc/etcd /etc/towline /var/lib/towline-agent")?.stdout)
    };
    let (old, new) = (telling("/root/old")?, telling("/root/new")?);
    assert_eq!(old.lines().count(), 3);
    assert!(holders(&cp1, &new)?.contains("encryption.json"), "the search finds nothing");
    for host in &cluster.hosts {
        wait_for(&format!("the old keys to leave {}", host.name), PATIENCE, || {
            let files = holders(host, &old)?;
            ensure!(files.is_empty(), "they are in {files}");
            Ok(())
        })?;
    }
    let read = cluster.lab.kubectl(&[
        "get",
        "secrets",
        "-o",
        "go-template={{range .items}}{{.data.text | base64decode}} {{end}}",
    ])?;
    assert!((0..40).all(|number| read.split(' ').any(|it| it == format!("old-{number}"))), "{read}");
    Ok(())
}
