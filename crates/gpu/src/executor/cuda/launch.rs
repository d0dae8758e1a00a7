//! A command as the launch of a kernel.

use std::ffi::c_void;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::Arc;

use arrayvec::ArrayVec;
use cudarc::driver::sys;

use super::context::{Allocation, Function, call};
use crate::executor::{Command, Outcome, Transfer};
use crate::kernel::{MOST_BINDINGS, MOST_PARAMS};
use crate::memory::Memory;
use crate::recorder::narrow;

#[derive(Clone, PartialEq)]
pub struct Launch {
    pub function: usize,
    threads: u32,
    groups: [u32; 3],
    /// The driver reads as much of these as the kernel declares.
    params: [u32; MOST_PARAMS],
    pointers: ArrayVec<sys::CUdeviceptr, MOST_BINDINGS>,
}

pub fn address(memory: &Memory) -> sys::CUdeviceptr {
    memory.raw::<Allocation>().0.raw
}

impl Launch {
    /// A copy is a launch of `mover`, and what it fetches goes to `fetched`.
    pub fn of(command: &Command, mover: &Function, fetched: sys::CUdeviceptr) -> Self {
        let (function, groups, params, pointers) = match command {
            Command::Dispatch(dispatch) => {
                let function: &Arc<Function> = dispatch.pipeline.raw();
                (
                    &**function,
                    dispatch.groups,
                    dispatch.params,
                    dispatch.bindings.iter().map(address).collect(),
                )
            }
            Command::Copy(Transfer { from, to, words }) => {
                let mut params = [0; MOST_PARAMS];
                params[..3].copy_from_slice(&[from.1, to.1, *words].map(narrow));
                let pointers = [address(&from.0), to.0.as_ref().map_or(fetched, address)];
                (
                    mover,
                    [narrow(*words).div_ceil(mover.threads).max(1), 1, 1],
                    params,
                    pointers.into_iter().collect(),
                )
            }
        };
        Self { function: function.address, threads: function.threads, groups, params, pointers }
    }

    /// The description points into the launch, so it is only lent.
    pub fn describe<T>(&self, take: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T) -> T {
        let params = self.params.as_ptr().cast_mut().cast::<c_void>();
        let pointers = self.pointers.iter().map(|pointer| std::ptr::from_ref(pointer).cast_mut().cast());
        let mut arguments: ArrayVec<_, { MOST_BINDINGS + 1 }> =
            std::iter::once(params).chain(pointers).collect();
        take(&sys::CUDA_KERNEL_NODE_PARAMS {
            func: with_exposed_provenance_mut(self.function),
            gridDimX: self.groups[0],
            gridDimY: self.groups[1],
            gridDimZ: self.groups[2],
            blockDimX: self.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: arguments.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        })
    }

    pub fn start(&self, stream: sys::CUstream) -> Outcome<()> {
        let [x, y, z] = self.groups;
        // SAFETY: there is a pointer for each of the kernel's bindings, the host has checked every index that
        // reaches it, and the commands keep its memory alive until the stream has been waited for.
        call(self.describe(|node| unsafe {
            sys::cuLaunchKernel(
                node.func,
                x,
                y,
                z,
                self.threads,
                1,
                1,
                0,
                stream,
                node.kernelParams,
                null_mut(),
            )
        }))
    }
}
