//! A mixture of experts. Rows are grouped by expert, so each expert's weights are read once a step.

use riffle_ops::{Backend, ExpertShape, Mlp, Result, choose_experts};

use super::activations::Form;
use super::{Batch, Input};
use crate::buffer::{Buffer, for_rows};
use crate::isa::vectorized;
use crate::memory::Shared;
use crate::{Cpu, rows};

/// Its buffers have a *seat* for each pair of a row and one of its experts, in order of expert.
pub struct ExpertScratch {
    shape: ExpertShape,
    /// `[row, rank]`: an expert, later replaced by the seat, and its weight.
    choices: Vec<(usize, f32)>,
    next_seat: Vec<usize>,
    row_of_seat: Vec<usize>,
    batches: Vec<Batch>,
    gate: Buffer,
    up: Buffer,
    down: Buffer,
}

impl ExpertScratch {
    pub(crate) fn new(cpu: &mut Cpu, shape: ExpertShape) -> Result<Self> {
        let seats = cpu.max_rows * shape.used;
        cpu.arena.grow(&mut cpu.activations, Form::Floats.len(seats, shape.hidden.max(shape.width)))?;
        let (per_seat, per_expert) = (size_of::<((usize, f32), usize)>(), size_of::<(usize, Batch)>());
        cpu.arena.count(seats * per_seat + shape.experts * per_expert);
        Ok(Self {
            shape,
            choices: Vec::with_capacity(seats),
            next_seat: vec![0; shape.experts],
            row_of_seat: Vec::with_capacity(seats),
            batches: Vec::with_capacity(shape.experts),
            gate: cpu.buffer(seats, shape.width)?,
            up: cpu.buffer(seats, shape.width)?,
            down: cpu.buffer(seats, shape.hidden)?,
        })
    }

    pub(crate) fn run(
        &mut self,
        cpu: &mut Cpu,
        x: &Buffer,
        scores: &Buffer,
        mlp: &Mlp<Cpu>,
        sum: &mut Buffer,
    ) {
        assert!(scores.width() == self.shape.experts && scores.rows() == x.rows() && sum.rows() == x.rows());
        self.choose(cpu, scores);
        self.assign_seats();

        let Self { gate, up, down, batches, choices, .. } = self;
        let input = Input { x, sources: Some(&self.row_of_seat), batches };
        cpu.multiply_gated_batches(input, mlp, gate, up);
        cpu.multiply_batches(Input { x: gate, sources: None, batches }, &mut [(&mlp.down, down)], false);

        let (instructions, used) = (cpu.instructions, self.shape.used);
        sum.fill(&mut cpu.pool, x.rows(), |row, sum| {
            for &(seat, weight) in &choices[row * used..][..used] {
                vectorized!(instructions, s => rows::add_scaled(s, sum, weight, down.row(seat)));
            }
        });
    }

    fn choose(&mut self, cpu: &mut Cpu, scores: &Buffer) {
        let used = self.shape.used;
        self.choices.resize(scores.rows() * used, (0, 0.0));
        let choices = Shared::new(&mut self.choices);
        for_rows(&mut cpu.pool, scores.rows(), scores.width(), |row, _| {
            // SAFETY: each row is visited once.
            choose_experts(scores.row(row), unsafe { choices.part(row * used, used) });
        });
    }

    /// A counting sort of the choices by expert.
    fn assign_seats(&mut self) {
        self.next_seat.fill(0);
        self.choices.iter().for_each(|&(expert, _)| self.next_seat[expert] += 1);
        self.batches.clear();
        let mut seats = 0;
        for (expert, next) in self.next_seat.iter_mut().enumerate().filter(|(_, count)| **count > 0) {
            let count = std::mem::replace(next, seats);
            self.batches.push(Batch { matrix: expert, rows: seats..seats + count });
            seats += count;
        }
        self.row_of_seat.resize(seats, 0);
        for (index, (choice, _)) in self.choices.iter_mut().enumerate() {
            let seat = self.next_seat[*choice];
            self.next_seat[*choice] += 1;
            (*choice, self.row_of_seat[seat]) = (seat, index / self.shape.used);
        }
    }
}
