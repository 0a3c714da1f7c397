//! From a host's variables to the spec's keys. What a cluster has only one of is read for its first control-plane host.

mod api;
mod apiserver;
mod components;
mod downloads;
mod draft;
mod network;
mod nodes;
mod openstack;
mod plugin;
mod registries;
mod share;
mod table;
mod variables;

use std::{cell::RefCell, sync::Arc};

use anyhow::Result;
use draft::Draft;
use towline_plan::spec::{CONTROL_PLANE, KeyPath};
use towline_proto::ClusterName;
use variables::{Log, Variables};

use crate::{Import, Remarks, jinja::Engine, remarks};

pub fn run(engine: &Arc<Engine>, name: Option<ClusterName>) -> Result<Import> {
    let (inventory, log) = (&engine.inventory, RefCell::new(Log::default()));
    let first = &Variables::new(engine, nodes::first_of_control_plane(inventory)?, &log);
    let mut draft = Draft::new(name.map_or_else(|| cluster_name(first), |it| it.to_string()));

    let nodes = nodes::translate(first, &mut draft)?;
    network::translate(first, &mut draft);
    plugin::translate(first, &mut draft);
    api::translate(first, inventory.members(CONTROL_PLANE), &mut draft);
    downloads::translate(first, &mut draft);
    registries::translate(first, &mut draft);
    openstack::translate(first, &mut draft);
    let settings = components::translate(first, &nodes);
    network::fit_calico(first, &nodes, &settings, &mut draft);
    share::place(inventory, &nodes, settings, &mut draft);

    let about = "Where Kubespray's default differs from Towline's, it is written out here too.";
    draft.comment(KeyPath::new(["components"]), about);
    let (text, spec) = draft.finish(first)?;
    let Log { notes, consulted, .. } = log.take();
    let notes = inventory.notes.iter().cloned().chain(notes).collect();
    let remarks = Remarks { notes, untranslated: remarks::untranslated(inventory, &consulted) };
    Ok(Import { text, spec, remarks, consulted })
}

/// Most inventories leave `cluster_name` alone, and are told apart by their directory.
fn cluster_name(variables: &Variables) -> String {
    let given = variables.text("cluster_name").filter(|it| it != "cluster.local");
    let directory = variables.inventory().directory.file_name().map(|it| it.to_string_lossy().into_owned());
    let label = |text: String| {
        let text = text.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        text.trim_end_matches("-local").trim_matches('-').to_owned()
    };
    given.into_iter().chain(directory).map(label).find(|it| it.parse::<ClusterName>().is_ok()).unwrap_or("prod".into())
}
