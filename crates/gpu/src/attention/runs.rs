//! Cuts a step's rows into runs. A run attends with as many splits as suit it.

use std::ops::Range;

use riffle_ops::{Span, Step};

use super::PageLayout;
use crate::matrix::runs;

/// Spans up to this long, such as replies and their drafts, share a run.
const SHORT_ROWS: usize = 16;
/// Deep in a context this leaves a run few rows and so many splits, and even one of its tiles fills a small
/// GPU. It is fixed because the splits decide the order of the sums, which timings must not.
const RUN_MACS: usize = 1 << 34;

/// What bounds a run of more than one row.
#[derive(Clone, Copy)]
pub enum RunLimit {
    /// [`RUN_MACS`], for WGSL.
    Macs,
    /// Room for this many rows times splits, for the native kernels, whose splits are fixed.
    Partials(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub rows: Range<usize>,
    /// The most keys that the rows of one span attend to.
    pub most_keys: usize,
    /// The keys that each span's rows attend to, summed over the spans.
    pub keys: usize,
    /// No row of the run attends to this key or a later one.
    pub end_key: usize,
    pub macs: usize,
    is_short: bool,
}

pub fn of(step: &Step, layout: PageLayout, limit: RunLimit) -> impl Iterator<Item = Run> + Clone {
    let fits = move |run: &Run| match limit {
        RunLimit::Macs => run.macs <= RUN_MACS,
        RunLimit::Partials(room) => run.rows.len() * layout.native_splits(run.end_key) <= room,
    };
    let mut pieces = step.spans().iter().flat_map(move |span| pieces(span, layout, limit)).peekable();
    std::iter::from_fn(move || {
        let mut run = pieces.next()?;
        while let Some(next) = pieces.next_if(|next| run.is_short && next.is_short && fits(&run.joined(next)))
        {
            run = run.joined(&next);
        }
        Some(run)
    })
}

fn pieces(span: &Span, layout: PageLayout, limit: RunLimit) -> impl Iterator<Item = Run> + Clone {
    let shape = layout.shape;
    let seen = move |rows: &Range<usize>| {
        shape.mask.keys(span, rows.start).start..shape.mask.keys(span, rows.end - 1).end
    };
    let key_macs = 2 * shape.heads * shape.head_dim;
    let most_rows = match limit {
        RunLimit::Macs => RUN_MACS / (key_macs * seen(&span.rows).len()),
        RunLimit::Partials(room) => match room / layout.native_splits(seen(&span.rows).end) {
            // Eight rows fill whole tiles.
            rows @ 8.. => rows / 8 * 8,
            rows => rows,
        },
    };
    runs(span.rows.len(), most_rows.max(1)).map(move |rows| {
        let rows = span.rows.start + rows.start..span.rows.start + rows.end;
        let (keys, end_key, is_short) = (seen(&rows).len(), seen(&rows).end, span.rows.len() <= SHORT_ROWS);
        Run { most_keys: keys, keys, end_key, macs: rows.len() * keys * key_macs, is_short, rows }
    })
}

impl Run {
    fn joined(&self, next: &Self) -> Self {
        Self {
            rows: self.rows.start..next.rows.end,
            most_keys: self.most_keys.max(next.most_keys),
            keys: self.keys + next.keys,
            end_key: self.end_key.max(next.end_key),
            macs: self.macs + next.macs,
            is_short: self.is_short,
        }
    }

    /// Tiles of up to `size` queries, none of them from two spans. `sharing` queries make a row.
    pub fn tiles<'a>(
        &self,
        step: &'a Step,
        sharing: usize,
        size: usize,
    ) -> impl Iterator<Item = Range<usize>> + Clone + use<'a> {
        let Range { start, end } = self.rows;
        step.spans().iter().flat_map(move |span| {
            let queries = span.rows.start.max(start) * sharing..span.rows.end.min(end) * sharing;
            runs(queries.len(), size).map(move |tile| queries.start + tile.start..queries.start + tile.end)
        })
    }
}

#[test]
fn replies_share_a_run_and_a_deep_prompt_is_cut() {
    use riffle_ops::{KvFormat, Place};
    let layout = PageLayout { shape: crate::catalogue::ATTENTION, format: KvFormat::Int8 };
    let (mut step, pages) = (Step::default(), vec![0; 8192]);
    for (slot, (past, rows)) in [(200_000, 1), (10, 3), (100_000, 30), (5, 1)].into_iter().enumerate() {
        step.push(&vec![0; rows], Place { past, pages: &pages, slot, speculative: false }, 0);
    }
    let all: Vec<_> = of(&step, layout, RunLimit::Macs).collect();
    assert_eq!(Vec::from_iter(all.iter().map(|run| run.rows.clone())), [0..4, 4..17, 17..30, 30..34, 34..35]);
    assert!(all.iter().all(|run| run.macs <= RUN_MACS));
    assert_eq!((all[0].most_keys, all[0].keys), (200_001, 200_014));
    assert_eq!(Vec::from_iter(all[0].tiles(&step, 6, 16)), [0..6, 6..22, 22..24]);

    // At these depths a row has 48 splits.
    let native = |room| Vec::from_iter(of(&step, layout, RunLimit::Partials(room)).map(|run| run.rows));
    assert_eq!(native(20 * 48), [0..4, 4..20, 20..34, 34..35]);
    assert_eq!(native(3 * 48)[..3], [0..1, 1..4, 4..7]);
}
