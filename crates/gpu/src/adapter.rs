//! The GPUs that the system offers, and the ways in which each can be used.

use std::fmt;
use std::sync::Arc;

use crate::Extras;
use crate::executor::{Driver, webgpu};

/// One way to use a GPU. [`all`](Self::all) has the best for each, and [`fallback`](Self::fallback) the next.
#[derive(Clone)]
pub struct Adapter {
    pub(crate) info: Arc<AdapterInfo>,
    pub(crate) driver: Arc<dyn Driver>,
    extras: Extras,
    /// For a GPU on CUDA, the same one on wgpu.
    on_wgpu: Option<Arc<Self>>,
    lack_for_cuda: Option<&'static str>,
}

#[derive(Clone)]
pub struct AdapterInfo {
    pub name: String,
    pub kind: AdapterKind,
    pub api: Api,
    pub driver: String,
    pub pci_address: String,
    pub subgroup_widths: [u32; 2],
    pub binding_bytes: u64,
    pub is_apple_silicon: bool,
    /// If not, every kernel must be native.
    pub runs_wgsl: bool,
    pub lack: Option<&'static str>,
}

/// What an adapter's commands go through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Cuda,
    Wgpu(wgpu::Backend),
    Emulator,
}

/// From the most to the least wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AdapterKind {
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    Other,
    /// A driver that runs on the CPU, such as lavapipe.
    Software,
}

impl Adapter {
    pub(crate) fn new(info: AdapterInfo, extras: Extras, driver: Arc<dyn Driver>) -> Self {
        Self { info: info.into(), driver, extras, on_wgpu: None, lack_for_cuda: None }
    }

    /// wgpu's GPUs, the best first, and then any that only CUDA has, so that CUDA changes no GPU's number.
    /// Empty if the system has no driver.
    pub fn all() -> Vec<Self> {
        let all = webgpu::adapters();
        #[cfg(not(target_vendor = "apple"))]
        let all = with_native(all, crate::executor::cuda::adapters());
        #[cfg(feature = "testing")]
        let all = crate::executor::emulator::instead_of(all);
        all
    }

    /// The same GPU without tensor operations, or else without native kernels.
    pub fn fallback(&self) -> Option<Self> {
        let extras = match self.extras {
            Extras { tensors: true, .. } => Extras { tensors: false, ..self.extras },
            Extras { native: Some(_), .. } if self.info.runs_wgsl => Extras { native: None, ..self.extras },
            _ => return self.on_wgpu.as_deref().cloned(),
        };
        Some(Self { extras, ..self.clone() })
    }

    /// This adapter, and then each fallback.
    pub fn with_fallbacks(&self) -> impl Iterator<Item = Self> + Clone + use<> {
        std::iter::successors(Some(self.clone()), Self::fallback)
    }

    pub fn name(&self) -> &str {
        &self.info.name
    }

    pub fn kind(&self) -> AdapterKind {
        self.info.kind
    }

    pub fn is_apple_silicon(&self) -> bool {
        self.info.is_apple_silicon
    }

    /// `cuda`, `vulkan`, `metal` or `dx12`.
    pub fn backend(&self) -> &'static str {
        match self.info.api {
            Api::Cuda => "cuda",
            Api::Wgpu(backend) => backend.to_str(),
            Api::Emulator => "emulator",
        }
    }

    /// Whether it goes through NVIDIA's driver, which runs native kernels alone.
    pub fn is_cuda(&self) -> bool {
        self.info.api == Api::Cuda
    }

    /// The interface, and the driver's name and version.
    pub fn driver(&self) -> &str {
        &self.info.driver
    }

    /// The narrowest and the widest.
    pub fn subgroup_widths(&self) -> [u32; 2] {
        self.info.subgroup_widths
    }

    /// The bytes that this process may fill now, if the driver says.
    pub fn memory(&self) -> Option<usize> {
        self.driver.memory().and_then(|bytes| bytes.try_into().ok())
    }

    /// How much of [`memory`](Self::memory) is outside the system's RAM, of which the host has `ram` bytes.
    pub fn dedicated_memory(&self, ram: usize) -> usize {
        match self.kind() {
            AdapterKind::Discrete | AdapterKind::Other => usize::MAX,
            AdapterKind::Integrated if cfg!(target_os = "linux") => webgpu::carve_out(&self.info.pci_address),
            // Whatever is beyond all of the RAM cannot be part of it.
            AdapterKind::Integrated => self.memory().unwrap_or(0).saturating_sub(ram),
            AdapterKind::Software => 0,
        }
    }

    pub fn extras(&self) -> Extras {
        self.extras
    }

    /// A feature that every kernel needs and this adapter lacks.
    pub fn lack(&self) -> Option<&'static str> {
        self.info.lack
    }

    /// Why an NVIDIA card that CUDA lists is not used through it.
    pub fn lack_for_cuda(&self) -> Option<&'static str> {
        self.lack_for_cuda
    }
}

