//! Gemma 4's draft: a few small layers that read the target's KV cache, and have none of their own.

use riffle_formats::Checkpoint;
use riffle_ops::{AttentionShape, Backend};

use super::rounds::Rounds;
use super::{Draft, Scorer, Target};
use crate::arch::Architecture;
use crate::arch::gemma4::{self, Block, Gemma4};
use crate::config::{Config, Header, Keys, MtpLayers, metadata};
use crate::loader::{Component, Loader};
use crate::nn::{Embedding, KvSource, LmHead, Pass, RmsNorm, RowsRead, rope};
use crate::weights::{Tensors, adjusted, unused_by_model};
use crate::{Choose, DraftShape, Error, Result};

/// Any depth would run.
const DEPTH: usize = 7;
/// With these tensors an assistant may score only the likeliest clusters of tokens. riffle has a shortlist of its own.
const CLUSTERS: &str = "masked_emb";

#[derive(Debug)]
pub struct AssistantSpec {
    config: Config,
    gemma: Gemma4,
    tensors: Tensors,
}

pub struct Assistant<B: Backend> {
    pre_projection: B::Matrix,
    blocks: Vec<Block<B>>,
    norm: RmsNorm<B>,
    post_projection: B::Matrix,
    residual: B::Buffer,
    normed: B::Buffer,
    /// From here on, rows are as wide as the target's.
    target_hidden: usize,
    /// A token's embedding, and then `before`.
    joined: B::Buffer,
    /// The hidden state that each row's token is paired with, and the one that the row leaves for the next.
    before: B::Buffer,
    after: B::Buffer,
    rounds: Rounds<B>,
}

impl AssistantSpec {
    pub const SHAPE: DraftShape =
        DraftShape { kind: "assistant", depth: DEPTH, rows: DEPTH + 1, is_sequential: true };

    /// `None` if the checkpoint is something else.
    pub fn read(checkpoint: &Checkpoint, target: &Config) -> Result<Option<Self>> {
        let metadata = metadata(checkpoint);
        let root = Keys::new(&metadata);
        if !gemma4::is_assistant(&root, checkpoint)? {
            return Ok(None);
        }
        let header = Header::new(root, checkpoint, gemma4::ASSISTANT)?;
        let mut config = header.config(MtpLayers::Ignored)?;
        let gemma = Gemma4::read(&header, &mut config)?;
        let refuse = |name, problem: String| {
            Err(Error::tensor(format!("{}{}", config.source.prefix(), header.key(name)), problem))
        };
        if config.vocabulary != target.vocabulary {
            let problem =
                format!("has {} tokens, but the model has {}", config.vocabulary, target.vocabulary);
            return refuse(["token_embd.weight", "embed_tokens.weight"], problem);
        }
        if gemma.input_width > 0 {
            return refuse(
                ["per_layer_token_embd.weight", "embed_tokens_per_layer.weight"],
                "has no place in an assistant".into(),
            );
        }
        Ok(Some(Self { tensors: adjusted(checkpoint, &config)?, config, gemma }))
    }

