//! Reports processes, units and files that the controller names. It changes nothing, and understands none of them.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use anyhow::Result;
use towline_proto::{ActiveUnit, Inspect, Inspection, PathContent, Process};

use crate::{command, facts};

const MAX_FILE_BYTES: usize = 256 << 10;
/// Of all the files in one answer, which must fit in one message.
const MAX_BYTES: usize = 2 << 20;
/// Of a command line, and of an environment.
const MAX_LIST_BYTES: usize = 32 << 10;
const MAX_PROCESSES: usize = 24;
const MAX_ENTRIES: usize = 200;
/// What the kernel keeps of a program's name.
const NAME_BYTES: usize = 15;
/// USER_HZ, which is this on amd64 and arm64.
const TICKS_PER_SECOND: u64 = 100;

pub fn gather(question: &Inspect) -> Result<Inspection> {
    let (mut answer, mut room) = (Inspection { id: question.id, ..Inspection::default() }, MAX_BYTES);
    if !question.programs.is_empty() {
        let processes = fs::read_dir("/proc")?.flatten().filter_map(|it| process(&it.path(), &question.programs));
        answer.processes = processes.take(MAX_PROCESSES).collect();
        answer.addresses = facts::addresses()?.into_keys().collect();
    }
    for name in &question.units {
        answer.units.extend(unit(name)?.map(|unit| (name.clone(), unit)));
    }
    for path in &question.paths {
        let content = content(Path::new(path), room.min(MAX_FILE_BYTES)).unwrap_or_else(|error| {
            let exists = error.kind() != io::ErrorKind::NotFound;
            PathContent { exists, error: if exists { error.to_string() } else { String::new() }, ..Default::default() }
        });
        room -= content.data.len();
        answer.paths.insert(path.clone(), content);
    }
    Ok(answer)
}

/// `None` for any other, and for one that ends while it is being read.
fn process(directory: &Path, programs: &[String]) -> Option<Process> {
    let id = directory.file_name()?.to_str()?.parse().ok()?;
    let stat = fs::read_to_string(directory.join("stat")).ok()?;
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let program = programs.iter().find(|it| it.get(..NAME_BYTES).unwrap_or(it) == name)?;
    if fs::read_link(directory.join("ns/net")).ok()? != fs::read_link("/proc/self/ns/net").ok()? {
        return None;
    }
    let list = |file| {
        let bytes = read(&directory.join(file), MAX_LIST_BYTES).ok()?;
        Some(String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect())
    };
    let started = fields.split(' ').nth(19)?.parse::<u64>().ok()? / TICKS_PER_SECOND;
    let uptime: u64 = fs::read_to_string("/proc/uptime").ok()?.split('.').next()?.parse().ok()?;
    let (arguments, environment) = (list("cmdline")?, list("environ")?);
    Some(Process { program: program.clone(), id, arguments, environment, age_seconds: uptime.saturating_sub(started) })
}

fn unit(name: &str) -> Result<Option<ActiveUnit>> {
    let shown =
        command::run(&["systemctl", "show", "--property=ActiveState,MainPID,FragmentPath,DropInPaths", "--", name])?;
    let value = |key| shown.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
    Ok((value("ActiveState=") == "active").then(|| ActiveUnit {
        main_process: value("MainPID=").parse().unwrap_or_default(),
        file: value("FragmentPath=").into(),
        drop_ins: value("DropInPaths=").split_whitespace().map(String::from).collect(),
    }))
}

fn content(path: &Path, limit: usize) -> io::Result<PathContent> {
    let metadata = fs::metadata(path)?;
    let age_seconds = metadata.modified()?.elapsed().unwrap_or_default().as_secs();
    let mut content = PathContent { exists: true, age_seconds, ..PathContent::default() };
    if metadata.is_dir() {
        let names = fs::read_dir(path)?.flatten().map(|it| it.file_name().to_string_lossy().into_owned());
        content.entries = names.take(MAX_ENTRIES + 1).collect();
        if content.entries.len() > MAX_ENTRIES {
            return Err(io::Error::other(format!("it has more than {MAX_ENTRIES} entries")));
        }
    } else if metadata.is_file() {
        content.data = read(path, limit)?;
    } else {
        // Opening a pipe or a device could block, or do something.
        return Err(io::Error::other("it is neither a file nor a directory"));
    }
    Ok(content)
}

fn read(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        Err(io::Error::other(format!("it is larger than {} KiB", limit >> 10)))
    } else {
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_found_by_a_name_that_the_kernel_cuts_short() {
        let program = std::env::current_exe().unwrap().file_name().unwrap().to_string_lossy().into_owned();
        assert!(program.len() > NAME_BYTES);
        let own = process(&Path::new("/proc").join(std::process::id().to_string()), &["x".into(), program.clone()]);
        let own = own.unwrap();
        assert_eq!((own.program, own.arguments), (program, std::env::args().collect()));
    }

    #[test]
    fn what_cannot_be_read_is_told_from_what_is_missing() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name).to_string_lossy().into_owned();
        fs::write(at("small"), "text").unwrap();
        fs::write(at("large"), vec![0; MAX_FILE_BYTES + 1]).unwrap();
        let paths = vec![at(""), at("small"), at("large"), at("missing"), "/dev/null".into()];
        let found = gather(&Inspect { paths, ..Inspect::default() }).unwrap().paths;
        assert_eq!((found[&at("")].entries.len(), &*found[&at("small")].data), (2, &b"text"[..]));
        assert_eq!(found[&at("large")].error, "it is larger than 256 KiB");
        assert_eq!(found["/dev/null"].error, "it is neither a file nor a directory");
        assert_eq!(found[&at("missing")], PathContent::default());
    }
}
