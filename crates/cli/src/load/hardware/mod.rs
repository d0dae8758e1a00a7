//! The CPU, perhaps a GPU, and the back end that they make together.

mod args;
mod choice;

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result};
use riffle_cpu::Cpu;
use riffle_engine::DeviceRoom;
use riffle_formats::DType;
use riffle_gpu::{Device, Gpu, Offload, Split};
use riffle_model::{Blueprint, Capacity, Demand, Model};
use riffle_ops::{Backend, KvFormat};

use super::STEP_ROWS;
use args::Choice;
pub use args::HardwareArgs;

pub struct Hardware {
    pub(super) args: HardwareArgs,
    cpu: riffle_cpu::Settings,
    gpu: Option<(Device, DeviceRoom)>,
    pub(super) offload: Offload,
    /// Held back until the start is sure to go ahead.
    why_no_gpu: Option<String>,
    warnings: Vec<String>,
}

/// Gives the body a new back end of whichever type this hardware has. `$gpu` makes its GPU's part.
macro_rules! with_backend {
    ($hardware:expr, $rows:expr, $gpu:path, $backend:ident => $body:expr) => {{
        let cpu = || Cpu::new(riffle_cpu::Settings { max_rows: $rows, ..$hardware.cpu });
        match $hardware.gpu() {
            None => {
                let $backend = cpu()?;
                $body
            }
            Some(device) if $hardware.offload == Offload::default() => {
                let $backend = $gpu(device, $rows)?;
                $body
            }
            Some(device) => {
                let $backend = Split::new($gpu(device, $rows)?, cpu()?, $hardware.offload);
                $body
            }
        }
    }};
}

impl Hardware {
    /// Finds what is wrong with the flags, so that it need not wait for a download.
    pub(super) fn new(args: &HardwareArgs) -> Result<Self> {
        let threads = args.threads.0.unwrap_or(riffle_cpu::Settings::default().threads);
        let cpu = riffle_cpu::Settings { threads, max_rows: STEP_ROWS, isa: args.cpu_isa };
        Cpu::new(cpu)?;
        if args.device == Choice::Gpu {
            choice::adapter(args).context("--device gpu")?;
        }
        let (args, offload) = (args.clone(), Offload::default());
        Ok(Self { args, cpu, gpu: None, offload, why_no_gpu: None, warnings: Vec::new() })
    }

    /// Takes a GPU that is right for matrices of these types. Having none is an error if one was demanded.
    pub(super) fn try_gpu(&mut self, types: BTreeSet<DType>) -> Result<()> {
        if self.args.device == Choice::Cpu {
            return Ok(());
        }
        let opened = choice::adapter(&self.args).and_then(|adapter| {
            let room = choice::room(&adapter, &self.args)?;
            Ok((choice::open(&adapter, &self.args, self.cpu, &Vec::from_iter(types))?, room))
        });
        match opened {
            Ok(((device, warnings), room)) => (self.gpu, self.warnings) = (Some((device, room)), warnings),
            Err(error) if self.args.device == Choice::Gpu => return Err(error.context("--device gpu")),
            Err(error) => self.why_no_gpu = Some(format!("{error:#}")),
        }
        Ok(())
    }

    pub fn gpu(&self) -> Option<&Device> {
        self.gpu.as_ref().map(|(device, _)| device)
    }

    pub(super) fn has_optional_gpu(&self) -> bool {
        self.gpu.is_some() && self.args.device == Choice::Auto
    }

    /// Opens the GPU again if it has been lost.
    pub(super) fn recover(&mut self) -> Result<()> {
        if let Some((device, _)) = &mut self.gpu {
            *device = device.recovered()?;
        }
        Ok(())
    }

    pub(super) fn room(&self) -> DeviceRoom {
        self.gpu.as_ref().map(|&(_, room)| room).unwrap_or_default()
    }

    pub(super) fn threads(&self) -> usize {
        self.cpu.threads
    }

    pub fn log(&self) {
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.why_no_gpu.iter().for_each(|cause| tracing::info!("Running on the CPU: {cause}"));
    }

    pub(super) fn describe(&self) -> Result<String> {
        with_backend!(self, STEP_ROWS, Gpu::empty, backend => Ok(backend.describe()))
    }

    /// The sizes of an exported page and of an exported slot.
    pub(super) fn export_bytes(&self, blueprint: &Blueprint, format: KvFormat) -> Result<(usize, usize)> {
        with_backend!(self, STEP_ROWS, Gpu::empty, backend => {
            Ok((blueprint.page_bytes(&backend, format), blueprint.state_bytes(&backend, format)))
        })
    }

    pub(super) fn demand(
        &self,
        blueprint: &Blueprint,
        capacity: Capacity,
        format: KvFormat,
    ) -> Result<Demand> {
        with_backend!(self, capacity.rows, Gpu::empty, backend => Ok(blueprint.demand(&backend, capacity, format)?))
    }

    pub(super) fn load(
        &self,
        blueprint: &Blueprint,
        capacity: Capacity,
        format: KvFormat,
    ) -> Result<Box<dyn Model>> {
        with_backend!(self, capacity.rows, Gpu::new, backend => Ok(blueprint.load(backend, capacity, format)?))
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.describe().unwrap_or_else(|error| error.to_string()))?;
        match self.threads() {
            _ if self.gpu.is_some() && self.offload == Offload::default() => Ok(()),
            1 => write!(f, ", 1 thread"),
            threads => write!(f, ", {threads} threads"),
        }
    }
}
