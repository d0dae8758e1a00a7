//! The buffers that layers take turns with.
//!
//! A layer asks for each by name and width while it loads, and all that ask alike get the same one. They are
//! allocated after the last weight, so that they add nothing to the peak of loading.

use std::cell::{RefCell, RefMut};

use riffle_ops::{Backend, ExpertShape, Result, Rotary};

/// A handle to a `[rows, width]` buffer.
#[derive(Clone, Copy, Debug)]
pub struct Scratch(usize);

/// A handle to what a back end needs to run routed experts.
#[derive(Clone, Copy)]
pub struct ExpertScratch(usize);

/// A handle to rotary frequencies, and to the buffer for their angles at a step's positions.
#[derive(Clone, Copy, Debug)]
pub struct Rope {
    pub index: usize,
    pub angles: Scratch,
}

#[derive(Default)]
pub struct ScratchPlan {
    buffers: Vec<Wanted>,
    experts: Vec<ExpertShape>,
    ropes: Vec<(Rotary, Scratch)>,
}

struct Wanted {
    name: &'static str,
    rows: usize,
    width: usize,
}

/// Borrowing a buffer twice at once is a bug in a layer, and panics.
pub struct ScratchPool<B: Backend> {
    buffers: Vec<RefCell<B::Buffer>>,
    experts: Vec<RefCell<B::ExpertScratch>>,
    ropes: Vec<(Rotary, Scratch)>,
}

impl ScratchPlan {
    pub fn buffer(&mut self, name: &'static str, rows: usize, width: usize) -> Scratch {
        let known = self.buffers.iter().position(|wanted| (wanted.name, wanted.width) == (name, width));
        let index = known.unwrap_or_else(|| push(&mut self.buffers, Wanted { name, rows, width }));
        self.buffers[index].rows = self.buffers[index].rows.max(rows);
        Scratch(index)
    }

    pub fn experts(&mut self, shape: ExpertShape) -> ExpertScratch {
        let known = self.experts.iter().position(|&other| other == shape);
        ExpertScratch(known.unwrap_or_else(|| push(&mut self.experts, shape)))
    }

    pub fn rope(&mut self, rotary: Rotary, rows: usize) -> Rope {
        let index = self.ropes.iter().position(|(other, _)| *other == rotary).unwrap_or_else(|| {
            let angles = Wanted { name: "angles", rows, width: 2 * rotary.frequencies.len() };
            push(&mut self.ropes, (rotary, Scratch(push(&mut self.buffers, angles))))
        });
        Rope { index, angles: self.ropes[index].1 }
    }

    /// Of the first layer with experts.
    pub fn expert_shape(&self) -> Option<ExpertShape> {
        self.experts.first().copied()
    }

    pub fn allocate<B: Backend>(self, backend: &mut B) -> Result<ScratchPool<B>> {
        let buffers =
            self.buffers.iter().map(|wanted| backend.buffer(wanted.rows, wanted.width).map(RefCell::new));
        let buffers = buffers.collect::<Result<_>>()?;
        let experts = self.experts.iter().map(|&shape| backend.expert_scratch(shape).map(RefCell::new));
        Ok(ScratchPool { buffers, experts: experts.collect::<Result<_>>()?, ropes: self.ropes })
    }
}

impl<B: Backend> ScratchPool<B> {
    pub fn buffer(&self, scratch: Scratch) -> RefMut<'_, B::Buffer> {
        self.buffers[scratch.0].borrow_mut()
    }

    pub fn experts(&self, scratch: ExpertScratch) -> RefMut<'_, B::ExpertScratch> {
        self.experts[scratch.0].borrow_mut()
    }

    pub fn rotary(&self, rope: Rope) -> &Rotary {
        &self.ropes[rope.index].0
    }
}

/// Reuses a list's memory, so that a step allocates nothing.
pub fn refill<T>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) -> &[T] {
    list.clear();
    list.extend(items);
    list
}

/// Returns the item's index.
fn push<T>(list: &mut Vec<T>, item: T) -> usize {
    list.push(item);
    list.len() - 1
}
