//! Paged attention in three dispatches: prepare the heads, attend in splits of the keys, combine those.

mod layout;

use std::ops::Range;

use riffle_ops::{AttentionShape, Error, KvInputs, PAGE_TOKENS, Result, Span, Step};

use crate::Gpu;
use crate::matrix::runs;
use crate::memory::{Memory, WORD};
use crate::recorder::{SUBMISSION_MACS, Work, bits};
use crate::rows::Buffer;
use crate::shader::{Kernel, THREADS};
use layout::FEW_QUERIES;
pub use layout::Layout;

/// Keys are split until there are about this many workgroups, a few for each core of a large GPU.
const WANTED_GROUPS: usize = 512;
/// However few rows a step may have, there is room for this many rows times splits.
const LEAST_PARTIALS: usize = 256;
/// In the table: a row's `Row`, and a tile's first and last query.
const ROW_WORDS: usize = 4;
const TILE_WORDS: usize = 2;

pub struct KvPages {
    layout: Layout,
    pub(crate) memory: Memory,
    pages: usize,
    prepare: Kernel,
    attend: [Kernel; 2],
    combine: Kernel,
}

impl KvPages {
    pub(crate) fn new(gpu: &mut Gpu, layout: Layout, pages: usize) -> Result<Self> {
        if layout.padded() > 4 * THREADS {
            let dim = layout.shape.head_dim;
            return Err(Error::Unavailable(format!("on a GPU a head has at most 512 dimensions, not {dim}")));
        }
        let most_pages = gpu.allocator.device().binding_bytes() / WORD / layout.page_words();
        let used = &mut gpu.used().device;
        used.page += layout.page_words() * WORD;
        used.most_pages = Some(used.most_pages.map_or(most_pages, |most| most.min(most_pages)));
        let queries = gpu.max_rows * layout.shape.heads * layout.padded();
        gpu.reserve_scratch([queries, gpu.max_rows.max(LEAST_PARTIALS) * layout.partial_words()])?;
        let [prepare, few, many, combine] = layout.sources().map(|source| gpu.allocator.kernel(source));
        let memory = gpu.allocate(pages.saturating_mul(layout.page_words()))?;
        Ok(Self { layout, memory, pages, prepare: prepare?, attend: [few?, many?], combine: combine? })
    }

    /// Where a page starts, if it has this size.
    pub(crate) fn offset(&self, page: u32, bytes: usize) -> usize {
        assert!((page as usize) < self.pages && bytes == self.layout.page_words() * WORD);
        page as usize * self.layout.page_words()
    }

    pub(crate) fn store(&self, gpu: &mut Gpu, step: &Step, inputs: &KvInputs<Gpu>) {
        let (rows, _) = self.list(gpu, step, std::iter::empty());
        self.prepare(gpu, step, rows, inputs, None);
    }

    pub(crate) fn attend(
        &self,
        gpu: &mut Gpu,
        step: &Step,
        queries: &Buffer,
        inputs: &KvInputs<Gpu>,
        out: &mut Buffer,
    ) {
        let AttentionShape { heads, kv_heads, head_dim, .. } = self.layout.shape;
        let (count, sharing) = (step.tokens().len(), self.layout.shape.group());
        assert!(queries.rows == count && queries.width == heads * self.layout.shape.query_stride());
        assert_eq!(out.width, heads * head_dim);
        out.set_rows(count);
        if count == 0 {
            return;
        }
        let kernel = usize::from(step.spans().iter().any(|span| span.rows.len() * sharing > FEW_QUERIES));
        let size = self.layout.tile_sizes()[kernel];
        let tiles = || {
            step.spans().iter().flat_map(move |span| {
                let start = span.rows.start * sharing;
                runs(span.rows.len() * sharing, size).map(move |run| start + run.start..start + run.end)
            })
        };
        let (rows, first_tile) = self.list(gpu, step, tiles());
        self.prepare(gpu, step, rows, inputs, Some(queries));

        let (tile_count, keys) = (tiles().count(), step.spans().iter().map(|span| self.keys(span)));
        let (most_keys, all_keys) = (keys.clone().max().unwrap_or(0), keys.sum::<usize>());
        let room = gpu.scratch[1].words() / (count * self.layout.partial_words());
        let splits = WANTED_GROUPS.div_ceil(tile_count * kv_heads).min(most_keys.div_ceil(THREADS)).min(room);
        let tile_macs = 2 * size * kv_heads * head_dim * most_keys;
        let (table, [prepared, partials]) = (gpu.recorder.table(), &gpu.scratch);
        for run in runs(tile_count, (SUBMISSION_MACS / 2 / tile_macs).max(1)) {
            let bytes = all_keys * self.layout.page_words() * WORD / PAGE_TOKENS * run.len() / tile_count;
            let bindings = [&table, prepared, &self.memory, &self.memory, partials];
            let params = [rows, first_tile + run.start * TILE_WORDS, splits];
            let (groups, work) = ([splits, kv_heads, run.len()], Work { macs: tile_macs * run.len(), bytes });
            gpu.recorder.dispatch(&self.attend[kernel], &bindings, &params, groups, work);
        }
        let (bindings, params) =
            ([&table, partials, &queries.memory, &out.memory], [splits, queries.stride, out.stride]);
        gpu.recorder.dispatch(&self.combine, &bindings, &params, [heads, count, 1], Work::default());
    }

