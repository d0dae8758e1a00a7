//! Tests that need a GPU, and so run only with `--ignored`. `.ci/gpu` runs them on a software one, and
//! `.ci/kernels` on the emulator.
//!
//! | Variable | |
//! |---|---|
//! | `RIFFLE_TEST_SUBGROUP` | The width that the adapter must have |
//! | `RIFFLE_TEST_EXTRAS` | What it must have, and all that is used: a list of `subgroups`, `f16` and `matrices` |
//! | `RIFFLE_TEST_SHARE` | `I/N` takes only every Nth type and KV format, from the Ith |

mod conformance;
mod cuda;
mod limits;

use std::env;

use riffle_gpu::{Adapter, Device, Extras, Gpu};
use riffle_ops::conformance::MAX_ROWS;

fn device() -> Device {
    open(&Adapter::all().into_iter().next().expect("there is no GPU adapter"))
}

/// The same GPU on wgpu, without native kernels.
fn portable() -> Device {
    open(&device().adapter().with_fallbacks().last().unwrap())
}

fn open(adapter: &Adapter) -> Device {
    if let Ok(width) = env::var("RIFFLE_TEST_SUBGROUP") {
        assert_eq!(adapter.subgroup_widths(), [width.parse::<u32>().unwrap(); 2]);
    }
    let offered = adapter.extras();
    let extras = env::var("RIFFLE_TEST_EXTRAS").map_or(offered, |names| Extras {
        subgroups: names.contains("subgroups"),
        f16: names.contains("f16"),
        matrices: names
            .contains("matrices")
            .then(|| offered.matrices.expect("it has no cooperative matrices")),
        ..Extras::default()
    });
    Device::open(adapter, extras).unwrap().with_only_native_types()
}

fn gpu(device: &Device) -> Gpu {
    Gpu::new(device, MAX_ROWS).unwrap()
}
