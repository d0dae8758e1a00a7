//! Paged attention over the KV cache.
//!
//! The query heads that share a KV head are computed together. Segments of keys are dealt round-robin to a
//! fixed number of split-K *partitions*; each partition keeps its own softmax, and the partitions are merged
//! in order. A short step can therefore give partitions to different threads and still get the same bits.

mod format;
mod inputs;
mod kernel;

use std::ops::Range;

use riffle_ops::{AttentionShape, KvFormat, KvInputs, PAGE_TOKENS, Result, Span, Step};

use crate::Cpu;
use crate::buffer::{Buffer, SharedRows};
use crate::isa::vectorized;
use crate::memory::{Memory, SharedSlice};
use crate::simd::{LANES, Math, Simd, with_rows};
pub use format::page_bytes;
use format::{Stored, TILE, with_format};
use kernel::{PartialSoftmax, SEGMENT, Segment};

const PARTITIONS: usize = 16;
/// How many queries attend to a segment while it is in the CPU's cache.
const BLOCK_QUERIES: usize = 64;
/// The most rows of a step whose partitions run on different threads.
const SPLIT_ROWS: usize = 32;

pub struct KvPages {
    shape: AttentionShape,
    format: KvFormat,
    /// The head's size, padded to whole tiles.
    dim: usize,
    page_bytes: usize,
    bytes: Memory<u8>,
}

/// Consecutive rows of one sequence, with the queries of one KV head.
struct QueryBlock<'a> {
    span: &'a Span,
    block_table: &'a [u32],
    rows: Range<usize>,
    kv_head: usize,
    /// The keys that any row of this block attends to.
    keys: Range<usize>,
}

impl KvPages {
    pub(crate) fn new(cpu: &mut Cpu, shape: AttentionShape, format: KvFormat, pages: usize) -> Result<Self> {
        let (dim, page_bytes) = (shape.head_dim.next_multiple_of(TILE), page_bytes(shape, format));
        let bytes = cpu.arena.allocate_apart(pages.saturating_mul(page_bytes))?;
        let pages = Self { shape, format, dim, page_bytes, bytes };
        pages.reserve(cpu, shape.heads).map(|()| pages)
    }

    /// Makes room for queries with this many heads.
    pub(crate) fn reserve(&self, cpu: &mut Cpu, heads: usize) -> Result<()> {
        let (len, group) = (PartialSoftmax::len(self.dim), heads / self.shape.kv_heads);
        cpu.arena
            .grow(&mut cpu.activations, heads * (cpu.max_rows * self.dim + SPLIT_ROWS * PARTITIONS * len))?;
        cpu.pool.reserve(2 * BLOCK_QUERIES.max(group) * len, &mut cpu.arena)
    }

    pub(crate) fn page(&self, page: u32) -> &[u8] {
        &self.bytes[page as usize * self.page_bytes..][..self.page_bytes]
    }

    pub(crate) fn page_mut(&mut self, page: u32) -> &mut [u8] {
        &mut self.bytes[page as usize * self.page_bytes..][..self.page_bytes]
    }

    pub(crate) fn attend(
        &mut self,
        cpu: &mut Cpu,
        step: &Step,
        x: &Buffer,
        inputs: &KvInputs<Cpu>,
        out: &mut Buffer,
    ) {
        let (rows, instructions) = (step.tokens().len(), cpu.instructions);
        self.shape.heads = x.width() / self.shape.query_stride();
        assert!(x.rows() == rows && out.width() == self.shape.heads * self.shape.head_dim);
        let (queries, partials) = cpu.activations.split_at_mut(rows * self.shape.heads * self.dim);
        self.take_inputs(&mut cpu.pool, instructions, step, inputs, Some((x, queries)));

        out.set_rows(rows);
        let job = AttentionJob { pages: self, step, queries, gates: x, out: out.shared() };
        let (blocks, len) = (job.blocks().count(), PartialSoftmax::len(self.dim));
        let longest = step.spans().iter().map(|span| span.past + span.rows.len()).max().unwrap_or(0);
        let partitions = PARTITIONS.min(longest.div_ceil(SEGMENT));
        let block = |index| job.blocks().nth(index).expect("tasks are counted from the blocks");

        if rows > SPLIT_ROWS || partitions == 1 {
            // The later rows of a prompt cost more, so they go first and the cheap rows fill the gaps.
            return cpu.pool.run(blocks, |task, scratch| {
                let block = block(blocks - 1 - task);
                let size = job.queries_of(&block).len() * len;
                let (merged, partition) = scratch[..2 * size].split_at_mut(size);
                vectorized!(instructions, s => {
                    job.partition(s, &block, 0, merged);
                    for index in 1..PARTITIONS.min(block.keys.end.div_ceil(SEGMENT)) {
                        job.partition(s, &block, index, partition);
                        merge(s, merged, partition, len);
                    }
                    job.finish(s, &block, merged);
                });
            });
        }

        let (partition_len, partials) = (rows * self.shape.heads * len, SharedSlice::new(partials));
        let partials_of = |block: &QueryBlock, partition: usize| {
            let queries = job.queries_of(block);
            // SAFETY: in the first job a task has one partition of a block; in the second, all of that
            // block's.
            unsafe { partials.part(partition * partition_len + queries.start * len, queries.len() * len) }
        };
        cpu.pool.run(blocks * partitions, |task, _| {
            let (block, partition) = (block(task / partitions), task % partitions);
            vectorized!(instructions, s => job.partition(s, &block, partition, partials_of(&block, partition)));
        });
        cpu.pool.run(blocks, |task, _| {
            let block = block(task);
            let merged = partials_of(&block, 0);
            vectorized!(instructions, s => {
                for partition in 1..partitions {
                    merge(s, merged, partials_of(&block, partition), len);
                }
                job.finish(s, &block, merged);
            });
        });
    }
}

