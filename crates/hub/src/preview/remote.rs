//! Stand-ins for a commit's files, in a temporary folder. A file of weights has its true length and
//! header, and is otherwise a hole, so the ordinary readers can map it.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, thread};

use tempfile::TempDir;

use super::skim::{Skim, skim};
use crate::checksum::Checksum;
use crate::client::Client;
use crate::error::{AtPath, Error};
use crate::listing::{Entry, Listing};
use crate::retry::Retry;
use crate::select::is_weights;

const FIRST_REQUEST: u64 = 16 << 10;
/// The most that is fetched of one file. The largest real headers and tokenizers are under 40 MiB.
const MOST_BYTES: u64 = 128 << 20;
/// A Prism pack has hundreds of small tensors to fetch, and each waits for a round trip.
const REQUESTS_AT_ONCE: usize = 8;
const TRIES: u32 = 3;

pub(super) struct Remote {
    client: Client,
    commit: String,
    folder: TempDir,
    fetched: AtomicU64,
}

impl Remote {
    pub fn new(client: Client, commit: String) -> Result<Self, Error> {
        let folder = TempDir::with_prefix("riffle-headers-").at(&env::temp_dir())?;
        Ok(Self { client, commit, folder, fetched: AtomicU64::new(0) })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn fetched(&self) -> u64 {
        self.fetched.load(Ordering::Relaxed)
    }

    /// Makes the stand-ins that are not there yet.
    pub fn fetch(&self, names: &[String], listing: &Listing) -> Result<(), Error> {
        let absent = Vec::from_iter(names.iter().filter(|name| !self.folder().join(name).exists()));
        let checked = in_parallel(&absent, |name| self.stand_in(name, listing.entry(name)))?;
        let pieces = absent
            .iter()
            .zip(checked)
            .flat_map(|(name, ranges)| ranges.into_iter().map(move |range| (name, range)));
        in_parallel(&Vec::from_iter(pieces), |(name, range)| self.fill(name, range)).map(drop)
    }

    /// Returns the ranges that are still to be filled.
    fn stand_in(&self, name: &str, entry: &Entry) -> Result<Vec<Range<u64>>, Error> {
        let mut head = Head { remote: self, name, bytes: Vec::new(), rest: None };
        let mut checked = Vec::new();
        if is_weights(name) {
            head.grow_to(FIRST_REQUEST.min(entry.size))?;
            checked = loop {
                match skim(name, &head.bytes, entry.size) {
                    Skim::Short(length) => head.grow_to(length)?,
                    Skim::Done(ranges) => break ranges,
                }
            };
        } else {
            head.grow_to(entry.size)?;
            let mut checksum = Checksum::new(entry);
            checksum.update(&head.bytes);
            if !checksum.matches(entry) {
                return Err(Error::Checksum { file: name.to_owned() });
            }
        }
        checked.retain(|range| range.end > head.bytes.len() as u64);
        if checked.iter().map(|range| range.end - range.start).fold(0, u64::saturating_add) > MOST_BYTES {
            return Err(too_long(name));
        }
        let path = self.folder().join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all).at(&path)?;
        let mut file = File::create(&path).at(&path)?;
        #[cfg(windows)]
        make_sparse(&file);
        file.write_all(&head.bytes).and_then(|()| file.set_len(entry.size)).at(&path)?;
        Ok(checked)
    }

    fn fill(&self, name: &str, range: &Range<u64>) -> Result<(), Error> {
        let mut bytes = Vec::new();
        retrying(|| {
            let mut contents = self.client.open(&self.commit, name, range.start, Some(range.end))?;
            if contents.is_whole_file {
                return Err(Error::NoRanges { file: name.to_owned() });
            }
            bytes.clear();
            self.read(name, &mut contents.reader, range.end - range.start, &mut bytes)
        })?;
        let path = self.folder().join(name);
        let mut file = File::options().write(true).open(&path).at(&path)?;
        file.seek(SeekFrom::Start(range.start)).and_then(|_| file.write_all(&bytes)).at(&path)
    }

    fn read(&self, name: &str, reader: &mut dyn Read, count: u64, bytes: &mut Vec<u8>) -> Result<(), Error> {
        let before = bytes.len();
        let outcome = reader.take(count).read_to_end(bytes);
        self.fetched.fetch_add((bytes.len() - before) as u64, Ordering::Relaxed);
        match outcome {
            Ok(read) if read as u64 == count => Ok(()),
            Ok(_) => Err(self.client.interrupted(name, "the connection closed early")),
            Err(error) => Err(self.client.interrupted(name, error)),
        }
    }
}

/// The start of a file.
struct Head<'a> {
    remote: &'a Remote,
    name: &'a str,
    bytes: Vec<u8>,
    /// The open body from a server that ignores ranges, which is read as far as needed and then dropped.
    rest: Option<Box<dyn Read>>,
}

impl Head<'_> {
    fn grow_to(&mut self, length: u64) -> Result<(), Error> {
        if length > MOST_BYTES {
            return Err(too_long(self.name));
        }
        retrying(|| {
            let Self { remote, name, bytes, rest } = self;
            if bytes.len() as u64 >= length {
                return Ok(());
            }
            let (mut reader, is_whole_file) = match rest.take() {
                Some(reader) => (reader, true),
                None => {
                    let contents =
                        remote.client.open(&remote.commit, name, bytes.len() as u64, Some(length))?;
                    bytes.truncate(contents.start as usize);
                    (contents.reader, contents.is_whole_file)
                }
            };
            remote.read(name, &mut reader, length - bytes.len() as u64, bytes)?;
            *rest = is_whole_file.then_some(reader);
            Ok(())
        })
    }
}

fn too_long(name: &str) -> Error {
    Error::LongHeader { file: name.to_owned(), limit: MOST_BYTES }
}

fn retrying(mut attempt: impl FnMut() -> Result<(), Error>) -> Result<(), Error> {
    let mut retry = Retry::new(TRIES);
    while let Err(error) = attempt() {
        retry.after(error)?;
    }
    Ok(())
}

/// The results are in the items' order.
fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R, Error> + Sync,
) -> Result<Vec<R>, Error> {
    thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(REQUESTS_AT_ONCE).max(1));
        let workers = Vec::from_iter(
            shares.map(|share| scope.spawn(|| share.iter().map(&work).collect::<Result<Vec<_>, _>>())),
        );
        let mut results = Vec::new();
        for worker in workers {
            results.extend(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(results)
    })
}

/// NTFS would otherwise set aside the whole model's size. A volume that cannot do this still works.
#[cfg(windows)]
fn make_sparse(file: &File) {
    use std::os::windows::io::AsRawHandle;
    use std::ptr::{null, null_mut};

    use windows_sys::Win32::System::IO::DeviceIoControl;
    use windows_sys::Win32::System::Ioctl::FSCTL_SET_SPARSE;

    let handle = file.as_raw_handle();
    // SAFETY: the handle is open, and this request has no buffers.
    unsafe { DeviceIoControl(handle, FSCTL_SET_SPARSE, null(), 0, null_mut(), 0, &mut 0, null_mut()) };
}
