//! Images in containerd. They are imported from the staged blobs, so one that is removed comes back with no network.

mod layout;

use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufWriter},
    os::unix::net::UnixStream,
    path::Path,
    sync::Mutex,
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;
use towline_common::{cache::Cache, lock};
use towline_proto::{Image, Images, Step};

use super::{Drift, Resource};
use crate::{command, connection::Controller, paths, transfer};

/// Marks the pins that are Towline's to take away.
const OWNER: &str = "towline.io/pinned=true";

/// How long a listing stands while containerd's database seems untouched.
const TRUSTED: Duration = Duration::from_secs(600);

/// Blobs that are downloaded side by side. Most are tiny, and cost only a round trip and a flush.
const AT_ONCE: usize = 4;

/// By name.
type Listing = BTreeMap<String, Held>;

#[derive(Clone, Debug, PartialEq)]
struct Held {
    sha256: String,
    labels: Vec<String>,
}

struct Remembered {
    of: Images,
    written: Option<SystemTime>,
    at: Instant,
    listing: Listing,
}

static LAST: Mutex<Option<Remembered>> = Mutex::new(None);

/// What has to be done. A pin is on an image's first name.
struct Work<'a> {
    import: Vec<&'a Image>,
    pin: Vec<&'a Image>,
    unpin: Vec<&'a String>,
}

pub fn is_staged(image: &Image) -> bool {
    image.blobs.iter().all(|sha256| Path::new(paths::DOWNLOADS).join(sha256).exists())
}

pub async fn stage(step: &Step, controller: &Controller, downloads: &Cache) -> Result<()> {
    let mut fetches = Vec::new();
    for image in step.images() {
        for sha256 in image.blobs.iter().filter(|sha256| !downloads.directory().join(sha256).exists()) {
            let (digest, name) = (sha256.parse()?, image.names.last().cloned().unwrap_or_default());
            fetches.push(async move { transfer::get(digest, controller, downloads).await.map(drop).context(name) });
        }
    }
    stream::iter(fetches).buffer_unordered(AT_ONCE).try_collect().await
}

impl Resource for Images {
    fn observe(&self) -> Result<Drift> {
        let listing = list(self)?;
        let Work { import, pin, unpin } = work(self, &listing);
        let missing = import.first().and_then(|it| it.names.last()).map(|name| format!("image {name} was missing"));
        let unpinned = pin.first().and_then(|it| it.names.first()).map(|name| format!("image {name} was not pinned"));
        Ok(missing.or(unpinned).or(unpin.first().map(|name| format!("image {name} was still pinned"))))
    }

    fn converge(&self) -> Result<()> {
        let listing = list(self)?;
        let Work { import, pin, unpin } = work(self, &listing);
        *lock(&LAST) = None;
        if !import.is_empty() {
            load(self, &import).inspect_err(|_| discard_damaged(&import))?;
        }
        for image in pin {
            let mut arguments = vec!["label", image.names.first().context("an image has no name")?, &self.pin];
            arguments.extend((!image.lasting).then_some(OWNER));
            ctr(self, &arguments, None)?;
        }
        // An empty value takes a label away.
        let [pin, owner] = [&self.pin, OWNER].map(|label| label.split_inclusive('=').next().unwrap_or(label));
        unpin.into_iter().try_for_each(|name| ctr(self, &["label", name, pin, owner], None).map(drop))
    }

    /// Pods may still use the images, so deleting them is left to whoever collects garbage.
    fn remove(&self) -> Result<()> {
        // A node that is handed back keeps a containerd, and loses this `ctr`.
        if is_up(self) && std::path::Path::new(&self.ctr).exists() {
            Self { images: Vec::new(), ..self.clone() }.converge()
        } else {
            Ok(())
        }
    }
}

fn work<'a>(wanted: &'a Images, listing: &'a Listing) -> Work<'a> {
    let has = |name: &String, label: &str| listing.get(name).is_some_and(|it| it.labels.iter().any(|it| it == label));
    let is_held = |image: &Image| {
        image.names.iter().all(|name| listing.get(name).is_some_and(|it| image.blobs.first() == Some(&it.sha256)))
    };
    // An import may replace the labels that a name had.
    let is_pinned = |image: &Image| is_held(image) && image.names.iter().take(1).all(|name| has(name, &wanted.pin));
    let is_wanted = |name: &String| wanted.images.iter().any(|image| image.names.first() == Some(name));
    Work {
        import: wanted.images.iter().filter(|image| !is_held(image)).collect(),
        pin: wanted.images.iter().filter(|image| !is_pinned(image)).collect(),
        unpin: listing.keys().filter(|name| has(name, OWNER) && !is_wanted(name)).collect(),
    }
}

