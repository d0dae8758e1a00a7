//! Pages and slots as bytes, for the prefix cache.
//!
//! A page is each paged layer's part, in the order of loading. A slot is each recurrent layer's floats and a draft's
//! carry; then, if there are rings, the sequence's length and the pages of each window, padded with zeros.
//! Each of those pages has all its layers together, since a GPU fetches a page of every layer in one trip.

use riffle_ops::{Backend, Result};

use super::layout::LENGTH_BYTES;
use super::{StateFormat, StateSize, States};

const FITS: &str = "the export's size has been checked";

impl<B: Backend> States<B> {
    pub fn page_bytes(&self, backend: &B) -> usize {
        self.layout.page_bytes(backend, self.kv_format)
    }

    pub fn state_size(&self, backend: &B) -> StateSize {
        self.layout.state_size(backend, self.kv_format)
    }

    pub fn export_page(&self, backend: &mut B, page: u32, mut out: &mut [u8]) -> Result<()> {
        assert_eq!(out.len(), self.page_bytes(backend));
        for (cache, pages) in self.kv.iter().filter(|(cache, _)| !cache.is_ring()) {
            let part = out.split_off_mut(..backend.page_bytes(cache.shape, self.kv_format)).expect(FITS);
            backend.export_page(pages, page, part)?;
        }
        Ok(())
    }

    pub fn import_page(&mut self, backend: &mut B, mut bytes: &[u8], page: u32) {
        assert_eq!(bytes.len(), self.page_bytes(backend));
        for (cache, pages) in self.kv.iter_mut().filter(|(cache, _)| !cache.is_ring()) {
            let part = bytes.split_off(..backend.page_bytes(cache.shape, self.kv_format)).expect(FITS);
            backend.import_page(part, pages, page);
        }
    }

    pub fn export_state(
        &mut self,
        backend: &mut B,
        slot: usize,
        format: StateFormat,
        mut out: &mut [u8],
    ) -> Result<()> {
        assert_eq!(out.len(), self.state_size(backend).bytes(format));
        let mut next = |floats: usize| out.split_off_mut(..floats * format.float_bytes()).expect(FITS);
        for layer in &self.recurrent {
            let part = next(backend.state_len(layer.shape));
            format.encode(part, &mut self.staging, |floats| {
                backend.export_state(&layer.states, slot, floats)
            })?;
        }
        if let Some(carry) = &mut self.carry {
            format.encode(next(self.layout.carried), &mut self.staging, |floats| {
                carry.export(backend, slot, floats)
            })?;
        }
        if self.rings.is_empty() { Ok(()) } else { self.export_windows(backend, slot, out) }
    }

    pub fn import_state(&mut self, backend: &mut B, mut bytes: &[u8], format: StateFormat, slot: usize) {
        assert_eq!(bytes.len(), self.state_size(backend).bytes(format));
        let mut next = |floats: usize| bytes.split_off(..floats * format.float_bytes()).expect(FITS);
        for layer in &mut self.recurrent {
            let floats = format.decode(next(backend.state_len(layer.shape)), &mut self.staging);
            backend.import_state(floats, &mut layer.states, slot);
        }
        if let Some(carry) = &mut self.carry {
            carry.import(backend, format.decode(next(self.layout.carried), &mut self.staging), slot);
        }
        if !self.rings.is_empty() {
            self.import_windows(backend, bytes, slot);
        }
    }

    fn export_windows(&self, backend: &mut B, slot: usize, out: &mut [u8]) -> Result<()> {
        let (length, mut out) = out.split_first_chunk_mut::<LENGTH_BYTES>().expect(FITS);
        *length = (self.lengths[slot] as u32).to_le_bytes();
        for (index, ring) in self.rings.iter().enumerate() {
            for page in ring.window_pages(slot, self.lengths[slot]) {
                for (cache, pages) in self.kv.iter().filter(|(cache, _)| cache.ring == Some(index)) {
                    let part = out.split_off_mut(..backend.page_bytes(cache.shape, self.kv_format));
                    backend.export_page(pages, page, part.expect(FITS))?;
                }
            }
        }
        out.fill(0);
        Ok(())
    }

    fn import_windows(&mut self, backend: &mut B, bytes: &[u8], slot: usize) {
        let (length, mut bytes) = bytes.split_first_chunk::<LENGTH_BYTES>().expect(FITS);
        self.lengths[slot] = u32::from_le_bytes(*length) as usize;
        for (index, ring) in self.rings.iter().enumerate() {
            for page in ring.window_pages(slot, self.lengths[slot]) {
                for (cache, pages) in self.kv.iter_mut().filter(|(cache, _)| cache.ring == Some(index)) {
                    let part = bytes.split_off(..backend.page_bytes(cache.shape, self.kv_format));
                    backend.import_page(part.expect(FITS), pages, page);
                }
            }
        }
    }
}
