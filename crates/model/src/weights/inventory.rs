//! Takes tensors out of a checkpoint by name and shape, and keeps every fault that it meets.

use std::collections::BTreeMap;

use riffle_formats::Tensor;

use super::part::{expert_name, mlx_stack_names};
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
    faults: Vec<Error>,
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
        Self { config, unclaimed, layer: None, taken: Group::new(), faults: Vec::new() }
    }

    /// Collects what `take_all` takes from one layer, or from outside the layers.
    pub fn group(&mut self, layer: Option<usize>, take_all: impl FnOnce(&mut Self)) -> Group {
        self.layer = layer;
        take_all(self);
        std::mem::take(&mut self.taken)
    }

    pub fn has(&self, part: Part) -> bool {
        self.unclaimed.contains_key(self.name(part).as_str())
    }

    pub fn take(&mut self, part: Part, shape: &[usize]) {
        if let Some(tensor) = self.claim_part(part, shape) {
            self.keep(part, vec![tensor.slice_rows(0..tensor.rows())]);
        }
    }

    /// Experts come stacked in one tensor, or in a tensor each.
    pub fn take_experts(&mut self, part: Part, shape @ [experts, rows, columns]: [usize; 3]) {
        let name = self.name(part);
        let mlx_name =
            mlx_stack_names(&name).into_iter().find(|name| self.unclaimed.contains_key(name.as_str()));
        let stack = if self.has(part) || mlx_name.is_some() || expert_name(&name, 0).is_none() {
            self.claim(&mlx_name.unwrap_or(name), &shape).map(|stacked| stacked.pieces(rows).collect())
        } else {
            self.claim_alike((0..experts).filter_map(|expert| expert_name(&name, expert)), &[rows, columns])
        };
        stack.into_iter().for_each(|stack| self.keep(part, stack));
    }

    /// Each expert's gate rows, and then its up rows.
    pub fn take_fused_experts(&mut self, [experts, rows, columns]: [usize; 3]) {
        let Some(fused) = self.claim_part(Part::ExpertGateUp, &[experts, 2 * rows, columns]) else { return };
        for (half, part) in [Part::ExpertGate, Part::ExpertUp].into_iter().enumerate() {
            self.keep(part, fused.pieces(rows).skip(half).step_by(2).collect());
        }
    }

    /// For a tensor that a file may carry and the model never reads.
    pub fn discard(&mut self, part: Part) {
        self.unclaimed.remove(self.name(part).as_str());
    }

    /// Multiplies each matrix of a part that has been taken by its factor.
    pub fn scale(&mut self, part: Part, factors: &[f32]) {
        let stack = self.taken.get_mut(&part).into_iter().flat_map(|weight| &mut weight.stack);
        stack.zip(factors).for_each(|(matrix, &factor)| *matrix = matrix.scaled(&[factor]));
    }

    pub fn refuse(&mut self, part: Part, problem: &str) {
        self.faults.push(Error::tensor(self.name(part), problem));
    }

    /// A tensor that nothing asked for is a fault too: it means arithmetic that the decoder would leave out.
    pub fn faults(self) -> Vec<Error> {
        let architecture = self.config.architecture.name();
        let leftovers = self.unclaimed.into_keys().map(|name| match name.ends_with(".bias") {
            true => Error::tensor(name, "is a bias, which is not supported"),
            false => Error::tensor(
                name,
                format!("has no place in the {architecture} model that the keys describe"),
            ),
        });
        self.faults.into_iter().chain(leftovers).collect()
    }

    pub fn ignoring_leftovers(self) -> Self {
        Self { unclaimed: BTreeMap::new(), ..self }
    }

    /// The first of the [`faults`](Self::faults).
    pub fn finish(self) -> Result<()> {
        self.faults().into_iter().next().map_or(Ok(()), Err)
    }

    pub fn claim_part(&mut self, part: Part, shape: &[usize]) -> Option<Tensor> {
        self.claim(&self.name(part), shape)
    }

    pub fn keep(&mut self, part: Part, stack: Vec<Tensor>) {
        self.taken.insert(part, Weight { kind: part.kind(), stack });
    }

    fn name(&self, part: Part) -> String {
        part.name(self.config, self.layer)
    }

    fn claim(&mut self, name: &str, shape: &[usize]) -> Option<Tensor> {
        claim(&mut self.unclaimed, name, shape).map_err(|fault| self.faults.push(fault)).ok()
    }

    fn claim_alike(&mut self, names: impl Iterator<Item = String>, shape: &[usize]) -> Option<Vec<Tensor>> {
        let mut stack: Vec<Tensor> = Vec::new();
        for name in names {
            let tensor = self.claim(&name, shape)?;
            let first = stack.first().unwrap_or(&tensor);
            if first.dtype() != tensor.dtype() {
                let problem = format!("is {}, but the first expert's is {}", tensor.dtype(), first.dtype());
                self.faults.push(Error::tensor(name, problem));
            } else if first.rotation() != tensor.rotation() {
                self.faults.push(Error::tensor(
                    name,
                    "scales its input unlike the first expert, which is not supported",
                ));
            }
            stack.push(tensor.slice_rows(0..tensor.rows()));
        }
        Some(stack)
    }
}

pub fn claim(unclaimed: &mut BTreeMap<&str, &Tensor>, name: &str, shape: &[usize]) -> Result<Tensor> {
    let tensor = unclaimed.remove(name).ok_or_else(|| Error::tensor(name, "is missing"))?;
    let tensor = tensor.with_columns(shape[shape.len() - 1]);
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
