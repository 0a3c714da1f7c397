//! Generates the types with protox, so that building needs no protoc.

/// Messages that the store or the journal keeps as JSON.
const STORED: &[&str] = &[
    "Task",
    "Leave",
    "Assignment",
    "Order",
    "Slot",
    "Permit",
    "Restore",
    "Trouble",
    "Repair",
    "Traits",
    "Destination",
];

/// Messages that hold a secret. `lib.rs` gives them a `Debug` that shows none.
const SECRET: [&str; 8] =
    ["Inspection", "PathContent", "Process", "JoinRequest", "JoinToken", "NewToken", "SecretValue", "Upstream"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = |name: &str| format!(".towline.v1.{name}");
    let mut builder = tonic_prost_build::configure()
        .build_transport(false)
        // Sorted maps make equal steps encode to equal bytes.
        .btree_map(".")
        .bytes(path("Chunk.data"))
        .bytes(path("PeersChange.table"))
        .skip_debug(SECRET.map(path))
        .type_attribute(
            path("Tier"),
            "#[derive(serde::Serialize, serde::Deserialize)] #[serde(rename_all = \"kebab-case\")]",
        )
        .type_attribute(path("Order"), "#[derive(PartialOrd, Ord)]");
    for name in STORED {
        builder =
            builder.type_attribute(path(name), "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]");
    }
    // It imports all the others.
    let files = protox::compile(["operator.proto"], ["."])?;
    for file in &files.file {
        println!("cargo::rerun-if-changed={}", file.name());
    }
    Ok(builder.compile_fds(files)?)
}
