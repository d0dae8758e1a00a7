//! A model without weights, for testing the engine and whatever drives it.

mod draft;
mod vision;

use riffle_model::{Capacity, Choose, DraftShape, Encoding, Model, StateFormat, StateSize, VisionShape};
use riffle_ops::conformance::Random;
use riffle_ops::{Candidates, LogitsRequest, PAGE_TOKENS, Result, Span, Step};

use crate::{Engine, Settings};
use draft::FakeDraft;
use vision::{FakeTower, perceived};

const DIGEST_BYTES: usize = 4;

/// An engine that runs four requests at once, in steps of 64 rows, and continues a sequence with
/// `next(sequence)`.
///
/// That token's logit is 0 and any other's is `-40 - id / 1024`, so it wins at any usual temperature
/// unless a bias says otherwise.
pub fn scripted(
    vocabulary: usize,
    max_context: usize,
    next: impl Fn(&[u32]) -> u32 + Send + 'static,
) -> Engine {
    let pages = 4 * max_context.div_ceil(PAGE_TOKENS);
    let capacity = Capacity { rows: 64, outputs: 4, pages, slots: 4, speculative_rows: 0 };
    let model = FakeModel::new(vocabulary, capacity, move |sequence, logits| {
        logits.iter_mut().enumerate().for_each(|(id, logit)| *logit = -40.0 - id as f32 / 1024.0);
        logits[next(sequence) as usize] = 0.0;
        Ok(())
    });
    Engine::start(
        Box::new(model.with_tower(32, max_context)),
        Settings { max_context, ..Settings::default() },
    )
}

/// Keeps tokens in its pages and a digest of them in its slots, and remembers nothing else. A step
/// that exceeds the capacity, or whose pages and slot disagree, panics.
pub struct FakeModel<F> {
    capacity: Capacity,
    write_logits: F,
    pages: Vec<[u32; PAGE_TOKENS]>,
    digests: Vec<u32>,
    state_len: usize,
    rollback_buffers: Vec<Vec<u32>>,
    sequence: Vec<u32>,
    logits: Vec<f32>,
    draft: Option<FakeDraft>,
    tower: Option<FakeTower>,
    meter: Box<dyn FnMut(Work) + Send>,
}

#[derive(Clone, Copy, Debug)]
pub enum Work {
    Step { rows: usize },
    Encode { tokens: usize },
    DraftPass,
    Commit,
}

impl<F: FnMut(&[u32], &mut [f32]) -> Result<()>> FakeModel<F> {
    /// `write_logits` is given a whole sequence, as read back from the pages.
    pub fn new(vocabulary: usize, capacity: Capacity, write_logits: F) -> Self {
        Self {
            capacity,
            write_logits,
            pages: vec![[u32::MAX; PAGE_TOKENS]; capacity.pages],
            digests: vec![u32::MAX; capacity.slots],
            state_len: DIGEST_BYTES,
            rollback_buffers: (0..capacity.slots)
                .map(|_| Vec::with_capacity(capacity.speculative_rows))
                .collect(),
            sequence: Vec::with_capacity(capacity.pages * PAGE_TOKENS),
            logits: vec![0.0; vocabulary],
            draft: None,
            tower: None,
            meter: Box::new(|_| ()),
        }
    }

    /// Makes an exported state this many values, four or more. With 0 it is a model without state.
    pub fn with_state_len(self, state_len: usize) -> Self {
        Self { state_len, ..self }
    }

    /// `meter` is told of each piece of work, so that it can move a clock.
    pub fn with_meter(self, meter: impl FnMut(Work) + Send + 'static) -> Self {
        Self { meter: Box::new(meter), ..self }
    }

    /// Stores tokens in a span's places, and reads its whole sequence back.
    fn read_back(&mut self, step: &Step, span: &Span, tokens: impl Iterator<Item = u32>) {
        let (pages, end) = (step.pages(span), span.past + span.rows.len());
        for (index, token) in (span.past..end).zip(tokens) {
            self.pages[pages[index / PAGE_TOKENS] as usize][index % PAGE_TOKENS] = token;
        }
        self.sequence.clear();
        self.sequence.extend(pages.iter().flat_map(|&page| self.pages[page as usize]));
        self.sequence.truncate(end);

        let state = &mut self.digests[span.slot];
        if span.past == 0 || self.state_len == 0 {
            *state = digest(0, &self.sequence[..span.past]);
        }
        assert_eq!(*state, digest(0, &self.sequence[..span.past]), "the slot and the pages disagree");
    }

