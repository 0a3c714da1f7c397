//! Whole inventories, from files to a spec.
#![cfg(test)]

mod cases;
mod forms;
mod refusals;
mod templates;

use std::{fs, path::Path};

use serde_json::Value;
use tempfile::TempDir;
use towline_kubespray::{Import, Options};
use towline_plan::spec::write;

/// The smallest cluster. More lines go to the section of `w1`.
const HOSTS: &str = "[kube_control_plane]\ncp1\n[etcd]\ncp1\n[kube_node]\nw1\n";

fn put(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// The first file is the inventory, or else the directory that it is in.
fn import_with(files: &[(&str, &str)], change: impl FnOnce(&mut Options)) -> Result<Import, String> {
    let root = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| put(&root.path().join(name), text));
    let source = root.path().join(files[0].0.split('/').next().unwrap());
    let mut options = Options { sources: vec![source], name: "test".parse().ok(), ..Options::default() };
    change(&mut options);
    let shorten = |text: &str| text.replace(&format!("{}/", root.path().display()), "");
    let mut import = towline_kubespray::import(options).map_err(|error| shorten(&format!("{error:#}")))?;
    import.remarks.notes.iter_mut().for_each(|note| *note = shorten(note));
    import.remarks.untranslated.iter_mut().for_each(|it| it.file = shorten(&it.file));
    Ok(import)
}

fn import(files: &[(&str, &str)]) -> Result<Import, String> {
    import_with(files, |_| ())
}

fn with_variables(yaml: &str) -> Result<Import, String> {
    import(&[("hosts.ini", HOSTS), ("group_vars/all.yml", yaml)])
}

/// The value at a JSON pointer into the spec.
fn at(import: &Import, pointer: &str) -> Value {
    write::short(&import.spec).pointer(pointer).cloned().unwrap_or_default()
}

#[track_caller]
fn shows(text: impl ToString, expected: &[&str]) {
    let text = text.to_string();
    expected.iter().for_each(|it| assert!(text.contains(it), "{it:?} is missing from:\n{text}"));
}

#[track_caller]
fn refused(outcome: Result<Import, String>, reasons: &[&str]) {
    match outcome {
        Ok(import) => panic!("this should have been refused with {reasons:?}:\n{}{}", import.text, import.remarks),
        Err(error) => shows(error, reasons),
    }
}
