//! `towline import`

use crate::Desk;

#[test]
fn an_imported_spec_is_valid_as_it_is_printed() {
    let desk = Desk::with("");
    desk.write(
        "hosts",
        "[kube-master]\ncp1 ip=10.0.0.1 helm_enabled=true\n[etcd]\ncp1\n[all:vars]\nkube_version=v1.28.2\n",
    );
    desk.fails("import kubespray hosts", &["hosts:6: kube_version", "1.28.2"]);
    desk.fails("import kubespray missing", &["cannot read missing"]);

    let output = desk.command("import kubespray hosts --name shop -e kube_version=1.34.3").output().unwrap();
    let [spec, remarks] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success() && remarks.contains("hosts:2: helm_enabled"), "{remarks}");
    desk.write("cluster.yaml", &spec);
    assert_eq!(desk.succeeds("validate"), "cluster.yaml is valid: cluster shop, Kubernetes 1.34.3, 1 node\n");
}
