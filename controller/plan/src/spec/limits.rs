//! The most that a spec may hold. Below these, reading takes time in proportion to size.

/// Of the file, and of its text once aliases are expanded.
pub const MAX_BYTES: usize = 8 << 20;
/// Keys and values, once aliases are expanded.
pub const MAX_VALUES: usize = 1_000_000;
/// Maps and lists inside each other.
pub const MAX_DEPTH: usize = 32;
pub const MAX_KEY_BYTES: usize = 1024;
pub const MAX_NODES: usize = 10_000;
