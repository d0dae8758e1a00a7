//! Sparse files with the geometry of Qwen3.8-27B, its draft and its tower. Every weight is zero.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use riffle_doctor::{Builder, Fill, Geometry, Synthetic};
use riffle_formats::DType::{BF16, F32, Q4_0, Q4_K};
use riffle_formats::{Gguf, Tensor, Value, write_gguf};

use crate::models::fixture;

const HIDDEN: usize = 5120;

fn headers() -> (Builder, Option<Builder>) {
    let geometry = Geometry::PUBLISHED.into_iter().find(|geometry| geometry.name == "27b").unwrap();
    Synthetic::new(geometry).into_headers()
}

/// With unsloth's mix of types for UD-Q4_K_M, and an MTP layer.
pub fn model() -> Builder {
    let mut model = headers().0;
    let last = model.entries.iter().filter_map(|entry| {
        Some((entry.name.strip_prefix("blk.63.")?.to_owned(), entry.shape.clone(), entry.fill))
    });
    for (name, shape, fill) in Vec::from_iter(last) {
        model.tensor(format!("blk.64.{name}"), &shape, fill);
    }
    model.tensor("blk.64.nextn.eh_proj.weight", &[HIDDEN, 2 * HIDDEN], Fill::Matrix(Q4_K));
    for norm in ["enorm", "hnorm", "shared_head_norm"] {
        model.tensor(format!("blk.64.nextn.{norm}.weight"), &[HIDDEN], Fill::Matrix(F32));
    }
    model.sizes(&[("block_count", 65), ("nextn_predict_layers", 1)]);
    let words = Gguf::open(Path::new(&fixture("chat", "qwen/vocabulary.gguf"))).unwrap();
    for (key, value) in words.metadata().iter().filter(|(key, _)| key.starts_with("tokenizer.")) {
        model.metadata.insert(key, value.clone());
    }
    model
}

pub fn draft() -> Builder {
    headers().1.unwrap()
}

/// One narrow layer, small enough to download.
pub fn small_draft() -> Builder {
    let (mut draft, width) = (Builder::new("dflash"), 32);
    draft.sizes(&[
        ("block_count", 1),
        ("feed_forward_length", width),
        ("attention.head_count", 1),
        ("attention.head_count_kv", 1),
        ("attention.key_length", width),
        ("block_size", 8),
        ("mask_token_id", 248_070),
    ]);
    draft.key("attention.layer_norm_rms_epsilon", Value::F32(1e-6));
    draft.key("rope.freq_base", Value::F32(1e7));
    draft.list("target_layers", [6]);
    for (names, shape) in [
        ("fc", &[HIDDEN, HIDDEN][..]),
        ("enc.output_norm output_norm blk.0.attn_norm blk.0.ffn_norm", &[HIDDEN]),
        ("blk.0.attn_q_norm blk.0.attn_k_norm", &[width]),
        ("blk.0.attn_q blk.0.attn_k blk.0.attn_v blk.0.ffn_gate blk.0.ffn_up", &[width, HIDDEN]),
        ("blk.0.attn_output blk.0.ffn_down", &[HIDDEN, width]),
    ] {
        let fill = Fill::Matrix(if shape.len() == 1 { F32 } else { Q4_0 });
        names.split(' ').for_each(|name| draft.tensor(format!("{name}.weight"), shape, fill));
    }
    draft
}

pub fn tower() -> Builder {
    let (mut tower, layers, width, ffn, patch, table) = (Builder::new("clip"), 27, 1152, 4304, 16, 48);
    tower.key("projector_type", Value::String("qwen3vl_merger".into()));
    tower.sizes(&[
        ("vision.block_count", layers),
        ("vision.embedding_length", width),
        ("vision.feed_forward_length", ffn),
        ("vision.attention.head_count", 16),
        ("vision.projection_dim", HIDDEN),
        ("vision.patch_size", patch),
        ("vision.image_size", table * patch),
    ]);
    let float = Fill::Matrix(F32);
    tower.tensor("v.patch_embd.weight", &[width, 3, patch, patch], float);
    tower.tensor("v.patch_embd.weight.1", &[width, 3, patch, patch], float);
    tower.tensor("v.patch_embd.bias", &[width], float);
    tower.tensor("v.position_embd.weight", &[table * table, width], float);
    let mut add = |name: &str, shape: &[usize]| {
        tower.tensor(
            format!("{name}.weight"),
            shape,
            if shape.len() == 1 { float } else { Fill::Matrix(BF16) },
        );
        tower.tensor(format!("{name}.bias"), &shape[..1], float);
    };
    for layer in 0..layers {
        for (name, shape) in [
            ("ln1", &[width][..]),
            ("attn_qkv", &[3 * width, width]),
            ("attn_out", &[width, width]),
            ("ln2", &[width]),
            ("ffn_up", &[ffn, width]),
            ("ffn_down", &[width, ffn]),
        ] {
            add(&format!("v.blk.{layer}.{name}"), shape);
        }
    }
    add("v.post_ln", &[width]);
    add("mm.0", &[4 * width, 4 * width]);
    add("mm.2", &[HIDDEN, 4 * width]);
    tower
}

pub fn write(header: &Builder, path: &Path) {
    // The system gives zeroed memory no pages until it is touched, and this never is.
    let mut zeros = BTreeMap::new();
    let tensors = header.entries.iter().map(|entry| {
        let dtype = entry.dtype();
        let pool = zeros.entry(dtype).or_insert_with(|| {
            let alike = header.entries.iter().filter(|other| other.dtype() == dtype);
            let values = alike.map(|other| other.values()).max().unwrap();
            Tensor::new(dtype, &[values], vec![0; dtype.bytes_for(values)])
        });
        (entry.name.clone(), pool.prefix(&entry.shape))
    });
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = HeaderOnly { file: File::create(path).unwrap(), has_header: false };
    write_gguf(file, &header.metadata, &tensors.collect()).unwrap();
}

/// Keeps the first write, which is the header, and leaves a hole for the others.
struct HeaderOnly {
    file: File,
    has_header: bool,
}

impl Write for HeaderOnly {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if std::mem::replace(&mut self.has_header, true) {
            self.file.seek(SeekFrom::Current(bytes.len() as i64))?;
        } else {
            self.file.write_all(bytes)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let length = self.file.stream_position()?;
        self.file.set_len(length)
    }
}
