//! Where a model runs.

use crate::Isa;

/// Where a model runs. `None` leaves a choice to riffle.
#[derive(Clone, Debug, Default)]
pub struct HardwareOptions {
    /// The CPU or a GPU.
    pub device: DeviceChoice,
    /// Which GPU, by its number in `riffle devices`. By default, the best that can be used.
    pub gpu: Option<usize>,
    /// Which kernels the GPU runs.
    pub gpu_kernels: GpuKernels,
    /// The most bytes of the GPU's memory to occupy. By default, what it can spare.
    pub gpu_memory: Option<usize>,
    /// How many of the last layers run on the GPU; `usize::MAX` is all. By default, as many as fit.
    pub n_gpu_layers: Option<usize>,
    /// How many of the first layers keep their experts on the CPU. By default, as few as have to.
    pub n_cpu_moe: Option<usize>,
    /// Threads for the CPU's kernels. By default, one for each usable physical performance core.
    pub threads: Option<usize>,
    /// The CPU's instruction set. By default, the best that it has.
    pub cpu_isa: Option<Isa>,
}

/// The CPU or a GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    /// A GPU that passes its start-up check and is not slower than the CPU; otherwise the CPU.
    #[default]
    Auto,
    /// The CPU alone.
    Cpu,
    /// A GPU, or an error if none can be used.
    Gpu,
}

/// Which kernels a GPU runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GpuKernels {
    /// The native ones, unless the GPU or the model needs the portable ones.
    #[default]
    Auto,
    /// CUDA on NVIDIA, and MSL on Apple silicon.
    Native,
    /// WGSL, which runs on every GPU.
    Portable,
}

impl HardwareOptions {
    /// The same options with the portable kernels. `None` if the kernels were chosen explicitly.
    pub fn with_portable_kernels(&self) -> Option<Self> {
        let portable = Self { gpu_kernels: GpuKernels::Portable, ..self.clone() };
        (self.gpu_kernels == GpuKernels::Auto).then_some(portable)
    }

    /// The same options on the CPU alone.
    pub fn without_gpu(&self) -> Self {
        Self { device: DeviceChoice::Cpu, ..self.clone() }
    }
}
