//! The GPUs that wgpu finds, and what each can do.

use std::path::Path;
use std::sync::Arc;

use wgpu::{CooperativeScalarType, DeviceType, Features};

use super::{WebGpu, budget, instance};
use crate::activity::DeviceStatus;
use crate::adapter::AdapterInfo;
use crate::executor::{Driver, Executor, Outcome};
use crate::kernel::{MOST_BINDINGS, THREADS, WGSL_PARAMS_BYTES};
use crate::{Adapter, AdapterKind, Extras, Matrices, Target};

/// The kernels that use most workgroup memory stay within this, which is what Apple's GPUs have.
pub const WORKGROUP_BYTES: u32 = 32 << 10;
const AMD: u32 = 0x1002;

pub struct FoundAdapter {
    pub raw: wgpu::Adapter,
    info: wgpu::AdapterInfo,
}

/// The best first. Empty if the system has no driver.
pub fn adapters() -> Vec<Adapter> {
    found().into_iter().map(|found| Adapter::new(found.describe(), found.extras(), Arc::new(found))).collect()
}

pub fn found() -> Vec<FoundAdapter> {
    let found = (instance::all().into_iter())
        .flat_map(|instance| pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY)));
    let mut all: Vec<_> = found.map(|raw| FoundAdapter { info: raw.get_info(), raw }).collect();
    // On Windows a GPU is listed twice, and DX12 has fewer extras.
    all.sort_by_key(|found| (found.kind(), found.info.backend == wgpu::Backend::Dx12));
    all
}

/// The free RAM that the firmware has set aside for the integrated GPU at a PCI address, on Linux.
pub fn carve_out(pci_address: &str) -> usize {
    budget::carve_out(&Path::new("/sys/bus/pci/devices").join(pci_address))
}

impl Driver for FoundAdapter {
    fn memory(&self) -> Option<u64> {
        budget::of(&self.raw)
    }

    fn open(&self, extras: Extras, status: &Arc<DeviceStatus>) -> Outcome<Arc<dyn Executor>> {
        Ok(Arc::new(WebGpu::open(self, extras, status)?))
    }
}

impl FoundAdapter {
    fn describe(&self) -> AdapterInfo {
        let (wgpu::AdapterInfo { backend, driver, driver_info, .. }, limits) =
            (&self.info, self.raw.limits());
        AdapterInfo {
            name: self.info.name.clone(),
            kind: self.kind(),
            api: crate::Api::Wgpu(*backend),
            driver: format!("{backend} {driver} {driver_info}").trim_end().into(),
            pci_address: self.info.device_pci_bus_id.clone(),
            subgroup_widths: [self.info.subgroup_min_size, self.info.subgroup_max_size],
            binding_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size),
            is_apple_silicon: self.is_apple_silicon(),
            runs_wgsl: true,
            lack: self.lack(),
        }
    }

    pub fn kind(&self) -> AdapterKind {
        match self.info.device_type {
            DeviceType::DiscreteGpu => AdapterKind::Discrete,
            DeviceType::IntegratedGpu => AdapterKind::Integrated,
            DeviceType::VirtualGpu | DeviceType::Other => AdapterKind::Other,
            DeviceType::Cpu => AdapterKind::Software,
        }
    }

    fn is_apple_silicon(&self) -> bool {
        self.info.backend == wgpu::Backend::Metal && cfg!(target_arch = "aarch64")
    }

    pub fn is_vulkan(&self) -> bool {
        self.info.backend == wgpu::Backend::Vulkan
    }

    /// Whether the host can write straight into the memory that its kernels read fastest. It cannot always
    /// reach the part that the firmware has set aside for an AMD APU.
    pub fn maps_its_memory(&self) -> bool {
        self.kind().shares_host_memory()
            && self.info.vendor != AMD
            && self.info.backend != wgpu::Backend::Dx12
    }

    fn extras(&self) -> Extras {
        let features = self.raw.features();
        let subgroups = features.contains(Features::SUBGROUP) && self.info.subgroup_min_size >= 4;
        let f16 = features.contains(Features::SHADER_F16);
        let has_matrices = subgroups
            && f16
            && features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX)
            && !self.is_old_vulkan();
        let is_native =
            has_matrices && self.is_apple_silicon() && features.contains(Features::PASSTHROUGH_SHADERS);
        Extras {
            subgroups,
            f16,
            matrices: has_matrices.then(|| self.matrices()).flatten(),
            native: is_native.then_some(Target::Metal),
            tensors: is_native && has_metal_4() && has_matrix_units(&self.info.name),
        }
    }

    /// Vulkan before 1.3 lacks the SPIR-V version that the kernels with matrices are translated to.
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
        let widths = if self.is_apple_silicon() {
            [32; 2]
        } else {
            [self.info.subgroup_min_size, self.info.subgroup_max_size]
        };
        let [most, fewest] = widths.map(|width| THREADS / width as usize);
        let (edge, subgroups) = ([16, 8].into_iter().find(is_offered)? as usize, fewest.min(4));
        // With one subgroup for a whole tile, the sums would not fit in its registers.
        (subgroups > 1).then_some(Matrices { edge, subgroups, has_spare_subgroups: most > subgroups })
    }

    /// A feature that every kernel needs and this adapter lacks.
    fn lack(&self) -> Option<&'static str> {
        let limits = self.raw.limits();
        let needs = [
            (limits.max_compute_invocations_per_workgroup as usize >= THREADS, "workgroups of 128 threads"),
            (limits.max_compute_workgroup_storage_size >= WORKGROUP_BYTES, "32 KiB of workgroup memory"),
            (limits.max_storage_buffers_per_shader_stage as usize >= MOST_BINDINGS, "10 storage buffers"),
            (limits.max_immediate_size as usize >= WGSL_PARAMS_BYTES, "push constants"),
        ];
        needs.into_iter().find(|(is_met, _)| !is_met).map(|(_, need)| need)
    }
}

fn has_metal_4() -> bool {
    #[cfg(target_vendor = "apple")]
    return objc2::available!(macos = 26.0);
    #[cfg(not(target_vendor = "apple"))]
    false
}

/// Earlier chips run tensor operations too, but on their ordinary units.
fn has_matrix_units(name: &str) -> bool {
    let generation = |word: &str| word.strip_prefix('M')?.parse::<u32>().ok();
    name.split(' ').filter_map(generation).any(|generation| generation >= 5)
}

#[test]
fn matrix_units_came_with_the_m5() {
    let names = ["Apple M4 Max", "Apple Paravirtual device", "Apple M5", "Apple M5 Pro", "Apple M10"];
    assert_eq!(names.map(has_matrix_units), [false, false, true, true, true]);
}
