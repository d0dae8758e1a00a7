//! The start-up check of a GPU, and the file that remembers its verdicts for that GPU, driver and build.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use riffle_cpu::Cpu;
use riffle_gpu::trial::{self, Verdicts};
use riffle_gpu::{Adapter, Device, Gpu};
use riffle_model::{Capacity, ModelSpec};
use riffle_ops::KvFormat;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::args::{HardwareArgs, Kernels};
use crate::load::identity::{executable, stamp};
use crate::machine;

const VERSION: u32 = 1;
/// Any will do: which kernels a model needs does not depend on it.
const CAPACITY: Capacity =
    Capacity { rows: trial::ROWS, outputs: 16, pages: 1, slots: 1, speculative_rows: 8 };

/// It is derived data: one that is missing, damaged or for other conditions only means checking again.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    conditions: String,
    verdicts: Verdicts,
}

/// With the verdicts that still hold.
pub fn open(adapter: &Adapter, kernels: Kernels) -> Result<Device> {
    let device = Device::open(adapter, adapter.extras())?;
    match read(adapter, kernels) {
        Ok(verdicts) => *device.verdicts() = verdicts,
        Err(error) => tracing::debug!("no earlier check of {} holds: {error:#}", adapter.name()),
    }
    Ok(device)
}

/// Gives a back end that knows the model's workload, unless the device lacks a kernel for it.
pub fn rehearse(device: &Device, spec: &ModelSpec, format: KvFormat) -> Result<Gpu> {
    let dry_run = Gpu::empty(device, trial::ROWS)?;
    spec.estimate(&dry_run, CAPACITY, format)?;
    Ok(dry_run)
}

pub fn check(
    device: &mut Device,
    args: &HardwareArgs,
    cpu: riffle_cpu::Settings,
    spec: &ModelSpec,
    format: KvFormat,
) -> Result<()> {
    let (dry_run, before) = (rehearse(device, spec, format)?, device.verdicts().clone());
    let (adapter, mut cpu) =
        (device.adapter().clone(), Cpu::new(riffle_cpu::Settings { max_rows: trial::ROWS, ..cpu })?);
    let outcome = trial::check(device, &mut cpu, dry_run.workload()).and_then(|()| match args.gpu_kernels {
        Kernels::Auto => trial::choose_fastest(device, &mut cpu, dry_run.workload()),
        Kernels::Native | Kernels::Portable => Ok(()),
    });
    let verdicts = device.verdicts().clone();
    if verdicts != before
        && let Err(error) = write(&adapter, args.gpu_kernels, verdicts)
    {
        tracing::debug!("the check of {} cannot be remembered: {error:#}", adapter.name());
    }
    outcome.with_context(|| format!("{} failed its check", adapter.name()))
}

/// The system is among them because Metal's driver has no version of its own.
fn conditions(adapter: &Adapter) -> Result<String> {
    let (build, widths) = (stamp(&fs::metadata(executable()?)?), adapter.subgroup_widths());
    Ok(format!(
        "{}; {}; {}; {widths:?}; {}; {build}",
        adapter.name(),
        adapter.driver(),
        adapter.extras(),
        machine::system()
    ))
}

/// One file for each GPU and choice of kernels, which a new driver or build replaces.
fn place(adapter: &Adapter, kernels: Kernels) -> Result<(PathBuf, String)> {
    let folder = choose_native_strategy()?.cache_dir().join("riffle").join("gpu-checks");
    Ok((folder, format!("{:.16x}-{}-{kernels:?}.json", Sha256::digest(adapter.name()), adapter.backend())))
}

fn read(adapter: &Adapter, kernels: Kernels) -> Result<Verdicts> {
    let (folder, name) = place(adapter, kernels)?;
    let record: Record = serde_json::from_slice(&fs::read(folder.join(name))?)?;
    anyhow::ensure!(
        record.version == VERSION && record.conditions == conditions(adapter)?,
        "the driver or the build is new"
    );
    Ok(record.verdicts)
}

fn write(adapter: &Adapter, kernels: Kernels, verdicts: Verdicts) -> Result<()> {
    let (folder, name) = place(adapter, kernels)?;
    fs::create_dir_all(&folder)?;
    // Another process may be reading it.
    let file = tempfile::NamedTempFile::new_in(&folder)?;
    fs::write(
        &file,
        serde_json::to_vec_pretty(&Record { version: VERSION, conditions: conditions(adapter)?, verdicts })?,
    )?;
    Ok(file.persist(folder.join(name)).map(drop)?)
}
