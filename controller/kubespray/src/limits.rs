//! The most that an inventory may ask for. Each file is also held to the limits of a spec.

pub use towline_plan::spec::{MAX_BYTES as MAX_FILE_BYTES, MAX_DEPTH};

pub const MAX_FILES: usize = 50_000;
/// Of all files together.
pub const MAX_BYTES: usize = 64 << 20;
/// In all YAML files together, with aliases expanded.
pub const MAX_VALUES: usize = 4_000_000;
pub const MAX_HOSTS: usize = 20_000;
pub const MAX_GROUPS: usize = 20_000;
/// Hosts in groups and variables on hosts, with ranges and nested groups written out.
pub const MAX_ENTRIES: usize = 2_000_000;
/// Of a host's name, or of the pattern that it comes from.
pub const MAX_NAME_BYTES: usize = 255;
/// Of one template. A unit of fuel is an instruction, an item or 64 bytes of text.
pub const MAX_FUEL: u64 = 500_000;
/// Of all templates, and of reading their results.
pub const MAX_TOTAL_FUEL: u64 = 20_000_000;
