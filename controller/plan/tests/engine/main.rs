//! Real specs, rendering and rollouts, in a simulated world that checks the engine's promises after every event.
#![cfg(test)]

mod addons;
mod adoption;
mod agents;
mod checks;
mod downloads;
mod hosts;
mod images;
mod maintenance;
mod manifests;
mod members;
mod network;
mod openstack;
mod plugins;
mod preflight;
mod previews;
mod random;
mod refusals;
mod rendering;
mod renewal;
mod reset;
mod restore;
mod rollouts;
mod rotation;
mod storage;
mod upstream;
mod world;
