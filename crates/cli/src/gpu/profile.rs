//! What a step asks of a GPU, and where its time goes there.

use std::io::Write;

use anyhow::Result;
use riffle::hardware::Hardware;
use riffle_gpu::Activity;

/// `run` takes `steps` steps, and is called twice: timing the kernels changes how they are submitted.
/// Without a GPU it does nothing.
pub fn profile(
    out: &mut impl Write,
    hardware: &Hardware,
    name: &str,
    steps: usize,
    mut run: impl FnMut() -> Result<()>,
) -> Result<()> {
    let Some(device) = hardware.gpu() else { return Ok(()) };
    device.take_activity(false);
    run()?;
    let Activity { dispatches, submissions, bytes_sent, bytes_read, bytes_moved, .. } =
        device.take_activity(true);
    run()?;
    let mut kernels = Vec::from_iter(device.take_activity(false).kernels);

    let [dispatches, submissions, sent, read, moved] =
        [dispatches, submissions, bytes_sent, bytes_read, bytes_moved].map(|all| all.div_ceil(steps));
    writeln!(
        out,
        "\n{name}, each step: dispatches {dispatches}, submissions {submissions}, bytes sent {sent}, bytes read {read}, bytes moved {moved}"
    )?;
    if kernels.is_empty() {
        return Ok(writeln!(out, "this GPU has no clock to time its kernels by")?);
    }
    kernels.sort_by_key(|(_, kernel)| std::cmp::Reverse(kernel.time));
    let total: f64 = kernels.iter().map(|(_, kernel)| kernel.time.as_secs_f64()).sum();
    writeln!(out, "{:<24}{:>12}{:>12}{:>8}{:>12}", "kernel", "dispatches", "ms/step", "share", "GB/s")?;
    for (name, kernel) in kernels {
        let (count, seconds) = (kernel.dispatches.div_ceil(steps), kernel.time.as_secs_f64());
        let (milliseconds, share) = (seconds * 1e3 / steps as f64, 100.0 * seconds / total);
        let rate =
            if kernel.bytes > 0 { format!("{:.2}", kernel.bytes as f64 / 1e9 / seconds) } else { "-".into() };
        writeln!(out, "{name:<24}{count:>12}{milliseconds:>12.3}{share:>7.0}%{rate:>12}")?;
    }
    Ok(())
}
