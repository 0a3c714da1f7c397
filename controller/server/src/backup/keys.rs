//! Who can read a backup. The controller holds only public keys, so it cannot read its own.

use std::{
    io::{Read, Write},
    path::Path,
    str::FromStr,
};

use age::{DecryptError, secrecy::ExposeSecret, stream::StreamWriter};
use anyhow::{Context, Result, anyhow, bail, ensure};
use towline_common::setting;

/// The public keys in a file of age recipients.
pub struct Recipients {
    keys: Vec<Box<dyn age::Recipient + Send + Sync>>,
    text: String,
}

/// The private keys in an age identity file.
pub struct Key(Vec<Box<dyn age::Identity + Send + Sync>>);

/// With their numbers, and without blanks and comments.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn read<T: FromStr<Err = anyhow::Error>>(path: &Path) -> Result<T> {
    let text = setting::read(path)?.with_context(|| format!("there is no file {}", path.display()))?;
    text.parse().with_context(|| format!("cannot use {}", path.display()))
}

impl FromStr for Recipients {
    type Err = anyhow::Error;

    #[expect(deprecated, reason = "operators have classic keys already")]
    fn from_str(text: &str) -> Result<Self> {
        let key = |(number, line): (usize, &str)| -> Result<Box<dyn age::Recipient + Send + Sync>> {
            match (line.parse::<age::pq::Recipient>(), line.parse::<age::x25519::Recipient>()) {
                (Ok(key), _) => Ok(Box::new(key)),
                (_, Ok(key)) => Ok(Box::new(key)),
                // The line is not shown, since it may be a private key.
                _ => bail!("line {number} is not a public age key\n  fix: give the .pub file of `towline backup key`"),
            }
        };
        let recipients = Self { keys: lines(text).map(key).collect::<Result<_>>()?, text: text.into() };
        recipients.encrypt(std::io::sink())?;
        Ok(recipients)
    }
}

impl Recipients {
    pub fn read(path: &Path) -> Result<Self> {
        read(path)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn encrypt<W: Write>(&self, out: W) -> Result<StreamWriter<W>> {
        Ok(age::Encryptor::with_recipients(self.keys.iter().map(|key| &**key as _))?.wrap_output(out)?)
    }
}

impl FromStr for Key {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let key = |(number, line): (usize, &str)| -> Result<Box<dyn age::Identity + Send + Sync>> {
            match (line.parse::<age::pq::Identity>(), line.parse::<age::x25519::Identity>()) {
                (Ok(key), _) => Ok(Box::new(key)),
                (_, Ok(key)) => Ok(Box::new(key)),
                _ => bail!("line {number} is not a private age key\n  fix: give the key, and not its .pub file"),
            }
        };
        let keys: Vec<_> = lines(text).map(key).collect::<Result<_>>()?;
        ensure!(!keys.is_empty(), "it holds no key");
        Ok(Self(keys))
    }
}

impl Key {
    pub fn read(path: &Path) -> Result<Self> {
        read(path)
    }

    /// The text of a new private key, and of its public half.
    pub fn generate() -> (String, String) {
        let key = age::pq::Identity::generate();
        (format!("{}\n", key.to_string().expose_secret()), format!("{}\n", key.to_public()))
    }

    pub(super) fn decrypt<R: Read>(&self, backup: R) -> Result<impl Read + use<R>> {
        let opened = age::Decryptor::new(backup).and_then(|it| it.decrypt(self.0.iter().map(|key| &**key as _)));
        opened.map_err(|error| match error {
            DecryptError::NoMatchingKeys => anyhow!("the backup was not encrypted for this key"),
            error => anyhow!("this is not a backup, or only the start of one ({error})"),
        })
    }
}
