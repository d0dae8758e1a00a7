//! The encoder cache: the embeddings of recent images, and the one image that the vision tower is encoding.

use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use riffle_model::{Encoding, Model, VisionShape};
use riffle_ops::{Embedded, Step};

use super::sequence::{Images, PlacedImage};
use super::{Batch, Ending, RunningSequence, Scheduler};
use crate::Failure;
use crate::disk::Key;
use crate::panics::catch_panic;
use crate::step_context::Clock;

/// The cache has room for this many of the largest images.
const LARGEST_IMAGES: usize = 2;

pub struct EncoderCache {
    shape: Option<VisionShape>,
    /// Bounded by size in `make_room`, not by count.
    entries: LruCache<Key, Arc<Vec<f32>>>,
    work: Option<(Key, Encoding)>,
    macs_a_second: f64,
}

/// The most memory that embeddings will take.
pub fn encoder_cache_bytes(shape: VisionShape) -> usize {
    LARGEST_IMAGES * shape.max_tokens * shape.hidden * size_of::<f32>()
}

impl EncoderCache {
    pub fn new(model: &dyn Model) -> Self {
        Self { shape: model.vision(), entries: LruCache::unbounded(), work: None, macs_a_second: 0.0 }
    }

    /// Forgets the partly encoded image. Its activations are in the model, which may be released.
    pub fn abandon_work(&mut self) {
        self.work = None;
    }

    /// How many tokens there are from `index` to the first that has no embedding yet.
    pub fn ready_rows(&self, images: &Images, index: usize) -> usize {
        let unseen = images.from(index).iter().find(|placed| !self.entries.contains(&placed.key));
        unseen.map_or(usize::MAX, |placed| placed.image.at.saturating_sub(index))
    }

    /// Gives the step's last span, which has only ready rows, its embeddings.
    pub fn attach_embeddings(&mut self, images: &Images, step: &mut Step) {
        let span = step.spans().last().expect("the span has been added").clone();
        let end = span.past + span.rows.len();
        for PlacedImage { image, key, .. } in
            images.from(span.past).iter().take_while(|placed| placed.image.at < end)
        {
            let embeddings = Arc::clone(self.entries.get(key).expect("the rows are ready"));
            let [start, end] = [image.at.max(span.past), image.tokens().end.min(end)];
            let rows = span.rows.start + start - span.past..span.rows.start + end - span.past;
            step.embed(Embedded { rows, embeddings, first: start - image.at });
        }
    }

    /// Evicts the least recently used images until one of `tokens` fits. False if the images `in_use` leave
    /// no room.
    fn make_room(&mut self, shape: VisionShape, tokens: usize, in_use: impl Fn(&Key) -> bool) -> bool {
        let room = (LARGEST_IMAGES * shape.max_tokens - tokens) * shape.hidden;
        while self.entries.iter().map(|(_, embeddings)| embeddings.len()).sum::<usize>() > room {
            let Some((&oldest, _)) = self.entries.iter().rfind(|(key, _)| !in_use(key)) else { return false };
            self.entries.pop(&oldest);
        }
        true
    }
}

impl RunningSequence {
    /// The image that the sequence's next row is in.
    fn image(&self) -> Option<&PlacedImage> {
        self.sequence.images.at(self.sequence.block_table.computed())
    }
}

impl Scheduler {
    /// Runs the vision tower for the time that the batch gave it, if any. A partly encoded image goes first.
    pub(super) fn encode(&mut self, batch: &Batch, model: &mut dyn Model, clock: Clock) {
        let (Some((slot, seconds)), Some(shape)) = (batch.encoder_turn, self.encoder_cache.shape) else {
            return;
        };
        let (encoder_cache, running) = (&mut self.encoder_cache, &mut self.running);
        let in_use =
            |key: &Key| running.iter().filter_map(RunningSequence::image).any(|placed| placed.key == *key);
        let began = clock();
        let (key, encoding) = match encoder_cache.work.take().filter(|(key, _)| in_use(key)) {
            Some((key, encoding)) => (key, Ok(encoding)),
            None => {
                let winner =
                    running.iter().find(|running| running.slot == slot).and_then(RunningSequence::image);
                let PlacedImage { image, key, .. } = winner.expect("the turn was won for an image");
                if !encoder_cache.make_room(shape, image.grid.cells(), in_use) {
                    return;
                }
                (*key, catch_panic(|| image.pixels.rgb()).map(|rgb| Encoding::new(rgb, image.grid, shape)))
            }
        };
        let outcome = encoding.and_then(|mut encoding| {
            let (began, macs) = (clock(), (encoder_cache.macs_a_second * seconds) as usize);
            let done = catch_panic(|| model.encode(&mut encoding, macs).map_err(|error| error.to_string()))?;
            encoder_cache.macs_a_second =
                done as f64 / (clock() - began).max(Duration::from_micros(1)).as_secs_f64();
            Ok(encoding)
        });
        match outcome {
            Ok(Encoding { embeddings, grid, .. }) if embeddings.len() == grid.cells() * shape.hidden => {
                encoder_cache.entries.put(key, embeddings.into());
                self.stats.encoded_images += 1;
            }
            Ok(encoding) => encoder_cache.work = Some((key, encoding)),
            Err(cause) => {
                let failure = Failure::Engine(format!("an image cannot be encoded: {cause}"));
                for running in running
                    .iter_mut()
                    .filter(|running| running.image().is_some_and(|placed| placed.key == key))
                {
                    running.sequence.end(Ending::Broken(failure.clone()));
                }
            }
        }
        let took = clock() - began;
        self.stats.encode_seconds += took.as_secs_f64();
        self.chunk_sizer.record_encoder_turn(took);
    }
}