fn is_up(images: &Images) -> bool {
    UnixStream::connect(&images.socket).is_ok()
}

/// Runs `ctr` only if something may have changed. While containerd is down, its own step says so.
fn list(images: &Images) -> Result<Listing> {
    let written = fs::metadata(&images.database).and_then(|it| it.modified()).ok();
    if let Some(last) = lock(&LAST).as_ref().filter(|last| last.of == *images)
        && (last.written == written && last.at.elapsed() < TRUSTED || !is_up(images))
    {
        return Ok(last.listing.clone());
    }
    ensure!(is_up(images), "containerd does not answer at {}", images.socket);
    // ctr reads the manifests of all that it lists, so it is asked only about Towline's.
    let names = images.images.iter().flat_map(|image| &image.names).map(|name| format!("name=={name:?}"));
    let filters: Vec<_> = names.chain([r#"labels."towline.io/pinned""#.into()]).collect();
    let arguments: Vec<_> = ["list"].into_iter().chain(filters.iter().map(String::as_str)).collect();
    let listing = parse(&ctr(images, &arguments, None)?);
    *lock(&LAST) = Some(Remembered { of: images.clone(), written, at: Instant::now(), listing: listing.clone() });
    Ok(listing)
}

/// The columns are REF, TYPE, DIGEST, SIZE, PLATFORMS and LABELS.
fn parse(table: &str) -> Listing {
    let row = |line: &str| {
        let mut words = line.split_whitespace();
        let (name, sha256) = (words.next()?, words.nth(1)?.strip_prefix("sha256:")?);
        let labels = words.flat_map(|word| word.split(',')).filter(|it| it.contains('=')).map(String::from).collect();
        Some((name.into(), Held { sha256: sha256.into(), labels }))
    };
    table.lines().filter_map(row).collect()
}

/// containerd unpacks an image when a container first needs it, so a node that never runs one pays little for it.
fn load(images: &Images, which: &[&Image]) -> Result<()> {
    let (reader, writer) = io::pipe()?;
    thread::scope(|scope| {
        let out = BufWriter::with_capacity(256 << 10, writer);
        let writing = scope.spawn(|| layout::write(which, paths::DOWNLOADS.as_ref(), out));
        let imported = ctr(images, &["import", "--no-unpack", "--platform", &images.platform, "-"], Some(reader));
        let hung_up = |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
        };
        match writing.join().ok().context("the images could not be packed")? {
            Err(error) if !hung_up(&error) => Err(error),
            _ => imported.map(drop),
        }
    })
}

/// containerd hashes what it imports. A blob that has rotted on the disk fails there, and is then staged again.
fn discard_damaged(images: &[&Image]) {
    let (downloads, Ok(runtime)) = (Cache::new(paths::DOWNLOADS), Handle::try_current()) else { return };
    for digest in images.iter().flat_map(|image| &image.blobs).filter_map(|sha256| sha256.parse().ok()) {
        // The import's own error is the one to report.
        let _ = runtime.block_on(async { downloads.entry(digest).await.is_intact().await });
    }
}

fn ctr(images: &Images, arguments: &[&str], input: Option<io::PipeReader>) -> Result<String> {
    let command = [&images.ctr, "--address", &images.socket, "--namespace", &images.namespace, "images"];
    command::run_with(&[&command[..], arguments].concat(), input.map_or(std::process::Stdio::null(), Into::into))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moved_tag_is_imported_and_only_towlines_old_pin_is_lifted() {
        let listing = parse(
            "REF TYPE DIGEST SIZE PLATFORMS LABELS\n\
             a:1 index sha256:old 1.0 MiB linux/386,linux/amd64 -\n\
             a@old index sha256:old 1.0 MiB linux/386,linux/amd64 pin=yes,towline.io/pinned=true\n\
             b@same index sha256:same 2.0 KiB linux/amd64 pin=yes,towline.io/pinned=true\n\
             theirs index sha256:other 2.0 KiB linux/amd64 pin=yes\n",
        );
        let image = |names: &[&str], root: &str| Image {
            names: names.iter().map(ToString::to_string).collect(),
            blobs: vec![root.into()],
            ..Image::default()
        };
        let images = vec![image(&["a@new", "a:1"], "new"), image(&["b@same"], "same")];
        let wanted = Images { images, pin: "pin=yes".into(), ..Images::default() };
        let Work { import, pin, unpin } = work(&wanted, &listing);
        assert_eq!(import, [&wanted.images[0]]);
        assert_eq!(pin, import);
        assert_eq!(unpin, ["a@old"]);
    }
}
