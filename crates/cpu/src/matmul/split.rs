//! How a product is cut into tasks. It never changes the order of an output's additions.

use std::ops::Range;

use super::batch::Batch;
use super::task::{BLOCK_ROWS, TASK_PANELS};
use crate::simd::MOST_TILE_ROWS;

/// With this many tasks, a thread's last one is a small part of its work.
const TASKS_PER_THREAD: usize = 16;
/// Fewer rows would not repay expanding their weights.
const LEAST_ROWS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    task_panels: usize,
    /// The parts that each batch's rows are cut into.
    row_parts: usize,
}

impl Split {
    /// For this many panels in all. Weights that are not `packed` are packed again for each part of the rows.
    pub fn new(threads: usize, panels: usize, batches: &[Batch], packed: bool) -> Self {
        let (wanted, panels) = (TASKS_PER_THREAD * threads, panels * batches.len());
        let rows = if let [batch] = batches { batch.rows.len() } else { 0 };
        // A task takes its rows a block at a time anyway, so blocks go to different tasks before tasks get fewer panels.
        let blocks =
            if packed { (wanted * TASK_PANELS).div_ceil(panels).min(rows.div_ceil(BLOCK_ROWS)) } else { 1 };
        let row_parts = wanted.div_ceil(2 * panels).min(rows / LEAST_ROWS).max(blocks).max(1);
        Self { task_panels: (panels * row_parts / wanted).clamp(1, TASK_PANELS), row_parts }
    }

    /// The tasks that cover this many panels for one part of one batch.
    pub fn columns(&self, panels: usize) -> usize {
        panels.div_ceil(self.task_panels)
    }

    pub fn panels(&self, column: usize, panels: usize) -> Range<usize> {
        column * self.task_panels..panels.min((column + 1) * self.task_panels)
    }

    pub fn parts(&self, batches: &[Batch]) -> usize {
        batches.len() * self.row_parts
    }

    /// All but a batch's last part are whole tiles of rows.
    pub fn part(&self, batches: &[Batch], index: usize) -> Batch {
        let (Batch { matrix, rows }, part) = (&batches[index / self.row_parts], index % self.row_parts);
        let tiles = rows.len().div_ceil(MOST_TILE_ROWS);
        let edge = |part: usize| rows.end.min(rows.start + tiles * part / self.row_parts * MOST_TILE_ROWS);
        Batch { matrix: *matrix, rows: edge(part)..edge(part + 1) }
    }
}

#[test]
fn parts_cover_the_rows_and_a_prefill_step_has_tasks_for_every_thread() {
    for threads in [1, 2, 8, 24, 64] {
        // From a router's 8 panels to the 27B's feed-forward.
        for (panels, rows) in
            [8, 16, 64, 160, 544].into_iter().flat_map(|panels| [1, 33, 100, 511].map(|rows| (panels, rows)))
        {
            let batches = [Batch { matrix: 0, rows: 0..rows }];
            let split = Split::new(threads, panels, &batches, true);
            let parts: Vec<_> =
                (0..split.parts(&batches)).map(|index| split.part(&batches, index).rows).collect();
            assert!(parts.iter().all(|part| !part.is_empty()) && parts.iter().cloned().flatten().eq(0..rows));
            let tasks = parts.len() * split.columns(panels);
            assert!(rows < 511 || tasks >= (8 * threads).min(15 * panels), "{threads} threads, {split:?}");
        }
    }
}
