//! llama-server's `/completion`. Measuring tools count a stream's entries, so every token gets
//! exactly one, and nothing but comments comes before them unless progress is asked for.

use std::sync::Arc;

use riffle_chat::{Ending, Piece, Summary, Tokenizer};
use serde_json::{Value, json};

use super::timings;
use crate::body::Fields;
use crate::dialect::logprobs::LogprobsList;
use crate::dialect::{
    Dialect, Frame, full_text, logprobs, model_name, prompt, random_id, sampling, scheduling,
};
use crate::error::Result;
use crate::generator::{Feature, PreparedRequest};
use crate::model_handle::ModelHandle;

const MAX_PROBS: usize = 1000;

pub struct LlamaCompletion {
    model: String,
    tokenizer: Arc<Tokenizer>,
    return_tokens: bool,
    wants_probabilities: bool,
}

impl Dialect for LlamaCompletion {
    fn read(model: &ModelHandle, mut fields: Fields) -> Result<(Self, PreparedRequest)> {
        let local = model.require_local(Feature::TokenRoutes)?;
        fields.refuse("post_sampling_probs", &[json!(false)])?;
        fields.refuse("image_data", &[json!([])])?;
        let tokenizer = Arc::clone(&local.chat.tokenizer);
        let mut generation = local.chat.generation(prompt::read(&local.chat, &mut fields)?);
        generation.logprobs = fields.within("n_probs", 0..=MAX_PROBS)?.filter(|&count| count > 0);
        sampling::read(Some(&tokenizer), &mut fields, &mut generation)?;
        scheduling::read(&mut fields, &mut generation)?;
        let dialect = Self {
            model: model_name(model, &mut fields)?,
            tokenizer,
            return_tokens: fields.flag("return_tokens")?,
            wants_probabilities: generation.logprobs.is_some(),
        };
        Ok((dialect, generation.into()))
    }

    fn prompt_field(&self) -> &'static str {
        prompt::FIELD
    }

    fn id(&self) -> String {
        random_id("cmpl-")
    }

    fn full_response(&mut self, pieces: &[Piece], summary: &Summary) -> Value {
        let mut entry = self.entry(&full_text(pieces, summary), &[]);
        if self.return_tokens {
            entry["tokens"] = pieces.iter().map(|piece| piece.token).collect();
        }
        self.last(entry, summary)
    }

    fn logprobs_list(&self) -> Option<LogprobsList> {
        self.wants_probabilities.then(|| LogprobsList {
            pointer: "/completion_probabilities",
            tokenizer: Arc::clone(&self.tokenizer),
            write: |tokenizer, piece| logprobs::position(tokenizer, piece).map(|position| json!(position)),
        })
    }

    fn heartbeat(&mut self) -> Vec<Frame> {
        vec![Frame::Comment]
    }

    fn progress(&mut self) -> Vec<Frame> {
        vec![Frame::Json(self.entry("", &[]))]
    }

    fn piece(&mut self, piece: &Piece) -> Vec<Frame> {
        vec![Frame::Json(self.entry(&piece.text, std::slice::from_ref(piece)))]
    }

    fn closing(&mut self, summary: &Summary) -> Vec<Frame> {
        vec![Frame::Json(self.last(self.entry(&summary.tail, &[]), summary))]
    }
}

impl LlamaCompletion {
    fn entry(&self, content: &str, pieces: &[Piece]) -> Value {
        let tokens: Vec<u32> = pieces.iter().map(|piece| piece.token).collect();
        let mut entry = json!({ "index": 0, "content": content, "tokens": tokens, "stop": false });
        if self.wants_probabilities {
            let positions: Vec<_> =
                pieces.iter().filter_map(|piece| logprobs::position(&self.tokenizer, piece)).collect();
            entry["completion_probabilities"] = json!(positions);
        }
        entry
    }

    fn last(&self, mut entry: Value, summary: &Summary) -> Value {
        let (stop_type, word) = match &summary.ending {
            Ending::StopToken => ("eos", ""),
            Ending::StopString(word) => ("word", word.as_str()),
            Ending::Length => ("limit", ""),
        };
        entry["stop"] = true.into();
        entry["stop_type"] = stop_type.into();
        entry["stopping_word"] = word.into();
        entry["truncated"] = false.into();
        entry["model"] = self.model.as_str().into();
        entry["tokens_evaluated"] = summary.timings.prompt_tokens.into();
        entry["tokens_predicted"] = summary.timings.reply_tokens.into();
        entry["timings"] = timings(&summary.timings);
        entry
    }
}
