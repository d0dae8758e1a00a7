//! The driver's objects. Each keeps its context alive, and frees itself when dropped.
//!
//! A context is current only on the thread that entered it, so every way in from outside enters it first.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::{DriverError, sys};

use crate::executor::Outcome;

pub fn call(status: sys::CUresult) -> Outcome<()> {
    let describe = |error: DriverError| {
        error.error_string().map_or(format!("{status:?}"), |text| text.to_string_lossy().into())
    };
    status.result().map_err(describe)
}

/// A device's primary context, which the whole process shares.
pub struct Context {
    raw: sys::CUcontext,
    device: sys::CUdevice,
}

// SAFETY: the driver's calls may come from any thread that has entered the context.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn retain(device: sys::CUdevice) -> Outcome<Arc<Self>> {
        let mut raw = null_mut();
        // SAFETY: the device is one that the driver listed.
        call(unsafe { sys::cuDevicePrimaryCtxRetain(&mut raw, device) })?;
        Ok(Arc::new(Self { raw, device }))
    }

    pub fn enter(&self) -> Outcome<()> {
        // SAFETY: it is retained.
        call(unsafe { sys::cuCtxSetCurrent(self.raw) })
    }

    /// Fails if a kernel has ever faulted in it.
    pub fn check(&self) -> Outcome<()> {
        self.enter()?;
        // SAFETY: every context has the null stream.
        call(unsafe { sys::cuStreamSynchronize(null_mut()) })
    }

    /// The free bytes, and all of them.
    pub fn memory(&self) -> Outcome<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        self.enter()?;
        // SAFETY: it writes two numbers.
        call(unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) }).map(|()| (free, total))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and whatever was made in it has been dropped.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// One of the driver's handles, with the call that frees it.
pub struct Owned<T: Copy> {
    pub raw: T,
    free: unsafe fn(T) -> sys::CUresult,
    context: Arc<Context>,
}

// SAFETY: a handle belongs to its context, and not to a thread.
unsafe impl<T: Copy> Send for Owned<T> {}
// SAFETY: the driver locks what its calls share. Graphs, which it does not, are only used through `&mut`.
unsafe impl<T: Copy> Sync for Owned<T> {}

impl<T: Copy + Default> Owned<T> {
    /// # Safety
    /// `free` must be the call that frees what `make` writes.
    pub unsafe fn new(
        context: &Arc<Context>,
        make: impl FnOnce(&mut T) -> sys::CUresult,
        free: unsafe fn(T) -> sys::CUresult,
    ) -> Outcome<Self> {
        let mut raw = T::default();
        context.enter()?;
        call(make(&mut raw)).map(|()| Self { raw, free, context: context.clone() })
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.context.enter().is_ok() {
            // SAFETY: it is freed once, and a queue has waited for all its work before it returns.
            unsafe { (self.free)(self.raw) };
        }
    }
}

pub struct Allocation(pub Owned<sys::CUdeviceptr>);

impl Allocation {
    pub fn zeroed(context: &Arc<Context>, bytes: usize) -> Outcome<Self> {
        // SAFETY: these calls are a pair, and the bytes that are set are those allocated.
        let memory = unsafe {
            let memory = Owned::new(context, |raw| sys::cuMemAlloc_v2(raw, bytes), sys::cuMemFree_v2)?;
            call(sys::cuMemsetD8Async(memory.raw, 0, bytes, null_mut()))?;
            memory
        };
        // The queues' streams do not wait for the null one.
        context.check().map(|()| Self(memory))
    }
}

/// Host memory that the device can read and write.
pub struct Pinned {
    host: Owned<*mut c_void>,
    pub on_device: sys::CUdeviceptr,
    words: usize,
}

impl Pinned {
    pub fn new(context: &Arc<Context>, words: usize) -> Outcome<Self> {
        let (bytes, mut on_device) = (words * size_of::<u32>(), 0);
        // SAFETY: these calls are a pair. The memory is mapped for the device, and is ours to set.
        unsafe {
            let host = Owned::new(
                context,
                |raw| sys::cuMemHostAlloc(raw, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP),
                sys::cuMemFreeHost,
            )?;
            call(sys::cuMemHostGetDevicePointer_v2(&mut on_device, host.raw, 0))?;
            host.raw.write_bytes(0, bytes);
            Ok(Self { host, on_device, words })
        }
    }

    /// Only while its queue's stream is idle.
    pub fn words(&mut self) -> &mut [u32] {
        // SAFETY: the memory is this long, aligned and initialized, and the device is not using it.
        unsafe { std::slice::from_raw_parts_mut(self.host.raw.cast(), self.words) }
    }
}

pub struct Function {
    _module: Owned<sys::CUmodule>,
    /// A `CUfunction`, which lives as long as the module.
    pub address: usize,
    pub threads: u32,
}

impl Function {
    pub fn load(context: &Arc<Context>, ptx: &CStr, name: &CStr, threads: usize) -> Outcome<Self> {
        let mut function = null_mut();
        // SAFETY: the first two calls are a pair, and both texts end with a zero.
        let module = unsafe {
            let module = Owned::new(
                context,
                |raw| sys::cuModuleLoadData(raw, ptx.as_ptr().cast()),
                sys::cuModuleUnload,
            )?;
            call(sys::cuModuleGetFunction(&mut function, module.raw, name.as_ptr()))?;
            module
        };
        Ok(Self { _module: module, address: function.expose_provenance(), threads: threads as u32 })
    }
}
