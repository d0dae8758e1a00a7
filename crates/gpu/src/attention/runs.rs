//! Cuts a step's rows into runs. A run attends with as many splits as suit it.

use std::ops::Range;

use riffle_ops::{AttentionShape, Span, Step};

use crate::matrix::runs;

/// Spans up to this long, such as replies and their drafts, share a run.
const SHORT_ROWS: usize = 16;
/// Deep in a context this leaves a run few rows and so many splits, and even one of its tiles fills a small
/// GPU. It is fixed because the splits decide the order of the sums, which timings must not.
const RUN_MACS: usize = 1 << 34;

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub rows: Range<usize>,
    /// That the rows of any one span see between them.
    pub most_keys: usize,
    /// The same, added over the spans.
    pub keys: usize,
    pub macs: usize,
    is_short: bool,
}

/// Each has at most [`RUN_MACS`], unless it is a single row.
pub fn of(step: &Step, shape: AttentionShape) -> impl Iterator<Item = Run> + Clone {
    let mut pieces = step.spans().iter().flat_map(move |span| pieces(span, shape)).peekable();
    std::iter::from_fn(move || {
        let mut run = pieces.next()?;
        while let Some(next) =
            pieces.next_if(|next| run.is_short && next.is_short && run.macs + next.macs <= RUN_MACS)
        {
            (run.rows.end, run.most_keys) = (next.rows.end, run.most_keys.max(next.most_keys));
            (run.keys, run.macs) = (run.keys + next.keys, run.macs + next.macs);
        }
        Some(run)
    })
}

fn pieces(span: &Span, shape: AttentionShape) -> impl Iterator<Item = Run> + Clone {
    let seen = move |rows: &Range<usize>| {
        shape.reach.keys(span, rows.end - 1).end - shape.reach.keys(span, rows.start).start
    };
    let key_macs = 2 * shape.heads * shape.head_dim;
    runs(span.rows.len(), (RUN_MACS / (key_macs * seen(&span.rows))).max(1)).map(move |rows| {
        let rows = span.rows.start + rows.start..span.rows.start + rows.end;
        let (keys, is_short) = (seen(&rows), span.rows.len() <= SHORT_ROWS);
        Run { most_keys: keys, keys, macs: rows.len() * keys * key_macs, is_short, rows }
    })
}

impl Run {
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
    use riffle_ops::{Pairing, Place, Reach};
    let (pairing, reach) = (Pairing::Halves, Reach::CAUSAL);
    let shape = AttentionShape {
        heads: 24,
        kv_heads: 4,
        head_dim: 256,
        rotary_pairs: 32,
        pairing,
        gated: true,
        reach,
    };
    let (mut step, pages) = (Step::default(), vec![0; 8192]);
    for (slot, (past, rows)) in [(200_000, 1), (10, 3), (100_000, 30), (5, 1)].into_iter().enumerate() {
        step.push(&vec![0; rows], Place { past, pages: &pages, slot, tentative: false }, 0);
    }
    let all: Vec<_> = of(&step, shape).collect();
    assert_eq!(Vec::from_iter(all.iter().map(|run| run.rows.clone())), [0..4, 4..17, 17..30, 30..34, 34..35]);
    assert!(all.iter().all(|run| run.macs <= RUN_MACS));
    assert_eq!((all[0].most_keys, all[0].keys), (200_001, 200_014));
    assert_eq!(Vec::from_iter(all[0].tiles(&step, 6, 16)), [0..6, 6..22, 22..24]);
}
