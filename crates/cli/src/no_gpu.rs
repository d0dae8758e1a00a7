//! Stands in for the `gpu` module in a build without the `gpu` feature. No `Adapter` can then exist.

use std::io::Write;

use anyhow::{Result, ensure};
use riffle::hardware::Hardware;
use riffle::{DeviceChoice, GpuKernels, KvFormat};
use riffle_doctor::{Adapter, Subject};
use riffle_model::{Capacity, Model, ModelSpec};
use riffle_ops::Ceilings;

const NO_GPU: &str = "riffle was built without its `gpu` feature";

pub fn list(out: &mut impl Write) -> Result<()> {
    Ok(writeln!(out, "\n{NO_GPU}")?)
}

pub fn subjects(
    device: DeviceChoice,
    index: Option<usize>,
    kernels: GpuKernels,
) -> Result<(Vec<Subject>, Vec<String>)> {
    ensure!(device == DeviceChoice::Auto && index.is_none() && kernels == GpuKernels::Auto, NO_GPU);
    Ok((Vec::new(), vec![NO_GPU.into()]))
}

pub fn describe(adapter: &Adapter) -> (String, &'static str, String) {
    match *adapter {}
}

pub fn ceilings(adapter: &Adapter) -> Result<Ceilings> {
    match *adapter {}
}

pub fn load(adapter: &Adapter, _: &ModelSpec, _: Capacity, _: KvFormat) -> Result<Box<dyn Model>> {
    match *adapter {}
}

pub fn has_portable_fallback(_: &Hardware) -> bool {
    false
}

pub fn profile(
    _: &mut impl Write,
    _: &Hardware,
    _: &str,
    _: usize,
    _: impl FnMut() -> Result<()>,
) -> Result<()> {
    Ok(())
}
