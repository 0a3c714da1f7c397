//! Each folder of tests/cases, and of `TOWLINE_INVENTORY_CASES` if that is set, is an inventory with `expected.json`:
//!
//! ```text
//! {"inventory": FILE, "hosts": {NAME: {"address": ..., "groups": [...]}}, "settings": {"pod_subnet": ..., ...}}
//! {"inventory": FILE, "error_mentions": [...]}
//! ```
//!
//! Where it has `expected.txt`, that is the spec and then the remarks.

use std::{
    collections::BTreeSet,
    env, fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tempfile::TempDir;
use towline_kubespray::{Import, Options};

use crate::{put, shows};

const BUILT_IN: [&str; 6] = ["calico_rr", "etcd", "kube_control_plane", "kube_node", "network_storage", "no_floating"];

type Variant = fn(&str) -> String;

/// How people and their editors save a file.
const VARIANTS: [(&str, Variant); 6] = [
    ("LF", |text| text.trim_start_matches('\u{feff}').replace("\r\n", "\n")),
    ("CRLF", |text| text.replace("\r\n", "\n").replace('\n', "\r\n")),
    ("CR", |text| text.replace("\r\n", "\n").replace('\n', "\r")),
    ("a byte-order mark", |text| format!("\u{feff}{}", text.trim_start_matches('\u{feff}'))),
    ("blanks at the ends of lines", |text| text.lines().map(|line| format!("{line}  \n")).collect()),
    ("tabs at the ends of lines, and blank lines", |text| {
        text.lines().map(|line| format!("{line} \t\n")).collect::<String>() + "\n \n"
    }),
];

fn folders(root: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(root).unwrap_or_else(|error| panic!("cannot list {}: {error}", root.display()));
    let folders: Vec<_> = entries.map(|it| it.unwrap().path()).filter(|it| it.is_dir()).collect();
    assert!(!folders.is_empty(), "{} holds no case", root.display());
    folders
}

fn own_cases() -> Vec<PathBuf> {
    folders(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases"))
}

fn all_cases() -> Vec<PathBuf> {
    let others = env::var_os("TOWLINE_INVENTORY_CASES").filter(|it| !it.is_empty());
    own_cases().into_iter().chain(others.into_iter().flat_map(|it| folders(Path::new(&it)))).collect()
}

fn expected(case: &Path) -> Value {
    serde_json::from_slice(&fs::read(case.join("expected.json")).unwrap()).unwrap()
}

/// With all that the command would print.
fn run(case: &Path, inventory: &Value) -> (Option<Import>, String) {
    let sources = vec![case.join(inventory.as_str().unwrap())];
    let outcome = towline_kubespray::import(Options { sources, name: "case".parse().ok(), ..Options::default() });
    let printed = outcome.as_ref().map_or_else(|error| format!("{error:#}"), |it| format!("{}{}", it.text, it.remarks));
    (outcome.ok(), printed.replace(&format!("{}/", case.display()), ""))
}

#[test]
fn each_case_gives_what_it_expects() {
    for case in all_cases() {
        eprintln!("{}", case.display());
        let expected = expected(&case);
        let (import, printed) = run(&case, &expected["inventory"]);
        if let Some(mentions) = expected["error_mentions"].as_array() {
            assert!(import.is_none(), "{printed}");
            shows(&printed, &mentions.iter().map(|it| it.as_str().unwrap()).collect::<Vec<_>>());
            continue;
        }
        let spec = import.unwrap_or_else(|| panic!("{printed}")).spec;
        let hosts = expected["hosts"].as_object().unwrap();
        assert!(hosts.keys().map(|it| &**it).eq(spec.nodes.keys().map(|it| &**it)), "{printed}");
        for (name, node) in &spec.nodes {
            let host = &hosts[&**name];
            let groups: Vec<_> = BUILT_IN.into_iter().filter(|it| node.is_in(it)).collect();
            assert_eq!(json!(groups), host["groups"], "{name}");
            let address = host["address"].as_str().unwrap_or_default();
            assert_eq!(node.address, address.parse::<Ipv4Addr>().ok(), "{name}");
            // A spec cannot hold a DNS name as an address, so that is in a comment.
            shows(&printed, &[address]);
        }
        let settings = json!({
            "kubernetes_version": spec.kubernetes.version,
            "pod_subnet": spec.network.pod_subnet,
            "service_subnet": spec.network.service_subnet,
            "dns_domain": spec.network.dns_domain,
            "network_plugin": spec.network.plugin,
        });
        let mut wanted = json!({
            "kubernetes_version": null,
            "pod_subnet": "10.233.64.0/18",
            "service_subnet": "10.233.0.0/18",
            "dns_domain": "cluster.local",
            "network_plugin": "calico",
        });
        wanted.as_object_mut().unwrap().extend(expected["settings"].as_object().unwrap().clone());
        assert_eq!(settings, wanted);
        if let Ok(whole) = fs::read_to_string(case.join("expected.txt")) {
            assert!(printed == whole, "expected.txt differs from:\n{printed}");
        }
        assert!(!printed.to_lowercase().contains("hunter2"), "a secret shows in:\n{printed}");
    }
}

fn copy(from: &Path, to: &Path, variant: Variant) {
    if from.is_file() {
        return put(to, variant(&fs::read_to_string(from).unwrap()));
    }
    fs::read_dir(from)
        .unwrap()
        .map(|it| it.unwrap().file_name())
        .for_each(|it| copy(&from.join(&it), &to.join(&it), variant));
}

#[test]
fn line_ends_a_byte_order_mark_and_stray_blanks_change_nothing() {
    for case in all_cases() {
        let inventory = &expected(&case)["inventory"];
        let (_, clean) = run(&case, inventory);
        for (name, variant) in VARIANTS {
            let root = TempDir::new().unwrap();
            copy(&case, root.path(), variant);
            let (_, printed) = run(root.path(), inventory);
            assert!(printed == clean, "{} with {name} gives:\n{printed}", case.display());
        }
    }
}

/// Between them, the project's own cases take every branch of the translation that asks for a variable.
#[test]
fn the_manual_lists_exactly_the_variables_that_are_read() {
    let manual = include_str!("../../../../docs/from-kubespray.md");
    let section = manual.split("\n## ").find(|it| it.starts_with("Translated variables")).unwrap();
    let cells = section.lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
    let listed: BTreeSet<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let imports = own_cases().into_iter().filter_map(|case| run(&case, &expected(&case)["inventory"]).0);
    let read: BTreeSet<_> = imports.flat_map(|it| it.consulted).collect();
    let (unlisted, unread): (Vec<_>, Vec<_>) = (read.difference(&listed).collect(), listed.difference(&read).collect());
    assert!(unlisted.is_empty() && unread.is_empty(), "not in the manual: {unlisted:?}\nnever read: {unread:?}");
}
