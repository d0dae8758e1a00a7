//! The embedded PTX, which `scripts/kernels/ptx.py` makes. An archive is Brotli of each kernel's entry point
//! and then its module, each ended by a zero.

use std::ffi::CStr;
use std::sync::LazyLock;

static TURING: LazyLock<Vec<u8>> = LazyLock::new(|| unpack(include_bytes!("../../../ptx/sm_75.br")));
static AMPERE: LazyLock<Vec<u8>> = LazyLock::new(|| unpack(include_bytes!("../../../ptx/sm_80.br")));

fn unpack(mut archive: &[u8]) -> Vec<u8> {
    let mut texts = Vec::new();
    brotli_decompressor::BrotliDecompress(&mut archive, &mut texts)
        .expect("the archive is part of the build");
    texts
}

/// A driver compiles PTX for any later GPU too.
pub fn module(capability: i32, entry: &str) -> Option<&'static CStr> {
    let mut rest = if capability >= 80 { &AMPERE[..] } else { &TURING[..] };
    let mut next =
        || CStr::from_bytes_until_nul(rest).ok().inspect(|text| rest = &rest[text.count_bytes() + 1..]);
    std::iter::from_fn(|| next().zip(next()))
        .find(|(name, _)| name.to_bytes() == entry.as_bytes())
        .map(|(_, ptx)| ptx)
}

#[test]
fn every_kernel_has_ptx_that_a_driver_for_cuda_12_0_takes() {
    for entry in crate::catalogue::native(crate::Target::Cuda).keys() {
        for (capability, target) in [(75, ".target sm_75"), (120, ".target sm_80")] {
            let ptx = module(capability, entry).expect(entry).to_str().unwrap();
            assert!(
                [".version 8.0", target, &format!(".entry {entry}(")].iter().all(|part| ptx.contains(part)),
                "{entry}"
            );
        }
    }
}
