//! From WGSL to pipelines. A kernel's text is a few constants, `common.wgsl` and its own files.

#[cfg(test)]
mod tests;

use std::fmt::Write;
use std::sync::Arc;

use crate::{Device, Extras};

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
}

impl Source {
    pub fn new(name: impl Into<String>, files: &[&'static str]) -> Self {
        Self { name: name.into(), header: String::new(), files: files.into(), runs_alone: false }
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

    pub fn name(&self) -> &str {
        &self.name
    }

    fn text(&self, extras: Extras) -> String {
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
}

impl Kernel {
    /// What a rehearsal has instead.
    pub const ABSENT: Self = Self(None);

    pub fn compile(device: &Device, source: &Source) -> Self {
        let (label, text) = (Some(source.name()), source.text(device.extras()));
        let wanted = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(text.into()) };
        // SAFETY: the host checks every index that reaches a kernel, each loop has a bound, and no divisor
        // is 0. With the checks, loops are not unrolled, and their sums leave the registers.
        let module = unsafe {
            device.raw.create_shader_module_trusted(wanted, wgpu::ShaderRuntimeChecks::unchecked())
        };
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
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Self(Some(Arc::new(Pipeline {
            name: source.name.clone(),
            raw,
            layout,
            runs_alone: source.runs_alone,
        })))
    }

    pub fn pipeline(&self) -> &Arc<Pipeline> {
        self.0.as_ref().expect("a rehearsal runs nothing")
    }
}
