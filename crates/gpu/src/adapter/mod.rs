//! The GPUs that the system offers, and what each can do.

mod budget;
mod instance;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use wgpu::{CooperativeScalarType, DeviceType, Features};

use crate::shader::{MOST_BINDINGS, PARAMS_BYTES, THREADS};
use crate::{Extras, Matrices};

/// The kernels that use most workgroup memory stay within this, which is what Apple's GPUs have.
pub const WORKGROUP_BYTES: u32 = 32 << 10;
const AMD: u32 = 0x1002;

#[derive(Clone, Debug)]
pub struct Adapter {
    pub(crate) raw: wgpu::Adapter,
    info: Arc<wgpu::AdapterInfo>,
}

/// From the most to the least wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Discrete,
    /// It shares the host's memory.
    Integrated,
    Other,
    /// The CPU in disguise.
    Software,
}

impl Adapter {
    /// The best first. Empty if the system has no driver.
    pub fn all() -> Vec<Self> {
        let found = (instance::all().into_iter())
            .flat_map(|instance| pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY)));
        let mut all: Vec<_> = found.map(|raw| Self { info: raw.get_info().into(), raw }).collect();
        // On Windows a GPU is listed twice, and DX12 has fewer extras.
        all.sort_by_key(|adapter| (adapter.kind(), adapter.info.backend == wgpu::Backend::Dx12));
        all
    }

    pub fn name(&self) -> &str {
        &self.info.name
    }

    pub fn kind(&self) -> Kind {
        match self.info.device_type {
            DeviceType::DiscreteGpu => Kind::Discrete,
            DeviceType::IntegratedGpu => Kind::Integrated,
            DeviceType::VirtualGpu | DeviceType::Other => Kind::Other,
            DeviceType::Cpu => Kind::Software,
        }
    }

    pub fn shares_host_memory(&self) -> bool {
        matches!(self.kind(), Kind::Integrated | Kind::Software)
    }

    pub fn is_apple_silicon(&self) -> bool {
        self.info.backend == wgpu::Backend::Metal && cfg!(target_arch = "aarch64")
    }

    /// Whether the host can write straight into the memory that its kernels read fastest. It cannot always
    /// reach the part that the firmware has set aside for an AMD APU.
    pub(crate) fn maps_its_memory(&self) -> bool {
        self.shares_host_memory() && self.info.vendor != AMD && self.info.backend != wgpu::Backend::Dx12
    }

    /// `vulkan`, `metal` or `dx12`.
    pub fn backend(&self) -> &'static str {
        self.info.backend.to_str()
    }

    /// The interface, and the driver's name and version.
    pub fn driver(&self) -> String {
        let wgpu::AdapterInfo { backend, driver, driver_info, .. } = &*self.info;
        format!("{backend} {driver} {driver_info}").trim_end().into()
    }

    /// The narrowest and the widest.
    pub fn subgroup_widths(&self) -> [u32; 2] {
        [self.info.subgroup_min_size, self.info.subgroup_max_size]
    }

    /// The bytes that this process may fill now, if the driver says.
    pub fn memory(&self) -> Option<usize> {
        budget::of(&self.raw).and_then(|bytes| bytes.try_into().ok())
    }

    /// How much of that is outside the system's RAM, of which the host has `ram` bytes.
    pub fn dedicated_memory(&self, ram: usize) -> usize {
        match self.kind() {
            Kind::Discrete | Kind::Other => usize::MAX,
            Kind::Integrated if cfg!(target_os = "linux") => {
                budget::carve_out(&Path::new("/sys/bus/pci/devices").join(&self.info.device_pci_bus_id))
            }
            // Whatever is beyond all of the RAM cannot be part of it.
            Kind::Integrated => self.memory().unwrap_or(0).saturating_sub(ram),
            Kind::Software => 0,
        }
    }

    pub fn extras(&self) -> Extras {
        let features = self.raw.features();
        let subgroups = features.contains(Features::SUBGROUP) && self.info.subgroup_min_size >= 4;
        let f16 = features.contains(Features::SHADER_F16);
        let has_matrices = subgroups
            && f16
            && features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX)
            && !self.is_old_vulkan();
        Extras { subgroups, f16, matrices: has_matrices.then(|| self.matrices()).flatten() }
    }

    /// Before 1.3 it lacks the SPIR-V that the kernels with matrices are translated to.
    fn is_old_vulkan(&self) -> bool {
        #[cfg(not(target_vendor = "apple"))]
        // SAFETY: the handle is only asked a question, and is not kept.
        if let Some(vulkan) = unsafe { self.raw.as_hal::<wgpu::hal::api::Vulkan>() } {
            return vulkan.physical_device_capabilities().properties().api_version < ash::vk::API_VERSION_1_3;
        }
        false
    }

    fn matrices(&self) -> Option<Matrices> {
        let offered = self.raw.cooperative_matrix_properties();
        let is_offered = |&edge: &u32| {
            offered.iter().any(|shape| {
                [shape.m_size, shape.n_size, shape.k_size] == [edge; 3]
                    && (shape.ab_type, shape.cr_type)
                        == (CooperativeScalarType::F16, CooperativeScalarType::F32)
            })
        };
        // Metal reports a range for all of its GPUs. Apple's own have 32.
        let widths = if self.is_apple_silicon() { [32; 2] } else { self.subgroup_widths() };
        let [most, fewest] = widths.map(|width| THREADS / width as usize);
        let (edge, subgroups) = ([16, 8].into_iter().find(is_offered)? as usize, fewest.min(4));
        // With one subgroup for a whole tile, the sums would not fit in its registers.
        (subgroups > 1).then_some(Matrices { edge, subgroups, has_spare_subgroups: most > subgroups })
    }

    /// What it lacks of the things that every kernel needs.
    pub fn lack(&self) -> Option<&'static str> {
        let limits = self.raw.limits();
        let needs = [
            (limits.max_compute_invocations_per_workgroup as usize >= THREADS, "workgroups of 128 threads"),
            (limits.max_compute_workgroup_storage_size >= WORKGROUP_BYTES, "32 KiB of workgroup memory"),
            (limits.max_storage_buffers_per_shader_stage as usize >= MOST_BINDINGS, "10 storage buffers"),
            (limits.max_immediate_size as usize >= PARAMS_BYTES, "push constants"),
        ];
        needs.into_iter().find(|(is_met, _)| !is_met).map(|(_, need)| need)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
