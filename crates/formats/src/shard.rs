//! The header of one safetensors file.

use safetensors::tensor::Metadata;

use crate::{limits, text_file};

const TRUNCATED: &str = "truncated, or not a safetensors file";

/// Also gives where the tensors start. The crate's own reader overflows on offsets near the largest.
pub(crate) fn header(file: &[u8]) -> Result<(Metadata, usize), String> {
    text_file::refuse_lfs_pointer(file)?;
    let (size, rest) = file.split_first_chunk().ok_or(TRUNCATED)?;
    let size = usize::try_from(u64::from_le_bytes(*size)).unwrap_or(usize::MAX);
    let (json, data) = rest.split_at_checked(size).ok_or(TRUNCATED)?;
    limits::SAFETENSORS_HEADER.check(size)?;
    text_file::check_extent(json, limits::LIST_VALUES)?;
    let header: Metadata =
        serde_json::from_slice(json).map_err(|cause| format!("its header is damaged: {cause}"))?;
    if header.data_len() != data.len() {
        return Err("its size does not match its header: the file is truncated or damaged".into());
    }
    Ok((header, file.len() - data.len()))
}
