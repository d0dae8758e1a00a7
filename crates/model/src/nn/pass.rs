//! One forward pass while it is being recorded.

use std::cell::RefMut;

use riffle_ops::{Backend, Step};

use crate::scratch::{ExpertScratch, Rope, Scratch, ScratchPool};
use crate::state::{KvCache, States};

pub struct Pass<'a, B: Backend> {
    pub backend: &'a mut B,
    pub states: &'a mut States<B>,
    pub step: &'a Step,
    positions: &'a [[u32; 3]],
    pool: &'a ScratchPool<B>,
    /// A bit for each rope whose angles are those of `positions`.
    current_angles: u64,
    has_mapped_rings: bool,
}

impl<'a, B: Backend> Pass<'a, B> {
    pub fn new(
        backend: &'a mut B,
        states: &'a mut States<B>,
        pool: &'a ScratchPool<B>,
        step: &'a Step,
    ) -> Self {
        Self {
            backend,
            states,
            step,
            positions: step.positions(),
            pool,
            current_angles: 0,
            has_mapped_rings: false,
        }
    }

    /// A pass over other rows, such as a draft's.
    pub fn over<'b>(&'b mut self, step: &'b Step) -> Pass<'b, B> {
        (self.current_angles, self.has_mapped_rings) = (0, false);
        Pass::new(self.backend, self.states, self.pool, step)
    }

    /// A pass over the same rows, which are rotated for other positions.
    pub fn at<'b>(&'b mut self, positions: &'b [[u32; 3]]) -> Pass<'b, B> {
        Pass { positions, ..self.over(self.step) }
    }

    pub fn buffer(&self, scratch: Scratch) -> RefMut<'a, B::Buffer> {
        self.pool.buffer(scratch)
    }

    pub fn buffers<const N: usize>(&self, scratch: [Scratch; N]) -> [RefMut<'a, B::Buffer>; N] {
        scratch.map(|scratch| self.buffer(scratch))
    }

    pub fn expert_scratch(&self, scratch: ExpertScratch) -> RefMut<'a, B::ExpertScratch> {
        self.pool.experts(scratch)
    }

    /// The cosines and sines at the rows' positions. The first layer to ask records them for all.
    pub fn angles(&mut self, rope: Rope) -> RefMut<'a, B::Buffer> {
        let (mut angles, bit) = (self.buffer(rope.angles), 1 << rope.index);
        if self.current_angles & bit == 0 {
            self.backend.rotations(self.positions, self.pool.rotary(rope), &mut angles);
            self.current_angles |= bit;
        }
        angles
    }

    /// The back end, the step in terms of a KV cache's pages, and those pages.
    pub fn kv(&mut self, cache: KvCache) -> (&mut B, &Step, &mut B::KvPages) {
        if cache.is_ring() && !std::mem::replace(&mut self.has_mapped_rings, true) {
            self.states.map_rings(self.step);
        }
        let (step, pages) = self.states.locate(cache, self.step);
        (self.backend, step, pages)
    }
}
