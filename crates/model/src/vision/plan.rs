//! A tower before it is loaded: which tensor plays which part, with every shape checked.

use std::collections::BTreeMap;

use riffle_formats::{Checkpoint, DType, Tensor};

use super::config::{CHANNELS, Config, FRAMES, MERGE};
use crate::weights::{Kind, Weight, prism};
use crate::{Error, Result, VisionShape};

const HUGGING_FACE_PREFIX: &str = "model.visual.";
const MLX_PREFIX: &str = "vision_tower.";

/// A linear map or a layer norm.
#[derive(Debug)]
pub struct Affine {
    pub weight: Weight,
    pub bias: Weight,
}

#[derive(Debug)]
pub struct Block {
    pub attention_norm: Affine,
    /// The file has them as one, but queries are made later than keys and values.
    pub query_key_value: [Affine; 3],
    pub attention_out: Affine,
    pub ffn_norm: Affine,
    pub up: Affine,
    pub down: Affine,
}

#[derive(Debug)]
pub struct Plan {
    pub config: Config,
    pub max_tokens: usize,
    /// `[width, channel, y, x]` for each frame, or `[width, channel, frame, y, x]` for both.
    patch_kernels: Vec<Tensor>,
    /// Instead it is `[width, frame, y, x, channel]`, as MLX has it.
    has_channels_last: bool,
    pub patch_bias: Weight,
    pub positions: Tensor,
    pub blocks: Vec<Block>,
    pub merger_norm: Affine,
    pub merger: [Affine; 2],
}

impl Plan {
    /// `None` if the checkpoint has no tower.
    pub fn read(checkpoint: &Checkpoint, hidden: usize, max_pixels: usize) -> Result<Option<Self>> {
        let Some(config) = Config::read(checkpoint, hidden)? else { return Ok(None) };
        prism::refuse(checkpoint)?;
        let mut tensors = Unclaimed::of(checkpoint);
        // Text-only exports often keep the keys.
        if !tensors.is_gguf && tensors.left.is_empty() {
            return Ok(None);
        }
        let Config { width, patch_edge: edge, table_edge, output, .. } = config;
        let kernel = checkpoint.tensors().get(&format!("{MLX_PREFIX}patch_embed.proj.weight"));
        let has_channels_last = kernel.is_some_and(|kernel| kernel.shape().get(1) == Some(&FRAMES));
        let patch_kernels = if tensors.is_gguf {
            let frames = ["v.patch_embd.weight", "v.patch_embd.weight.1"];
            frames
                .into_iter()
                .map(|name| tensors.claim([name, ""], &[width, CHANNELS, edge, edge]))
                .collect::<Result<_>>()?
        } else {
            let mut shape = [width, CHANNELS, FRAMES, edge, edge];
            shape[1..].rotate_left(has_channels_last.into());
            vec![tensors.claim(["", "patch_embed.proj.weight"], &shape)?]
        };
        let merged = MERGE.pow(2) * width;
        let plan = Self {
            config,
            max_tokens: (max_pixels / config.token_edge().pow(2)).max(1),
            patch_kernels,
            has_channels_last,
            patch_bias: Weight::single(
                Kind::Vector,
                &tensors.claim(["v.patch_embd.bias", "patch_embed.proj.bias"], &[width])?,
            ),
            positions: tensors
                .claim(["v.position_embd.weight", "pos_embed.weight"], &[table_edge.pow(2), width])?,
            blocks: (0..config.layers).map(|index| tensors.block(&config, index)).collect::<Result<_>>()?,
            merger_norm: tensors.affine(["v.post_ln", "merger.norm"], &[width])?,
            merger: [
                tensors.affine(["mm.0", "merger.linear_fc1"], &[merged, merged])?,
                tensors.affine(["mm.2", "merger.linear_fc2"], &[output, merged])?,
            ],
        };
        match tensors.left.keys().next() {
            Some(name) => {
                Err(Error::tensor(*name, "has no place in the vision tower that the keys describe"))
            }
            None => Ok(Some(plan)),
        }
    }

    pub fn shape(&self) -> VisionShape {
        VisionShape {
            token_edge: self.config.token_edge(),
            max_tokens: self.max_tokens,
            hidden: self.config.output,
        }
    }

    /// All but the patch kernels and the table of positions.
    pub fn weights(&self) -> impl Iterator<Item = &Weight> {
        let blocks = self.blocks.iter().flat_map(|block| {
            let Block { attention_norm, query_key_value, attention_out, ffn_norm, up, down } = block;
            query_key_value.iter().chain([attention_norm, attention_out, ffn_norm, up, down])
        });
        let affines = blocks.chain(&self.merger).chain([&self.merger_norm]);
        affines.flat_map(|affine| [&affine.weight, &affine.bias]).chain([&self.patch_bias])
    }

