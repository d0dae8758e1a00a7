//! Takes tensors out of a checkpoint by name and shape, and knows which are left.

use std::collections::BTreeMap;

use riffle_formats::Tensor;

use super::part::expert_name;
use super::{Group, Part, Weight};
use crate::config::Config;
use crate::{Error, Result};

/// Old versions of transformers saved this buffer. It follows from the keys, and new versions ignore it.
const SAVED_FREQUENCIES: &str = ".rotary_emb.inv_freq";

pub struct Inventory<'a> {
    config: &'a Config,
    unclaimed: BTreeMap<&'a str, &'a Tensor>,
    layer: Option<usize>,
    taken: Group,
}

impl<'a> Inventory<'a> {
    pub fn new(config: &'a Config, tensors: &'a BTreeMap<String, Tensor>) -> Self {
        Self::of(config, tensors, |name| !config.sets_aside(name))
    }

    /// Of the tensors whose names are `wanted`.
    pub fn of(
        config: &'a Config,
        tensors: &'a BTreeMap<String, Tensor>,
        wanted: impl Fn(&str) -> bool,
    ) -> Self {
        let unclaimed = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor));
        let unclaimed =
            unclaimed.filter(|(name, _)| wanted(name) && !name.ends_with(SAVED_FREQUENCIES)).collect();
        Self { config, unclaimed, layer: None, taken: Group::new() }
    }

    /// Collects what `take_all` takes from one layer, or from outside the layers.
    pub fn group(
        &mut self,
        layer: Option<usize>,
        take_all: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Group> {
        self.layer = layer;
        take_all(self)?;
        Ok(std::mem::take(&mut self.taken))
    }

    pub fn has(&self, part: Part) -> bool {
        self.unclaimed.contains_key(self.name(part).as_str())
    }

    pub fn take(&mut self, part: Part, shape: &[usize]) -> Result<()> {
        let tensor = self.claim(&self.name(part), shape)?;
        self.keep(part, vec![tensor.slice_rows(0..tensor.rows())]);
        Ok(())
    }

    /// Experts come stacked in one tensor, or in a tensor each.
    pub fn take_experts(&mut self, part: Part, shape @ [experts, rows, columns]: [usize; 3]) -> Result<()> {
        let name = self.name(part);
        let stack = if self.has(part) || expert_name(&name, 0).is_none() {
            let stacked = self.claim(&name, &shape)?;
            (0..experts).map(|expert| stacked.slice_rows(expert * rows..(expert + 1) * rows)).collect()
        } else {
            self.claim_alike((0..experts).filter_map(|expert| expert_name(&name, expert)), &[rows, columns])?
        };
        self.keep(part, stack);
        Ok(())
    }

    /// Each expert's gate rows, and then its up rows.
    pub fn take_fused_experts(&mut self, [experts, rows, columns]: [usize; 3]) -> Result<()> {
        let fused = self.claim(&self.name(Part::ExpertGateUp), &[experts, 2 * rows, columns])?;
        for (half, part) in [Part::ExpertGate, Part::ExpertUp].into_iter().enumerate() {
            let starts = (0..experts).map(|expert| (2 * expert + half) * rows);
            self.keep(part, starts.map(|start| fused.slice_rows(start..start + rows)).collect());
        }
        Ok(())
    }

    /// A tensor that nothing asked for means arithmetic that the decoder would leave out.
    pub fn refuse_leftovers(&self) -> Result<()> {
        let Some(&name) = self.unclaimed.keys().next() else { return Ok(()) };
        let architecture = self.config.architecture.name();
        Err(if name.ends_with(".bias") {
            Error::tensor(name, "is a bias, which is not supported")
        } else {
            Error::tensor(name, format!("has no place in the {architecture} model that the keys describe"))
        })
    }

    fn name(&self, part: Part) -> String {
        part.name(self.config, self.layer)
    }

    fn keep(&mut self, part: Part, stack: Vec<Tensor>) {
        self.taken.insert(part, Weight { kind: part.kind(), stack });
    }

    fn claim(&mut self, name: &str, shape: &[usize]) -> Result<&'a Tensor> {
        claim(&mut self.unclaimed, name, shape)
    }

    fn claim_alike(&mut self, names: impl Iterator<Item = String>, shape: &[usize]) -> Result<Vec<Tensor>> {
        let mut stack: Vec<Tensor> = Vec::new();
        for name in names {
            let tensor = self.claim(&name, shape)?;
            if let Some(first) = stack.first().filter(|first| first.dtype() != tensor.dtype()) {
                let problem = format!("is {}, but the first expert's is {}", tensor.dtype(), first.dtype());
                return Err(Error::tensor(name, problem));
            }
            stack.push(tensor.slice_rows(0..tensor.rows()));
        }
        Ok(stack)
    }
}

pub fn claim<'a>(
    unclaimed: &mut BTreeMap<&str, &'a Tensor>,
    name: &str,
    shape: &[usize],
) -> Result<&'a Tensor> {
    let tensor = unclaimed.remove(name).ok_or_else(|| Error::tensor(name, "is missing"))?;
    if without_outer_ones(tensor.shape()) != without_outer_ones(shape) {
        let problem = format!("has shape {:?}, but the keys call for {shape:?}", tensor.shape());
        return Err(Error::tensor(name, problem));
    }
    Ok(tensor)
}

/// GGUF writers drop outer axes of size one, or not, as they please.
fn without_outer_ones(shape: &[usize]) -> &[usize] {
    &shape[shape.iter().take_while(|&&size| size == 1).count()..]
}