    /// How many keys the rows of a span see between them.
    fn keys(&self, span: &Span) -> usize {
        let reach = self.layout.shape.reach;
        reach.keys(span, span.rows.end - 1).end - reach.keys(span, span.rows.start).start
    }

    /// Puts the rows, then the spans' pages, then the tiles in the table. Says where rows and tiles start.
    fn list(
        &self,
        gpu: &mut Gpu,
        step: &Step,
        tiles: impl Iterator<Item = Range<usize>> + Clone,
    ) -> (usize, usize) {
        let (reach, mut end) = (self.layout.shape.reach, step.tokens().len() * ROW_WORDS);
        let pages = step.spans().iter().flat_map(|span| step.pages(span)).map(|&page| page as usize);
        let first_tile = end + pages.clone().count();
        let rows = step.spans().iter().flat_map(|span| {
            let pages = end;
            end += step.pages(span).len();
            span.rows.clone().flat_map(move |row| {
                let keys = reach.keys(span, row);
                [span.index_of(row), pages, keys.start, keys.end]
            })
        });
        let pages = pages.inspect(|&page| assert!(page < self.pages, "there is no page {page}"));
        let words = first_tile + tiles.clone().count() * TILE_WORDS;
        let start = gpu
            .recorder
            .list(words, rows.chain(pages).chain(tiles.flat_map(|tile| [tile.start, tile.end - 1])));
        (start, start + first_tile)
    }

    fn prepare(
        &self,
        gpu: &mut Gpu,
        step: &Step,
        rows: usize,
        inputs: &KvInputs<Gpu>,
        queries: Option<&Buffer>,
    ) {
        let (shape, count) = (self.layout.shape, step.tokens().len());
        let KvInputs { keys, values, rotations, norms } = *inputs;
        assert!(count <= gpu.max_rows && [keys.rows, values.rows, rotations.rows] == [count; 3]);
        assert!(
            [keys.width, values.width] == [shape.kv_width(); 2] && rotations.width == 2 * shape.rotary_pairs
        );
        let unused = &gpu.unused[0];
        let [query_norm, key_norm] = norms.map_or([unused; 2], |norms| [&norms.query, &norms.key]);
        assert!(norms.is_none() || query_norm.words().min(key_norm.words()) >= shape.head_dim);
        let bindings = [
            &gpu.recorder.table(),
            queries.map_or(unused, |queries| &queries.memory),
            &keys.memory,
            &values.memory,
            &rotations.memory,
            query_norm,
            key_norm,
            &self.memory,
            &gpu.scratch[0],
        ];
        let (queries_stride, heads) = queries.map_or((0, 0), |queries| (queries.stride, shape.heads));
        let epsilon = bits(norms.map_or(0.0, |norms| norms.epsilon));
        let params = [rows, queries_stride, keys.stride, rotations.stride, norms.is_some().into(), epsilon];
        gpu.recorder.dispatch(
            &self.prepare,
            &bindings,
            &params,
            [2 * shape.kv_heads + heads, count, 1],
            Work::default(),
        );
    }
}
