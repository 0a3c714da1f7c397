//! The `towline` program as a person runs it, with at most a controller on loopback.
#![cfg(test)]

mod backups;
mod downloads;
mod import;
mod rotation;

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    process::{Child, Command, Output, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

/// Its node never joins, so a controller has nothing to download.
const SPEC: &str = "apiVersion: towline/v1\nkind: Cluster\nname: prod\ndownloads: {images: {skip: ['*']}}\n\
                    nodes: {cp1: {groups: [etcd, kube_control_plane, kube_node]}}\n";

/// A working directory that holds `cluster.yaml`.
struct Desk(TempDir);

/// Dropping it sends SIGKILL.
struct Controller(Child);

impl Drop for Controller {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

impl Desk {
    fn with(spec: &str) -> Self {
        let desk = Self(TempDir::new().unwrap());
        desk.write("cluster.yaml", spec);
        desk
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_towline"));
        command.args(words.split(' ')).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("TOWLINE_CREDENTIALS", "data/admin.json").env_remove("TOWLINE_CLUSTER").env_remove("UNSET_SECRET");
        command.env("NO_PROXY", "127.0.0.1");
        command
    }

    #[track_caller]
    fn succeeds(&self, words: &str) -> String {
        let output = self.command(words).output().unwrap();
        assert!(output.status.success(), "towline {words}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn fails(&self, words: &str, reasons: &[&str]) -> String {
        let Output { status, stderr, .. } = self.command(words).output().unwrap();
        let said = String::from_utf8(stderr).unwrap();
        assert_eq!(status.code(), Some(1), "towline {words}: {said}");
        for reason in reasons {
            assert!(said.contains(reason), "{reason:?} is missing from:\n{said}");
        }
        said
    }

    fn serve(&self) -> Controller {
        self.serve_with(&[])
    }

    fn serve_with(&self, variables: &[(&str, &str)]) -> Controller {
        self.serve_as("--data-dir data", variables)
    }

    fn serve_as(&self, options: &str, variables: &[(&str, &str)]) -> Controller {
        let mut command = self.command(&format!("serve --listen 127.0.0.1:0 {options}"));
        let mut controller =
            Controller(command.envs(variables.iter().copied()).stderr(Stdio::piped()).spawn().unwrap());
        let (mut log, mut said) = (BufReader::new(controller.0.stderr.as_mut().unwrap()), String::new());
        while !said.contains("listening on") {
            assert_ne!(log.read_line(&mut said).unwrap(), 0, "the controller ended:\n{said}");
        }
        controller
    }

    fn history(&self) -> Vec<Value> {
        serde_json::from_str(&self.succeeds("history -o json")).unwrap()
    }
}

#[test]
fn what_init_prints_is_valid() {
    let desk = Desk::with("");
    desk.write("piped", &desk.succeeds("init staging"));
    let output =
        desk.command("validate -f -").stdin(File::open(desk.0.path().join("piped")).unwrap()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("is valid: cluster staging"), "{output:?}");
}

#[test]
fn one_report_has_every_fault_with_its_line_and_fix() {
    let desk = Desk::with(
        "apiVersion: towline/v1
kind: Cluster
name: prod
kubernetes: {version: 1.99.0}
network: {podSubnet: 10.96.0.0/16}
api: {extraName: []}
nodes:
  cp1: {address: 10.0.0.1, groups: [etcd, kube_control_plane]}
  cp2: {address: 10.0.0.1, groups: [etcd]}
  Worker_1: {groups: [kube_node]}
",
    );
    let faults = [
        (4, "1.99.0"),
        (5, "overlaps serviceSubnet"),
        (6, "extraName"),
        (7, "etcd has 2 members"),
        (9, "also the address of cp1"),
        (10, "not a valid node name"),
    ];
    let report = desk.fails("validate", &["6 faults in cluster.yaml"]);
    for (line, problem) in faults {
        let place = format!("cluster.yaml:{line}: ");
        let mut rest = report.lines().skip_while(|it| !(it.contains(&place) && it.contains(problem)));
        assert!(rest.nth(1).is_some_and(|it| it.starts_with("  fix: ")), "no {place}{problem} in:\n{report}");
    }
}

#[test]
fn missing_references_are_named_before_a_controller_is_needed() {
    let kubelet =
        "components:\n  kubelet:\n    env: {A: {env: UNSET_SECRET}}\n    files: {/etc/a: {file: absent.txt}}\n";
    let reasons =
        ["cluster.yaml:8: ", "UNSET_SECRET is empty or not set", "cluster.yaml:9: ", "cannot read absent.txt"];
    Desk::with(&format!("{SPEC}{kubelet}")).fails("apply --yes", &reasons);
}

#[test]
fn missing_credentials_are_explained() {
    Desk::with(SPEC).fails("status", &["there are no credentials at data/admin.json", "fix: run `towline serve`"]);
}

#[test]
fn an_unreachable_controller_is_named() {
    let desk = Desk::with(SPEC);
    drop(desk.serve());
    desk.fails("status", &["cannot reach the controller at 127.0.0.1:", "fix: start `towline serve`"]);
}

#[test]
fn an_acknowledged_plan_survives_sigkill() {
    let desk = Desk::with(SPEC);
    let controller = desk.serve();
    desk.succeeds("apply --yes --detach");
    let before = desk.history();
    assert_eq!(before.len(), 1, "{before:?}");
    drop(controller);

    let _controller = desk.serve();
    assert_eq!(desk.history(), before);
    desk.succeeds("apply --yes --detach");
    assert_eq!(desk.history(), before, "an unchanged spec made a new plan");
}

#[test]
fn a_saved_plan_is_refused_once_another_is_published() {
    let desk = Desk::with(SPEC);
    let _controller = desk.serve();
    desk.succeeds("plan --out first.plan");
    desk.write("cluster.yaml", &format!("{SPEC}api: {{extraNames: [api.example.com]}}\n"));
    desk.succeeds("plan --out second.plan");
    desk.succeeds("apply --plan second.plan --detach");

    desk.fails("apply --plan first.plan --detach", &["the preview is stale", "plan 1 has been published"]);
    assert_eq!(desk.history().len(), 1);
}

#[test]
fn apply_without_a_terminal_needs_yes() {
    let desk = Desk::with(SPEC);
    let _controller = desk.serve();
    desk.fails("apply --detach", &["nothing was changed", "pass --yes"]);
    desk.fails("history", &["no cluster yet"]);
}