#[inline(always)]
fn merge<S: Simd>(s: S, partials: &mut [f32], others: &[f32], len: usize) {
    for (partial, other) in partials.chunks_exact_mut(len).zip(others.chunks_exact(len)) {
        PartialSoftmax::merge(s, partial, other);
    }
}

struct AttentionJob<'a> {
    pages: &'a KvPages,
    step: &'a Step,
    /// `[kv_head, row, head of its group, dim]`
    queries: &'a [f32],
    gates: &'a Buffer,
    out: SharedRows<'a>,
}

impl<'a> AttentionJob<'a> {
    fn blocks(&self) -> impl Iterator<Item = QueryBlock<'a>> {
        let (step, shape) = (self.step, self.pages.shape);
        let size = (BLOCK_QUERIES / shape.group()).max(1);
        (0..shape.kv_heads).flat_map(move |kv_head| {
            step.spans().iter().flat_map(move |span| {
                span.rows.clone().step_by(size).map(move |first| {
                    let rows = first..span.rows.end.min(first + size);
                    let keys = shape.mask.keys(span, first).start..shape.mask.keys(span, rows.end - 1).end;
                    QueryBlock { span, block_table: step.pages(span), rows, kv_head, keys }
                })
            })
        })
    }

    fn queries_of(&self, block: &QueryBlock) -> Range<usize> {
        let index = |row| (block.kv_head * self.step.tokens().len() + row) * self.pages.shape.group();
        index(block.rows.start)..index(block.rows.end)
    }

    /// The block's head of each page in the segment at `start`, and how many pages there are.
    fn segment_pages(&self, block: &QueryBlock, start: usize) -> ([&'a [u8]; SEGMENT / PAGE_TOKENS], usize) {
        let (mut pages, size) = ([&[][..]; _], self.pages.page_bytes / self.pages.shape.kv_heads);
        let count = block.keys.end.saturating_sub(start).min(SEGMENT).div_ceil(PAGE_TOKENS);
        for (index, page) in pages[..count].iter_mut().enumerate() {
            *page = &self.pages.page(block.block_table[start / PAGE_TOKENS + index])[block.kv_head * size..]
                [..size];
        }
        (pages, count)
    }

    #[inline(always)]
    fn partition<S: Simd>(&self, s: S, block: &QueryBlock, partition: usize, partials: &mut [f32]) {
        with_format!(self.pages.format, E => self.partition_of::<S, E>(s, block, partition, partials));
    }

    fn partition_of<S: Simd, E: Stored>(
        &self,
        s: S,
        block: &QueryBlock,
        partition: usize,
        partials: &mut [f32],
    ) {
        let (dim, group, queries) = (self.pages.dim, self.pages.shape.group(), self.queries_of(block));
        // The Hadamard transform spreads a key over its padding.
        let (len, used) = (PartialSoftmax::len(dim), if E::SCALED { dim } else { self.pages.shape.head_dim });
        partials.chunks_exact_mut(len).for_each(PartialSoftmax::clear);
        let tile = queries.len().div_ceil(queries.len().div_ceil(S::TILE_ROWS));
        for start in (partition * SEGMENT..block.keys.end).step_by(PARTITIONS * SEGMENT) {
            if start + SEGMENT <= block.keys.start {
                continue;
            }
            let next = Some(start + PARTITIONS * SEGMENT).filter(|&next| next < block.keys.end);
            let (pages, count) = self.segment_pages(block, start);
            let (next_pages, next_count) =
                self.segment_pages(block, next.unwrap_or((partition + 1) * SEGMENT));
            let segment =
                Segment { pages: &pages[..count], next_pages: &next_pages[..next_count], dim, used };
            for (index, partials) in partials.chunks_mut(tile * len).enumerate() {
                let visible: [Range<usize>; 8] = std::array::from_fn(|query| {
                    let row = (block.rows.start + (index * tile + query) / group).min(block.rows.end - 1);
                    let keys = self.pages.shape.mask.keys(block.span, row);
                    let within = |key: usize| key.saturating_sub(start).min(SEGMENT);
                    within(keys.start)..within(keys.end)
                });
                let queries = &self.queries[(queries.start + index * tile) * dim..];
                with_rows!(S, partials.len() / len, T => segment.attend::<S, E, T>(s, queries, &visible, partials));
            }
        }
    }

    /// Divides by the sum of the weights, and applies the gate.
    #[inline(always)]
    fn finish<S: Simd>(&self, s: S, block: &QueryBlock, partials: &[f32]) {
        let shape = self.pages.shape;
        for (query, partial) in partials.chunks_exact(PartialSoftmax::len(self.pages.dim)).enumerate() {
            let row = block.rows.start + query / shape.group();
            let head = block.kv_head * shape.group() + query % shape.group();
            let gates =
                &self.gates.row(row)[head * shape.query_stride()..][shape.head_dim..shape.query_stride()];
            // SAFETY: only this block has this head of this row.
            let out = unsafe { self.out.part(row, head * shape.head_dim, shape.head_dim) };
            let inverse = s.splat(PartialSoftmax::total(partial).recip());
            for at in (0..shape.head_dim).step_by(LANES) {
                let mean = s.mul(s.read(partial, at), inverse);
                s.write(out, at, if shape.gated { s.gated(mean, s.read(gates, at)) } else { mean });
            }
        }
    }
}
