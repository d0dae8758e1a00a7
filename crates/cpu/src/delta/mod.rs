//! Gated DeltaNet. A task is one key head of one sequence, so a layer needs a single barrier.

mod head;
mod recurrence;

use riffle_ops::{Backend, DeltaInputs, DeltaShape, DeltaWeights, Result, Step};

use crate::Cpu;
use crate::buffer::Buffer;
use crate::isa::vectorized;
use crate::memory::{Memory, SharedSlice};
use head::{Head, HeadLayout};

pub struct DeltaStates {
    layout: HeadLayout,
    /// `[slot, key_head]`
    states: Memory<f32>,
    /// For each slot, the mixed inputs, alpha and beta of its last speculative span. `commit` replays the
    /// accepted rows from here.
    rollback_buffers: Vec<[Buffer; 3]>,
}

pub fn state_len(shape: DeltaShape) -> usize {
    shape.key_heads * HeadLayout::new(shape).state_len()
}

impl DeltaStates {
    pub(crate) fn new(
        cpu: &mut Cpu,
        shape: DeltaShape,
        slots: usize,
        speculative_rows: usize,
    ) -> Result<Self> {
        let layout = HeadLayout::new(shape);
        cpu.pool.reserve(layout.scratch_len() + layout.state_len(), &mut cpu.arena)?;
        let states = cpu.arena.allocate(slots.saturating_mul(state_len(shape)))?;
        let mut buffer = |width| cpu.buffer(speculative_rows, width);
        let rollback_buffers = (0..slots)
            .map(|_| Ok([buffer(shape.channels())?, buffer(shape.value_heads)?, buffer(shape.value_heads)?]));
        Ok(Self { layout, states, rollback_buffers: rollback_buffers.collect::<Result<_>>()? })
    }

    pub(crate) fn slot(&self, slot: usize) -> &[f32] {
        let len = state_len(self.layout.shape);
        &self.states[slot * len..][..len]
    }

    pub(crate) fn slot_mut(&mut self, slot: usize) -> &mut [f32] {
        let len = state_len(self.layout.shape);
        &mut self.states[slot * len..][..len]
    }

    pub(crate) fn run(
        &mut self,
        cpu: &mut Cpu,
        step: &Step,
        inputs: &DeltaInputs<Cpu>,
        weights: &DeltaWeights<Cpu>,
        out: &mut Buffer,
    ) {
        let (layout, instructions) = (self.layout, cpu.instructions);
        let (key_heads, len) = (layout.shape.key_heads, layout.state_len());
        assert!(inputs.mixed.rows() == step.tokens().len() && out.width() == layout.shape.value_width());
        out.set_rows(step.tokens().len());
        let (output, inputs) = (Some((inputs.gate, out.shared())), [inputs.mixed, inputs.alpha, inputs.beta]);
        let (states, spans) = (SharedSlice::new(&mut self.states), step.spans());
        cpu.pool.run(spans.len() * key_heads, |task, scratch| {
            let (span, key_head) = (&spans[task % spans.len()], task / spans.len());
            // SAFETY: a step has each slot once, and each of its key heads has one task.
            let mut state = unsafe { states.part((span.slot * key_heads + key_head) * len, len) };
            let (copy, scratch) = scratch.split_at_mut(len);
            if span.past == 0 {
                state.fill(0.0);
            }
            if span.speculative {
                copy.copy_from_slice(state);
                state = copy;
            }
            let head = Head { layout, key_head, weights, inputs, output };
            // SAFETY: no other task has this key head in these rows.
            vectorized!(instructions, s => unsafe { head.run(s, span.rows.clone(), state, scratch) });
        });

        for span in spans.iter().filter(|span| span.speculative) {
            for (buffer, input) in self.rollback_buffers[span.slot].iter_mut().zip(inputs) {
                buffer.set_rows(span.rows.len());
                span.rows
                    .clone()
                    .enumerate()
                    .for_each(|(index, row)| buffer.row_mut(index).copy_from_slice(input.row(row)));
            }
        }
    }

    pub(crate) fn commit(&mut self, cpu: &mut Cpu, weights: &DeltaWeights<Cpu>, slot: usize, rows: usize) {
        let (layout, instructions, len) = (self.layout, cpu.instructions, self.layout.state_len());
        let (states, inputs) = (SharedSlice::new(&mut self.states), self.rollback_buffers[slot].each_ref());
        assert!(rows <= inputs[0].rows(), "the rollback buffer has fewer than {rows} rows");
        cpu.pool.run(layout.shape.key_heads, |key_head, scratch| {
            let head = Head { layout, key_head, weights, inputs, output: None };
            // SAFETY: each key head has one task, and there are no outputs.
            vectorized!(instructions, s => unsafe {
                head.run(s, 0..rows, states.part((slot * layout.shape.key_heads + key_head) * len, len), scratch);
            });
        });
        self.rollback_buffers[slot].iter_mut().for_each(|buffer| buffer.set_rows(0));
    }
}
