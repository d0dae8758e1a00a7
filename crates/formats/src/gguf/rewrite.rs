//! Copies a GGUF with some of its tensors in another type, a piece at a time.

use std::borrow::Cow;
use std::io::{self, Write};

use super::writer::{Entry, encoded_key, header, pad};
use super::{Gguf, Metadata, reader};
use crate::{DType, Tensor};

/// How much of the source is in memory at once.
const PIECE_BYTES: usize = 16 << 20;

impl Gguf {
    /// Keeps the bytes and the order of the keys, and the order of the tensors. A split file becomes one.
    /// Each of `new_keys` replaces the key of its name, or else comes last.
    /// `advance` is told of the source's bytes as they are done, and may stop the work with an error.
    ///
    /// # Panics
    /// If `new_type` changes a tensor to a type that is not writable, or whose blocks do not fit its rows.
    pub fn rewrite(
        &self,
        mut out: impl Write,
        new_keys: &Metadata,
        new_type: impl Fn(&str, &Tensor) -> DType,
        mut advance: impl FnMut(usize) -> io::Result<()>,
    ) -> io::Result<()> {
        let alignment = reader::alignment(&self.metadata).map_err(io::Error::other)?;
        let entries = Vec::from_iter(self.order.iter().map(|name| match self.tensors.get(name) {
            Some(tensor) => Entry::of(name, tensor, new_type(name, tensor)),
            None => {
                let integers = &self.integers[name];
                Entry {
                    name,
                    shape: integers.shape(),
                    kind: reader::kind_of(integers),
                    bytes: integers.bytes().len(),
                }
            }
        }));
        let kept = self.encoded_keys().map(|(key, bytes)| {
            new_keys.get(key).map_or(Cow::Borrowed(bytes), |value| encoded_key(key, value).into())
        });
        let added = new_keys.iter().filter(|(key, _)| self.metadata.get(key).is_none());
        let keys = Vec::from_iter(kept.chain(added.map(|(key, value)| encoded_key(key, value).into())));
        out.write_all(&header(&keys, &entries, alignment))?;
        for Entry { name, bytes, .. } in entries {
            match self.tensors.get(name) {
                Some(tensor) => copy(name, tensor, new_type(name, tensor), &mut out, &mut advance)?,
                None => out.write_all(self.integers[name].bytes())?,
            }
            pad(&mut out, bytes, alignment)?;
        }
        out.flush()
    }
}

fn copy(
    name: &str,
    tensor: &Tensor,
    dtype: DType,
    out: &mut impl Write,
    advance: &mut impl FnMut(usize) -> io::Result<()>,
) -> io::Result<()> {
    for piece in tensor.pieces(PIECE_BYTES / tensor.row_bytes()) {
        let (converted, fits) =
            if dtype == piece.dtype() { (piece.clone(), true) } else { piece.converted(dtype) };
        if !fits {
            return Err(io::Error::other(format!(
                "tensor {name} has values that are not finite, or too large for {dtype}"
            )));
        }
        out.write_all(converted.bytes())?;
        piece.release();
        advance(piece.bytes().len())?;
    }
    Ok(())
}
