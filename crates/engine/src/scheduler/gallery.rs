//! The embeddings of recent images, and the one image that the tower is at work on.

use std::sync::Arc;
use std::time::Duration;

use riffle_model::{Encoding, Model, VisionShape};
use riffle_ops::{Embedded, Step};

use super::sequence::{Images, Placed};
use super::{Batch, Clock, Ending, Running, Scheduler};
use crate::Failure;
use crate::disk::Key;
use crate::residence::contain;

/// It has room for this many of the largest images.
const LARGEST_IMAGES: usize = 2;

pub struct EncoderCache {
    shape: Option<VisionShape>,
    /// The least recently used first.
    seen: Vec<(Key, Arc<Vec<f32>>)>,
    work: Option<(Key, Encoding)>,
    macs_a_second: f64,
}

/// The most memory that embeddings will take.
pub fn encoder_cache_bytes(shape: VisionShape) -> usize {
    LARGEST_IMAGES * shape.max_tokens * shape.hidden * size_of::<f32>()
}

impl EncoderCache {
    pub fn new(model: &dyn Model) -> Self {
        Self { shape: model.vision(), seen: Vec::new(), work: None, macs_a_second: 0.0 }
    }

    /// For when the model, which holds the rest of it, may go.
    pub fn abandon_work(&mut self) {
        self.work = None;
    }

    fn find(&self, key: &Key) -> Option<usize> {
        self.seen.iter().position(|(seen, _)| seen == key)
    }

    /// How many tokens there are from `index` to the first that has no embedding yet.
    pub fn ready_rows(&self, images: &Images, index: usize) -> usize {
        let unseen = images.from(index).iter().find(|placed| self.find(&placed.key).is_none());
        unseen.map_or(usize::MAX, |placed| placed.image.at.saturating_sub(index))
    }

    /// Gives the step's last span, which has only ready rows, its embeddings.
    pub fn lend(&mut self, images: &Images, step: &mut Step) {
        let span = step.spans().last().expect("the span has been added").clone();
        let end = span.past + span.rows.len();
        for Placed { image, key, .. } in
            images.from(span.past).iter().take_while(|placed| placed.image.at < end)
        {
            let entry = self.seen.remove(self.find(key).expect("the rows are ready"));
            let [start, end] = [image.at.max(span.past), image.tokens().end.min(end)];
            let rows = span.rows.start + start - span.past..span.rows.start + end - span.past;
            step.embed(Embedded { rows, embeddings: Arc::clone(&entry.1), first: start - image.at });
            self.seen.push(entry);
        }
    }

    /// Drops the oldest until there is room for an image, if the images that are `in_use` leave any.
    fn make_room(&mut self, shape: VisionShape, tokens: usize, in_use: impl Fn(&Key) -> bool) -> bool {
        let room = (LARGEST_IMAGES * shape.max_tokens - tokens) * shape.hidden;
        while self.seen.iter().map(|(_, embeddings)| embeddings.len()).sum::<usize>() > room {
            let Some(oldest) = self.seen.iter().position(|(key, _)| !in_use(key)) else { return false };
            self.seen.remove(oldest);
        }
        true
    }
}

impl Running {
    /// The one that its next row is in.
    fn image(&self) -> Option<&Placed> {
        self.sequence.images.at(self.sequence.lease.computed())
    }
}

impl Scheduler {
    /// Gives the tower the turn that a request has won, if one has. An image that is under way goes first.
    pub(super) fn encode(&mut self, batch: &Batch, model: &mut dyn Model, clock: Clock) {
        let (Some((slot, seconds)), Some(shape)) = (batch.tower_turn, self.gallery.shape) else { return };
        let (gallery, running) = (&mut self.gallery, &mut self.running);
        let in_use = |key: &Key| running.iter().filter_map(Running::image).any(|placed| placed.key == *key);
        let began = clock();
        let (key, encoding) = match gallery.work.take().filter(|(key, _)| in_use(key)) {
            Some((key, encoding)) => (key, Ok(encoding)),
            None => {
                let winner = running.iter().find(|running| running.slot == slot).and_then(Running::image);
                let Placed { image, key, .. } = winner.expect("the turn was won for an image");
                if !gallery.make_room(shape, image.grid.cells(), in_use) {
                    return;
                }
                (*key, contain(|| image.pixels.rgb()).map(|rgb| Encoding::new(rgb, image.grid, shape)))
            }
        };
        let outcome = encoding.and_then(|mut encoding| {
            let (began, macs) = (clock(), (gallery.macs_a_second * seconds) as usize);
            let done = contain(|| model.encode(&mut encoding, macs).map_err(|error| error.to_string()))?;
            gallery.macs_a_second =
                done as f64 / (clock() - began).max(Duration::from_micros(1)).as_secs_f64();
            Ok(encoding)
        });
        match outcome {
            Ok(Encoding { embeddings, grid, .. }) if embeddings.len() == grid.cells() * shape.hidden => {
                gallery.seen.push((key, embeddings.into()));
                self.stats.encoded_images += 1;
            }
            Ok(encoding) => gallery.work = Some((key, encoding)),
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
        self.pace.record_turn(took);
    }
}
