//! What of `certs rotate` and of one's own CAs needs no host.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use super::{Controller, Desk, SPEC};

impl Desk {
    /// `NAME.crt` and `NAME.key`.
    fn authority(&self, name: &str) {
        let line = format!("req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt");
        let output = Command::new("openssl").args(line.split(' ')).current_dir(self.0.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    fn own(&self, kubernetes: [&str; 2], etcd: &str) {
        let own = |[certificate, key]: [&str; 2]| {
            format!("{{certificate: {{file: {certificate}.crt}}, key: {{file: {key}.key}}}}")
        };
        self.write(
            "cluster.yaml",
            &format!("{SPEC}authorities:\n  kubernetes: {}\n  etcd: {}\n", own(kubernetes), own([etcd; 2])),
        );
    }
}

#[test]
fn a_new_cluster_starts_on_the_specs_own_cas() {
    let desk = Desk::with("");
    let _controller = desk.serve();
    ["first", "second"].into_iter().for_each(|name| desk.authority(name));
    desk.own(["first", "second"], "second");
    desk.fails("plan -f cluster.yaml", &["authorities.kubernetes", "does not belong"]);
    desk.own(["first", "first"], "first");
    desk.fails("plan -f cluster.yaml", &["authorities.etcd", "is the kubernetes-ca too"]);

    // A saved plan holds only if the preview of a cluster that does not exist has the digest of the real thing.
    desk.own(["first", "first"], "second");
    desk.succeeds("plan -f cluster.yaml --out saved");
    desk.succeeds("apply --plan saved --detach");
    desk.succeeds("apply -f cluster.yaml --yes --detach");
    assert_eq!(desk.history().len(), 1);
    desk.fails(
        "certs rotate kubernetes-ca --yes --ca-cert first.crt --ca-key first.key",
        &["signs with this CA already"],
    );
    desk.fails("certs rotate etcd-ca --yes --ca-cert first.crt --ca-key first.key", &["is the kubernetes-ca too"]);
    desk.fails("certs rotate encryption --yes", &["has not completed"]);
}

#[test]
fn files_that_fit_no_ca_are_refused_before_the_controller_is_asked() {
    let desk = Desk::with("");
    desk.fails("certs rotate etcd-ca --ca-cert cluster.yaml", &["etcd-ca needs both"]);
    desk.fails("certs rotate encryption --ca-cert cluster.yaml", &["kubernetes-ca, which is not being rotated"]);
    desk.fails("certs rotate --all --ca-cert etcd-ca=missing", &["cannot read missing"]);
}

#[test]
fn a_copy_of_the_credentials_is_never_locked_out_by_its_own_order() {
    let desk = Desk::with(SPEC);
    let _controller = desk.serve();
    desk.succeeds("token create --cluster prod --node cp1");
    fs::copy(desk.0.path().join("data/admin.json"), desk.0.path().join("copy.json")).unwrap();
    desk.fails("certs rotate towline-ca", &["--yes"]);
    desk.fails("certs rotate towline-ca --yes --force --credentials copy.json", &["copy admin.json again"]);
    desk.succeeds("token list --credentials copy.json");

    assert!(desk.succeeds("certs rotate towline-ca --yes").contains("join tokens stay valid"));
    desk.fails("token list --credentials copy.json", &[]);
    desk.succeeds("token list");
}

#[test]
fn a_connection_under_the_old_ca_ends_with_it() {
    let desk = Desk::with(SPEC);
    let _controller = desk.serve();
    desk.succeeds("apply -f cluster.yaml --yes --detach");
    fs::copy(desk.0.path().join("data/admin.json"), desk.0.path().join("copy.json")).unwrap();
    let mut command = desk.command("rollout watch --timeout 2m --credentials copy.json");
    let mut watcher = Controller(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(watcher.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("has not joined")));
    desk.succeeds("certs rotate towline-ca --yes");
    assert!(lines.any(|line| line.contains("reconnecting")));
}
