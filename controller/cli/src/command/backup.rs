//! `towline backup` and `towline restore`

use std::{
    fs::File,
    io::{BufReader, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use towline_common::{dial::explain, durable};
use towline_proto::{BackupRequest, ClusterName, Empty};
use towline_server::backup::{self, ClusterSummary, Kept, Key, Listing, Recipients, Summary};

use super::{OutputArg, store::PlaceArgs};
use crate::{
    client::{Client, read, reply},
    show,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key for backups, with its public half in FILE.pub. Keep the key away from the controller
    Key { file: PathBuf },
    /// Save the controller's keys, plans and latest snapshots in one encrypted file
    Create {
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// The public keys that can read it, one to a line [default: those of the scheduled backups]
        #[arg(long, value_name = "FILE")]
        recipients: Option<PathBuf>,
    },
    /// List the scheduled backups; exits with 1 if the last one failed
    List(OutputArg),
    /// Read a backup to its end, and show what it holds
    Verify(ReadArgs),
}

#[derive(clap::Args)]
pub struct ReadArgs {
    backup: PathBuf,
    /// The private key, from `towline backup key` or `age-keygen`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    output: OutputArg,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    read: ReadArgs,
    /// Add only this cluster, to a controller that keeps its own CA and clusters
    #[arg(long, value_name = "NAME")]
    cluster: Option<ClusterName>,
    #[command(flatten)]
    place: PlaceArgs,
}

impl ReadArgs {
    fn open(&self) -> Result<(BufReader<File>, Key)> {
        let backup = File::open(&self.backup).with_context(|| format!("cannot read {}", self.backup.display()))?;
        Ok((BufReader::new(backup), Key::read(&self.key)?))
    }
}

pub async fn run(client: &mut Client, command: Command) -> Result<()> {
    match command {
        Command::Key { file } => make_key(&file),
        Command::Create { out, recipients } => create(client, &out, recipients.as_deref()).await,
        Command::List(output) => {
            let listing: Listing = read(reply(client.operator().await?.list_backups(Empty {}).await)?)?;
            let row = |it: &Kept| [show::time(it.taken), it.bytes.to_string(), it.path.display().to_string()];
            output.print(&listing, |it| show::table(["TAKEN", "BYTES", "FILE"], it.backups.iter().map(row)))?;
            listing.failure.map_or(Ok(()), |error| anyhow::bail!("the last backup failed: {error}"))
        }
        Command::Verify(args) => {
            let (backup, key) = args.open()?;
            args.output.print(&backup::verify(backup, &key)?, describe)
        }
    }
}

fn make_key(file: &Path) -> Result<()> {
    let (public_file, (private, public)) = (file.with_added_extension("pub"), Key::generate());
    for path in [file, &public_file] {
        ensure!(!path.exists(), "{} exists, and may be the only key to a backup; choose another name", path.display());
    }
    durable::write(file, 0o600, private.as_bytes())?;
    durable::write(&public_file, 0o644, public.as_bytes())?;
    let (file, public_file) = (file.display(), public_file.display());
    show::remark(format_args!(
        "Give the controller {public_file}, and keep {file} elsewhere: no backup opens without it."
    ));
    Ok(())
}

async fn create(client: &mut Client, out: &Path, recipients: Option<&Path>) -> Result<()> {
    ensure!(!out.exists() || backup::is_backup(out), "{} exists and is no backup; choose another name", out.display());
    let recipients = recipients.map(Recipients::read).transpose()?.map(|it| it.text().into()).unwrap_or_default();
    let mut chunks = reply(client.operator().await?.backup(BackupRequest { recipients }).await)?;
    let runtime = tokio::runtime::Handle::current();
    let copy = |file: &mut File| {
        while let Some(chunk) = runtime.block_on(chunks.message()).map_err(explain).map_err(std::io::Error::other)? {
            file.write_all(&chunk.data)?;
        }
        Ok(())
    };
    tokio::task::block_in_place(|| durable::replace(out, copy))?;
    show::remark(format_args!("Saved {}.", out.display()));
    Ok(())
}

pub async fn restore(args: RestoreArgs) -> Result<()> {
    let (backup, key) = args.read.open()?;
    let place = args.place.into_owned_place()?;
    args.read.output.print(&backup::restore(backup, &key, &place, args.cluster.as_ref()).await?, describe)?;
    show::remark(
        "\nRestored, and frozen. Join tokens were left out. Start the controller; `towline status` then lists the nodes \
         that are ahead of it, and says what to do next.",
    );
    Ok(())
}

fn describe(summary: &Summary) -> String {
    let row = |(name, it): (&ClusterName, &ClusterSummary)| {
        let snapshot = it.snapshot.first().map_or("none", String::as_str);
        [name.to_string(), it.plan.to_string(), it.nodes.to_string(), snapshot.into()]
    };
    let table = show::table(["CLUSTER", "PLAN", "NODES", "SNAPSHOT"], summary.clusters.iter().map(row));
    format!("Taken at {} by Towline {}.\n\n{table}", show::time(summary.taken), summary.release)
}
