//! Which files make an inventory, and in what order. Nothing is run, and nothing is decrypted.

use std::{
    collections::{HashMap, HashSet},
    path::{self, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use towline_plan::spec::{
    CONTROL_PLANE, ETCD, WORKER,
    yaml::{Data, Yaml},
};

use super::{DERIVED, Definition, GroupId, Inventory, Place, files::Files, ini, yaml};

/// In a directory, Kubespray's ansible.cfg or Ansible itself passes over these.
const IGNORED_NAMES: [&str; 5] = ["group_vars", "host_vars", "vars_plugins", "artifacts", "credentials"];
const IGNORED_ENDINGS: [&str; 12] =
    ["orig", "bak", "retry", "pyc", "pyo", "creds", "gpg", "swp", "rpm", "md", "txt", "rst"];
/// In order of preference.
const YAML_ENDINGS: [&str; 4] = ["", "yml", "yaml", "json"];
const EXPORT: &str =
    "save its hosts with `ansible-inventory -i INVENTORY --list --yaml --export`, and import that file";

#[derive(Default)]
struct Reader {
    inventory: Inventory,
    files: Files,
    values: usize,
}

pub fn read(sources: &[PathBuf], extra_vars: &[String]) -> Result<Inventory> {
    let (mut reader, mut directories) = (Reader::default(), Vec::new());
    reader.inventory.group("all")?;
    for source in sources {
        let directory = if source.is_dir() { source.clone() } else { source.with_file_name("") };
        if source.is_dir() { reader.directory(source) } else { reader.source(source) }?;
        directories.retain(|it| *it != directory);
        directories.push(directory);
    }
    reader.stand_in()?;
    reader.inventory.settle()?;
    for directory in &directories {
        reader.variables(&directory.join("group_vars"), true)?;
        reader.variables(&directory.join("host_vars"), false)?;
    }
    for (text, line) in extra_vars.iter().zip(1..) {
        let definitions = reader.extra(text.trim(), line)?;
        reader.inventory.extra.extend(definitions.into_iter().map(|it| (it.name.clone(), it)));
    }
    let first = directories.first().context("name an inventory")?.join(".");
    reader.inventory.directory = first.canonicalize().or_else(|_| path::absolute(first))?;
    Ok(reader.inventory)
}

fn ending(path: &Path) -> &str {
    path.extension().map_or("", |it| it.to_str().unwrap_or("?"))
}

fn is_encrypted(text: &str) -> bool {
    text.starts_with("$ANSIBLE_VAULT;")
}

impl Reader {
    fn pass_over(&mut self, path: &Path, reason: &str) {
        self.inventory.notes.push(format!("{} is not read: {reason}", path.display()));
    }

    /// Kubespray's sample has groups and settings, but no hosts yet. A spec needs one.
    fn stand_in(&mut self) -> Result<()> {
        let inventory = &mut self.inventory;
        if inventory.hosts.is_empty() && inventory.notes.is_empty() && inventory.group_id(CONTROL_PLANE).is_some() {
            for group in [ETCD, CONTROL_PLANE, WORKER] {
                let group = inventory.group(group)?;
                inventory.add_hosts(group, "example", &Place { file: "".into(), line: 0 }, &[])?;
            }
            inventory
                .notes
                .push("the inventory has no hosts, so the spec has the one node `example`; replace it".into());
        }
        Ok(())
    }

    fn yaml(&mut self, file: Arc<str>) -> yaml::Reader<'_> {
        yaml::Reader { inventory: &mut self.inventory, file, values: &mut self.values }
    }

    fn source(&mut self, path: &Path) -> Result<()> {
        let (text, file) = (self.files.text(path)?, Arc::<str>::from(path.to_string_lossy()));
        ensure!(!text.starts_with("#!"), "{file} is a program, which Towline does not run; {EXPORT}");
        ensure!(!is_encrypted(&text), "{file} is encrypted; import a copy from `ansible-vault view`");
        let is_named_yaml = YAML_ENDINGS[1..].contains(&ending(path));
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';']));
        let first = lines.next().unwrap_or_default();
        // Ansible tries YAML and then INI. The first line tells them apart, and so the error is of the right one.
        let is_yaml = first.starts_with(['{', '%', '"'])
            || first.starts_with("---")
            || first.split_whitespace().take(2).any(|word| word.ends_with(':') && !word.contains(['=', '#']));
        if !is_yaml && (!is_named_yaml || text.lines().any(|line| line.starts_with('['))) {
            return ini::read(&mut self.inventory, &file, &text);
        }
        let Some(document) = yaml::load(&file, &text)? else { return Ok(()) };
        if let Data::Map(entries) = &document.data {
            let has = |key| entries.iter().any(|it| &*it.key == key);
            ensure!(!has("plugin"), "{file} configures an inventory plugin, which Towline does not run; {EXPORT}");
            ensure!(!has("_meta"), "{file} is an inventory script's output; {EXPORT}");
            ensure!(!has("apiVersion"), "{file} holds a Kubernetes object, and no inventory");
        }
        self.yaml(file).groups(&document).map(drop)
    }

    fn directory(&mut self, directory: &Path) -> Result<()> {
        let mut paths = Vec::new();
        let is_ignored =
            |path: &Path| IGNORED_NAMES.iter().any(|it| path.ends_with(it)) || IGNORED_ENDINGS.contains(&ending(path));
        self.walk(directory, 0, &|path| !is_ignored(path), &mut paths)?;
        let (inis, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(|it| ["ini", "cfg"].contains(&ending(it)));
        let before = self.inventory.hosts.len();
        others.iter().try_for_each(|path| self.one_of_many(path))?;
        // Kubespray's ansible.cfg passes over INI files in a directory, but with no others they must be what is meant.
        if self.inventory.hosts.len() == before {
            return inis.iter().try_for_each(|path| self.one_of_many(path));
        }
        inis.iter()
            .for_each(|path| self.pass_over(path, "as in Kubespray, a directory's other files are; name it to use it"));
        Ok(())
    }

    /// Ansible passes over what it cannot read. That is safe only for a file that says nothing of the cluster.
    fn one_of_many(&mut self, path: &Path) -> Result<()> {
        let Err(error) = self.source(path) else { return Ok(()) };
        let text = self.files.text(path).unwrap_or_default();
        let mut groups = DERIVED.iter().flat_map(|(name, sources)| sources.iter().chain([name]));
        if groups.any(|group| text.contains(group)) || format!("{error:#}").contains("limit") {
            return Err(error);
        }
        self.pass_over(path, &format!("{error:#}"));
        Ok(())
    }

    fn walk(
        &mut self,
        path: &Path,
        depth: usize,
        wanted: &dyn Fn(&Path) -> bool,
        found: &mut Vec<PathBuf>,
    ) -> Result<()> {
        if !path.is_dir() {
            found.push(path.into());
            return Ok(());
        }
        let entries = self.files.list(path, depth)?;
        entries.iter().filter(|(_, it)| wanted(it)).try_for_each(|(_, it)| self.walk(it, depth + 1, wanted, found))
    }

    /// For each group or host, the first of NAME, NAME.yml, NAME.yaml and NAME.json. It may be a directory.
    fn variables(&mut self, directory: &Path, of_groups: bool) -> Result<()> {
        if !directory.is_dir() {
            return Ok(());
        }
        let entries = self.files.list(directory, 0)?;
        let paths: HashMap<_, _> = entries.iter().map(|(name, path)| (name.as_str(), path)).collect();
        let owners: Vec<_> = match of_groups {
            true => self.inventory.groups.iter().map(|it| it.name.clone()).collect(),
            false => self.inventory.hosts.iter().map(|it| it.name.clone()).collect(),
        };
        let mut taken = HashSet::new();
        for (id, owner) in owners.iter().enumerate() {
            let mut names =
                YAML_ENDINGS.iter().map(|it| if it.is_empty() { owner.to_string() } else { format!("{owner}.{it}") });
            let Some((&name, path)) = names.find_map(|name| paths.get_key_value(&*name)) else { continue };
            taken.insert(name);
            let mut files = Vec::new();
            let is_wanted = |it: &Path| ending(it).is_empty() || YAML_ENDINGS.contains(&ending(it)) && it.is_file();
            self.walk(path, 0, &is_wanted, &mut files)?;
            for file in files {
                let definitions = self.file_of_variables(&file, of_groups.then_some(id))?;
                let Inventory { groups, hosts, .. } = &mut self.inventory;
                let layers = if of_groups { &mut groups[id].variables } else { &mut hosts[id].variables };
                layers.filed.extend(definitions.into_iter().map(|it| (it.name.clone(), it)));
            }
        }
        for (_, path) in entries.iter().filter(|(name, _)| !taken.contains(name.as_str())) {
            let owner = if of_groups { "group" } else { "host" };
            self.pass_over(
                path,
                &format!("as in Ansible, no {owner} has that name, or another file of its name comes first"),
            );
        }
        Ok(())
    }

    fn file_of_variables(&mut self, path: &Path, group: Option<GroupId>) -> Result<Vec<Arc<Definition>>> {
        let text = self.files.text(path)?;
        if is_encrypted(&text) {
            self.inventory.has_vault = true;
            self.pass_over(path, "it is encrypted. If it holds settings beside secrets, give those with --extra-vars");
            return Ok(Vec::new());
        }
        self.text_of_variables(path.to_string_lossy().into(), &text, group)
    }

    fn text_of_variables(
        &mut self,
        file: Arc<str>,
        text: &str,
        group: Option<GroupId>,
    ) -> Result<Vec<Arc<Definition>>> {
        let variables = |document: Yaml| self.yaml(file.clone()).variables(&document, group);
        yaml::load(&file, text)?.map_or(Ok(Vec::new()), variables)
    }

    fn extra(&mut self, text: &str, line: usize) -> Result<Vec<Arc<Definition>>> {
        let place = Place { file: "--extra-vars".into(), line };
        if let Some(path) = text.strip_prefix('@') {
            return self.file_of_variables(Path::new(path), None);
        } else if text.starts_with('{') {
            return self.text_of_variables(place.file, text, None);
        }
        let define = |word: &String| match word.split_once('=') {
            Some((name, value)) => Ok(self.inventory.define(name, value.into(), place.clone(), None)),
            None => bail!("{place}: write key=value, JSON or @FILE"),
        };
        ini::words(text).with_context(|| place.clone())?.iter().map(define).collect()
    }
}
