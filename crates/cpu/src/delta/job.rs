//! Shares a DeltaNet layer out as tasks: one for each key head of each sequence, or with many threads, for each value head.

use std::ops::Range;

use super::head::{Head, Layer};
use crate::Cpu;
use crate::isa::vectorized;
use crate::memory::SharedSlice;

/// What a value head costs, where convolving a key head's query and key costs 1. Every task does the latter.
const VALUE_HEAD_COST: usize = 3;

/// Rows that advance one slot.
#[derive(Clone)]
pub struct Rows {
    pub slot: usize,
    pub rows: Range<usize>,
    /// Whether they start their sequence.
    pub starts: bool,
    /// Whether the slot is to be left as it is.
    pub speculative: bool,
}

impl Layer<'_> {
    /// `states` is `[slot, key_head]`. No two of `sequences` may have the same slot or share a row.
    pub fn run(
        &self,
        cpu: &mut Cpu,
        states: &mut [f32],
        sequences: impl ExactSizeIterator<Item = Rows> + Clone + Sync,
    ) {
        let (layout, instructions, count) = (self.layout, cpu.instructions, sequences.len());
        let (key_heads, shared_len) = (layout.shape.key_heads, layout.shared_len());
        let state_at =
            |sequence: &Rows, key_head: usize| (sequence.slot * key_heads + key_head) * layout.state_len();

        let tasks = |heads: usize| count * layout.shape.value_heads / heads;
        let time = |heads: usize| tasks(heads).div_ceil(cpu.pool.threads()) * (1 + VALUE_HEAD_COST * heads);
        let heads = if time(1) < time(layout.value_heads()) { 1 } else { layout.value_heads() };
        // Where several tasks read the shared part of a state while one writes it, they read a copy.
        if heads < layout.value_heads() {
            for (index, sequence) in sequences.clone().enumerate() {
                for key_head in 0..key_heads {
                    let copy = &mut cpu.activations[(key_head * count + index) * shared_len..][..shared_len];
                    copy.copy_from_slice(&states[state_at(&sequence, key_head)..][..shared_len]);
                }
            }
        }

        let (states, copies, len) =
            (SharedSlice::new(states), &*cpu.activations, heads * layout.value_head_len());
        cpu.pool.run(tasks(heads), |task, scratch| {
            let (index, first) = (task * heads / layout.value_heads(), task * heads % layout.value_heads());
            let (sequence, key_head) = (sequences.clone().nth(index % count).expect("it is counted"), index / count);
            let at = state_at(&sequence, key_head);
            // SAFETY: each value head of each slot has one task.
            let mut own = unsafe { states.part(at + shared_len + first * layout.value_head_len(), len) };
            let (shared, scratch) = scratch.split_at_mut(shared_len);
            let (copy, scratch) = scratch.split_at_mut(len);
            // SAFETY: only the task of the first value head uses the shared part.
            let stored = (first == 0).then(|| unsafe { states.part(at, shared_len) });
            shared.copy_from_slice(stored.as_deref().unwrap_or(&copies[index * shared_len..][..shared_len]));
            if sequence.starts {
                shared.fill(0.0);
                own.fill(0.0);
            }
            if sequence.speculative {
                copy.copy_from_slice(own);
                own = copy;
            }
            let head = Head { layer: self, key_head, first };
            // SAFETY: no other task has these value heads in these rows.
            vectorized!(instructions, s => unsafe { head.run(s, sequence.rows.clone(), [shared, own], scratch) });
            match stored {
                Some(stored) if !sequence.speculative => stored.copy_from_slice(shared),
                Some(stored) if sequence.starts => stored.fill(0.0),
                _ => {}
            }
        });
    }
}