    /// `[width, patch_len]`. Both frames of a still image are equal, so their kernels are added.
    pub fn patch_matrix(&self, is_dry_run: bool) -> Weight {
        let shape = [self.config.width, self.config.patch_len()];
        if is_dry_run {
            let zeros = vec![0; DType::F32.bytes_for(shape[0] * shape[1])];
            return Weight::single(Kind::Table, &Tensor::new(DType::F32, &shape, zeros));
        }
        let (mut sums, area) = (vec![0.0; shape[0] * shape[1]], self.config.patch_edge.pow(2));
        for kernel in &self.patch_kernels {
            let frames = FRAMES / self.patch_kernels.len();
            for (sums, values) in sums.chunks_mut(shape[1]).zip(kernel.to_f32().chunks(frames * shape[1])) {
                for (index, value) in values.iter().enumerate() {
                    let (channel, pixel) = match self.has_channels_last {
                        true => (index % CHANNELS, index / CHANNELS % area),
                        false => (index / area / frames, index % area),
                    };
                    sums[channel * area + pixel] += value;
                }
            }
            kernel.release();
        }
        Weight::single(Kind::Table, &Tensor::from_f32(&shape, &sums))
    }
}

/// Names come in pairs: a projector's, then a checkpoint's.
struct Unclaimed<'a> {
    left: BTreeMap<&'a str, &'a Tensor>,
    is_gguf: bool,
    prefix: &'static str,
}

impl<'a> Unclaimed<'a> {
    fn of(checkpoint: &'a Checkpoint) -> Self {
        let is_gguf = matches!(checkpoint, Checkpoint::Gguf(_));
        let is_mlx = checkpoint.tensors().keys().any(|name| name.starts_with(MLX_PREFIX));
        let prefix = if is_mlx { MLX_PREFIX } else { HUGGING_FACE_PREFIX };
        // The first leaves out an audio encoder.
        let is_wanted = |name: &str| match is_gguf {
            true => !name.starts_with("a.") && !name.starts_with("mm.a."),
            false => name.starts_with(prefix),
        };
        let all = checkpoint.tensors().iter().map(|(name, tensor)| (name.as_str(), tensor));
        Self { left: all.filter(|(name, _)| is_wanted(name)).collect(), is_gguf, prefix }
    }

    fn claim(&mut self, names: [impl AsRef<str>; 2], shape: &[usize]) -> Result<Tensor> {
        let [gguf, hugging_face] = names.each_ref().map(AsRef::as_ref);
        let name = if self.is_gguf { gguf.into() } else { format!("{}{hugging_face}", self.prefix) };
        crate::weights::claim(&mut self.left, &name, shape)
    }

    fn pair(&mut self, names: [impl AsRef<str>; 2], shape: &[usize]) -> Result<[Tensor; 2]> {
        let mut claim = |ending: &str, shape| {
            self.claim(names.each_ref().map(|name| format!("{}.{ending}", name.as_ref())), shape)
        };
        Ok([claim("weight", shape)?, claim("bias", &shape[..1])?])
    }

    fn affine(&mut self, names: [impl AsRef<str>; 2], shape: &[usize]) -> Result<Affine> {
        let [weight, bias] = self.pair(names, shape)?;
        let kind = if shape.len() == 1 { Kind::Vector } else { Kind::Matrix };
        Ok(Affine { weight: Weight::single(kind, &weight), bias: Weight::single(Kind::Vector, &bias) })
    }

    fn block(&mut self, &Config { width, ffn_width, .. }: &Config, index: usize) -> Result<Block> {
        let named = |gguf: &str, hugging_face: &str| {
            [format!("v.blk.{index}.{gguf}"), format!("blocks.{index}.{hugging_face}")]
        };
        let [weight, bias] = self.pair(named("attn_qkv", "attn.qkv"), &[3 * width, width])?;
        let biases = Tensor::from_f32(&[3, width], &bias.to_f32());
        let mut affine = |gguf, hugging_face, shape: &[usize]| self.affine(named(gguf, hugging_face), shape);
        Ok(Block {
            attention_norm: affine("ln1", "norm1", &[width])?,
            query_key_value: [0, 1, 2].map(|part| Affine {
                weight: Weight::single(Kind::Matrix, &weight.slice_rows(part * width..(part + 1) * width)),
                bias: Weight::single(Kind::Vector, &biases.slice_rows(part..part + 1)),
            }),
            attention_out: affine("attn_out", "attn.proj", &[width, width])?,
            ffn_norm: affine("ln2", "norm2", &[width])?,
            up: affine("ffn_up", "mlp.linear_fc1", &[ffn_width, width])?,
            down: affine("ffn_down", "mlp.linear_fc2", &[width, ffn_width])?,
        })
    }
}
