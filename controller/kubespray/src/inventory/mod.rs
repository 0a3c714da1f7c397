//! Hosts, groups and variables as Ansible holds them once Kubespray has made its own groups.

mod files;
mod ini;
mod literal;
mod pattern;
mod relaxed;
mod sources;
mod yaml;

use std::{
    collections::{HashMap, HashSet},
    fmt,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result, ensure};
pub use files::text_of;
pub use ini::words;
pub use literal::literal;
use minijinja::Value;
pub use sources::read;
use towline_plan::spec::{CALICO_RR, CONTROL_PLANE, NETWORK_STORAGE, NO_FLOATING, WORKER};
pub use yaml::value_of;

use crate::limits::{MAX_DEPTH, MAX_ENTRIES, MAX_GROUPS, MAX_HOSTS};

pub type HostId = usize;
pub type GroupId = usize;
pub type Variables = HashMap<Arc<str>, Arc<Definition>>;

const ALL: GroupId = 0;
pub const CLUSTER: &str = "k8s_cluster";
/// The groups that Kubespray fills as it runs, each with those whose hosts it takes.
pub const DERIVED: [(&str, &[&str]); 6] = [
    (CONTROL_PLANE, &["kube-master"]),
    (WORKER, &["kube-node"]),
    (CALICO_RR, &["calico-rr"]),
    (NO_FLOATING, &["no-floating"]),
    (NETWORK_STORAGE, &["network-storage"]),
    (CLUSTER, &["k8s-cluster", CONTROL_PLANE, WORKER, CALICO_RR]),
];

#[derive(Debug, Clone)]
pub struct Place {
    pub file: Arc<str>,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// One place that sets a variable. Its templates are not yet evaluated, and `!unsafe` text is a safe string.
pub struct Definition {
    pub name: Arc<str>,
    pub value: Value,
    pub place: Place,
    pub group: Option<GroupId>,
    used: AtomicBool,
}

impl Definition {
    pub fn mark_used(&self) {
        self.used.store(true, Ordering::Relaxed);
    }

    pub fn is_used(&self) -> bool {
        self.used.load(Ordering::Relaxed)
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.name)
    }
}

/// Variables in the inventory itself, and the stronger ones in group_vars or host_vars.
#[derive(Default)]
pub struct Layers {
    inline: Variables,
    filed: Variables,
}

pub struct Host {
    pub name: Arc<str>,
    pub place: Place,
    /// With their ancestors, weakest first.
    pub groups: Vec<GroupId>,
    variables: Layers,
}

impl Host {
    pub fn own_variables(&self) -> impl Iterator<Item = &str> {
        self.variables.inline.keys().chain(self.variables.filed.keys()).map(|name| &**name)
    }
}

#[derive(Default)]
pub struct Group {
    pub name: Arc<str>,
    /// Its own hosts, and in the end its descendants' too.
    pub hosts: Vec<HostId>,
    children: Vec<GroupId>,
    depth: usize,
    priority: i64,
    variables: Layers,
}

#[derive(Default)]
pub struct Inventory {
    /// Some file of variables is encrypted whole, so not even its names are known.
    pub has_vault: bool,
    pub hosts: Vec<Host>,
    pub groups: Vec<Group>,
    /// All of them, the outranked included.
    pub definitions: Vec<Arc<Definition>>,
    /// `inventory_dir`.
    pub directory: PathBuf,
    /// What was passed over, and why.
    pub notes: Vec<String>,
    extra: Variables,
    names: HashSet<Arc<str>>,
    host_ids: HashMap<Arc<str>, HostId>,
    group_ids: HashMap<Arc<str>, GroupId>,
    entries: usize,
}

impl Inventory {
    pub fn host_id(&self, name: &str) -> Option<HostId> {
        self.host_ids.get(name).copied()
    }

    pub fn group_id(&self, name: &str) -> Option<GroupId> {
        self.group_ids.get(name).copied()
    }

    pub fn members(&self, group: &str) -> &[HostId] {
        self.group_id(group).map_or(&[], |id| &self.groups[id].hosts)
    }

    pub fn is_in(&self, host: HostId, group: &str) -> bool {
        self.hosts[host].groups.iter().any(|&id| &*self.groups[id].name == group)
    }

    pub fn sets(&self, variable: &str) -> bool {
        self.names.contains(variable)
    }

    /// By Ansible's precedence, in which any file of group_vars outranks every group's section of the inventory.
    pub fn definition(&self, host: HostId, name: &str) -> Option<&Arc<Definition>> {
        let Host { groups, variables: own, .. } = self.hosts.get(host).filter(|_| self.sets(name))?;
        let of_groups = groups.iter().rev().map(|&id| &self.groups[id].variables);
        let of_groups = of_groups.clone().map(|it| &it.filed).chain(of_groups.map(|it| &it.inline));
        [&self.extra, &own.filed, &own.inline].into_iter().chain(of_groups).find_map(|layer| layer.get(name))
    }

    fn count(&mut self, entries: usize) -> Result<()> {
        self.entries += entries;
        ensure!(self.entries <= MAX_ENTRIES, "this passes the limit of {MAX_ENTRIES} memberships and variables");
        Ok(())
    }

