//! `riffle verify`: whether two GGUFs hold the same model.

mod errors;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use riffle_formats::{Gguf, Tensor};
use serde::Serialize;

use crate::quantize::FILE_TYPE;
use errors::TensorErrors;

/// Lines of each kind that are printed. JSON has them all.
const LISTED: usize = 20;
/// Bytes that are compared at once.
const PIECE_BYTES: usize = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file
    a: PathBuf,
    /// Another, such as its quantized copy
    b: PathBuf,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    identical_keys: usize,
    identical_tensors: usize,
    structural_differences: Vec<String>,
    /// Over the tensors that differ.
    worst_error: f64,
    mean_error: f64,
    tensors: Vec<TensorErrors>,
}

pub fn verify(args: Args) -> Result<()> {
    let report = Report::of(&[Gguf::open(&args.a)?, Gguf::open(&args.b)?]);
    let mut out = io::stdout();
    let printed = if args.json {
        writeln!(out, "{:#}", serde_json::to_value(&report)?)
    } else {
        report.print(&mut out)
    };
    // The verdict goes first, since a closed pipe counts as success.
    let (structural, beyond) = (report.structural_differences.len(), report.beyond_bounds().count());
    ensure!(report.ok, "the files differ: {structural} in structure, {beyond} beyond their type's bound");
    Ok(printed?)
}

fn is_identical([a, b]: [&Tensor; 2]) -> bool {
    let [ours, theirs] = [a, b].map(|tensor| tensor.pieces(PIECE_BYTES / tensor.row_bytes()));
    a.dtype() == b.dtype()
        && ours.zip(theirs).all(|(a, b)| {
            let is_same = a.bytes() == b.bytes();
            [a, b].iter().for_each(Tensor::release);
            is_same
        })
}

impl Report {
    fn of(files: &[Gguf; 2]) -> Self {
        let mut report = Self::default();
        let mut keys = files.each_ref().map(|file| BTreeMap::from_iter(file.encoded_keys()));
        // A quantized copy has another label, and the tensors' types are compared below.
        if keys[0].get(FILE_TYPE) != keys[1].get(FILE_TYPE) {
            keys.iter_mut().for_each(|keys| _ = keys.remove(FILE_TYPE));
        }
        for (key, [a, b]) in report.pairs("key", keys.each_ref()) {
            report.identical_keys += usize::from(a == b);
            report.structural_differences.extend((a != b).then(|| format!("key {key} differs")));
        }
        for (name, [a, b]) in report.pairs("tensor", files.each_ref().map(Gguf::integers)) {
            let is_same = a.shape() == b.shape() && a.bytes() == b.bytes();
            report.identical_tensors += usize::from(is_same);
            report
                .structural_differences
                .extend((!is_same).then(|| format!("tensor {name} has other integers")));
        }
        for (name, [a, b]) in report.pairs("tensor", files.each_ref().map(Gguf::tensors)) {
            if a.shape() != b.shape() {
                report.structural_differences.push(format!(
                    "tensor {name} is {:?} in A and {:?} in B",
                    a.shape(),
                    b.shape()
                ));
            } else if is_identical([a, b]) {
                report.identical_tensors += 1;
            } else {
                report.tensors.push(TensorErrors::between(name, [a, b]));
            }
        }
        let values: usize = report.tensors.iter().map(|errors| errors.values).sum();
        report.worst_error = report.tensors.iter().map(|errors| errors.worst_error).fold(0.0, f64::max);
        let shares =
            report.tensors.iter().map(|errors| errors.mean_error * errors.values as f64 / values as f64);
        report.mean_error = shares.fold(0.0, |sum, share| sum + share);
        report.ok = report.structural_differences.is_empty() && report.beyond_bounds().count() == 0;
        report
    }

    /// What both files have. The rest is noted.
    fn pairs<'a, K: Ord + std::fmt::Display, T>(
        &mut self,
        kind: &str,
        [a, b]: [&'a BTreeMap<K, T>; 2],
    ) -> Vec<(&'a K, [&'a T; 2])> {
        let mut pairs = Vec::new();
        for name in BTreeSet::from_iter(a.keys().chain(b.keys())) {
            match (a.get(name), b.get(name)) {
                (Some(a), Some(b)) => pairs.push((name, [a, b])),
                (a, _) => self
                    .structural_differences
                    .push(format!("{kind} {name} is only in {}", if a.is_some() { 'A' } else { 'B' })),
            }
        }
        pairs
    }

    fn beyond_bounds(&self) -> impl Iterator<Item = &TensorErrors> {
        self.tensors.iter().filter(|errors| !errors.within_bound)
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { identical_keys, identical_tensors, worst_error, mean_error, .. } = self;
        writeln!(out, "{identical_keys} keys and {identical_tensors} tensors are identical")?;
        if let Some(worst) = self.tensors.iter().find(|errors| errors.worst_error == *worst_error) {
            let (count, name) = (self.tensors.len(), &worst.name);
            writeln!(
                out,
                "{count} tensors differ: mean error {mean_error:.3e}, worst {worst_error:.3e} in {name}"
            )?;
        }
        let beyond = self.beyond_bounds().map(|TensorErrors { name, types: [a, b], worst_error, .. }| {
            format!("tensor {name} is off by {worst_error:.3e}, beyond the bound for {a} and {b}")
        });
        for lines in [&self.structural_differences, &beyond.collect()] {
            lines.iter().take(LISTED).try_for_each(|line| writeln!(out, "{}", line.escape_debug()))?;
            if lines.len() > LISTED {
                writeln!(out, "and {} more", lines.len() - LISTED)?;
            }
        }
        Ok(())
    }
}
