//! The keys and values of every layer that has some, and the rotations of the step under way.

use bytemuck::{cast_slice, cast_slice_mut};
use riffle_ops::{Backend, HeadNorms, KvInputs, Result, Rotary, Step};

use super::windows::{self, Windows};
use crate::weights::{Group, Loader};

pub struct Context<B: Backend> {
    /// For each owner.
    pages: Vec<B::KvPages>,
    /// From here on, each pair is for global layers and then for sliding ones.
    owners: [Vec<usize>; 2],
    layer_page_bytes: [usize; 2],
    rotaries: [Rotary; 2],
    rotations: [B::Buffer; 2],
    windows: Windows,
    pub state_len: usize,
}

/// Which keys and values a layer uses, and how.
pub struct Access<B: Backend> {
    pub owner: usize,
    pub is_sliding: bool,
    pub norms: HeadNorms<B>,
}

impl<B: Backend> Context<B> {
    pub fn new(loader: &mut Loader<B>, outer: &Group) -> crate::Result<Self> {
        let (config, format) = (loader.config, loader.kv_format);
        let (gemma, windows) = (config.gemma(), Windows::new(config, loader.capacity));
        let (mut pages, mut owners) = (Vec::new(), [Vec::new(), Vec::new()]);
        for (index, layer) in gemma.owners().iter().enumerate() {
            loader.backend.enter_layer(Some(index));
            owners[usize::from(layer.is_sliding)].push(index);
            pages.push(match layer.is_sliding {
                true => loader.backend.fixed_pages(gemma.sliding, format, windows.pages())?,
                false => loader.backend.kv_pages(config.attention, format, loader.capacity.pages)?,
            });
        }
        loader.backend.enter_layer(None);
        let shapes = [config.attention, gemma.sliding];
        Ok(Self {
            pages,
            owners,
            layer_page_bytes: shapes.map(|shape| loader.backend.page_bytes(shape, format)),
            rotaries: [
                loader.rotary(outer),
                gemma.sliding_rope.rotary(&vec![1.0; gemma.sliding.rotary_pairs]),
            ],
            rotations: [loader.rows(shapes[0].head_dim)?, loader.rows(shapes[1].head_dim)?],
            windows,
            state_len: windows::exported_len(loader.backend, gemma, format),
        })
    }

    pub fn owners(&self) -> usize {
        self.pages.len()
    }

    pub fn allow_heads(&mut self, backend: &mut B, owner: usize, heads: usize) -> Result<()> {
        backend.allow_heads(&mut self.pages[owner], heads)
    }

    /// Counts a step's rows, but for those that wait for a [`commit`](Self::commit).
    pub fn advance(&mut self, step: &Step) {
        for span in step.spans() {
            *self.windows.length(span.slot) =
                if span.speculative { span.past } else { span.index_of(span.rows.end) };
        }
    }

    pub fn commit(&mut self, slot: usize, rows: usize) {
        *self.windows.length(slot) += rows;
    }

    /// Comes before any layer sees the step.
    pub fn enter(&mut self, backend: &mut B, step: &Step) {
        self.windows.enter(step);
        for (rotary, rotations) in self.rotaries.iter().zip(&mut self.rotations) {
            backend.rotations(step.positions(), rotary, rotations);
        }
    }

    /// What a back end needs for a layer to store or attend.
    pub fn open<'a>(
        &'a mut self,
        step: &'a Step,
        access: &'a Access<B>,
        entries: Option<[&'a B::Buffer; 2]>,
    ) -> (&'a Step, KvInputs<'a, B>, &'a mut B::KvPages) {
        let rotations = &self.rotations[usize::from(access.is_sliding)];
        let inputs = KvInputs { entries, rotations, norms: Some(&access.norms) };
        (if access.is_sliding { self.windows.step() } else { step }, inputs, &mut self.pages[access.owner])
    }

    /// Of one page over all the layers of a kind.
    pub fn page_bytes(&self, is_sliding: bool) -> usize {
        self.owners[usize::from(is_sliding)].len() * self.layer_page_bytes[usize::from(is_sliding)]
    }

    pub fn export_page(&self, backend: &mut B, is_sliding: bool, page: u32, out: &mut [u8]) -> Result<()> {
        let kind = usize::from(is_sliding);
        let mut parts = self.owners[kind].iter().zip(out.chunks_mut(self.layer_page_bytes[kind]));
        parts.try_for_each(|(&owner, part)| backend.export_page(&self.pages[owner], page, part))
    }

    pub fn import_page(&mut self, backend: &mut B, is_sliding: bool, bytes: &[u8], page: u32) {
        let kind = usize::from(is_sliding);
        for (&owner, part) in self.owners[kind].iter().zip(bytes.chunks(self.layer_page_bytes[kind])) {
            backend.import_page(part, &mut self.pages[owner], page);
        }
    }

    pub fn export_state(&mut self, backend: &mut B, slot: usize, out: &mut [f32]) -> Result<()> {
        out[0] = f32::from_bits(*self.windows.length(slot) as u32);
        let (size, mut rest) = (self.page_bytes(true), cast_slice_mut(&mut out[1..]));
        for page in self.windows.in_sight(slot) {
            self.export_page(backend, true, page, rest.split_off_mut(..size).expect("a window fits"))?;
        }
        rest.fill(0);
        Ok(())
    }

    pub fn import_state(&mut self, backend: &mut B, values: &[f32], slot: usize) {
        *self.windows.length(slot) = values[0].to_bits() as usize;
        let (size, bytes) = (self.page_bytes(true), cast_slice(&values[1..]));
        for (index, page) in self.windows.in_sight(slot).enumerate() {
            self.import_page(backend, true, &bytes[index * size..][..size], page);
        }
    }
}
