//! A load that fails on CUDA is tried again on Vulkan, and one that fails on an optional GPU, on the CPU.

use anyhow::{Error, Result};

use crate::LoadOptions;
use crate::hardware::Hardware;

/// Marks an error that might not happen on the CPU.
#[derive(Debug, thiserror::Error)]
#[error("cannot start on the GPU")]
pub struct GpuFailed;

/// Marks an error that might not happen with Vulkan on the same card.
#[derive(Debug, thiserror::Error)]
#[error("cannot start on CUDA")]
pub struct CudaFailed;

/// Marks `error` if `hardware` has something to fall back on.
pub fn blame(hardware: &Hardware, error: Error) -> Error {
    if hardware.can_fall_back_to_vulkan() {
        if error.is::<CudaFailed>() { error } else { error.context(CudaFailed) }
    } else if hardware.can_fall_back_to_cpu() {
        error.context(GpuFailed)
    } else {
        error
    }
}

/// The options to try after `error`, and the name of what they run on.
pub fn next(options: &LoadOptions, error: &Error) -> Option<(LoadOptions, &'static str)> {
    let (hardware, name) = if error.is::<CudaFailed>() {
        (options.hardware.with_portable_kernels()?, "Vulkan")
    } else {
        error.is::<GpuFailed>().then(|| (options.hardware.without_gpu(), "the CPU"))?
    };
    Some((LoadOptions { hardware, ..options.clone() }, name))
}

/// Runs `load` with `options`, and then with each fallback that its errors call for.
pub fn attempt<T>(options: &LoadOptions, load: &dyn Fn(&LoadOptions) -> Result<T>) -> Result<T> {
    load(options).or_else(|error| retry(error, options, load))
}

/// The rest of [`attempt`], after `options` have failed with `error`.
pub fn retry<T>(error: Error, options: &LoadOptions, load: &dyn Fn(&LoadOptions) -> Result<T>) -> Result<T> {
    let Some((next, name)) = next(options, &error) else { return Err(error) };
    tracing::warn!("{error:#}; trying {name}");
    attempt(&next, load)
}

#[test]
fn a_load_falls_back_from_cuda_to_vulkan_to_the_cpu_and_no_further() {
    use crate::DeviceChoice::{Auto, Cpu};
    use crate::GpuKernels;

    let tried = std::cell::RefCell::new(Vec::new());
    let outcome = attempt(&LoadOptions::default(), &|options| -> Result<()> {
        let (choice, error) =
            ((options.hardware.device, options.hardware.gpu_kernels), Error::msg("no room"));
        tried.borrow_mut().push(choice);
        Err(match choice {
            (Cpu, _) => error,
            (_, GpuKernels::Auto) => error.context(CudaFailed),
            _ => error.context(GpuFailed),
        })
    });
    assert_eq!(format!("{:#}", outcome.unwrap_err()), "no room");
    assert_eq!(
        tried.take(),
        [(Auto, GpuKernels::Auto), (Auto, GpuKernels::Portable), (Cpu, GpuKernels::Portable)]
    );
}