    fn extend(&mut self, step: &Step, span: &Span) {
        let shape = self.vision_shape();
        self.read_back(
            step,
            span,
            span.rows.clone().map(|row| perceived(shape, step, row, span.index_of(row))),
        );
        let tokens = &self.sequence[span.past..];
        self.rollback_buffers[span.slot].clear();
        if span.speculative {
            assert!(tokens.len() <= self.capacity.speculative_rows);
            self.rollback_buffers[span.slot].extend(tokens);
        } else {
            self.digests[span.slot] = digest(self.digests[span.slot], tokens);
        }
    }
}

/// A digest as endless values that bf16 holds exactly: its bytes, then others that vary with their place.
fn spell(digest: u32) -> impl Iterator<Item = f32> {
    let byte = move |index: usize| {
        digest.to_le_bytes()[index % DIGEST_BYTES] ^ (index / 251) as u8 ^ (index >> 19) as u8
    };
    (0..).map(move |index| f32::from(byte(index)))
}

/// Tells sequences apart, by order as well as content.
fn digest(start: u32, tokens: &[u32]) -> u32 {
    tokens.iter().fold(start, |digest, &token| (digest ^ !token).wrapping_mul(0x9e37_79b1).rotate_left(15))
}

impl<F: FnMut(&[u32], &mut [f32]) -> Result<()> + Send> Model for FakeModel<F> {
    fn vocabulary(&self) -> usize {
        self.logits.len()
    }

    fn capacity(&self) -> Capacity {
        self.capacity
    }

    fn forward(
        &mut self,
        step: &Step,
        logits_requests: &[LogitsRequest],
        answers: &mut [Candidates],
    ) -> Result<()> {
        assert!((1..=self.capacity.rows).contains(&step.tokens().len()));
        assert!(step.outputs().len() <= self.capacity.outputs);
        assert!(logits_requests.len() == step.outputs().len() && answers.len() == logits_requests.len());
        (self.meter)(Work::Step { rows: step.tokens().len() });
        for span in step.spans() {
            self.extend(step, span);
            for (output, &row) in step.outputs().iter().enumerate().filter(|(_, row)| span.rows.contains(row))
            {
                (self.write_logits)(&self.sequence[..=span.index_of(row)], &mut self.logits)?;
                logits_requests[output].answer(&self.logits, &mut answers[output]);
            }
        }
        Ok(())
    }

    fn commit(&mut self, slot: usize, rows: usize) {
        self.digests[slot] = digest(self.digests[slot], &self.rollback_buffers[slot][..rows]);
        self.rollback_buffers[slot].clear();
        (self.meter)(Work::Commit);
    }

    fn draft(&self) -> Option<DraftShape> {
        self.draft.as_ref().map(|draft| draft.shape)
    }

    fn note_context(&mut self, slot: usize, tokens: &[u32]) {
        self.draft.iter_mut().for_each(|draft| draft.noted[slot] = Some(tokens.len()));
    }

    fn propose(&mut self, step: &Step, depth: usize, choose: &mut Choose) -> Result<()> {
        self.run_draft(step, depth, choose)
    }

    fn vision(&self) -> Option<VisionShape> {
        self.vision_shape()
    }

    fn encode(&mut self, image: &mut Encoding, macs: usize) -> Result<usize> {
        self.run_tower(image, macs)
    }

    fn page_bytes(&self) -> usize {
        size_of::<[u32; PAGE_TOKENS]>()
    }

    fn export_page(&mut self, page: u32, out: &mut [u8]) -> Result<()> {
        out.copy_from_slice(self.pages[page as usize].map(u32::to_le_bytes).as_flattened());
        Ok(())
    }

    fn import_page(&mut self, bytes: &[u8], page: u32) {
        self.pages[page as usize] =
            std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index]));
    }

    fn state_size(&self) -> StateSize {
        StateSize { floats: self.state_len, window_bytes: 0 }
    }

    fn export_state(&mut self, slot: usize, format: StateFormat, out: &mut [u8]) -> Result<()> {
        assert_eq!(out.len(), self.state_size().bytes(format));
        let values = spell(self.digests[slot]);
        format.encode(out, &mut Vec::new(), |out| {
            out.iter_mut().zip(values).for_each(|(out, value)| *out = value)
        });
        Ok(())
    }

    fn import_state(&mut self, bytes: &[u8], format: StateFormat, slot: usize) {
        let staging = &mut Vec::new();
        let values = format.decode(bytes, staging);
        let digest = u32::from_le_bytes(std::array::from_fn(|index| values[index] as u8));
        assert!(values.iter().copied().eq(spell(digest).take(self.state_len)), "the state is torn");
        self.digests[slot] = digest;
    }
}

/// Logits between -4 and 4 that change with every token of the sequence.
pub fn chaotic_logits(sequence: &[u32], logits: &mut [f32]) -> Result<()> {
    let mut random = Random::new(digest(0, sequence).into());
    logits.fill_with(|| random.below(1024) as f32 / 128.0 - 4.0);
    Ok(())
}
