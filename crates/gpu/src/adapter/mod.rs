//! The GPUs that the system offers, and what each can do.

mod budget;

use std::fmt;

use wgpu::{CooperativeScalarType, DeviceType, Features};

use crate::shader::{MOST_BINDINGS, PARAMS_BYTES, THREADS};

/// The kernels that use most workgroup memory stay within this, which is what Apple's GPUs have.
pub const WORKGROUP_BYTES: u32 = 32 << 10;

#[derive(Clone, Debug)]
pub struct Adapter {
    pub(crate) raw: wgpu::Adapter,
    info: wgpu::AdapterInfo,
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

/// What the kernels use where they can.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extras {
    pub subgroups: bool,
    pub f16: bool,
    /// They need both of the above.
    pub matrices: Option<Matrices>,
}

/// Square cooperative matrices of F16, summed in F32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrices {
    pub edge: usize,
    /// The fewest subgroups that a workgroup may have, up to four.
    pub subgroups: usize,
}

impl Adapter {
    /// The best first. Empty if the system has no driver.
    pub fn all() -> Vec<Self> {
        let mut wanted = wgpu::InstanceDescriptor::new_without_display_handle();
        wanted.flags = wgpu::InstanceFlags::empty();
        let found =
            pollster::block_on(wgpu::Instance::new(wanted).enumerate_adapters(wgpu::Backends::PRIMARY));
        let mut all: Vec<_> = found.into_iter().map(|raw| Self { info: raw.get_info(), raw }).collect();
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

    /// The interface, and the driver's name and version.
    pub fn driver(&self) -> String {
        let wgpu::AdapterInfo { backend, driver, driver_info, .. } = &self.info;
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

    pub fn extras(&self) -> Extras {
        let features = self.raw.features();
        let subgroups = features.contains(Features::SUBGROUP) && self.info.subgroup_min_size >= 4;
        let f16 = features.contains(Features::SHADER_F16);
        let has_matrices = subgroups && f16 && features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
        Extras { subgroups, f16, matrices: has_matrices.then(|| self.matrices()).flatten() }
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
        let is_apple = self.info.backend == wgpu::Backend::Metal && cfg!(target_arch = "aarch64");
        let widest = if is_apple { 32 } else { self.info.subgroup_max_size as usize };
        let (edge, subgroups) = ([16, 8].into_iter().find(is_offered)? as usize, (THREADS / widest).min(4));
        // With one subgroup for a whole tile, the sums would not fit in its registers.
        (subgroups > 1).then_some(Matrices { edge, subgroups })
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

impl fmt::Display for Extras {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matrices = self.matrices.map(|Matrices { edge, .. }| format!("{edge}x{edge} matrices"));
        let names = [self.subgroups.then_some("subgroups"), self.f16.then_some("f16"), matrices.as_deref()];
        let names: Vec<_> = names.into_iter().flatten().collect();
        f.pad(&if names.is_empty() { "no extras".into() } else { names.join(", ") })
    }
}
