//! What the operator should read beside the spec. None of it holds a variable's value that could be a secret.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
};

use crate::inventory::{Definition, Inventory};

#[derive(Debug, Default)]
pub struct Remarks {
    /// What Towline does differently, and what is left for the operator to do.
    pub notes: Vec<String>,
    /// By file, and then by line.
    pub untranslated: Vec<Untranslated>,
}

#[derive(Debug)]
pub struct Untranslated {
    pub variable: String,
    pub file: String,
    pub lines: Vec<usize>,
    pub reason: Option<String>,
}

/// By the start of a variable's name.
const REASONS: [(&[&str], &str); 3] = [
    (&["cinder_blockstorage_version"], "Cinder's driver has only v3"),
    (
        &["external_openstack_cloud_controller_", "cinder_csi_", "cinder_liveness_", "cinder_to"],
        "set it in cloud.openstack.manifests",
    ),
    (&["cilium_", "kube_ovn_", "kube_router_", "macvlan_"], "a plugin's manifest has its settings"),
];

/// Every definition that no value in the spec rests on.
pub fn untranslated(inventory: &Inventory, consulted: &BTreeSet<&str>) -> Vec<Untranslated> {
    let (used, unused): (Vec<_>, Vec<_>) = inventory.definitions.iter().partition(|it| it.is_used());
    // With its place, where only one definition of the name is used.
    let mut holding = HashMap::new();
    for definition in used {
        holding.entry(&*definition.name).and_modify(|it| *it = None).or_insert(Some(&definition.place));
    }
    let mut places: BTreeMap<_, (&Definition, Vec<_>)> = BTreeMap::new();
    for definition in unused {
        let key = (&*definition.place.file, &*definition.name);
        places.entry(key).or_insert((definition, Vec::new())).1.push(definition.place.line);
    }
    let entry = |(definition, mut lines): (&Definition, Vec<usize>)| {
        let name = &*definition.name;
        let reason = match holding.get(name) {
            _ if name.starts_with("ansible_") => Some("Towline needs no SSH".into()),
            Some(Some(place)) => Some(format!("the value at {place} holds")),
            _ if consulted.contains(name) || holding.contains_key(name) => {
                Some("outranked, or not read for these hosts".into())
            }
            _ => REASONS.iter().find(|(starts, _)| starts.iter().any(|it| name.starts_with(it))).map(|it| it.1.into()),
        };
        lines.sort_unstable();
        lines.dedup();
        Untranslated { variable: name.into(), file: definition.place.file.to_string(), lines, reason }
    };
    let mut entries: Vec<_> = places.into_values().map(entry).collect();
    entries.sort_by(|a, b| (&a.file, &a.lines).cmp(&(&b.file, &b.lines)));
    entries
}

impl fmt::Display for Remarks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.untranslated.is_empty() {
            writeln!(f, "Not translated:")?;
        }
        for Untranslated { variable, file, lines, reason } in &self.untranslated {
            let span = |run: &[usize]| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run.iter().map(usize::to_string).collect(),
            };
            let lines: Vec<_> = lines.chunk_by(|a, b| a + 1 == *b).map(span).collect();
            let reason = reason.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
            writeln!(f, "  {file}:{}: {}{reason}", lines.join(","), variable.escape_debug())?;
        }
        // These matter more, so they go where a terminal leaves them in sight.
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))
    }
}
