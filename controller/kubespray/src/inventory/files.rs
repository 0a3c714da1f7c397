//! Reading files and directories, within the limits.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::limits::{MAX_BYTES, MAX_DEPTH, MAX_FILE_BYTES, MAX_FILES};

/// What has been read so far.
#[derive(Default)]
pub struct Files {
    count: usize,
    bytes: usize,
}

impl Files {
    pub fn text(&mut self, path: &Path) -> Result<String> {
        let text = text_of(path)?;
        self.bytes += text.len();
        ensure!(
            self.bytes <= MAX_BYTES,
            "{}: the inventory passes the limit of {} MiB",
            path.display(),
            MAX_BYTES >> 20
        );
        Ok(text)
    }

    /// In order of name, without hidden files and editors' backups.
    pub fn list(&mut self, directory: &Path, depth: usize) -> Result<Vec<(String, PathBuf)>> {
        let mut list = || {
            ensure!(depth <= MAX_DEPTH, "directories are nested more than {MAX_DEPTH} deep");
            let mut entries = Vec::new();
            for entry in fs::read_dir(directory)? {
                self.count += 1;
                ensure!(self.count <= MAX_FILES, "the inventory passes the limit of {MAX_FILES} files");
                let entry = entry?;
                entries.push((entry.file_name().to_string_lossy().into_owned(), entry.path()));
            }
            entries.retain(|(name, _)| !name.starts_with('.') && !name.ends_with('~'));
            entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            Ok(entries)
        };
        list().with_context(|| format!("cannot list {}", directory.display()))
    }
}

/// With no byte-order mark, and with lines that end in LF.
pub fn text_of(path: &Path) -> Result<String> {
    let read = || {
        // Opening a pipe could wait for ever.
        let metadata = fs::metadata(path)?;
        ensure!(metadata.is_file(), "it is not a plain file");
        let mut bytes = Vec::with_capacity(MAX_FILE_BYTES.min(metadata.len() as usize) + 1);
        File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_FILE_BYTES, "it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
        ensure!(!bytes.contains(&0), "it is not UTF-8 text; save it as UTF-8");
        // As Ansible does, put up with another encoding in comments. No name or address could hold what it becomes.
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}');
        Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into() })
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