/// Each usable native adapter replaces the first wgpu adapter at its PCI address.
#[cfg(not(target_vendor = "apple"))]
fn with_native(mut all: Vec<Adapter>, native: Vec<Adapter>) -> Vec<Adapter> {
    for adapter in native {
        match all
            .iter_mut()
            .find(|other| other.info.pci_address.eq_ignore_ascii_case(&adapter.info.pci_address))
        {
            Some(same) if adapter.lack().is_some() => same.lack_for_cuda = adapter.lack(),
            Some(same) => *same = Adapter { on_wgpu: Some(same.clone().into()), ..adapter },
            None => all.push(adapter),
        }
    }
    all
}

impl AdapterKind {
    pub fn shares_host_memory(self) -> bool {
        matches!(self, Self::Integrated | Self::Software)
    }
}

impl fmt::Display for AdapterKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[cfg(all(test, not(target_vendor = "apple")))]
mod tests {
    use super::*;
    use crate::Target;
    use crate::activity::DeviceStatus;
    use crate::executor::{Executor, Outcome};

    impl Driver for () {
        fn memory(&self) -> Option<u64> {
            None
        }

        fn open(&self, _: Extras, _: &Arc<DeviceStatus>) -> Outcome<Arc<dyn Executor>> {
            Err("it is only listed".into())
        }
    }

    fn adapter(backend: &'static str, pci_address: &str, lack: Option<&'static str>) -> Adapter {
        let info = AdapterInfo {
            name: pci_address.to_lowercase(),
            kind: AdapterKind::Discrete,
            api: wgpu::Backend::ALL
                .into_iter()
                .find(|api| api.to_str() == backend)
                .map_or(Api::Cuda, Api::Wgpu),
            driver: String::new(),
            pci_address: pci_address.into(),
            subgroup_widths: [32; 2],
            binding_bytes: 0,
            is_apple_silicon: false,
            runs_wgsl: backend != "cuda",
            lack,
        };
        let native =
            [("cuda", Target::Cuda), ("metal", Target::Metal)].into_iter().find(|(name, _)| *name == backend);
        let extras = Extras {
            native: native.map(|(_, target)| target),
            tensors: backend == "metal",
            ..Extras::default()
        };
        Adapter::new(info, extras, Arc::new(()))
    }

    #[test]
    fn cuda_changes_no_number_and_falls_back_to_the_same_card() {
        let on_wgpu = [("vulkan", "0a"), ("vulkan", "3b"), ("vulkan", "5c"), ("dx12", "3b")];
        let on_cuda = [("7d", None), ("5C", Some("a newer driver")), ("3B", None)];
        let all = with_native(
            on_wgpu.map(|(backend, address)| adapter(backend, address, None)).into(),
            on_cuda.map(|(address, lack)| adapter("cuda", address, lack)).into(),
        );
        let ways = |adapter: &Adapter| {
            Vec::from_iter(adapter.with_fallbacks().map(|way| format!("{} {}", way.backend(), way.name())))
        };
        assert_eq!(
            Vec::from_iter(all.iter().map(|adapter| ways(adapter).join(", "))),
            ["vulkan 0a", "cuda 3b, vulkan 3b", "vulkan 5c", "dx12 3b", "cuda 7d"]
        );
    }

    #[test]
    fn an_m5_gives_up_tensor_operations_and_then_native_kernels() {
        let ways = adapter("metal", "", None).with_fallbacks().map(|way| way.extras().to_string());
        assert_eq!(
            Vec::from_iter(ways),
            ["native kernels, tensor operations", "native kernels", "no extras"]
        );
    }
}
