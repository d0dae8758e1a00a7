//! The choice of instruction set, made once at run time.

use std::fmt;
use std::str::FromStr;

use crate::simd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    Avx512,
    AvxVnni,
    Avx2,
    Portable,
}

impl Isa {
    /// The fastest first.
    pub const ALL: [Self; 4] = [Self::Avx512, Self::AvxVnni, Self::Avx2, Self::Portable];

    /// Those that this CPU runs, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.detect().is_some())
    }

    pub(crate) fn detect(self) -> Option<Instructions> {
        match self {
            Self::Portable => Some(Instructions::Portable(simd::Portable)),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => simd::Avx2::detect().map(Instructions::Avx2),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni => simd::Avx2::detect().map(Instructions::AvxVnni),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => simd::Avx512::detect().map(Instructions::Avx512),
            #[cfg(not(target_arch = "x86_64"))]
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "avx512",
            Self::AvxVnni => "avx-vnni",
            Self::Avx2 => "avx2",
            Self::Portable => "portable",
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Isa {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|isa| isa.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// An instruction set that the CPU is known to have.
#[derive(Clone, Copy)]
pub(crate) enum Instructions {
    Portable(simd::Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(simd::Avx2<false>),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(simd::Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(simd::Avx512),
}

/// Evaluates `$body` with `$simd` bound to the chosen set, and with its instructions enabled.
macro_rules! vectorized {
    ($instructions:expr, $simd:ident => $body:expr) => {{
        use $crate::{isa::Instructions, simd::Simd};
        match $instructions {
            Instructions::Portable($simd) => $simd.vectorize(
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2($simd) => $simd.vectorize(
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            Instructions::AvxVnni($simd) => $simd.vectorize(
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512($simd) => $simd.vectorize(
                #[inline(always)]
                || $body,
            ),
        }
    }};
}

pub(crate) use vectorized;
