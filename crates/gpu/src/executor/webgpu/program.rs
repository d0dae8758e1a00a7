//! From a kernel's text to a pipeline.

use std::sync::PoisonError;

use super::{Buffer, WebGpu, completion_counter, memory_model};
use crate::executor::Outcome;
use crate::kernel::{MOST_PARAMS, Source, THREADS, WGSL_PARAMS_BYTES};
use crate::memory::WORD;
use crate::native::Native;
use crate::{Extras, Target};

#[derive(Clone)]
pub struct Program {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub params_words: usize,
    pub runs_alone: bool,
}

impl WebGpu {
    pub(super) fn program(&self, source: &Source) -> Outcome<Program> {
        let Some(native) = source.native() else {
            let compile = || Ok(self.pipeline(source, &self.wgsl(source)?, "main", WGSL_PARAMS_BYTES / WORD));
            return self.attempt(compile).flatten();
        };
        let mut programs = self.native_programs.lock().unwrap_or_else(PoisonError::into_inner);
        if !programs.contains_key(native.entry()) {
            let compile = || self.pipeline(source, &self.msl(native), native.entry(), MOST_PARAMS);
            let program =
                self.attempt(compile).map_err(|cause| self.compiler_message(native).unwrap_or(cause))?;
            programs.insert(native.entry().into(), program);
        }
        Ok(programs[native.entry()].clone())
    }

    pub(super) fn counter_program(&self) -> Outcome<Program> {
        self.counter
            .get_or_init(|| self.program(&completion_counter::source().in_wgsl(Extras::default())))
            .clone()
    }

    pub(super) fn bind_group<'a>(
        &self,
        program: &Program,
        buffers: impl Iterator<Item = &'a Buffer>,
    ) -> wgpu::BindGroup {
        let entry = |(buffer, binding): (&'a Buffer, _)| wgpu::BindGroupEntry {
            binding,
            resource: buffer.raw.as_entire_binding(),
        };
        let entries = &Vec::from_iter(buffers.zip(0..).map(entry));
        self.raw.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &program.layout,
            entries,
        })
    }

    fn pipeline(
        &self,
        source: &Source,
        module: &wgpu::ShaderModule,
        entry_point: &str,
        params_words: usize,
    ) -> Program {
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
        let (label, entries) =
            (Some(source.name()), &Vec::from_iter((0..).zip(source.bindings()).map(entry)));
        let layout = self.raw.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
        let pipeline_layout = self.raw.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: (params_words * WORD) as u32,
        });
        let raw = self.raw.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&pipeline_layout),
            module,
            entry_point: Some(entry_point),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Program { raw, layout, params_words, runs_alone: source.runs_alone(self.has_native_kernels) }
    }

    fn wgsl(&self, source: &Source) -> Outcome<wgpu::ShaderModule> {
        let (label, text) = (Some(source.name()), source.wgsl());
        #[cfg(feature = "testing")]
        let text = crate::kernel::fault::plant(source.name(), text);
        if source.extras().matrices.is_some() && self.is_vulkan {
            let spirv = Some(memory_model::translate(&text)?.into());
            let wanted =
                wgpu::ShaderModuleDescriptorPassthrough { label, spirv, ..passthrough("main", THREADS) };
            // SAFETY: as below. It is naga's translation of a valid module, for extras that the device has.
            return Ok(unsafe { self.raw.create_shader_module_passthrough(wanted) });
        }
        let wanted = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(text.into()) };
        // SAFETY: the host checks every index that reaches a kernel, each loop has a bound, and no divisor
        // is 0. With the checks, loops are not unrolled, and their sums leave the registers.
        Ok(unsafe { self.raw.create_shader_module_trusted(wanted, wgpu::ShaderRuntimeChecks::unchecked()) })
    }

    /// wgpu hides the message of Apple's compiler, so a kernel that has failed is compiled again to get it.
    #[cfg(target_vendor = "apple")]
    fn compiler_message(&self, native: &Native) -> Option<String> {
        use objc2_metal::MTLDevice;
        // SAFETY: the handle is only used to make a new object, and is not kept.
        let metal = unsafe { self.raw.as_hal::<wgpu::hal::api::Metal>() }?;
        let text = objc2_foundation::NSString::from_str(&native.text(Target::Metal));
        let message = metal.raw_device().newLibraryWithSource_options_error(&text, None).err()?.to_string();
        message.lines().find(|line| line.contains("error")).map(String::from)
    }

    #[cfg(not(target_vendor = "apple"))]
    fn compiler_message(&self, _: &Native) -> Option<String> {
        None
    }

    fn msl(&self, native: &Native) -> wgpu::ShaderModule {
        let msl = Some(native.text(Target::Metal).into());
        let wanted =
            wgpu::ShaderModuleDescriptorPassthrough { msl, ..passthrough(native.entry(), native.threads()) };
        // SAFETY: the host checks every index that reaches a kernel, and the layout is read off this text.
        unsafe { self.raw.create_shader_module_passthrough(wanted) }
    }
}

fn passthrough(entry: &str, threads: usize) -> wgpu::ShaderModuleDescriptorPassthrough<'_> {
    let entry =
        wgpu::PassthroughShaderEntryPoint { name: entry.into(), workgroup_size: (threads as u32, 1, 1) };
    wgpu::ShaderModuleDescriptorPassthrough { entry_points: vec![entry].into(), ..Default::default() }
}
