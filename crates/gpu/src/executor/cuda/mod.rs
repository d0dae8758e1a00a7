//! The executor on NVIDIA's driver API. The driver is loaded if the machine has one, and compiles the embedded
//! PTX, so neither building nor running needs a toolkit.

mod context;
mod graphs;
mod launch;
mod ptx;
mod queue;

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use cudarc::driver::sys::{self, CUdevice_attribute::*};

use super::{Driver, Executor, Handle, Outcome, Purpose, Queue};
use crate::activity::DeviceStatus;
use crate::adapter::AdapterInfo;
use crate::kernel::Source;
use crate::native::Native;
use crate::{Adapter, AdapterKind, Extras, Target};
use context::{Allocation, Context, Function, call};

/// The CUDA version of the compiler that makes the PTX. An older driver would refuse that PTX.
const LEAST_DRIVER: i32 = 12_000;
/// The driver rounds an allocation of over half this size up to a multiple of it.
const LARGE_PAGE: usize = 2 << 20;

#[derive(Clone, Copy)]
struct Card {
    device: sys::CUdevice,
    /// As in `sm_75`.
    capability: i32,
    is_integrated: bool,
}

struct Cuda {
    context: Arc<Context>,
    status: Arc<DeviceStatus>,
    capability: i32,
    /// By entry point: kernels that differ only in their shape are one function.
    functions: Mutex<HashMap<String, Arc<Function>>>,
}

/// Empty if there is no driver, or none that works.
pub fn adapters() -> Vec<Adapter> {
    let list = || -> Outcome<Vec<Adapter>> {
        let (mut version, mut count) = (0, 0);
        // SAFETY: the library is there, and each call writes one number.
        unsafe {
            call(sys::cuInit(0))?;
            call(sys::cuDriverGetVersion(&mut version))?;
            call(sys::cuDeviceGetCount(&mut count))?;
        }
        (0..count).map(|index| adapter(index, version)).collect()
    };
    // SAFETY: loading NVIDIA's library runs only its own initializers.
    if unsafe { sys::is_culib_present() } { list().unwrap_or_default() } else { Vec::new() }
}

fn adapter(index: i32, version: i32) -> Outcome<Adapter> {
    let (mut device, mut name, mut address) = (0, [0u8; 256], [0u8; 32]);
    // SAFETY: the driver has this many devices, and is told the length of each buffer.
    unsafe {
        call(sys::cuDeviceGet(&mut device, index))?;
        call(sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
        call(sys::cuDeviceGetPCIBusId(address.as_mut_ptr().cast(), address.len() as i32, device))?;
    }
    let attribute = |which| {
        let mut value = 0;
        // SAFETY: it writes one number.
        call(unsafe { sys::cuDeviceGetAttribute(&mut value, which, device) }).map(|()| value)
    };
    let text = |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned();
    let capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let needs = [
        (has_tensor_cores(capability, &text(&name)), "the tensor cores of Turing or later"),
        (version >= LEAST_DRIVER, "a driver for CUDA 12"),
    ];
    let is_integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? == 1;
    let info = AdapterInfo {
        name: text(&name),
        kind: if is_integrated { AdapterKind::Integrated } else { AdapterKind::Discrete },
        api: crate::Api::Cuda,
        driver: format!("cuda {}.{} sm_{capability}", version / 1000, version % 1000 / 10),
        pci_address: text(&address),
        subgroup_widths: [32; 2],
        binding_bytes: u64::MAX,
        is_apple_silicon: false,
        runs_wgsl: false,
        lack: needs.into_iter().find(|(is_met, _)| !is_met).map(|(_, need)| need),
    };
    let extras = Extras { native: Some(Target::Cuda), ..Extras::default() };
    Ok(Adapter::new(info, extras, Arc::new(Card { device, capability, is_integrated })))
}

/// Turing's small chips take matrix instructions too, but run them slower than Vulkan runs its own.
fn has_tensor_cores(capability: i32, name: &str) -> bool {
    let is_small = |word: &str| {
        word == "GTX"
            || word.starts_with("MX")
            || word
                .strip_prefix('T')
                .and_then(|digits| digits.parse().ok())
                .is_some_and(|number: u32| number >= 400)
    };
    capability > 75 || capability == 75 && !name.split(' ').any(is_small)
}

impl Driver for Card {
    /// The context that reports has already taken its own share. In shared memory the driver counts the
    /// system's file cache as used, so there the host's own limit has to do.
    fn memory(&self) -> Option<u64> {
        let (free, total) = Context::retain(self.device).and_then(|context| context.memory()).ok()?;
        Some(if self.is_integrated { total } else { free } as u64)
    }

    fn open(&self, _: Extras, status: &Arc<DeviceStatus>) -> Outcome<Arc<dyn Executor>> {
        let context = Context::retain(self.device)?;
        context
            .check()
            .map_err(|cause| format!("{cause}; CUDA cannot recover from that until riffle is restarted"))?;
        Ok(Arc::new(Cuda {
            context,
            status: status.clone(),
            capability: self.capability,
            functions: Mutex::default(),
        }))
    }
}

impl Cuda {
    fn function(&self, native: &Native) -> Outcome<Arc<Function>> {
        let (entry, mut functions) =
            (native.entry(), self.functions.lock().unwrap_or_else(PoisonError::into_inner));
        if !functions.contains_key(entry) {
            let ptx = ptx::module(self.capability, entry).ok_or("this build has no PTX for it")?;
            let name = CString::new(entry).expect("it is an identifier");
            functions
                .insert(entry.into(), Function::load(&self.context, ptx, &name, native.threads())?.into());
        }
        Ok(functions[entry].clone())
    }
}

impl Executor for Cuda {
    fn allocate(&self, bytes: usize, _: Purpose) -> Outcome<Handle> {
        Ok(Box::new(Allocation::zeroed(&self.context, bytes)?))
    }

    fn occupied(&self, bytes: usize) -> usize {
        if bytes > LARGE_PAGE / 2 { bytes.next_multiple_of(LARGE_PAGE) } else { bytes }
    }

    fn compile(&self, source: &Source) -> Outcome<Handle> {
        Ok(Box::new(self.function(source.native().expect("this adapter runs no WGSL"))?))
    }

    fn queue(self: Arc<Self>, words: usize, _: Duration) -> Outcome<Box<dyn Queue>> {
        Ok(Box::new(queue::CudaQueue::new(self, words)?))
    }

    fn has_clock(&self) -> bool {
        true
    }
}

#[test]
fn only_cards_with_tensor_cores_are_used() {
    for (capability, name, has_them) in [
        (70, "Tesla V100-SXM2-32GB", false),
        (75, "NVIDIA GeForce GTX 1660 Ti", false),
        (75, "NVIDIA GeForce MX450", false),
        (75, "Quadro T1000", false),
        (75, "Tesla T4", true),
        (75, "NVIDIA TITAN RTX", true),
        (86, "NVIDIA GeForce MX570", true),
    ] {
        assert_eq!(has_tensor_cores(capability, name), has_them, "{name}");
    }
}
