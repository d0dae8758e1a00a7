//! Folds into a checkpoint's matrices what it says about them elsewhere: scales, and Prism's rotation.

use std::collections::BTreeMap;

use riffle_formats::{Checkpoint, Tensor, scales_rows};

use super::prism;
use crate::config::Config;
use crate::{Error, Result};

pub fn adjusted(checkpoint: &Checkpoint, config: &Config) -> Result<BTreeMap<String, Tensor>> {
    let mut tensors = checkpoint.tensors().clone();
    if let Checkpoint::Gguf(_) = checkpoint {
        fold_scales(&mut tensors, config)?;
    }
    prism::rotate(checkpoint, config, &mut tensors).map(|()| tensors)
}

/// `X.scale` multiplies `X.weight`. `X.input_scale` is for activations narrower than riffle's.
fn fold_scales(tensors: &mut BTreeMap<String, Tensor>, config: &Config) -> Result<()> {
    tensors.retain(|name, _| !name.ends_with(".input_scale"));
    let is_factor = |name: &&String| !config.unfolded_scale.is_some_and(|ending| name.ends_with(ending));
    let stems = tensors.keys().filter(is_factor).filter_map(|name| name.strip_suffix(".scale"));
    for stem in Vec::from_iter(stems.map(String::from)) {
        let (name, weight_name) = (format!("{stem}.scale"), format!("{stem}.weight"));
        let Some(weight) = tensors.get(&weight_name) else { continue };
        let scale = &tensors[&name];
        if !scales_rows(scale.shape(), weight.shape()) {
            let problem = format!(
                "has shape {:?}, which does not scale the rows of {:?}",
                scale.shape(),
                weight.shape()
            );
            return Err(Error::tensor(name, problem));
        }
        let scaled = weight.scaled(&scale.to_f32());
        tensors.remove(&name);
        tensors.insert(weight_name, scaled);
    }
    Ok(())
}
