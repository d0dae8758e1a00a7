//! From WGSL to pipelines. A kernel's text is a few constants, `common.wgsl` and its own files.

#[cfg(feature = "testing")]
mod fault;
mod memory_model;
#[cfg(test)]
mod tests;

use std::fmt::Write;
use std::sync::Arc;

use crate::{Device, Extras, Matrices};

/// In every kernel's workgroup.
pub const THREADS: usize = 128;
pub const MOST_BINDINGS: usize = 10;
pub const MOST_PARAMS: usize = 13;
pub const PARAMS_BYTES: usize = MOST_PARAMS * size_of::<u32>();
/// An offset that points at nothing.
pub const NONE: usize = u32::MAX as usize;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    name: String,
    header: String,
    files: Vec<&'static str>,
    runs_alone: bool,
    /// Those that its text uses.
    extras: Extras,
}

impl Source {
    pub fn new(name: impl Into<String>, files: &[&'static str]) -> Self {
        let extras = Extras { subgroups: true, ..Extras::default() };
        Self { name: name.into(), header: String::new(), files: files.into(), runs_alone: false, extras }
            .with(&[("THREADS", THREADS)])
    }

    pub fn with(mut self, constants: &[(&str, usize)]) -> Self {
        constants.iter().for_each(|(name, value)| _ = writeln!(self.header, "const {name} = {value}u;"));
        self
    }

    pub fn declaring(mut self, line: &str) -> Self {
        _ = writeln!(self.header, "{line}");
        self
    }

    /// For one that nearly fills workgroup memory. On Metal, the arrays that earlier kernels of a pass had
    /// in further slots stay reserved.
    pub fn in_a_pass_of_its_own(self) -> Self {
        Self { runs_alone: true, ..self }
    }

    /// Lets it use F16, and these cooperative matrices.
    pub fn in_f16(self, matrices: Option<Matrices>) -> Self {
        let mut source = Self { extras: Extras { f16: true, matrices, ..self.extras }, ..self };
        let Some(Matrices { edge, .. }) = matrices else { return source };
        for (alias, element, role) in [("Inputs", "f16", 'A'), ("Weights", "f16", 'B'), ("Sums", "f32", 'C')]
        {
            source = source.declaring(&format!("alias {alias} = coop_mat{edge}x{edge}<{element}, {role}>;"));
        }
        source.with(&[("EDGE", edge)])
    }

    /// Every kernel has a form with subgroups and one without.
    pub fn within(self, allowed: Extras) -> Self {
        Self { extras: Extras { subgroups: allowed.subgroups, ..self.extras }, ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn extras(&self) -> Extras {
        self.extras
    }

    fn text(&self) -> String {
        let extras = self.extras;
        let f16 = if extras.f16 { "enable f16;" } else { "" };
        let matrices = if extras.matrices.is_some() { "enable wgpu_cooperative_matrix;" } else { "" };
        let entry =
            if extras.subgroups { include_str!("subgroups.wgsl") } else { include_str!("no_subgroups.wgsl") };
        [&[f16, matrices, &self.header, include_str!("common.wgsl"), entry], &self.files[..]]
            .concat()
            .join("\n")
    }

    /// Whether each binding is read-only. Between them the files declare these in order.
    fn bindings(&self) -> impl Iterator<Item = bool> {
        let lines = self.files.iter().flat_map(|file| file.lines());
        lines.filter(|line| line.starts_with("@group(0)")).map(|line| !line.contains("read_write"))
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Kernel(Option<Arc<Pipeline>>);

pub struct Pipeline {
    pub name: String,
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub runs_alone: bool,
    pub extras: Extras,
}

impl Pipeline {
    /// Tells it from the device's other pipelines, which the device keeps alive.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Kernel {
    /// What a rehearsal has instead.
    pub const ABSENT: Self = Self(None);

    pub fn compile(device: &Device, source: &Source) -> Result<Self, String> {
        let (label, module) = (Some(source.name()), module(device, source)?);
        let entry = |(binding, read_only)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let entries: Vec<_> = (0..).zip(source.bindings()).map(entry).collect();
        let layout = device
            .raw
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let pipeline_layout = device.raw.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: PARAMS_BYTES as u32,
        });
        let raw = device.raw.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&pipeline_layout),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Ok(Self(Some(Arc::new(Pipeline {
            name: source.name.clone(),
            raw,
            layout,
            runs_alone: source.runs_alone,
            extras: source.extras,
        }))))
    }

    pub fn pipeline(&self) -> &Arc<Pipeline> {
        self.0.as_ref().expect("a rehearsal runs nothing")
    }
}

fn module(device: &Device, source: &Source) -> Result<wgpu::ShaderModule, String> {
    let (label, text) = (Some(source.name()), source.text());
    #[cfg(feature = "testing")]
    let text = fault::plant(source.name(), text);
    if source.extras.matrices.is_some() && device.adapter().backend() == "vulkan" {
        let entry =
            wgpu::PassthroughShaderEntryPoint { name: "main".into(), workgroup_size: (THREADS as u32, 1, 1) };
        let wanted = wgpu::ShaderModuleDescriptorPassthrough {
            label,
            entry_points: vec![entry].into(),
            spirv: Some(memory_model::translate(&text)?.into()),
            ..Default::default()
        };
        // SAFETY: as below. It is naga's translation of a valid module, for extras that the device has.
        return Ok(unsafe { device.raw.create_shader_module_passthrough(wanted) });
    }
    let wanted = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(text.into()) };
    // SAFETY: the host checks every index that reaches a kernel, each loop has a bound, and no divisor
    // is 0. With the checks, loops are not unrolled, and their sums leave the registers.
    Ok(unsafe { device.raw.create_shader_module_trusted(wanted, wgpu::ShaderRuntimeChecks::unchecked()) })
}
