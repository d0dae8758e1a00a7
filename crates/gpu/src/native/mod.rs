//! Kernels in the C++ that CUDA and MSL share. A kernel's text is its target's header, a few constants,
//! `common.h`, its own files and its target's entry point.

use crate::kernel::THREADS;
use crate::recorder::narrow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Cuda,
    Metal,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Native {
    entry: String,
    files: Vec<&'static str>,
    constants: Vec<(String, usize)>,
    /// The kernel's first parameters, which are the same in every dispatch.
    shape: Vec<u32>,
    threads: usize,
    is_hot: bool,
    uses_tensors: bool,
}

impl Native {
    /// `entry` must differ from that of every kernel with other files or constants.
    pub fn new(entry: impl Into<String>, files: &[&'static str]) -> Self {
        Self {
            entry: entry.into(),
            files: files.into(),
            constants: Vec::new(),
            shape: Vec::new(),
            threads: THREADS,
            is_hot: false,
            uses_tensors: false,
        }
    }

    pub fn with(mut self, constants: &[(&str, usize)]) -> Self {
        self.constants.extend(constants.iter().map(|&(name, value)| (name.into(), value)));
        self
    }

    /// Adds parameters for the model's shape. WGSL has these as constants, but PTX cannot, since it is
    /// compiled before any model is known.
    pub fn with_shape(mut self, words: impl IntoIterator<Item = usize>) -> Self {
        self.shape.extend(words.into_iter().map(narrow));
        self
    }

    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Makes the kernel replace its WGSL twin on Apple silicon.
    pub fn hot(self) -> Self {
        Self { is_hot: true, ..self }
    }

    pub fn using_tensors(self) -> Self {
        Self { uses_tensors: true, ..self }
    }

    pub fn entry(&self) -> &str {
        &self.entry
    }

    pub fn shape(&self) -> &[u32] {
        &self.shape
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn is_hot(&self) -> bool {
        self.is_hot
    }

    pub fn uses_tensors(&self) -> bool {
        self.uses_tensors
    }

    /// # Panics
    /// If the kernel has no constant of that name.
    pub fn constant(&self, name: &str) -> usize {
        self.constants.iter().find(|(known, _)| known == name).expect("the kernel has this constant").1
    }

    /// Whether each of its `BINDINGS` is read-only.
    pub fn bindings(&self) -> Vec<bool> {
        let words = self.files.iter().flat_map(|file| file.split_whitespace());
        let kinds = words.filter_map(|word| word.split_once('(')).map(|(kind, _)| kind);
        kinds.filter(|kind| ["READ", "WRITE"].contains(kind)).map(|kind| kind == "READ").collect()
    }

    pub fn text(&self, target: Target) -> String {
        let tensors = if self.uses_tensors { include_str!("metal_tensors.h") } else { "" };
        let [first, second, entry] = match target {
            Target::Cuda => [include_str!("ptx.h"), include_str!("cuda.h"), include_str!("cuda_entry.h")],
            Target::Metal => [tensors, include_str!("metal.h"), include_str!("metal_entry.h")],
        };
        let own = format!("#define ENTRY {}\n#define THREADS {}u\n", self.entry, self.threads);
        let constants = self.constants.iter().map(|(name, value)| format!("#define {name} {value}u\n"));
        let constants: String = std::iter::once(own).chain(constants).collect();
        [&[first, second, &constants, include_str!("common.h")], &self.files[..], &[entry]]
            .concat()
            .join("\n")
    }
}
