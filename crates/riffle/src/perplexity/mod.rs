//! How well a model predicts a text, and how far its predictions stray from those of a reference.
//!
//! The text is cut into windows, each of which starts with an empty KV cache. Both models take the same chunk of a
//! window in turn, so only one chunk's logits are ever held.
//!
//! ```no_run
//! use riffle::perplexity::Evaluation;
//! use riffle::{KvFormat, LoadOptions};
//!
//! let options = LoadOptions::default();
//! let exact = LoadOptions { kv_format: KvFormat::F32, ..options.clone() };
//! let evaluation = Evaluation::new("A long text", ("model.gguf", &options), Some(("model.gguf", &exact)))?;
//! let report = evaluation.run(|_| ())?;
//! println!("{:?}", report.total.comparison.map(|comparison| comparison.kl_divergence));
//! # Ok::<(), riffle::Error>(())
//! ```

mod memory;
mod scores;
mod subject;
mod tally;

use anyhow::Context;
use riffle_ops::{PAGE_TOKENS, Place, Step};

use crate::{Error, LoadOptions, MAX_CONTEXT, Result};
use memory::Layout;
use subject::Subject;
use tally::Tallies;
pub use tally::{Comparison, Estimate, Figures, Report};

/// A text in tokens, and the models that will read it. No weight is loaded until it is [run](Self::run).
pub struct Evaluation {
    /// The model, then any reference.
    subjects: Vec<Subject>,
    bos: Option<u32>,
    /// Without a leading BOS.
    tokens: Vec<u32>,
    layout: Layout,
}

impl Evaluation {
    /// Each model is a name, as for [`Llm::load`](crate::Llm::load), with its options. The first one's
    /// [`max_context`](LoadOptions::max_context) is the length of a window, and its
    /// [`max_memory`](LoadOptions::max_memory) is for both. Neither gets a draft or a vision tower.
    pub fn new(
        text: &str,
        model: (&str, &LoadOptions),
        reference: Option<(&str, &LoadOptions)>,
    ) -> Result<Self> {
        if text.is_empty() {
            return Err(Error::Evaluation("the text is empty".into()));
        }
        let (subject, tokenizer) = Subject::open(model)?;
        let (bos, mut tokens) = (tokenizer.bos(), tokenizer.encode(text)?);
        if tokens.first().is_some_and(|&first| Some(first) == bos) {
            tokens.remove(0);
        }
        let length = tokens.len() + usize::from(bos.is_some());
        if length < 2 {
            return Err(Error::Evaluation("the text is too short: no token of it follows another".into()));
        }
        subject.check_tokens(bos.iter().chain(&tokens))?;

        let mut subjects = vec![subject];
        if let Some((name, options)) = reference {
            // Both read the same windows, so both must scale their positions for them.
            let options = LoadOptions { max_context: model.1.max_context, ..options.clone() };
            let (reference, its_tokenizer) = Subject::open((name, &options))?;
            subjects[0].check_vocabulary(&tokenizer, &reference, &its_tokenizer)?;
            subjects.push(reference);
        }
        let trained =
            subjects.iter().map(|subject| subject.planner.spec.context()).fold(MAX_CONTEXT, usize::min);
        let window = model.1.max_context.unwrap_or(trained).clamp(2, length);
        let layout = Layout::plan(&mut subjects, window, model.1)?;
        Ok(Self { subjects, bos, tokens, layout })
    }

    /// Leaves out the text after the first `count` windows, but keeps at least one.
    pub fn limit_windows(&mut self, count: usize) {
        self.tokens.truncate(count.max(1).saturating_mul(self.stride()));
    }

    /// How many tokens will be predicted: all but the first of each window.
    pub fn predictions(&self) -> usize {
        self.windows().map(|window| window.len() - 1).sum()
    }

    /// Loads the models and reads the text. After each chunk, `progress` is told how many tokens it predicted.
    pub fn run(self, mut progress: impl FnMut(usize)) -> Result<Report> {
        let Layout { window, capacity, repacks } = self.layout;
        let load = |subject: &Subject| subject.load(capacity, repacks);
        let mut models = self.subjects.iter().map(load).collect::<Result<Vec<_>>>()?;
        let (planner, pages) =
            (&self.subjects[0].planner, Vec::from_iter(0..window.div_ceil(PAGE_TOKENS) as u32));
        let (mut step, mut logits) = (Step::default(), vec![Vec::new(); models.len()]);
        let mut tallies = Tallies::default();
        for tokens in self.windows() {
            for past in (0..tokens.len() - 1).step_by(capacity.rows) {
                let end = (past + capacity.rows).min(tokens.len() - 1);
                step.clear();
                step.push(
                    &tokens[past..end],
                    Place { past, pages: &pages, slot: 0, speculative: false },
                    end - past,
                );
                for ((model, logits), subject) in models.iter_mut().zip(&mut logits).zip(&self.subjects) {
                    let outcome = model.logits(&step, logits);
                    subject.check_files()?;
                    outcome
                        .with_context(|| format!("cannot run {}", subject.planner.name))
                        .map_err(failed)?;
                }
                let scores = scores::of_rows(&logits, &tokens[past + 1..=end], planner.hardware.threads());
                for (depth, score) in (past + 1..).zip(scores) {
                    self.check_finite(&score, depth)?;
                    tallies.add(depth, &score);
                }
                progress(end - past);
            }
        }
        Ok(Report {
            model: self.subjects[0].describe(),
            reference: self.subjects.get(1).map(Subject::describe),
            window,
            windows: self.windows().count(),
            by_depth: tallies.by_depth(),
            total: tallies.total(),
        })
    }

    /// The text's tokens in a window.
    fn stride(&self) -> usize {
        self.layout.window - usize::from(self.bos.is_some())
    }

    /// A last window of one token has nothing to predict, and is left out.
    fn windows(&self) -> impl Iterator<Item = Vec<u32>> {
        let window = |text: &[u32]| Vec::from_iter(self.bos.iter().chain(text).copied());
        self.tokens.chunks(self.stride()).map(window).filter(|window| window.len() > 1)
    }

    fn check_finite(&self, score: &scores::Score, depth: usize) -> Result<()> {
        let losses = [score.loss].into_iter().chain(score.reference.map(|reference| reference.loss));
        match losses.zip(&self.subjects).find(|(loss, _)| !loss.is_finite()) {
            Some((_, subject)) => Err(Error::Evaluation(format!(
                "at depth {depth}, a logit of {} is not a finite number",
                subject.describe()
            ))),
            None => Ok(()),
        }
    }
}

fn failed(error: anyhow::Error) -> Error {
    Error::Evaluation(format!("{error:#}"))
}
