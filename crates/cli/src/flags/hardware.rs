//! The flags that say where a model runs.

use clap::builder::TypedValueParser;
use riffle::{DeviceChoice, GpuKernels, HardwareOptions, Isa};

use crate::args::values::{self, Auto};

#[derive(clap::Args)]
#[command(next_help_heading = "Hardware")]
pub struct HardwareArgs {
    /// Where the model runs; auto takes a GPU if its kernels are right, unless it is slower than the CPU
    #[arg(long, default_value = "auto", value_parser = device())]
    device: DeviceChoice,
    /// Which GPU, by its number in `riffle devices`; auto is the first that can be used
    #[arg(long, visible_alias = "main-gpu", value_name = "N", default_value = "auto")]
    #[arg(value_parser = values::auto_or_count)]
    gpu: Auto,
    /// Which kernels the GPU runs; auto is the native ones for NVIDIA and Apple silicon, unless the model needs others
    #[arg(long, value_name = "KERNELS", default_value = "auto", value_parser = kernels())]
    gpu_kernels: GpuKernels,
    /// The most of the GPU's memory to occupy; auto is what it can spare
    #[arg(long, value_name = "SIZE", default_value = "auto", value_parser = values::auto_or(values::bytes))]
    gpu_memory: Auto,
    /// How many of the last layers run on the GPU, or all; auto is as many as fit
    #[arg(long, visible_alias = "gpu-layers", value_name = "N", default_value = "auto")]
    #[arg(value_parser = layers)]
    n_gpu_layers: Auto,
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
    threads: Auto,
    /// Use this instruction set instead of the best that the CPU has
    #[arg(long, value_name = "ISA")]
    cpu_isa: Option<Isa>,
}

impl HardwareArgs {
    pub fn options(&self) -> HardwareOptions {
        HardwareOptions {
            device: self.device,
            gpu: self.gpu.0,
            gpu_kernels: self.gpu_kernels,
            gpu_memory: self.gpu_memory.0,
            n_gpu_layers: self.n_gpu_layers.0,
            n_cpu_moe: if self.cpu_moe { Some(usize::MAX) } else { self.n_cpu_moe.0 },
            threads: self.threads.0,
            cpu_isa: self.cpu_isa,
        }
    }
}

pub fn device() -> impl TypedValueParser<Value = DeviceChoice> {
    values::choice([("auto", DeviceChoice::Auto), ("cpu", DeviceChoice::Cpu), ("gpu", DeviceChoice::Gpu)])
}

pub fn kernels() -> impl TypedValueParser<Value = GpuKernels> {
    values::choice([
        ("auto", GpuKernels::Auto),
        ("native", GpuKernels::Native),
        ("portable", GpuKernels::Portable),
    ])
}

fn layers(text: &str) -> Result<Auto, String> {
    if values::is_one_of(text, "all") {
        Ok(Auto(Some(usize::MAX)))
    } else {
        values::auto_or_count(text).map_err(|expected| expected + ", or all")
    }
}
