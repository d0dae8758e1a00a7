//! The GPUs in `riffle devices`.

use std::io::Write;

use anyhow::Result;
use riffle::{ByteSize, machine};
use riffle_gpu::{Adapter, AdapterKind};

pub fn list(out: &mut impl Write) -> Result<()> {
    let adapters = Adapter::all();
    for (index, adapter) in adapters.iter().enumerate() {
        let memory = adapter.memory().map_or("unknown".into(), |bytes| ByteSize(bytes).to_string());
        let shared = match adapter.dedicated_memory(machine::ram()) {
            0 => ", shared with the CPU".into(),
            own if adapter.kind().shares_host_memory() => {
                format!(", shared with the CPU beyond its own {}", ByteSize(own))
            }
            _ => String::new(),
        };
        let [narrowest, widest] = adapter.subgroup_widths();
        writeln!(out, "\ngpu {index} ({})", adapter.name())?;
        writeln!(out, "  kind       {}\n  driver     {}", adapter.kind(), adapter.driver())?;
        writeln!(out, "  memory     {memory}{shared}\n  extras     {}", adapter.extras())?;
        writeln!(out, "  subgroups  {narrowest} to {widest}")?;
        if let Some(other) = adapter.with_fallbacks().find(|other| other.backend() != adapter.backend()) {
            writeln!(out, "  fallback   {}; {}", other.driver(), other.extras())?;
        }
        if let Some(need) = adapter.lack_for_cuda() {
            writeln!(out, "  for native kernels it lacks {need}")?;
        }
        match adapter.lack() {
            Some(need) => writeln!(out, "  riffle cannot use it: it lacks {need}")?,
            None if adapter.kind() == AdapterKind::Software => writeln!(out, "  only --device gpu uses it")?,
            None => {}
        }
    }
    if adapters.is_empty() {
        writeln!(out, "\nno GPU was found")?;
    }
    Ok(())
}