    pub fn load<'a, B: Backend>(&'a self, loader: &mut Loader<'a, B>) -> Result<Assistant<B>> {
        let (target_hidden, &Config { hidden, vocabulary, .. }) = (loader.config.hidden, &self.config);
        loader.open(Component::Draft, &self.tensors, &self.config)?;
        loader.add_carry(target_hidden)?;
        let spans = Rounds::most_spans(loader);
        loader.layer_rows = spans;
        // It rotates as its target does.
        loader.tensors.discard(rope::DIVISORS);
        let head = LmHead::claim_matrix(loader, vocabulary, false)
            .unwrap_or_else(|| loader.tensors.claim(Embedding::<B>::NAME, &[vocabulary, hidden]));
        loader.tensors.discard(Embedding::<B>::NAME);
        let rounds = Rounds::load(loader, Some(head), None)?.anchored();
        let blocks =
            (0..self.config.layers).map(|index| loader.layer(index, |loader| self.block(loader, index)));
        let blocks = blocks.collect::<Result<_>>()?;
        let mut projection = |name, shape| loader.under("", |loader| loader.matrix(name, shape));
        let assistant = Assistant {
            pre_projection: projection(
                ["nextn.pre_projection.weight", "pre_projection.weight"],
                [hidden, 2 * target_hidden],
            )?,
            post_projection: projection(
                ["nextn.post_projection.weight", "post_projection.weight"],
                [target_hidden, hidden],
            )?,
            blocks,
            norm: RmsNorm::load(loader, LmHead::<B>::NORM)?,
            residual: loader.backend.buffer(spans, hidden)?,
            normed: loader.backend.buffer(spans, hidden)?,
            target_hidden,
            joined: loader.backend.buffer(spans, 2 * target_hidden)?,
            before: loader.backend.buffer(spans, target_hidden)?,
            after: loader.rows(target_hidden)?,
            rounds,
        };
        loader.tensors.refuse_unclaimed(|name| {
            (!name.starts_with(CLUSTERS)).then(|| unused_by_model(name, gemma4::ASSISTANT))
        });
        Ok(assistant)
    }

    /// It reads the target's last KV cache of its own kind, sliding or global.
    fn block<B: Backend>(&self, loader: &mut Loader<B>, index: usize) -> Result<Block<B>> {
        let layer = self.gemma.layers[index];
        let own = layer.attention;
        let fits = |kept: AttentionShape| {
            (kept.head_dim, kept.pairing, kept.gated) == (own.head_dim, own.pairing, own.gated)
                && own.heads.is_multiple_of(kept.kv_heads)
        };
        let Some(cache) = loader.states.last_kv(layer.is_sliding()).filter(|cache| fits(cache.shape)) else {
            let problem =
                format!("has {} heads of {}, which cannot read the model's keys", own.heads, own.head_dim);
            return Err(loader.tensors.error(["attn_q.weight", "self_attn.q_proj.weight"], problem));
        };
        self.gemma.block(loader, index, cache.rope, KvSource::Shared(cache))
    }
}

impl<B: Backend> Draft<B> for Assistant<B> {
    fn shape(&self) -> DraftShape {
        AssistantSpec::SHAPE
    }

    fn scorer(&mut self) -> &mut Scorer<B> {
        &mut self.rounds.scorer
    }

    fn rows_read(&self) -> RowsRead {
        RowsRead::Latest
    }

    fn update(&mut self, pass: &mut Pass<B>, target: Target<B>, hidden: &B::Buffer) {
        target.head.norm.forward(pass, hidden, &mut self.after);
        pass.states.carry().keep(pass.backend, pass.step, &self.after);
    }

    fn propose(
        &mut self,
        pass: &mut Pass<B>,
        target: Target<B>,
        depth: usize,
        choose: &mut Choose,
    ) -> riffle_ops::Result<()> {
        let Self { residual, normed, joined, before, after, rounds, .. } = self;
        rounds.start(pass.step, depth.min(DEPTH));
        pass.states.carry().recall_held(pass.backend, rounds.step(), before);
        while !rounds.step().spans().is_empty() {
            let round = &mut pass.over(rounds.step());
            target.embedding.look_up(round, &target.head.matrix, after);
            round.backend.tap(after, 0, joined);
            round.backend.tap(before, self.target_hidden, joined);
            round.backend.matmul(joined, &mut [(&self.pre_projection, residual)]);
            self.blocks.iter().for_each(|block| block.forward(round, residual, None));
            self.norm.forward(round, residual, normed);
            round.backend.matmul(normed, &mut [(&self.post_projection, after)]);
            let continuing = rounds.advance(pass, target, normed, choose)?;
            pass.backend.copy_rows(after, continuing, continuing.len(), before);
        }
        Ok(())
    }
}
