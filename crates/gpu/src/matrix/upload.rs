//! Packs weights on every core, straight into memory that the device can read: the buffer itself if the host
//! can map it, or else the staging buffer.

use std::ops::Range;
use std::thread;

use riffle_formats::Tensor;
use riffle_ops::Result;

use super::{MatrixLayout, PANEL, Piece, runs};
use crate::Gpu;
use crate::executor::WriteOnly;
use crate::memory::WORD;

/// Less than this is not worth starting a thread for.
const THREAD_BYTES: usize = 512 << 10;

/// The panels of a piece, numbered through its experts.
struct Panels<'a> {
    layout: MatrixLayout,
    stack: &'a [Tensor],
    /// The panels that the piece has of each matrix.
    each: Range<usize>,
}

impl Panels<'_> {
    /// Fills `out` with the panels from `first` on.
    fn pack(&self, first: usize, mut out: WriteOnly<[u8]>) {
        let (size, cores) =
            (self.layout.panel_bytes(), thread::available_parallelism().map_or(1, usize::from));
        let count = out.len() / size;
        thread::scope(|scope| {
            for run in runs(count, count.div_ceil(cores).max(THREAD_BYTES.div_ceil(size))) {
                let part = out.split_off(..run.len() * size).expect("the runs add up to the whole");
                let panels = first + run.start..first + run.end;
                match run.end == count {
                    true => self.pack_here(panels, part),
                    false => _ = scope.spawn(|| self.pack_here(panels, part)),
                }
            }
        });
    }

    /// Mapped memory is write-combined, and slow for scattered writes. So a panel is made in the cache first.
    fn pack_here(&self, panels: Range<usize>, mut out: WriteOnly<[u8]>) {
        let mut panel = vec![0; self.layout.panel_bytes()];
        for index in panels {
            panel.fill(0);
            let (matrix, within) = (&self.stack[index / self.each.len()], index % self.each.len());
            self.layout.pack(matrix, self.each.start + within, &mut panel);
            out.split_off(..panel.len()).expect("it has room for these panels").copy_from_slice(&panel);
        }
    }
}

impl Gpu {
    pub(super) fn load_piece(
        &mut self,
        layout: MatrixLayout,
        stack: &[Tensor],
        experts: Range<usize>,
        rows: Range<usize>,
    ) -> Result<Piece> {
        let panels = Panels {
            layout,
            stack: &stack[experts.clone()],
            each: rows.start / PANEL..rows.end.div_ceil(PANEL),
        };
        let (count, panel_words) = (experts.len() * panels.each.len(), layout.panel_bytes() / WORD);
        self.recorder.forget_bindings();
        let memory = self.allocator.weights(count * panel_words)?;
        if !self.allocator.is_dry_run() {
            self.recorder
                .load(&memory, count, layout.panel_bytes(), &|first, out| panels.pack(first, out))?;
        }
        Ok(Piece { memory, experts, rows })
    }
}
