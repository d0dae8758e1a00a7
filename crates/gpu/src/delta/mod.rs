//! Gated DeltaNet in three dispatches: make each row's record, advance the slots' states, gate the outputs.
//!
//! A slot's rollback buffer holds the records of its last speculative rows, so a commit is the middle
//! dispatch alone.

mod layout;

use riffle_ops::{DeltaInputs, DeltaWeights, Result, Step};

use crate::Gpu;
use crate::executor::Work;
use crate::kernel::Kernel;
use crate::memory::{Memory, WORD};
use crate::recorder::bits;
use crate::rows::Buffer;
use crate::trial::Case;
pub use layout::DeltaLayout;

/// The size of a `Span` in the table.
const SPAN_WORDS: usize = 5;

pub struct DeltaStates {
    layout: DeltaLayout,
    pub(crate) memory: Memory,
    /// `[slot, speculative_rows]` records.
    rollback_buffers: Memory,
    speculative_rows: usize,
    /// How many rows each slot's rollback buffer holds.
    rollback_rows: Vec<usize>,
    prepare: Kernel,
    advance: Kernel,
    commit: Kernel,
    gate: Kernel,
}

impl DeltaStates {
    pub(crate) fn new(
        gpu: &mut Gpu,
        layout: DeltaLayout,
        slots: usize,
        speculative_rows: usize,
    ) -> Result<Self> {
        gpu.reserve_scratch([gpu.max_rows * layout.record_len(), 0])?;
        gpu.workload.add(Case::Delta(layout.shape));
        let [prepare, advance, commit, gate] = layout.sources().map(|source| gpu.allocator.kernel(source));
        Ok(Self {
            layout,
            memory: gpu.allocate(slots * layout.slot_len())?,
            rollback_buffers: gpu.allocate(slots * speculative_rows * layout.record_len())?,
            speculative_rows,
            rollback_rows: vec![0; slots],
            prepare: prepare?,
            advance: advance?,
            commit: commit?,
            gate: gate?,
        })
    }

    /// Where a slot starts, if it has this length.
    pub(crate) fn offset(&self, slot: usize, len: usize) -> usize {
        assert!(slot < self.rollback_rows.len() && len == self.layout.slot_len());
        slot * len
    }

    pub(crate) fn run(
        &mut self,
        gpu: &mut Gpu,
        step: &Step,
        inputs: &DeltaInputs<Gpu>,
        weights: &DeltaWeights<Gpu>,
        out: &mut Buffer,
    ) {
        self.check(gpu, step, inputs, weights);
        let (shape, &DeltaInputs { mixed, gate, alpha, beta }) = (self.layout.shape, inputs);
        out.match_rows(gate);
        let spans = step.spans().iter().flat_map(|span| {
            [span.rows.start, span.rows.len(), span.slot, (span.past == 0).into(), span.speculative.into()]
        });
        let rows = step
            .spans()
            .iter()
            .enumerate()
            .flat_map(|(index, span)| span.rows.clone().map(move |_| index * SPAN_WORDS));
        let span_words = step.spans().len() * SPAN_WORDS;
        let spans = gpu.recorder.list(span_words + out.rows, spans.chain(rows));

        let records = gpu.scratch[0].clone();
        let bindings = [
            &gpu.recorder.table(),
            &mixed.memory,
            &alpha.memory,
            &beta.memory,
            &weights.conv,
            &weights.decay_rate,
            &weights.alpha_bias,
            &self.memory,
            &records,
            &self.rollback_buffers,
        ];
        let params = [spans, spans + span_words, mixed.stride, alpha.stride, self.speculative_rows];
        let groups = [2 * shape.key_heads + shape.value_heads, out.rows, 1];
        gpu.recorder.dispatch(&self.prepare, &bindings, &params, groups, Work::default());
        self.advance(gpu, (spans, step.spans().len()), &records, Some(out));
        let (bindings, params) =
            ([&gate.memory, &weights.norm, &out.memory], [out.stride, bits(weights.epsilon)]);
        gpu.recorder.dispatch(
            &self.gate,
            &bindings,
            &params,
            [shape.value_heads, out.rows, 1],
            Work::default(),
        );
    }

    pub(crate) fn commit(&mut self, gpu: &mut Gpu, slot: usize, rows: usize) {
        assert!(rows <= std::mem::take(&mut self.rollback_rows[slot]), "the rollback buffer has fewer rows");
        if rows > 0 {
            let span =
                gpu.recorder.list(SPAN_WORDS, [slot * self.speculative_rows, rows, slot, 0, 0].into_iter());
            self.advance(gpu, (span, 1), &self.rollback_buffers, None);
        }
    }

    fn advance(&self, gpu: &mut Gpu, (spans, count): (usize, usize), records: &Memory, out: Option<&Buffer>) {
        let bindings =
            [&gpu.recorder.table(), records, &self.memory, out.map_or(&gpu.unused[1], |out| &out.memory)];
        let params = [spans, out.map_or(0, |out| out.stride)];
        let (kernel, len) =
            (if out.is_some() { &self.advance } else { &self.commit }, self.layout.slot_len());
        let work = Work { macs: 4 * out.map_or(1, |out| out.rows) * len, bytes: 2 * count * len * WORD };
        gpu.recorder.dispatch(kernel, &bindings, &params, [self.layout.slot_groups(kernel), count, 1], work);
    }

    /// Checks every size and index, since the kernels trust them. Also notes how many rows the step will put
    /// in each rollback buffer.
    fn check(&mut self, gpu: &Gpu, step: &Step, inputs: &DeltaInputs<Gpu>, weights: &DeltaWeights<Gpu>) {
        let (shape, rows) = (self.layout.shape, step.tokens().len());
        let widths = [shape.channels(), shape.value_width(), shape.value_heads, shape.value_heads];
        for (input, width) in [inputs.mixed, inputs.gate, inputs.alpha, inputs.beta].iter().zip(widths) {
            assert!(input.rows == rows && input.width == width && rows <= gpu.max_rows);
        }
        let lengths =
            [shape.conv_taps * shape.channels(), shape.value_heads, shape.value_heads, shape.value_dim];
        let vectors = [&weights.conv, &weights.decay_rate, &weights.alpha_bias, &weights.norm];
        assert!(vectors.iter().zip(lengths).all(|(vector, len)| vector.words() >= len));
        for span in step.spans() {
            assert!(
                !span.speculative || span.rows.len() <= self.speculative_rows,
                "the span is longer than its rollback buffer"
            );
            self.rollback_rows[span.slot] = if span.speculative { span.rows.len() } else { 0 };
        }
    }
}
