//! Deleting and unmounting by pattern. Below a tree's root no link is followed and no mount is entered.
//!
//! Mounts are known from the kernel's list, and not by device, which a bind mount shares with what is around it.

use std::{
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use towline_common::{cache::children, durable};
use towline_proto::Tree;

use crate::command::run;

pub fn matches(pattern: &str, name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start.as_bytes()).is_some_and(|rest| rest.ends_with(end.as_bytes())),
        None => pattern.as_bytes() == name,
    }
}

/// A mount point comes once for each mount on it.
pub fn mounts() -> Result<Vec<PathBuf>> {
    Ok(mount_points(&fs::read("/proc/self/mountinfo").context("cannot list the mounts")?))
}

fn mount_points(table: &[u8]) -> Vec<PathBuf> {
    let point = |line: &[u8]| {
        // Every backslash begins an escape of three octal digits.
        let mut pieces = line.split(|&byte| byte == b' ').nth(4)?.split(|&byte| byte == b'\\');
        let mut path = pieces.next()?.to_vec();
        for piece in pieces {
            let (digits, rest) = piece.split_at_checked(3)?;
            path.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
            path.extend(rest);
        }
        Some(OsString::from_vec(path).into())
    };
    table.split(|&byte| byte == b'\n').filter_map(point).collect()
}

/// The mounts below the root that are not the tree's own, and so stay.
pub fn foreign_mounts(tree: &Tree) -> Result<Vec<PathBuf>> {
    let Ok(root) = fs::canonicalize(&tree.root) else { return Ok(Vec::new()) };
    let (own, others): (Vec<_>, Vec<_>) = mounts()?.into_iter().partition(|point| is_own(tree, &root, point));
    let stays =
        |point: &PathBuf| *point != root && point.starts_with(&root) && !own.iter().any(|it| point.starts_with(it));
    Ok(others.into_iter().filter(stays).collect())
}

fn is_own(tree: &Tree, root: &Path, point: &Path) -> bool {
    let Ok(below) = point.strip_prefix(root) else { return false };
    tree.unmount.iter().map(|pattern| pattern.split('/')).any(|parts| {
        parts.clone().count() == below.iter().count() && parts.zip(below).all(|(part, name)| matches(part, name))
    })
}

pub fn erase(tree: &Tree) -> Result<()> {
    let Some(root) = durable::optional(fs::canonicalize(&tree.root))? else { return Ok(()) };
    let before = mounts()?;
    for point in before.iter().rev().filter(|point| is_own(tree, &root, point)) {
        let path = point.to_str().with_context(|| format!("cannot name the mount at {}", point.display()))?;
        // What is mounted inside may be a copy of the host's own mounts, and unmounting would spread to those.
        if before.iter().any(|inner| inner != point && inner.starts_with(point)) {
            run(&["mount", "--no-canonicalize", "--make-rprivate", "--", path])?;
        }
        // The program that mounted it may be unmounting it too.
        run(&["umount", "--no-canonicalize", "--internal-only", "--lazy", "--", path])
            .map(drop)
            .or_else(|error| if mounts()?.contains(point) { Err(error) } else { Ok(()) })?;
    }
    let patterns: Vec<Vec<&str>> = tree.delete.iter().map(|pattern| pattern.split('/').collect()).collect();
    delete(&root, &Vec::from_iter(patterns.iter().map(Vec::as_slice)), &mounts()?)?;
    let _ = fs::remove_dir(&tree.root);
    Ok(())
}

fn delete(directory: &Path, patterns: &[&[&str]], mounts: &[PathBuf]) -> Result<()> {
    for path in children(directory).with_context(|| format!("cannot list {}", directory.display()))? {
        let name = path.file_name().unwrap_or_default();
        let matching = patterns.iter().filter_map(|parts| parts.split_first()).filter(|(part, _)| matches(part, name));
        let rests: Vec<&[&str]> = matching.map(|(_, rest)| rest).collect();
        if rests.is_empty() || mounts.contains(&path) || name == "lost+found" && mounts.iter().any(|it| it == directory)
        {
            continue;
        }
        let is_directory = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        let is_doomed = rests.iter().any(|rest| rest.is_empty());
        if is_doomed && !mounts.iter().any(|point| point.starts_with(&path)) {
            let deleted = if is_directory { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            durable::optional(deleted).with_context(|| format!("cannot delete {}", path.display()))?;
        } else if is_directory {
            delete(&path, if is_doomed { &[&["*"]] } else { &rests }, mounts)?;
            let _ = fs::remove_dir(&path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_mount_is_entered_no_link_followed_and_nothing_unnamed_deleted() {
        let dir = tempfile::tempdir().unwrap();
        let at = |path: &str| dir.path().join(path);
        let gone = ["root/pods/a/own/key", "root/pods/b/own/deep/key", "root/one_state"];
        let kept = ["root/pods/b/own/deep/mounted/data", "root/pods/b/volume/data", "root/theirs", "outside/own/data"];
        gone.iter().chain(&kept).for_each(|path| durable::write(&at(path), 0o600, &b""[..]).unwrap());
        fs::create_dir_all(at("root/pods/a/empty")).unwrap();
        symlink(at("outside"), at("root/pods/a/own/link")).unwrap();
        symlink(at("outside"), at("root/pods/link")).unwrap();
        let patterns: [&[&str]; 3] = [&["pods", "*", "own"], &["pods", "*", "*", ""], &["*_state"]];
        delete(&at("root"), &patterns, &[at("root/pods/b/own/deep/mounted")]).unwrap();
        assert!(gone.iter().chain(&["root/pods/a"]).all(|path| !at(path).exists()));
        assert!(kept.iter().all(|path| at(path).exists()));
    }

    #[test]
    fn a_mount_point_is_read_with_its_blanks_and_matched_at_its_own_depth() {
        let points = mount_points(b"36 35 98:0 /mnt1 /k/pods/a\\040b\\134/own rw - ext4 /dev/root rw\n");
        assert_eq!(points, [Path::new("/k/pods/a b\\/own")]);
        let tree = Tree { unmount: vec!["pods/*/own".into()], ..Tree::default() };
        assert!(is_own(&tree, "/k".as_ref(), &points[0]));
        assert!(
            !is_own(&tree, "/k".as_ref(), &points[0].join("below")) && !is_own(&tree, "/k".as_ref(), "/k".as_ref())
        );
    }
}
