//! Prism stores matrices in a Hadamard basis. Their blocks decode without complaint, so a file that says
//! anything of it is either run with the rotation or refused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use riffle_formats::{Checkpoint, Folder, HadamardRotation, Metadata, Regrouping, Tensor};

use super::Tensors;
use crate::config::{Config, Keys, gguf_delta_shape};
use crate::{Error, Result};

/// Of Prism's MLX checkpoints.
pub const MODEL_TYPE: &str = "prism_hadamard_qwen35";
const EMBEDDING: &str = "token_embd.weight";
const NAMES: &str = "weight_names";
const INVERSE_NAMES: &str = "inverse_weight_names";
const KNOWN: [&str; 11] = [
    "version",
    "block_size",
    "transform",
    "axis",
    "sign_mode",
    "sign_widths",
    "sign_values",
    NAMES,
    INVERSE_NAMES,
    "gdn_v_grouped",
    "tied_output",
];

/// For the kinds of file that are never run with a rotation of their own.
pub fn refuse(checkpoint: &Checkpoint) -> Result<()> {
    let Checkpoint::Gguf(file) = checkpoint else { return Ok(()) };
    let key = Keys::new(file.metadata()).group("prism").first();
    key.map_or(Ok(()), |key| {
        Err(Error::key(key, "marks rotated weights, which only a language model may have"))
    })
}

pub fn rotate(checkpoint: &Checkpoint, config: &Config, tensors: &mut Tensors) -> Result<()> {
    match checkpoint {
        Checkpoint::Gguf(file) => {
            let root = Keys::new(file.metadata());
            let (keys, model) = (root.group("prism"), root.group(config.architecture));
            let is_known =
                |key: &&str| key.strip_prefix("prism.hadamard.").is_some_and(|key| KNOWN.contains(&key));
            if let Some(key) = keys.names().find(|key| !is_known(key)) {
                return Err(Error::key(key, "says something of the weights that is not supported"));
            }
            keys.first().map_or(Ok(()), |_| rotate_gguf(&keys.group("hadamard"), &model, tensors))
        }
        Checkpoint::Folder(folder) if folder.config()["model_type"] == MODEL_TYPE => {
            rotate_pack(folder, tensors)
        }
        Checkpoint::Folder(_) => Ok(()),
    }
}

/// Matrices with equal rotations share one, and so share the work of rotating their input.
#[derive(Default)]
struct Rotations(BTreeMap<(Regrouping, usize, Vec<bool>), Arc<HadamardRotation>>);

impl Rotations {
    fn attach(&mut self, name: &str, tensor: &mut Tensor, rotation: HadamardRotation) -> Result<()> {
        let (width, block) = (tensor.columns(), rotation.block);
        if tensor.shape().len() < 2 || name.contains("conv1d") {
            return Err(Error::tensor(name, "is listed as rotated, but is not a matrix"));
        }
        if !width.is_multiple_of(block) {
            return Err(Error::tensor(
                name,
                format!("has rows of {width}, which are not whole Hadamard blocks of {block}"),
            ));
        }
        let signs = rotation.scales.iter().map(|sign| sign.is_sign_negative()).collect();
        let shared = self.0.entry((rotation.regrouping, block, signs)).or_insert_with(|| rotation.into());
        *tensor = tensor.with_rotation(shared.clone());
        Ok(())
    }
}

fn rotate_gguf(keys: &Keys, model: &Keys, tensors: &mut Tensors) -> Result<()> {
    let required = |key, supported: &[&str]| keys.choice(key, supported)?.ok_or_else(|| keys.missing(key));
    let (version, is_tied) = (keys.within("version", 1..=2)?, keys.is_set("tied_output")?);
    if (version == 2) != is_tied {
        return Err(
            keys.refuse("version", format!("is {version}, but should be 2 exactly when tied_output is true"))
        );
    }
    required("transform", &["normalized-sylvester-walsh-hadamard"])?;
    required("axis", &["input-last-dimension"])?;
    let block = keys.size("block_size")?;
    if !block.is_power_of_two() {
        return Err(keys.refuse("block_size", format!("is {block}, but should be a power of two")));
    }
    let is_explicit = required("sign_mode", &["explicit", "identity"])? == "explicit";
    let signs = is_explicit.then(|| signs_by_width(keys)).transpose()?;
    let is_regrouped = keys.is_set("gdn_v_grouped")? && model.has("ssm.inner_size");
    let delta = is_regrouped.then(|| gguf_delta_shape(model)).transpose()?;

    let mut rotations = Rotations::default();
    for (key, name) in listed(keys, is_tied, tensors.contains_key("output.weight"))? {
        let absent = || keys.refuse(key, format!("lists {name:?}, which is not in the file"));
        let tensor = tensors.get_mut(name).ok_or_else(absent)?;
        let width = tensor.columns();
        let scales = match &signs {
            Some(signs) => signs.get(&width).cloned(),
            None => Some(vec![1.0; width]),
        };
        let scales = scales
            .ok_or_else(|| keys.refuse("sign_widths", format!("lacks {width}, the width of {name}")))?;
        let regrouping =
            match delta.filter(|shape| name.ends_with(".ssm_out.weight") && width == shape.value_width()) {
                Some(shape) => Regrouping {
                    groups: shape.key_heads,
                    rounds: shape.value_heads / shape.key_heads,
                    head_dim: shape.value_dim,
                },
                None => Regrouping::none(width),
            };
        rotations.attach(name, tensor, HadamardRotation { regrouping, scales, block })?;
    }
    Ok(())
}

