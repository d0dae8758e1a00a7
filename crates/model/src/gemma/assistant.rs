//! Gemma's draft: a few small layers that read the target's keys and values, and have none of their own.

use riffle_formats::Checkpoint;
use riffle_ops::{Backend, Map, Step};

use super::context::Context;
use super::layer::{Layer, Scratch, Stream};
use crate::config::Config;
use crate::draft::{Carry, Rounds};
use crate::weights::{self, Loader, Part, Weight, Weights};
use crate::{Capacity, Choose, DraftShape, Error, Result};

/// Any depth would run.
const DEPTH: usize = 7;

/// An assistant whose headers have been checked against its target's.
#[derive(Debug)]
pub struct Plan {
    config: Box<Config>,
    weights: Weights,
    target_hidden: usize,
}

pub struct Assistant<B: Backend> {
    enter: B::Matrix,
    layers: Vec<Layer<B>>,
    norm: B::Vector,
    head: B::Matrix,
    leave: B::Matrix,
    /// Its own, and the target's.
    epsilons: [f32; 2],
    stream: Stream<B>,
    scratch: Scratch<B>,
    normed: B::Buffer,
    /// From here on, rows are as wide as the target's. This is a token's embedding and then a state.
    joined: B::Buffer,
    before: B::Buffer,
    after: B::Buffer,
    pub carry: Carry<B>,
    rounds: Rounds,
}

/// What it borrows from the target.
pub struct Target<'a, B: Backend> {
    pub embedding: &'a B::Matrix,
    pub embedding_scale: f32,
    pub context: &'a mut Context<B>,
    pub logits: &'a mut B::Buffer,
}

impl Plan {
    pub const SHAPE: DraftShape =
        DraftShape { kind: "assistant", depth: DEPTH, rows: DEPTH + 1, is_sequential: true };

    pub fn read(checkpoint: &Checkpoint, config: Config, target: &Config) -> Result<Self> {
        let misfit =
            |part: Part, layer, problem: String| Err(Error::tensor(part.name(&config, layer), problem));
        if config.vocabulary != target.vocabulary {
            let problem =
                format!("has {} tokens, but the model has {}", config.vocabulary, target.vocabulary);
            return misfit(Part::Embedding, None, problem);
        }
        if config.gemma().input_width > 0 {
            return misfit(Part::InputTable, None, "has no place in an assistant".into());
        }
        for (index, layer) in config.gemma().layers.iter().enumerate() {
            let [own, wanted] = [&config, target].map(|config| config.gemma_attention(layer.is_sliding));
            let fits = own.head_dim == wanted.head_dim && own.heads.is_multiple_of(wanted.kv_heads);
            if !fits || target.gemma().lender(layer.is_sliding).is_none() {
                let problem = format!(
                    "has {} heads of {}, which cannot read the model's keys",
                    own.heads, own.head_dim
                );
                return misfit(Part::LogitsRequest, Some(index), problem);
            }
        }
        let weights =
            weights::gemma::assistant(&config, &weights::adjusted(checkpoint, &config)?, target.hidden)?;
        Ok(Self { config: config.into(), weights, target_hidden: target.hidden })
    }

    pub fn weights(&self) -> Vec<&Weight> {
        self.weights.iter().map(|(_, weight)| weight).collect()
    }

    pub fn state_len(&self) -> usize {
        self.target_hidden
    }

    pub(super) fn load<B: Backend>(
        &self,
        target: &mut Loader<B>,
        context: &mut Context<B>,
    ) -> Result<Assistant<B>> {
        let (model, config, outer) = (target.config, &*self.config, &self.weights.outer);
        let (carry, after) = (Carry::new(target)?, target.rows(model.hidden)?);
        let rounds = Rounds::new(target.capacity, None).anchored();
        let capacity = Capacity { rows: Rounds::most_spans(target.capacity), ..target.capacity };
        let loader = &mut target.with(config, capacity);
        let head = loader.matrix(&outer[&Part::Output])?;
        let mut layers = Vec::new();
        for (index, (group, layer)) in self.weights.layers.iter().zip(&config.gemma().layers).enumerate() {
            let owner = model.gemma().lender(layer.is_sliding).expect("checked");
            context.allow_heads(loader.backend, owner, config.attention.heads)?;
            layers.push(Layer::load(loader, outer, group, index, owner, None)?);
        }
        Ok(Assistant {
            enter: loader.matrix(&outer[&Part::AssistantIn])?,
            layers,
            norm: loader.vector(&outer[&Part::OutputNorm])?,
            head,
            leave: loader.matrix(&outer[&Part::AssistantOut])?,
            epsilons: [config.epsilon, model.epsilon],
            stream: Stream::new(loader)?,
            scratch: Scratch::new(loader, outer)?,
            normed: loader.rows(config.hidden)?,
            joined: loader.rows(2 * model.hidden)?,
            before: loader.rows(model.hidden)?,
            after,
            carry,
            rounds,
        })
    }
}

impl<B: Backend> Assistant<B> {
    /// Keeps what left the target's last layer, after its final norm.
    pub fn see(&mut self, backend: &mut B, step: &Step, residual: &B::Buffer, final_norm: &B::Vector) {
        backend.rms_norm(residual, final_norm, self.epsilons[1], &mut self.after);
        self.carry.keep(backend, step, &self.after);
    }

    pub fn propose(
        &mut self,
        backend: &mut B,
        target: Target<B>,
        step: &Step,
        depth: usize,
        choose: &mut Choose,
    ) -> riffle_ops::Result<()> {
        let Self { stream, scratch, normed, joined, before, after, rounds, .. } = self;
        rounds.start(step, depth.min(DEPTH));
        self.carry.recall_held(backend, rounds.step(), before);
        while !rounds.step().spans().is_empty() {
            let round = rounds.step();
            backend.embed(round.tokens(), target.embedding, after);
            backend.map(Map::Scale(target.embedding_scale), after);
            backend.tap(after, 0, joined);
            backend.tap(before, self.carry.width(), joined);
            backend.matmul(joined, &mut [(&self.enter, &mut stream.residual)]);
            target.context.enter(backend, round);
            self.layers
                .iter()
                .for_each(|layer| layer.record(backend, round, target.context, scratch, stream, false));
            backend.rms_norm(&stream.residual, &self.norm, self.epsilons[0], normed);
            backend.matmul(normed, &mut [(&self.head, target.logits), (&self.leave, after)]);
            let continuing = rounds.advance(backend, target.logits, step, choose)?;
            backend.copy_rows(after, continuing, continuing.len(), before);
        }
        Ok(())
    }
}
