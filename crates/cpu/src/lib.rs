//! The CPU back end: SIMD kernels chosen at run time, on a persistent thread pool.
//!
//! A row's results have the same bits whatever the thread count, the other rows of its step, or the
//! way its sequence was cut into steps. Instruction sets may differ from each other.

#![allow(clippy::needless_range_loop, reason = "kernels index several arrays of registers in step")]

mod attention;
mod backend;
mod balance;
mod buffer;
mod ceilings;
mod cores;
mod delta;
mod dense;
mod isa;
mod matmul;
mod memory;
mod panel;
mod pool;
mod qos;
mod rows;
mod simd;

use riffle_ops::{Error, Result};

pub use balance::{Balance, BalanceLog};
use isa::Instructions;
pub use isa::Isa;
use memory::{Arena, Memory};
use pool::ThreadPool;

const MAX_THREADS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub threads: usize,
    /// The most rows that a step may have.
    pub max_rows: usize,
    /// `None` takes the fastest that the CPU has.
    pub isa: Option<Isa>,
}

impl Default for Settings {
    /// A thread for each physical performance core that the process may use.
    fn default() -> Self {
        Self { threads: cores::usable().min(MAX_THREADS), max_rows: 512, isa: None }
    }
}

pub struct Cpu {
    isa: Isa,
    instructions: Instructions,
    max_rows: usize,
    pool: ThreadPool,
    arena: Arena,
    /// The inputs of the operation under way, in the form that its kernels read.
    activations: Memory<f32>,
    weight_bytes: usize,
    /// Weights are given their room, but never written there.
    is_dry_run: bool,
}

impl Cpu {
    pub fn new(settings: Settings) -> Result<Self> {
        Self::with_log(settings, None)
    }

    /// A back end that cuts its work up for `settings.threads`, but runs on the caller's thread and logs the balance.
    pub fn simulated(settings: Settings, log: BalanceLog) -> Result<Self> {
        Self::with_log(settings, Some(log))
    }

    fn with_log(settings: Settings, log: Option<BalanceLog>) -> Result<Self> {
        let Settings { threads, max_rows, isa } = settings;
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Unavailable(format!(
                "the thread count must be 1 to {MAX_THREADS}, not {threads}"
            )));
        }
        let isa = isa.or_else(|| Isa::available().next()).unwrap_or(Isa::Portable);
        let instructions =
            isa.detect().ok_or_else(|| Error::Unavailable(format!("this CPU does not have {isa}")))?;
        let mut arena = Arena::default();
        let (pool, activations) = (ThreadPool::new(threads, log, &mut arena)?, arena.allocate(0)?);
        Ok(Self { isa, instructions, max_rows, pool, arena, activations, weight_bytes: 0, is_dry_run: false })
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }
}