    fn define(&mut self, name: &str, value: Value, place: Place, group: Option<GroupId>) -> Arc<Definition> {
        let name = self.names.get(name).cloned().unwrap_or_else(|| name.into());
        self.names.insert(name.clone());
        let definition = Arc::new(Definition { name, value, place, group, used: false.into() });
        self.definitions.push(definition.clone());
        definition
    }

    fn group(&mut self, name: &str) -> Result<GroupId> {
        if let Some(id) = self.group_id(name) {
            return Ok(id);
        }
        ensure!(self.groups.len() < MAX_GROUPS, "this passes the limit of {MAX_GROUPS} groups");
        let (name, id) = (Arc::<str>::from(name), self.groups.len());
        self.groups.push(Group { name: name.clone(), depth: usize::from(id != ALL), priority: 1, ..Group::default() });
        self.group_ids.insert(name, id);
        Ok(id)
    }

    fn set_on_group(&mut self, group: GroupId, name: &str, value: Value, place: Place) -> Result<()> {
        let definition = self.define(name, value, place, Some(group));
        if name == "ansible_group_priority" {
            definition.mark_used();
            let priority = definition.value.to_string().parse().ok();
            self.groups[group].priority = priority.context("ansible_group_priority must be a whole number")?;
        }
        self.groups[group].variables.inline.insert(definition.name.clone(), definition);
        Ok(())
    }

    fn add_hosts(&mut self, group: GroupId, pattern: &str, place: &Place, variables: &[Arc<Definition>]) -> Result<()> {
        let names = pattern::expand(pattern)?;
        self.count(names.len() * (1 + variables.len()))?;
        for name in names {
            let id = *self.host_ids.entry(name.clone()).or_insert(self.hosts.len());
            if id == self.hosts.len() {
                ensure!(id < MAX_HOSTS, "this passes the limit of {MAX_HOSTS} hosts");
                self.hosts.push(Host { name, place: place.clone(), groups: Vec::new(), variables: Layers::default() });
            }
            self.groups[group].hosts.push(id);
            self.hosts[id].variables.inline.extend(variables.iter().map(|it| (it.name.clone(), it.clone())));
        }
        Ok(())
    }

    /// Once every source is read: ranks the groups, adds Kubespray's own, and gives each its descendants' hosts.
    fn settle(&mut self) -> Result<()> {
        self.deepen()?;
        let mut members = Vec::new();
        for group in 0..self.groups.len() {
            members.push(if group == ALL { (0..self.hosts.len()).collect() } else { self.descend(group)? });
        }
        for (name, sources) in DERIVED {
            let sources = sources.iter().filter_map(|it| self.group_id(it));
            let joining: Vec<_> = sources.flat_map(|id| members[id].clone()).collect();
            let group = self.group(name)?;
            members.resize(self.groups.len(), Vec::new());
            // Its ancestors gain them too.
            let (mut pending, mut seen) = (vec![group], HashSet::new());
            while let Some(id) = pending.pop() {
                if seen.insert(id) {
                    self.count(joining.len() + self.groups.len())?;
                    members[id].extend(&joining);
                    pending.extend((0..self.groups.len()).filter(|&it| self.groups[it].children.contains(&id)));
                }
            }
        }
        let mut ranked: Vec<_> = members.into_iter().enumerate().collect();
        ranked.sort_by_key(|&(id, _)| (self.groups[id].depth, self.groups[id].priority, self.groups[id].name.clone()));
        let ungrouped = self.group_id("ungrouped");
        for (id, mut hosts) in ranked {
            // A host of the cluster is in some group, so it is never `ungrouped`.
            hosts.retain(|&host| {
                let groups = &mut self.hosts[host].groups;
                let is_new = groups.last() != Some(&id) && Some(id) != ungrouped;
                groups.extend(is_new.then_some(id));
                is_new
            });
            self.groups[id].hosts = hosts;
        }
        Ok(())
    }

    /// A group's depth is its longest way down from `all`.
    fn deepen(&mut self) -> Result<()> {
        let mut level: Vec<_> = (1..self.groups.len()).collect();
        for depth in 2..=MAX_DEPTH + 1 {
            level = level.iter().flat_map(|&id| self.groups[id].children.iter().copied()).collect();
            level.sort_unstable();
            level.dedup();
            ensure!(!level.contains(&ALL), "the group `all` cannot be a child of another");
            level.iter().for_each(|&id| self.groups[id].depth = depth);
        }
        let name = level.first().map(|&id| &self.groups[id].name);
        let problem =
            |name| format!("the group {name:?} is inside itself, or inside more than {MAX_DEPTH} levels of groups");
        name.map_or(Ok(()), |name| Err(anyhow::Error::msg(problem(name))))
    }

    /// A group's own hosts, then its children's, and so on.
    fn descend(&mut self, group: GroupId) -> Result<Vec<HostId>> {
        let (mut order, mut seen, mut hosts) = (vec![group], HashSet::from([group]), Vec::new());
        let mut next = 0;
        while let Some(&id) = order.get(next) {
            self.count(self.groups[id].hosts.len() + self.groups[id].children.len())?;
            hosts.extend(&self.groups[id].hosts);
            order.extend(self.groups[id].children.iter().filter(|&&child| seen.insert(child)));
            next += 1;
        }
        Ok(hosts)
    }
}
