//! `riffle devices`: what a model can run on.

use std::io::{self, Write};

use anyhow::Result;
use riffle::machine;
use riffle_cpu::Cpu;
use riffle_ops::Backend;

use crate::gpu;

pub fn list() -> Result<()> {
    let (mut out, cpu) = (io::stdout(), Cpu::new(riffle_cpu::Settings::default())?);
    writeln!(out, "{}\n  threads    {}\n  memory     {}", cpu.describe(), cpu.threads(), machine::memory())?;
    gpu::list(&mut out)
}
