//! The executor that runs the native kernels' MSL on the CPU, from the libraries that `.ci/kernels` builds. Only
//! the tests' build has it. Their CUDA runs on the CPU through the real executor and a stand-in for its driver.
//!
//! | `RIFFLE_TEST_EMULATOR` | The one adapter |
//! |---|---|
//! | `metal`, `tensors` | Has every kernel native, without or with tensor operations |
//! | `mac` | Is the system's first, with the hot kernels native, as on an M5 |
//! | `counter` | Counts what CUDA would be given, but holds and runs nothing |
//!
//! `RIFFLE_TEST_KERNELS` lists the folders of the libraries.

mod beside_wgsl;

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::env;
use std::sync::Arc;
use std::time::Duration;

use super::{
    Batch, Command, Dispatch, Driver, Executor, Fill, Handle, Outcome, Purpose, Queue, Transfer, WriteOnly,
};
use crate::activity::DeviceStatus;
use crate::adapter::AdapterInfo;
use crate::kernel::{Pipeline, Source};
use crate::memory::{Memory, WORD};
use crate::{Adapter, AdapterKind, Extras, Target};
use beside_wgsl::BesideWgsl;

/// Takes the parameters, the bindings and the workgroups. Gives null, or what the kernel did wrong.
type Entry = unsafe extern "C" fn(*const u32, *const *mut u32, *const u32) -> *const std::ffi::c_char;

pub fn instead_of(found: Vec<Adapter>) -> Vec<Adapter> {
    let Ok(mode) = env::var("RIFFLE_TEST_EMULATOR") else { return found };
    let metal = Extras { native: Some(Target::Metal), tensors: mode != "metal", ..Extras::default() };
    if mode == "mac" {
        let under = &found[0];
        let extras = Extras { native: metal.native, tensors: true, ..under.extras() };
        return vec![Adapter::new((*under.info).clone(), extras, Arc::new(BesideWgsl(under.driver.clone())))];
    }
    let info = AdapterInfo {
        name: "emulator".into(),
        kind: AdapterKind::Software,
        api: crate::Api::Emulator,
        driver: format!("emulator {mode}"),
        pci_address: String::new(),
        subgroup_widths: [32; 2],
        binding_bytes: u64::MAX,
        is_apple_silicon: false,
        runs_wgsl: false,
        lack: None,
    };
    let only_counts = mode == "counter";
    let extras = if only_counts { Extras { native: Some(Target::Cuda), ..Extras::default() } } else { metal };
    vec![Adapter::new(info, extras, Arc::new(Emulator { only_counts, status: Arc::default() }))]
}

struct Library {
    entry: Entry,
    _library: libloading::Library,
}

impl Library {
    fn load(source: &Source) -> Outcome<Handle> {
        let name = format!("{}.so", source.native().expect("it is native").entry());
        let folders = env::var_os("RIFFLE_TEST_KERNELS").unwrap_or_default();
        let path = env::split_paths(&folders).map(|folder| folder.join(&name)).find(|path| path.exists());
        // SAFETY: it is one of riffle's own kernels, and the emulator gives each this function.
        unsafe {
            let library = libloading::Library::new(path.ok_or(format!("{name} has not been built"))?)
                .map_err(|error| error.to_string())?;
            let entry = *library.get(b"emulated_launch").map_err(|error| error.to_string())?;
            Ok(Box::new(Self { entry, _library: library }))
        }
    }

    fn run(dispatch: &Dispatch, bindings: impl Iterator<Item = *mut u32>) -> Outcome<()> {
        let (library, bindings): (&Self, _) = (dispatch.pipeline.raw(), Vec::from_iter(bindings));
        // SAFETY: the kernel has these bindings, and its message is static.
        unsafe {
            let fault =
                (library.entry)(dispatch.params.as_ptr(), bindings.as_ptr(), dispatch.groups.as_ptr());
            if fault.is_null() {
                Ok(())
            } else {
                Err(std::ffi::CStr::from_ptr(fault).to_string_lossy().into())
            }
        }
    }
}

