//! Steps as they are stored, and the questions that both sides ask of one.

use prost::Message;

use crate::{Artifact, Credential, Digest, Resource, SecretRef, Step, Unit, file, resource::Kind};

/// A step with the bytes that its digest names. Protobuf has no canonical encoding, so the bytes are kept.
#[derive(Debug, Clone)]
pub struct SealedStep {
    digest: Digest,
    bytes: Vec<u8>,
    step: Step,
}

impl SealedStep {
    pub fn seal(step: Step) -> Self {
        let bytes = step.encode_to_vec();
        Self { digest: Digest::of(&bytes), bytes, step }
    }

    pub fn open(bytes: Vec<u8>) -> Result<Self, prost::DecodeError> {
        Ok(Self { digest: Digest::of(&bytes), step: Step::decode(&*bytes)?, bytes })
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// False if decoding dropped a field, as prost does silently with whatever a newer release added.
    pub fn is_understood(&self) -> bool {
        self.step.encoded_len() == self.bytes.len()
    }
}

impl std::ops::Deref for SealedStep {
    type Target = Step;

    fn deref(&self) -> &Step {
        &self.step
    }
}

impl Step {
    pub fn kinds(&self) -> impl DoubleEndedIterator<Item = &Kind> {
        self.resources.iter().filter_map(|resource| resource.kind.as_ref())
    }

    pub fn unit(&self) -> Option<&Unit> {
        self.kinds().find_map(|kind| if let Kind::Unit(unit) = kind { Some(unit) } else { None })
    }

    pub fn is_stopped(&self) -> bool {
        self.kinds().any(|kind| matches!(kind, Kind::StoppedUnit(_)))
    }

    /// Set in a step that only watches what another installer put there.
    pub fn original(&self) -> Option<&crate::Original> {
        self.kinds().find_map(|kind| if let Kind::Original(original) = kind { Some(original) } else { None })
    }

    pub fn artifacts(&self) -> impl Iterator<Item = &Artifact> {
        self.kinds().filter_map(|kind| if let Kind::Artifact(artifact) = kind { Some(artifact) } else { None })
    }

    pub fn files(&self) -> impl Iterator<Item = &crate::File> {
        self.kinds().filter_map(|kind| if let Kind::File(file) = kind { Some(file) } else { None })
    }

    pub fn images(&self) -> impl Iterator<Item = &crate::Image> {
        self.kinds().flat_map(|kind| if let Kind::Images(it) = kind { &it.images[..] } else { &[] })
    }

    /// The SHA-256 of everything that the step downloads. A node may ask for these and no others, and caches keep them.
    pub fn blobs(&self) -> impl Iterator<Item = &str> {
        let files = self.files().filter_map(|file| match &file.source {
            Some(file::Source::Download(download)) => Some(&*download.sha256),
            _ => None,
        });
        let images = self.images().flat_map(|image| &image.blobs).map(String::as_str);
        self.artifacts().map(|artifact| &*artifact.sha256).chain(files).chain(images)
    }

    pub fn credentials(&self) -> impl Iterator<Item = &Credential> {
        self.kinds().filter_map(|kind| if let Kind::Credential(credential) = kind { Some(credential) } else { None })
    }

    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        self.kinds().filter_map(|kind| match kind {
            Kind::File(crate::File { source: Some(file::Source::Secret(secret)), .. }) => Some(secret),
            _ => None,
        })
    }
}

/// Paths inside the directory.
impl crate::DataDirectory {
    pub const GENERATION: &str = "towline-generation";
    /// Holds the next two, for as long as a restore takes.
    pub const SCRATCH: &str = "towline-restore";
    pub const SNAPSHOT: &str = "towline-restore/snapshot.db";
    pub const RESTORED: &str = "towline-restore/data";
}

impl From<Kind> for Resource {
    fn from(kind: Kind) -> Self {
        Self { live: false, kind: Some(kind) }
    }
}

impl Kind {
    /// The capabilities of an agent built from this release.
    pub const ON_NODES: [&str; 24] = [
        "traces",
        "original",
        "displacement",
        "task",
        "leave",
        "agent",
        "firewall",
        "artifact",
        "images",
        "file",
        "directory",
        "symlink",
        "credential",
        "unit",
        "package",
        "module",
        "sysctl",
        "address",
        "overlay",
        "routes",
        "forwarding",
        "ruleset",
        "remnants",
        "data directory",
    ];

    /// The kind's name, and what tells this resource from others of the kind, across versions of a step.
    pub fn identity(&self) -> (&'static str, &str) {
        match self {
            Self::Artifact(it) => ("artifact", &it.directory),
            Self::Images(it) => ("images", &it.socket),
            Self::File(it) => ("file", &it.path),
            Self::Directory(it) => ("directory", &it.path),
            Self::Symlink(it) => ("symlink", &it.path),
            Self::Credential(it) => ("credential", &it.certificate_path),
            Self::Unit(it) => ("unit", &it.name),
            Self::StoppedUnit(it) => ("unit", &it.name),
            Self::Agent(it) => ("agent", &it.path),
            Self::Original(it) => ("original", &it.unit),
            Self::Displacement(it) => ("displacement", &it.title),
            Self::Firewall(_) => ("firewall", "firewalld"),
            Self::Package(it) => ("package", &it.apt),
            Self::Module(it) => ("module", &it.name),
            Self::Sysctl(it) => ("sysctl", &it.key),
            Self::Address(it) => ("address", &it.address),
            Self::Overlay(it) => ("overlay", &it.link),
            Self::Routes(_) => ("routes", "to pods"),
            Self::Ipv6Forwarding(_) => ("forwarding", "of IPv6"),
            Self::Ruleset(it) => ("ruleset", &it.table),
            Self::Traces(it) => ("traces", &it.name),
            Self::Remnants(it) => ("remnants", &it.name),
            Self::DataDirectory(it) => ("data directory", &it.path),
            Self::Object(it) => ("object", &it.json),
            Self::NodeRecord(it) => ("node", &it.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_with_a_field_from_a_newer_release_is_not_understood() {
        let known = SealedStep::seal(Step { name: "etcd".into(), ..Step::default() });
        assert!(known.is_understood());
        // Field 2, a resource, holding only the unknown field 99.
        let newer = [known.bytes(), &[0x12, 3, 0x9a, 0x06, 0]].concat();
        assert!(!SealedStep::open(newer).unwrap().is_understood());
    }
}
