//! `riffle quantize`: a copy of a GGUF with its float matrices in another type.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use riffle_formats::blocks::WRITABLE;
use riffle_formats::{DType, Gguf, Metadata, Tensor, Value};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::progress::Progress;

/// In the names of matrices that are read as floats, or whose errors cost far more than their bytes.
const KEPT: [&str; 7] =
    ["position_emb", "pos_emb", "patch_emb", "token_types", "ffn_gate_inp", "conv", "norm"];

/// The key that labels a file with the type of most of its weights.
pub const FILE_TYPE: &str = "general.file_type";
/// llama.cpp's `llama_ftype`, which numbers the types otherwise than ggml does.
const FILE_TYPES: [(DType, u32); WRITABLE.len()] =
    [(DType::F16, 1), (DType::Q4_0, 2), (DType::Q8_0, 7), (DType::BF16, 32)];

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file: a model, a draft or a projector
    input: PathBuf,
    /// The file to write, which must not exist
    output: PathBuf,
    /// Q8_0, Q4_0, F16 or BF16
    #[arg(value_name = "TYPE", value_parser = writable)]
    dtype: DType,
}

fn writable(name: &str) -> Result<DType, String> {
    let name = name.to_uppercase().replace("FP", "F");
    let found = WRITABLE.into_iter().find(|dtype| dtype.to_string() == name);
    found.ok_or_else(|| format!("expected one of {}", WRITABLE.map(|dtype| dtype.to_string()).join(", ")))
}

/// A matrix or a stack of them. A tensor with four axes is a convolution.
fn converts(name: &str, tensor: &Tensor, dtype: DType) -> bool {
    let is_matrix = matches!(tensor.shape().len(), 2 | 3) && tensor.rows() > 1 && name.ends_with("weight");
    let is_kept = KEPT.iter().any(|part| name.contains(part));
    is_matrix
        && !is_kept
        && tensor.dtype().is_float()
        && tensor.dtype() != dtype
        && tensor.columns().is_multiple_of(dtype.block_len())
}

/// The new label, unless most of the weights stay in the quantized types that the old one names.
fn new_keys(file: &Gguf, dtype: DType) -> Metadata {
    let (mut in_new_type, mut in_old_blocks, mut keys) = (0, 0, Metadata::default());
    for (name, tensor) in file.tensors() {
        let values = tensor.rows() * tensor.columns();
        if tensor.dtype() == dtype || converts(name, tensor, dtype) {
            in_new_type += values;
        } else if !tensor.dtype().is_float() {
            in_old_blocks += values;
        }
    }
    if in_new_type > in_old_blocks {
        let (_, label) = FILE_TYPES.iter().find(|(known, _)| *known == dtype).expect("it is writable");
        keys.insert(FILE_TYPE, Value::U32(*label));
    }
    keys
}

pub fn quantize(Args { input, output, dtype }: Args) -> Result<()> {
    ensure!(!input.is_dir(), "{} is a folder; only a GGUF file can be quantized", input.display());
    ensure!(!output.is_dir(), "{} is a folder; name the file to write", output.display());
    let file = Gguf::open(&input)?;
    let is_input = |part: &PathBuf| same_file::is_same_file(part, &output).unwrap_or(false);
    ensure!(
        !file.files().iter().any(is_input),
        "{} is the input; name another file to write",
        output.display()
    );
    // A link that leads nowhere counts too.
    ensure!(
        output.symlink_metadata().is_err(),
        "{} exists; delete it, or name another file",
        output.display()
    );
    let converted = file.tensors().iter().filter(|(name, tensor)| converts(name, tensor, dtype)).count();
    if converted == 0 {
        tracing::warn!(
            "{} has no float matrix that can become {dtype}, so this is only a copy",
            input.display()
        );
    }

    let after = write(&file, &output, dtype).with_context(|| format!("cannot write {}", output.display()))?;
    let before = file.files().iter().map(|part| Ok(part.metadata()?.len())).sum::<io::Result<u64>>()?;
    let (kept, change) =
        (file.tensors().len() + file.integers().len() - converted, after as f64 / before as f64 - 1.0);
    let [before, after] = [before, after].map(|bytes| bytes as f64 / 1e6);
    let (percent, way) = (100.0 * change.abs(), if change > 0.0 { "larger" } else { "smaller" });
    Ok(writeln!(
        io::stdout(),
        "{converted} tensors became {dtype} and {kept} passed through: {before:.1} MB to {after:.1} MB, {percent:.0}% {way}"
    )?)
}

/// Gives the size. Whatever goes wrong, `output` is as it was and nothing is left beside it.
fn write(file: &Gguf, output: &Path, dtype: DType) -> io::Result<u64> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    let folder = output.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Made by hand, since a temporary file would be readable by its owner alone.
    let mut partial = tempfile::Builder::new()
        .prefix(".riffle-")
        .make_in(folder, |path| std::fs::File::create_new(path))?;
    let total = file.tensors().values().map(|tensor| tensor.bytes().len() as u64).sum();
    let progress = Progress::new(total, "{bytes}/{total_bytes}");
    let new_type =
        |name: &str, tensor: &Tensor| if converts(name, tensor, dtype) { dtype } else { tensor.dtype() };
    file.rewrite(BufWriter::new(partial.as_file_mut()), &new_keys(file, dtype), new_type, |bytes| {
        progress.advance(bytes);
        if interrupted.load(Ordering::Relaxed) { Err(io::Error::other("interrupted")) } else { Ok(()) }
    })?;
    partial.as_file().sync_all()?;
    Ok(partial.persist_noclobber(output)?.metadata()?.len())
}
