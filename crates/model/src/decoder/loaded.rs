//! A decoder with its back end, as the engine sees it. An export is each layer's part, then the draft's.

use riffle_ops::{Backend, Candidates, LogitsRequest, Result, Step};

use super::Decoder;
use super::attention::Attention;
use super::delta::Delta;
use super::layer::Mixer;
use crate::draft::Draft;
use crate::vision::Tower;
use crate::{Capacity, Choose, DraftShape, Encoding, Model, VisionShape};

pub struct Loaded<B: Backend> {
    // Fields drop in order, and weights may need the back end that made them.
    pub(super) decoder: Decoder<B>,
    pub(super) draft: Option<Box<dyn Draft<B>>>,
    pub(super) tower: Option<Tower<B>>,
    pub(super) backend: B,
}

impl<B: Backend> Decoder<B> {
    fn attentions(&mut self) -> impl Iterator<Item = &mut Attention<B>> {
        self.layers.iter_mut().filter_map(|layer| match &mut layer.mixer {
            Mixer::Attention(attention) => Some(attention),
            Mixer::Delta(_) => None,
        })
    }

    fn deltas(&mut self) -> impl Iterator<Item = &mut Delta<B>> {
        self.layers.iter_mut().filter_map(|layer| match &mut layer.mixer {
            Mixer::Attention(_) => None,
            Mixer::Delta(delta) => Some(delta),
        })
    }
}

impl<B: Backend> Model for Loaded<B> {
    fn vocabulary(&self) -> usize {
        self.decoder.vocabulary
    }

    fn capacity(&self) -> Capacity {
        self.decoder.capacity
    }

    fn is_lost(&self) -> bool {
        self.backend.is_lost()
    }

    fn forward(&mut self, step: &Step, queries: &[LogitsRequest], answers: &mut [Candidates]) -> Result<()> {
        let Capacity { rows, outputs, .. } = self.capacity();
        assert!(step.tokens().len() <= rows && step.outputs().len() <= outputs, "the step is over capacity");
        let logits = self.decoder.record(&mut self.backend, step, &mut self.draft);
        self.backend.submit(logits, queries, answers)
    }

    fn commit(&mut self, slot: usize, rows: usize) {
        self.decoder.deltas().for_each(|delta| delta.commit(&mut self.backend, slot, rows));
        if let Some(draft) = &mut self.draft {
            draft.commit(&mut self.backend, slot, rows);
        }
    }

    fn draft(&self) -> Option<DraftShape> {
        self.draft.as_ref().map(|draft| draft.shape())
    }

    fn propose(&mut self, step: &Step, depth: usize, choose: &mut Choose) -> Result<()> {
        let Capacity { rows, outputs, .. } = self.capacity();
        assert!(step.tokens().len() <= rows.min(outputs), "the step is over capacity");
        match &mut self.draft {
            Some(draft) if depth > 0 && !step.spans().is_empty() => {
                draft.propose(&mut self.backend, self.decoder.lend(), step, depth, choose)
            }
            _ => Ok(()),
        }
    }

    fn vision(&self) -> Option<VisionShape> {
        self.tower.as_ref().map(|tower| tower.shape)
    }

    fn encode(&mut self, image: &mut Encoding, macs: usize) -> Result<usize> {
        self.tower.as_mut().expect("the model has a tower").encode(&mut self.backend, image, macs)
    }

    fn page_bytes(&self) -> usize {
        let bytes = self.decoder.layers.iter().map(|layer| match &layer.mixer {
            Mixer::Attention(attention) => attention.page_bytes,
            Mixer::Delta(_) => 0,
        });
        bytes.chain(self.draft.as_ref().map(|draft| draft.page_bytes())).sum()
    }

    fn export_page(&mut self, page: u32, mut out: &mut [u8]) -> Result<()> {
        assert_eq!(out.len(), self.page_bytes());
        for attention in self.decoder.attentions() {
            let part;
            (part, out) = out.split_at_mut(attention.page_bytes);
            self.backend.export_page(&attention.pages, page, part)?;
        }
        self.draft.as_mut().map_or(Ok(()), |draft| draft.export_page(&mut self.backend, page, out))
    }

    fn import_page(&mut self, mut bytes: &[u8], page: u32) {
        assert_eq!(bytes.len(), self.page_bytes());
        for attention in self.decoder.attentions() {
            let part;
            (part, bytes) = bytes.split_at(attention.page_bytes);
            self.backend.import_page(part, &mut attention.pages, page);
        }
        if let Some(draft) = &mut self.draft {
            draft.import_page(&mut self.backend, bytes, page);
        }
    }

    fn state_len(&self) -> usize {
        let lengths = self.decoder.layers.iter().map(|layer| match &layer.mixer {
            Mixer::Attention(_) => 0,
            Mixer::Delta(delta) => delta.state_len,
        });
        lengths.chain(self.draft.as_ref().map(|draft| draft.state_len())).sum()
    }

    fn export_state(&mut self, slot: usize, mut out: &mut [f32]) -> Result<()> {
        assert_eq!(out.len(), self.state_len());
        for delta in self.decoder.deltas() {
            let part;
            (part, out) = out.split_at_mut(delta.state_len);
            self.backend.export_state(&delta.states, slot, part)?;
        }
        self.draft.as_mut().map_or(Ok(()), |draft| draft.export_state(&mut self.backend, slot, out))
    }

    fn import_state(&mut self, mut values: &[f32], slot: usize) {
        assert_eq!(values.len(), self.state_len());
        for delta in self.decoder.deltas() {
            let part;
            (part, values) = values.split_at(delta.state_len);
            self.backend.import_state(part, &mut delta.states, slot);
        }
        if let Some(draft) = &mut self.draft {
            draft.import_state(&mut self.backend, values, slot);
        }
    }
}
