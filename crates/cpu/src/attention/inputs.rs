//! Norms and rotates a step's queries and keys, and stores its keys and values.

use riffle_ops::{AttentionShape, KvFormat, KvInputs, PAGE_TOKENS, Pairing, Step};

use super::KvPages;
use super::format::{hadamard_rotate, store};
use super::integer::round_query;
use crate::buffer::Buffer;
use crate::isa::{Instructions, vectorized};
use crate::memory::SharedSlice;
use crate::pool::ThreadPool;
use crate::simd::{Math, Simd};
use crate::{Cpu, rows};

impl KvPages {
    /// Stores the step's keys and values in the KV cache. Given `queries`, also writes them to the slice as
    /// `[kv_head, row, head of its group, dim]`, scaled for the softmax, and rounded if the format is quantized.
    pub(crate) fn take_inputs(
        &mut self,
        pool: &mut ThreadPool,
        instructions: Instructions,
        step: &Step,
        inputs: &KvInputs<Cpu>,
        queries: Option<(&Buffer, &mut [f32])>,
    ) {
        let Self { shape, format, dim, page_bytes, .. } = *self;
        let (head_dim, head_bytes) = (shape.head_dim, page_bytes / shape.kv_heads);
        let (pages, queries) =
            (SharedSlice::new(&mut self.bytes), queries.map(|(x, out)| (x, SharedSlice::new(out))));
        let touched = || {
            step.spans().iter().flat_map(|span| {
                let end = span.index_of(span.rows.end).div_ceil(PAGE_TOKENS);
                (span.past / PAGE_TOKENS..end).map(move |index| (span, index))
            })
        };
        let written = || touched().map(|(span, index)| step.pages(span)[index]);
        let distinct =
            written().enumerate().all(|(count, page)| written().take(count).all(|other| other != page));
        assert!(distinct, "a step writes to a page twice");

        pool.run(touched().count() * shape.kv_heads, |task, scratch| {
            let kv_head = task % shape.kv_heads;
            let (span, index) = touched().nth(task / shape.kv_heads).expect("tasks are counted from the pages");
            let page = step.pages(span)[index] as usize;
            // SAFETY: the pages are distinct, and each head of each has one task.
            let page = unsafe { pages.part(page * page_bytes + kv_head * head_bytes, head_bytes) };
            let entry = &mut scratch[..2 * dim];
            entry.fill(0.0);
            for row in span.rows.clone().filter(|&row| span.index_of(row) / PAGE_TOKENS == index) {
                let transform = HeadTransform { shape, format, rotations: inputs.rotations.row(row) };
                let heads = inputs.entries.map(|pair| pair.map(|x| &x.row(row)[kv_head * head_dim..][..head_dim]));
                vectorized!(instructions, s => {
                    if let Some([key, value]) = heads {
                        transform.apply(s, key, inputs.norms.map(|norms| (&norms.key[..], norms.epsilon)), &mut entry[..dim]);
                        entry[dim..][..head_dim].copy_from_slice(value);
                        if let Some(norms) = inputs.norms.filter(|norms| norms.values) {
                            rows::scale(s, &mut entry[dim..], s.inverse_rms(value, norms.epsilon));
                        }
                        store(s, format, entry, span.index_of(row) % PAGE_TOKENS, page);
                    }
                    let Some((queries, prepared)) = queries else { return };
                    let first = (kv_head * step.tokens().len() + row) * shape.group();
                    // SAFETY: each row's group of queries has one task too.
                    let group = unsafe { prepared.part(first * dim, shape.group() * dim) };
                    for (head, out) in (kv_head * shape.group()..).zip(group.chunks_exact_mut(dim)) {
                        let query = &queries.row(row)[head * shape.query_stride()..][..head_dim];
                        transform.apply(s, query, inputs.norms.map(|norms| (&norms.query[..], norms.epsilon)), out);
                        rows::scale(s, out, (head_dim as f32).sqrt().recip());
                        if format.is_quantized() {
                            round_query(s, out);
                        }
                    }
                });
            }
        });
    }
}

/// What a query or key head goes through before attention: the norm, RoPE, and the format's rotation.
struct HeadTransform<'a> {
    shape: AttentionShape,
    format: KvFormat,
    rotations: &'a [f32],
}

impl HeadTransform<'_> {
    #[inline(always)]
    fn apply<S: Simd>(&self, s: S, head: &[f32], norm: Option<(&[f32], f32)>, padded: &mut [f32]) {
        let (out, padding) = padded.split_at_mut(head.len());
        padding.fill(0.0);
        match norm {
            Some((weight, epsilon)) => rows::rms_norm(s, head, weight, epsilon, out),
            None => out.copy_from_slice(head),
        }
        let (cosines, sines) = self.rotations.split_at(self.shape.rotary_pairs);
        let angles = cosines.iter().zip(sines);
        let rotate = |a: &mut f32, b: &mut f32, (cos, sin): (&f32, &f32)| {
            (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
        };
        match self.shape.pairing {
            Pairing::Halves => {
                let (first, second) = out.split_at_mut(self.shape.rotary_pairs);
                first.iter_mut().zip(second).zip(angles).for_each(|((a, b), angle)| rotate(a, b, angle));
            }
            Pairing::Neighbours => {
                out.as_chunks_mut().0.iter_mut().zip(angles).for_each(|([a, b], angle)| rotate(a, b, angle));
            }
        }
        hadamard_rotate(s, self.format, padded);
    }
}
