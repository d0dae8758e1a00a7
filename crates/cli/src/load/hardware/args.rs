//! The flags that say where a model runs.

use clap::ValueEnum;
use riffle_cpu::Isa;
use riffle_gpu::Adapter;

use crate::args::values::{self, Auto};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Hardware")]
pub struct HardwareArgs {
    /// Where the model runs; auto takes a GPU if its kernels are right, unless it is slower than the CPU
    #[arg(long, default_value = "auto")]
    pub(super) device: Choice,
    /// Which GPU, by its number in `riffle devices`; auto is the first that can be used
    #[arg(long, visible_alias = "main-gpu", value_name = "N", default_value = "auto")]
    #[arg(value_parser = values::auto_or_count)]
    pub(super) gpu: Auto,
    /// Which kernels the GPU runs; auto is the native ones for NVIDIA and Apple silicon, unless the model needs others
    #[arg(long, value_name = "KERNELS", default_value = "auto")]
    pub(super) gpu_kernels: Kernels,
    /// The most of the GPU's memory to occupy; auto is what it can spare
    #[arg(long, value_name = "SIZE", default_value = "auto", value_parser = values::auto_or(values::bytes))]
    pub(super) gpu_memory: Auto,
    /// How many of the last layers run on the GPU, or all; auto is as many as fit
    #[arg(long, visible_alias = "gpu-layers", value_name = "N", default_value = "auto")]
    #[arg(value_parser = layers)]
    pub n_gpu_layers: Auto,
    /// How many of the first layers keep their experts on the CPU, or all; auto is as few as have to
    #[arg(long, value_name = "N", default_value = "auto")]
    #[arg(value_parser = layers)]
    n_cpu_moe: Auto,
    /// The same as --n-cpu-moe all
    #[arg(long)]
    cpu_moe: bool,
    /// Threads for the kernels; auto is one for each usable physical performance core
    #[arg(long, short, value_name = "N", default_value = "auto")]
    #[arg(value_parser = values::auto_or(values::count(1..=1024)))]
    pub threads: Auto,
    /// Use this instruction set instead of the best that the CPU has
    #[arg(long, value_name = "ISA")]
    pub(super) cpu_isa: Option<Isa>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Choice {
    Auto,
    Cpu,
    Gpu,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Kernels {
    Auto,
    Native,
    Portable,
}

impl Kernels {
    pub fn allow(self, adapter: &Adapter) -> bool {
        self == Self::Auto || (self == Self::Native) == adapter.extras().native.is_some()
    }
}

impl HardwareArgs {
    /// The same flags for the portable kernels, unless they name any.
    pub fn also_portable(&self) -> Option<Self> {
        (self.gpu_kernels == Kernels::Auto).then(|| Self { gpu_kernels: Kernels::Portable, ..self.clone() })
    }

    pub fn without_gpu(&self) -> Self {
        Self { device: Choice::Cpu, ..self.clone() }
    }

    pub fn expert_layers(&self) -> Option<usize> {
        if self.cpu_moe { Some(usize::MAX) } else { self.n_cpu_moe.0 }
    }
}

fn layers(text: &str) -> Result<Auto, String> {
    if values::is_one_of(text, "all") {
        Ok(Auto(Some(usize::MAX)))
    } else {
        values::auto_or_count(text).map_err(|expected| expected + ", or all")
    }
}
