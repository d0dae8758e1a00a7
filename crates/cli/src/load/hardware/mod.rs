//! The CPU, perhaps a GPU, and the back end that they make together.

mod args;
mod choice;
mod record;

use std::fmt;

use anyhow::{Context, Result, anyhow};
use riffle_cpu::Cpu;
use riffle_engine::DeviceRoom;
use riffle_gpu::{Adapter, Device, Gpu, Offload, Split};
use riffle_model::{Capacity, MemoryEstimate, Model, ModelSpec};
use riffle_ops::{Backend, KvFormat};

use super::{CudaFailed, STEP_ROWS};
pub use args::{Choice, HardwareArgs, Kernels};

pub struct Hardware {
    pub(super) args: HardwareArgs,
    cpu: riffle_cpu::Settings,
    gpu: Option<(Device, DeviceRoom)>,
    pub(super) offload: Offload,
    /// Held back until the start is sure to go ahead.
    why_no_gpu: Option<String>,
    why_not_native: Option<String>,
    /// What a draft or a tower needs that CUDA lacks.
    missing_kernel: Option<String>,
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
    pub fn new(args: &HardwareArgs) -> Result<Self> {
        let threads = args.threads.0.unwrap_or(riffle_cpu::Settings::default().threads);
        let cpu = riffle_cpu::Settings { threads, max_rows: STEP_ROWS, isa: args.cpu_isa };
        Cpu::new(cpu)?;
        if args.device == Choice::Gpu {
            choice::adapters(args).context("--device gpu")?;
        }
        let (args, offload) = (args.clone(), Offload::default());
        Ok(Self {
            args,
            cpu,
            gpu: None,
            offload,
            why_no_gpu: None,
            why_not_native: None,
            missing_kernel: None,
        })
    }

    /// Takes a GPU that is right for this model. Having none is an error if one was demanded.
    pub fn try_gpu(&mut self, spec: &ModelSpec, format: KvFormat) -> Result<()> {
        if self.args.device == Choice::Cpu {
            return Ok(());
        }
        let (args, cpu) = (&self.args, self.cpu);
        let open = |adapter: &Adapter| -> Result<_> {
            let (room, mut device) = (choice::room(adapter, args)?, record::open(adapter, args.gpu_kernels)?);
            record::check(&mut device, args, cpu, spec, format)?;
            choice::ensure_faster(&device, args, cpu)?;
            Ok((device, room))
        };
        let opened = choice::adapters(args).and_then(|ways| match (open(&ways[0]), ways.get(1)) {
            (Err(error), Some(portable)) => {
                self.why_not_native =
                    Some(format!("Not using {}: {error:#}", ways[0].backend().to_uppercase()));
                open(portable)
            }
            (opened, _) => opened,
        });
        match opened {
            Ok(gpu) => self.gpu = Some(gpu),
            Err(error) if self.args.device == Choice::Gpu => return Err(error.context("--device gpu")),
            Err(error) => self.why_no_gpu = Some(format!("{error:#}")),
        }
        Ok(())
    }

    /// For a model with a draft or a tower that could be left out. If Vulkan could run it, the next
    /// [`check`](Self::check) fails too, so that it is not.
    pub(super) fn ensure_kernels(&mut self, larger: &ModelSpec, format: KvFormat) -> Result<()> {
        let Some(device) = self.gpu().filter(|device| device.adapter().backend() == "cuda") else {
            return Ok(());
        };
        record::rehearse(device, larger, format)
            .map(drop)
            .inspect_err(|error| self.missing_kernel = Some(format!("{error:#}")))
    }

    /// Checks those of the model's kernels that have not been checked.
    pub(super) fn check(&mut self, spec: &ModelSpec, format: KvFormat) -> Result<()> {
        let has_optional_cuda = self.has_optional_cuda();
        let outcome = match (&mut self.gpu, self.missing_kernel.take()) {
            (_, Some(cause)) if has_optional_cuda => Err(anyhow!(cause)),
            (Some((device, _)), _) => record::check(device, &self.args, self.cpu, spec, format),
            (None, _) => Ok(()),
        };
        if has_optional_cuda { outcome.context(CudaFailed) } else { outcome }
    }

