//! Gated DeltaNet. A layer is one job, so it needs a single barrier.

mod head;
mod job;
mod recurrence;

use riffle_ops::{Backend, DeltaInputs, DeltaShape, DeltaWeights, Result, Step};

use crate::Cpu;
use crate::buffer::Buffer;
use crate::memory::Memory;
use head::{HeadLayout, Layer};
use job::Rows;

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
        cpu.arena.grow(&mut cpu.activations, slots.saturating_mul(shape.key_heads * layout.shared_len()))?;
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
        let (layout, spans) = (self.layout, step.spans());
        assert!(inputs.mixed.rows() == step.tokens().len() && out.width() == layout.shape.value_width());
        out.set_rows(step.tokens().len());
        let (output, inputs) = (Some((inputs.gate, out.shared())), [inputs.mixed, inputs.alpha, inputs.beta]);
        let runs = spans.iter().map(|span| Rows {
            slot: span.slot,
            rows: span.rows.clone(),
            starts: span.past == 0,
            speculative: span.speculative,
        });
        Layer { layout, weights, inputs, output }.run(cpu, &mut self.states, runs);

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
        let inputs = self.rollback_buffers[slot].each_ref();
        assert!(rows <= inputs[0].rows(), "the rollback buffer has fewer than {rows} rows");
        let run = Rows { slot, rows: 0..rows, starts: false, speculative: false };
        Layer { layout: self.layout, weights, inputs, output: None }.run(
            cpu,
            &mut self.states,
            [run].into_iter(),
        );
        self.rollback_buffers[slot].iter_mut().for_each(|buffer| buffer.set_rows(0));
    }
}
