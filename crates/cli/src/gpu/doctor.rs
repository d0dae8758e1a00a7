//! The GPUs in `riffle doctor`.

use anyhow::{Context, Result, ensure};
use riffle::hardware::STEP_ROWS;
use riffle::{ByteSize, DeviceChoice, GpuKernels, KvFormat};
use riffle_doctor::Subject;
use riffle_gpu::{Adapter, AdapterKind, Device, Gpu};
use riffle_model::{Capacity, Model, ModelSpec};
use riffle_ops::Ceilings;

/// Each GPU to examine with each kind of its kernels, and a line for each GPU that is left out.
pub fn subjects(
    device: DeviceChoice,
    index: Option<usize>,
    kernels: GpuKernels,
) -> Result<(Vec<Subject>, Vec<String>)> {
    let (adapters, left_out) = adapters(device, index)?;
    let allowed = adapters.iter().flat_map(Adapter::with_fallbacks).filter(|adapter| kernels.allow(adapter));
    let subjects = Vec::from_iter(allowed.map(Subject::Gpu));
    ensure!(adapters.is_empty() || !subjects.is_empty(), "--gpu-kernels: no GPU has those kernels");
    Ok((subjects, left_out))
}

fn adapters(device: DeviceChoice, index: Option<usize>) -> Result<(Vec<Adapter>, Vec<String>)> {
    let all = Adapter::all();
    if let Some(index) = index {
        let adapter = all
            .get(index)
            .with_context(|| format!("there is no GPU {index}; `riffle devices` lists them"))?;
        ensure!(adapter.lack().is_none(), "{} lacks {}", adapter.name(), adapter.lack().unwrap_or_default());
        return Ok((vec![adapter.clone()], Vec::new()));
    }
    let (mut chosen, mut left_out) = (Vec::<Adapter>::new(), Vec::new());
    let mut all = Vec::from_iter(all.into_iter().enumerate());
    all.sort_by_key(|(_, adapter)| adapter.kind());
    for (index, adapter) in all {
        // Software comes last, and takes minutes.
        let is_needless =
            adapter.kind() == AdapterKind::Software && (device == DeviceChoice::Auto || !chosen.is_empty());
        let name = adapter.name();
        // Windows lists a GPU once for each interface.
        let is_same = |other: &Adapter| other.name() == name && other.backend() != adapter.backend();
        if let Some(need) = adapter.lack() {
            left_out.push(format!("{name} lacks {need}"));
        } else if is_needless || chosen.iter().any(is_same) {
            let what = if is_needless { "is a GPU only in software" } else { "is listed again" };
            left_out.push(format!("{name} {what}; --gpu {index} examines it"));
        } else {
            chosen.push(adapter);
        }
    }
    left_out.extend((chosen.is_empty() && left_out.is_empty()).then(|| "no GPU was found".into()));
    ensure!(!chosen.is_empty() || device == DeviceChoice::Auto, "--device gpu: {}", left_out.join("; "));
    Ok((chosen, left_out))
}

/// The adapter's name, its graphics API, and all else that decides which kernels run.
pub fn describe(adapter: &Adapter) -> (String, &'static str, String) {
    let memory = adapter.memory().map_or("unknown".into(), |bytes| ByteSize(bytes).to_string());
    let (kind, driver, extras, [narrowest, widest]) =
        (adapter.kind(), adapter.driver(), adapter.extras(), adapter.subgroup_widths());
    let details =
        format!("{kind}; {driver}; {extras}; subgroups of {narrowest} to {widest}; memory {memory}");
    (adapter.name().into(), adapter.backend(), details)
}

pub fn ceilings(adapter: &Adapter) -> Result<Ceilings> {
    Ok(Device::open(adapter, adapter.extras())?.ceilings()?)
}

pub fn load(
    adapter: &Adapter,
    spec: &ModelSpec,
    capacity: Capacity,
    format: KvFormat,
) -> Result<Box<dyn Model>> {
    Ok(spec.load(Gpu::new(&Device::open(adapter, adapter.extras())?, STEP_ROWS)?, capacity, format)?)
}