    pub fn cpu(&self) -> riffle_cpu::Settings {
        self.cpu
    }

    pub fn gpu(&self) -> Option<&Device> {
        self.gpu.as_ref().map(|(device, _)| device)
    }

    pub(super) fn has_optional_gpu(&self) -> bool {
        self.gpu.is_some() && self.args.device == Choice::Auto
    }

    pub(super) fn has_optional_cuda(&self) -> bool {
        self.instead_of_cuda().is_some()
    }

    fn instead_of_cuda(&self) -> Option<Adapter> {
        let adapter = self.gpu()?.adapter();
        adapter.fallback().filter(|_| adapter.backend() == "cuda" && self.args.gpu_kernels == Kernels::Auto)
    }

    /// Opens the GPU again if it has been lost. CUDA cannot be after a fault, so Vulkan takes over: its pages and
    /// states have the same layouts, and so the disk cache still holds.
    pub(super) fn recover(&mut self, spec: &ModelSpec, format: KvFormat) -> Result<()> {
        let vulkan = self.instead_of_cuda();
        let Some((device, _)) = &mut self.gpu else { return Ok(()) };
        match (device.recovered(), vulkan) {
            (Err(error), Some(vulkan)) => {
                tracing::warn!("{error}; going on with Vulkan");
                let mut opened = record::open(&vulkan, Kernels::Auto)?;
                record::check(&mut opened, &self.args, self.cpu, spec, format)?;
                *device = opened;
            }
            (recovered, _) => *device = recovered?,
        }
        Ok(())
    }

    pub fn room(&self) -> DeviceRoom {
        self.gpu.as_ref().map(|&(_, room)| room).unwrap_or_default()
    }

    /// In a library, memory of the GPU's own goes to one model at a time. A carve-out that is the lesser part
    /// of an APU's memory is not worth that, and is not counted: another model may take it during a release.
    pub(super) fn share(&mut self) {
        if let Some((_, room)) = &mut self.gpu
            && room.dedicated < room.limit / 2
        {
            room.dedicated = 0;
        }
    }

    pub fn log(&self) {
        let warnings = self.gpu().map(|device| device.verdicts().warnings()).unwrap_or_default();
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let lack = self.gpu().and_then(|device| device.adapter().lack_for_cuda());
        lack.iter().for_each(|need| tracing::info!("Not using CUDA: the GPU lacks {need}"));
        self.why_not_native.iter().for_each(|cause| tracing::info!("{cause}"));
        self.why_no_gpu.iter().for_each(|cause| tracing::info!("Running on the CPU: {cause}"));
    }

    pub(super) fn describe(&self) -> Result<String> {
        with_backend!(self, STEP_ROWS, Gpu::empty, backend => Ok(backend.describe()))
    }

    /// The sizes of an exported page and of an exported slot.
    pub(super) fn export_bytes(&self, spec: &ModelSpec, format: KvFormat) -> Result<(usize, usize)> {
        with_backend!(self, STEP_ROWS, Gpu::empty, backend => {
            Ok((spec.page_bytes(&backend, format), spec.state_bytes(&backend, format)))
        })
    }

    pub fn estimate(&self, spec: &ModelSpec, capacity: Capacity, format: KvFormat) -> Result<MemoryEstimate> {
        with_backend!(self, capacity.rows, Gpu::empty, backend => Ok(spec.estimate(&backend, capacity, format)?))
    }

    pub fn load(&self, spec: &ModelSpec, capacity: Capacity, format: KvFormat) -> Result<Box<dyn Model>> {
        with_backend!(self, capacity.rows, Gpu::new, backend => Ok(spec.load(backend, capacity, format)?))
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.describe().unwrap_or_else(|error| error.to_string()))?;
        match self.cpu.threads {
            _ if self.gpu.is_some() && self.offload == Offload::default() => Ok(()),
            1 => write!(f, ", 1 thread"),
            threads => write!(f, ", {threads} threads"),
        }
    }
}