/// Each rotated tensor's name, after the key that lists it.
fn listed<'a>(keys: &Keys<'a>, is_tied: bool, has_output: bool) -> Result<Vec<(&'static str, &'a str)>> {
    let names = keys.get(NAMES, Metadata::strings)?.ok_or_else(|| keys.missing(NAMES))?;
    let inverse = keys.get(INVERSE_NAMES, Metadata::strings)?.unwrap_or_default();
    let mut seen = BTreeSet::from([EMBEDDING]);
    if let Some(name) = names.iter().find(|name| !seen.insert(name)) {
        return Err(keys.refuse(NAMES, format!("lists {name:?} twice, or among the wrong names")));
    }
    let (key, problem) = match (&inverse[..], is_tied, has_output) {
        _ if names.is_empty() => (NAMES, "is empty"),
        ([], true, _) => ("tied_output", "is true, but the embedding is not rotated"),
        ([EMBEDDING], true, true) => ("tied_output", "is true, but the file has output.weight"),
        ([EMBEDDING], false, false) => {
            (INVERSE_NAMES, "rotates the embedding, which takes output.weight or version 2")
        }
        ([] | [EMBEDDING], ..) => {
            let names = names.into_iter().map(|name| (NAMES, name));
            return Ok(names.chain(inverse.into_iter().map(|name| (INVERSE_NAMES, name))).collect());
        }
        _ => (INVERSE_NAMES, "may list only token_embd.weight, once"),
    };
    Err(keys.refuse(key, problem))
}

fn signs_by_width(keys: &Keys) -> Result<BTreeMap<usize, Vec<f32>>> {
    const KEYS: [&str; 2] = ["sign_widths", "sign_values"];
    let [widths, values] =
        KEYS.map(|key| keys.get(key, Metadata::integers)?.ok_or_else(|| keys.missing(key)));
    let (widths, values) = (widths?, values?);
    if let Some(value) = values.iter().find(|value| value.unsigned_abs() != 1) {
        return Err(keys.refuse(KEYS[1], format!("holds {value}, but a sign is 1 or -1")));
    }
    let (mut rest, mut signs) = (&values[..], BTreeMap::new());
    for width in widths {
        let own =
            usize::try_from(width).ok().filter(|&width| width > 0).and_then(|width| rest.split_off(..width));
        let own = own.ok_or_else(|| keys.refuse(KEYS[1], format!("has no vector of width {width}")))?;
        if signs.insert(own.len(), own.iter().map(|&sign| sign as f32).collect()).is_some() {
            return Err(keys.refuse(KEYS[0], format!("lists {width} twice")));
        }
    }
    match rest.len() {
        0 => Ok(signs),
        left => Err(keys.refuse(KEYS[1], format!("has {left} values beyond those of sign_widths"))),
    }
}

/// An MLX pack lists its modules, and each has its own signs.
fn rotate_pack(folder: &Folder, tensors: &mut Tensors) -> Result<()> {
    let (config, mut rotations) = (folder.config(), Rotations::default());
    for (key, supported) in [("schema_version", &["1", "2"][..]), ("gdn_activation_layout", &["\"grouped\""])]
    {
        if let Some(value) = config.get(key).filter(|value| !supported.contains(&&*value.to_string())) {
            return Err(Error::key(key, format!("is {value}, which is not supported")));
        }
    }
    let modules = config["modules"].as_array().filter(|modules| !modules.is_empty());
    for module in modules.ok_or_else(|| Error::key("modules", "is missing or empty"))? {
        let block = module["block"].as_u64().filter(|&block| block == 0 || block.is_power_of_two());
        let (Some(path), Some(block)) = (module["path"].as_str(), block) else {
            return Err(Error::key(
                "modules",
                format!("has {module}, which lacks a path or a block of a power of two"),
            ));
        };
        if block == 0 {
            continue;
        }
        let stem = Some(format!("language_model.{path}"))
            .filter(|stem| tensors.contains_key(&format!("{stem}.weight")));
        let [name, signs_name] =
            ["weight", "signs"].map(|ending| format!("{}.{ending}", stem.as_deref().unwrap_or(path)));
        let scales =
            tensors.remove(&signs_name).ok_or_else(|| Error::tensor(&signs_name, "is missing"))?.to_f32();
        let tensor = tensors.get_mut(&name).ok_or_else(|| Error::tensor(&name, "is missing"))?;
        if scales.len() != tensor.columns() || scales.iter().any(|sign| sign.abs() != 1.0) {
            return Err(Error::tensor(
                signs_name,
                format!("should hold {} signs of 1 or -1", tensor.columns()),
            ));
        }
        rotations.attach(
            &name,
            tensor,
            HadamardRotation { regrouping: Regrouping::none(scales.len()), scales, block: block as usize },
        )?;
    }
    Ok(())
}
