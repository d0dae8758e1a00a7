//! How one reply is sampled, and when it ends.

use riffle_chat::Generation;
use riffle_engine::Sampling;

use super::check_range;
use crate::{Error, Result};

/// How one reply is sampled, and when it ends. `None` takes the model's own default.
#[derive(Clone, Debug, Default)]
pub struct GenerateOptions {
    /// The longest reply. By default, whatever room the prompt leaves in the context.
    pub max_tokens: Option<usize>,
    /// From 0, which is greedy, to 2.
    pub temperature: Option<f32>,
    /// Keeps the k likeliest tokens; 0 is off.
    pub top_k: Option<usize>,
    /// Keeps the fewest tokens that together have this probability; 1 is off.
    pub top_p: Option<f32>,
    /// Keeps the tokens that are at least this many times as likely as the best; 0 is off.
    pub min_p: Option<f32>,
    /// Subtracted once from the logit of each token that is in the reply; from -2 to 2.
    pub presence_penalty: Option<f32>,
    /// Subtracted for each time that a token is in the reply; from -2 to 2.
    pub frequency_penalty: Option<f32>,
    /// Scales down the logit of each token that is in the prompt or the reply; 1 is off.
    pub repetition_penalty: Option<f32>,
    /// Makes the reply repeatable. By default each request draws its own.
    pub seed: Option<u64>,
    /// The reply ends just before the first of these to appear in it.
    pub stop: Vec<String>,
}

impl GenerateOptions {
    /// Overrides the model's defaults in `generation`.
    pub(crate) fn apply(&self, generation: Generation) -> Result<Generation> {
        self.check()?;
        let defaults = generation.sampling;
        let sampling = Sampling {
            temperature: self.temperature.unwrap_or(defaults.temperature),
            top_k: self.top_k.unwrap_or(defaults.top_k),
            top_p: self.top_p.unwrap_or(defaults.top_p),
            min_p: self.min_p.unwrap_or(defaults.min_p),
            presence_penalty: self.presence_penalty.unwrap_or(defaults.presence_penalty),
            frequency_penalty: self.frequency_penalty.unwrap_or(defaults.frequency_penalty),
            repetition_penalty: self.repetition_penalty.unwrap_or(defaults.repetition_penalty),
            seed: self.seed.unwrap_or(defaults.seed),
            ..defaults
        };
        let max_tokens = self.max_tokens.unwrap_or(generation.max_tokens);
        Ok(Generation { sampling, max_tokens, stop_strings: self.stop.clone(), ..generation })
    }

    fn check(&self) -> Result<()> {
        check_range("max_tokens", self.max_tokens, 1..=usize::MAX)?;
        check_range("temperature", self.temperature, 0.0..=2.0)?;
        check_range("top_p", self.top_p, 0.0..=1.0)?;
        check_range("min_p", self.min_p, 0.0..=1.0)?;
        check_range("presence_penalty", self.presence_penalty, -2.0..=2.0)?;
        check_range("frequency_penalty", self.frequency_penalty, -2.0..=2.0)?;
        check_range("repetition_penalty", self.repetition_penalty, 0.01..=100.0)?;
        if self.stop.iter().any(String::is_empty) {
            return Err(Error::InvalidOption("stop has an empty string".into()));
        }
        Ok(())
    }
}
