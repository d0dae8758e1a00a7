//! One file's contents: resumed, verified, and only then given the blob's name.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::PathBuf;

use indicatif::ProgressBar;

use super::Download;
use crate::checksum::Checksum;
use crate::error::{AtPath, Error};
use crate::listing::Entry;
use crate::retry::Retry;

/// The most tries in a row that receive nothing. A bad link may cut a large file any number of times.
const TRIES: u32 = 6;
const BUFFER_BYTES: usize = 1 << 18;

/// The caller holds the blob's lock.
pub(super) fn fetch(download: &Download, name: &str, bar: &ProgressBar) -> Result<(), Error> {
    let entry = download.listing.entry(name);
    let path = download.cache.partial_blob(entry);
    let blob = download.cache.blob(entry);
    let outcome = Partial::open(path.clone(), entry, bar).and_then(|mut partial| {
        partial.fill(download, name)?;
        partial.verify(name)
    });
    match outcome {
        Ok(()) => fs::rename(&path, &blob).at(&blob),
        Err(error @ Error::Checksum { .. }) => fs::remove_file(&path).at(&path).and(Err(error)),
        Err(error) => Err(error),
    }
}

/// An `.incomplete` file, with the checksum and the progress bar kept in step with its length.
struct Partial<'a> {
    entry: &'a Entry,
    path: PathBuf,
    file: File,
    length: u64,
    checksum: Checksum,
    bar: &'a ProgressBar,
}

impl<'a> Partial<'a> {
    fn open(path: PathBuf, entry: &'a Entry, bar: &'a ProgressBar) -> Result<Self, Error> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(&path).at(&path)?;
        let mut checksum = Checksum::new(entry);
        let length = io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, &file), &mut checksum).at(&path)?;
        bar.inc(length);
        // Bytes from an earlier run say nothing about this one's speed.
        bar.reset_eta();
        let mut partial = Self { entry, path, file, length, checksum, bar };
        if length > entry.size {
            partial.restart()?;
        }
        Ok(partial)
    }

    fn fill(&mut self, download: &Download, name: &str) -> Result<(), Error> {
        let mut retry = Retry::new(TRIES);
        let mut furthest = self.length;
        while self.length < self.entry.size {
            let Err(error) = self.receive(download, name) else { break };
            if self.length > furthest {
                (furthest, retry) = (self.length, Retry::new(TRIES));
            }
            retry.after(error)?;
        }
        Ok(())
    }

    /// One request for everything still missing.
    fn receive(&mut self, download: &Download, name: &str) -> Result<(), Error> {
        let Download { client, commit, transfer, .. } = download;
        transfer.check()?;
        let contents = client.open(commit, name, self.length, None)?;
        if contents.start == 0 {
            self.restart()?;
        }
        let mut reader = contents.reader.take(self.entry.size - self.length);
        let mut buffer = vec![0; BUFFER_BYTES];
        while self.length < self.entry.size {
            transfer.check()?;
            let bytes = match reader.read(&mut buffer) {
                Ok(0) => return Err(client.interrupted(name, "the connection closed early")),
                Ok(count) => &buffer[..count],
                Err(error) => return Err(client.interrupted(name, error)),
            };
            self.file.write_all(bytes).at(&self.path)?;
            self.checksum.update(bytes);
            self.length += bytes.len() as u64;
            self.bar.inc(bytes.len() as u64);
        }
        Ok(())
    }

    fn restart(&mut self) -> Result<(), Error> {
        self.file.set_len(0).and_then(|()| self.file.rewind()).at(&self.path)?;
        self.bar.dec(self.length);
        (self.length, self.checksum) = (0, Checksum::new(self.entry));
        Ok(())
    }

    fn verify(self, name: &str) -> Result<(), Error> {
        if !self.checksum.matches(self.entry) {
            return Err(Error::Checksum { file: name.to_owned() });
        }
        // A blob is never hashed again, so it must be on the disk before it gets its name.
        self.file.sync_all().at(&self.path)
    }
}
