//! A kernel's sources: WGSL, a [`Native`] twin, or both. Its WGSL is a few constants, `common.wgsl` and its
//! own files.

pub mod catalogue;
#[cfg(feature = "testing")]
pub mod fault;
#[cfg(test)]
mod translations;

use std::fmt::Write;
use std::sync::Arc;

use crate::executor::Handle;
use crate::native::Native;
use crate::{Extras, Matrices};

/// In a workgroup, unless a native kernel says otherwise.
pub const THREADS: usize = 128;
pub const MOST_BINDINGS: usize = 10;
/// The most parameters of a kernel, a native kernel's shape included.
pub const MOST_PARAMS: usize = 32;
pub const WGSL_PARAMS_BYTES: usize = 13 * size_of::<u32>();
/// An offset that points at nothing.
pub const NONE: usize = u32::MAX as usize;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    name: String,
    header: String,
    /// Empty if the kernel has no WGSL.
    files: Vec<&'static str>,
    runs_alone: bool,
    has_much_memory: bool,
    /// The extras that the kernel uses, and so can give up.
    extras: Extras,
    native: Option<Native>,
}

impl Source {
    pub fn new(name: impl Into<String>, files: &[&'static str]) -> Self {
        let (name, extras) = (name.into(), Extras { subgroups: true, ..Extras::default() });
        Self {
            name,
            header: String::new(),
            files: files.into(),
            runs_alone: false,
            has_much_memory: false,
            extras,
            native: None,
        }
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

    /// Adds a native twin, which takes the same bindings and parameters, and leaves the same layouts in
    /// memory.
    pub fn with_twin(self, native: impl Into<Option<Native>>) -> Self {
        Self { native: native.into(), ..self }
    }

    /// For a kernel that nearly fills workgroup memory. On Metal, the arrays that earlier kernels of a pass
    /// had in further slots stay reserved.
    pub fn in_a_pass_of_its_own(self) -> Self {
        Self { runs_alone: true, ..self }
    }

    /// For a kernel whose arrays, if they stayed reserved, would leave too little for a native kernel after
    /// it.
    pub fn apart_from_native_kernels(self) -> Self {
        Self { has_much_memory: true, ..self }
    }

    /// Lets the kernel use F16, and these cooperative matrices.
    pub fn in_f16(self, matrices: Option<Matrices>) -> Self {
        let mut source = Self { extras: Extras { f16: true, matrices, ..self.extras }, ..self };
        let Some(Matrices { edge, .. }) = matrices else { return source };
        for (alias, element, role) in [("Inputs", "f16", 'A'), ("Weights", "f16", 'B'), ("Sums", "f32", 'C')]
        {
            source = source.declaring(&format!("alias {alias} = coop_mat{edge}x{edge}<{element}, {role}>;"));
        }
        source.with(&[("EDGE", edge)])
    }

    /// The form that a device runs, if there is one. Beside WGSL, only the hot kernels are native.
    pub fn form(self, allowed: Extras, runs_wgsl: bool) -> Option<Self> {
        let has_wgsl = runs_wgsl && !self.files.is_empty();
        let Some(native) =
            self.native.as_ref().filter(|native| allowed.native.is_some() && (native.is_hot() || !has_wgsl))
        else {
            return has_wgsl.then(|| self.in_wgsl(allowed));
        };
        let own = Extras { native: allowed.native, tensors: native.uses_tensors(), ..Extras::default() };
        Some(Self { extras: if has_wgsl { own } else { Extras::default() }, ..self })
    }

    /// Every WGSL kernel has a form with subgroups and one without.
    pub fn in_wgsl(self, allowed: Extras) -> Self {
        Self { extras: Extras { subgroups: allowed.subgroups, ..self.extras }, native: None, ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn extras(&self) -> Extras {
        self.extras
    }

    pub fn native(&self) -> Option<&Native> {
        self.native.as_ref()
    }

    pub fn runs_alone(&self, has_native_kernels: bool) -> bool {
        self.native.is_none() && (self.runs_alone || self.has_much_memory && has_native_kernels)
    }

    pub fn wgsl(&self) -> String {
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
    pub fn bindings(&self) -> Vec<bool> {
        let lines = self.files.iter().flat_map(|file| file.lines());
        let in_wgsl =
            lines.filter(|line| line.starts_with("@group(0)")).map(|line| !line.contains("read_write"));
        self.native.as_ref().map_or_else(|| in_wgsl.collect(), Native::bindings)
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Kernel(Option<Arc<Pipeline>>);

pub struct Pipeline {
    pub name: String,
    pub extras: Extras,
    /// The native source that the pipeline was compiled from. `None` for WGSL.
    pub native: Option<Native>,
    handle: Handle,
}

impl Pipeline {
    /// Tells this pipeline from the device's others, which the device keeps alive.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The handle of the executor that compiled the pipeline.
    pub fn raw<T: 'static>(&self) -> &T {
        self.handle.downcast_ref().expect("it is this executor's")
    }
}

impl Kernel {
    /// The placeholder that a dry run has for every kernel.
    pub const ABSENT: Self = Self(None);

    pub fn new(source: &Source, handle: Handle) -> Self {
        let Source { name, extras, native, .. } = source.clone();
        Self(Some(Arc::new(Pipeline { name, extras, native, handle })))
    }

    pub fn pipeline(&self) -> &Arc<Pipeline> {
        self.0.as_ref().expect("a dry run runs nothing")
    }

    pub fn native(&self) -> Option<&Native> {
        self.pipeline().native.as_ref()
    }
}