struct Words(*mut u32, Layout);

// SAFETY: only the queue of the back end that owns them touches them.
unsafe impl Send for Words {}
// SAFETY: as above.
unsafe impl Sync for Words {}

impl Words {
    fn new(bytes: usize) -> Self {
        let layout = Layout::from_size_align(bytes, 16).expect("a binding is small enough");
        // SAFETY: no buffer is empty.
        Self(unsafe { alloc_zeroed(layout) }.cast(), layout)
    }

    /// # Safety
    /// No two of these may overlap while both are in use.
    #[expect(clippy::mut_from_ref, reason = "a GPU's memory is shared")]
    unsafe fn of(memory: &Memory, offset: usize, words: usize) -> &mut [u32] {
        assert!(offset + words <= memory.words());
        // SAFETY: the range has just been checked.
        unsafe { std::slice::from_raw_parts_mut(memory.raw::<Self>().0.add(offset), words) }
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { dealloc(self.0.cast(), self.1) };
    }
}

#[derive(Clone)]
struct Emulator {
    only_counts: bool,
    status: Arc<DeviceStatus>,
}

impl Driver for Emulator {
    fn memory(&self) -> Option<u64> {
        Some(if self.only_counts { 80 << 30 } else { 4 << 30 })
    }

    fn open(&self, _: Extras, status: &Arc<DeviceStatus>) -> Outcome<Arc<dyn Executor>> {
        Ok(Arc::new(Self { status: status.clone(), ..*self }))
    }
}

impl Executor for Emulator {
    fn allocate(&self, bytes: usize, _: Purpose) -> Outcome<Handle> {
        Ok(if self.only_counts { Box::new(()) } else { Box::new(Words::new(bytes)) })
    }

    fn compile(&self, source: &Source) -> Outcome<Handle> {
        if self.only_counts { Ok(Box::new(())) } else { Library::load(source) }
    }

    fn queue(self: Arc<Self>, _: usize, _: Duration) -> Outcome<Box<dyn Queue>> {
        Ok(Box::new((*self).clone()))
    }

    fn has_clock(&self) -> bool {
        false
    }
}

impl Queue for Emulator {
    fn load(&mut self, memory: &Memory, units: usize, unit_bytes: usize, fill: &Fill) -> Outcome<()> {
        if !self.only_counts {
            // SAFETY: the memory is new.
            let words = unsafe { Words::of(memory, 0, units * unit_bytes / WORD) };
            fill(0, WriteOnly::from_mut(bytemuck::cast_slice_mut(words)));
        }
        Ok(())
    }

    fn run(&mut self, batch: Batch, inbox: &mut Vec<u32>) -> Outcome<()> {
        let start = inbox.len();
        inbox.resize(start + batch.fetched, 0);
        self.status
            .activity()
            .count_submission(batch.commands.iter().filter_map(Command::as_dispatch).count());
        self.status.activity().count_wait(size_of_val(batch.outbox), batch.fetched * WORD);
        if self.only_counts {
            return Ok(());
        }
        // SAFETY: nothing is running.
        unsafe { Words::of(batch.table, 0, batch.outbox.len()) }.copy_from_slice(batch.outbox);
        batch.commands.iter().try_for_each(|command| match *command {
            Command::Dispatch(ref dispatch) => {
                Library::run(dispatch, dispatch.bindings.iter().map(|memory| memory.raw::<Words>().0))
            }
            // SAFETY: a copy is between two buffers.
            Command::Copy(Transfer { ref from, ref to, words }) => unsafe {
                let fetched = &mut inbox[start..];
                let target = to
                    .0
                    .as_ref()
                    .map_or_else(|| &mut fetched[to.1..][..words], |memory| Words::of(memory, to.1, words));
                target.copy_from_slice(Words::of(&from.0, from.1, words));
                Ok(())
            },
        })
    }

    fn most_macs(&self, _: &Pipeline) -> usize {
        usize::MAX
    }
}
