//! `--sha256`.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use riffle_hub::ModelFile;
use sha2::{Digest, Sha256};

use super::report::Report;

/// A cached file that differs from the Hub's is damaged, which no header shows.
pub fn add(report: &mut Report, files: &[ModelFile]) {
    for (row, ModelFile { name, path, sha256: published, .. }) in report.files.iter_mut().zip(files) {
        match path.as_deref().map(hash) {
            None => (row.sha256, row.sha256_source) = (published.clone(), published.as_ref().map(|_| "hub")),
            Some(Err(error)) => report.reasons.push(format!("cannot read {name}: {error}")),
            Some(Ok(digest)) => {
                if let Some(published) =
                    published.as_ref().filter(|other| !other.eq_ignore_ascii_case(&digest))
                {
                    report.reasons.push(format!(
                        "{name} is damaged: its SHA-256 should be {published}; delete the blob of that name \
                         from the cache"
                    ));
                }
                (row.sha256, row.sha256_source) = (Some(digest), Some("computed"));
            }
        }
    }
}

fn hash(path: &Path) -> io::Result<String> {
    let mut hash = Sha256::new();
    io::copy(&mut BufReader::with_capacity(1 << 20, File::open(path)?), &mut hash)?;
    Ok(format!("{:x}", hash.finalize()))
}
