//! The choice of instruction set, made once at run time.

use std::fmt;
use std::str::FromStr;

use crate::simd;

/// Declares every set, the fastest first: its variant, its name, where it exists and its [`simd::Simd`].
macro_rules! instruction_sets {
    ($($variant:ident $name:literal $exists:meta => $simd:ty,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Isa {
            $($variant),*
        }

        /// An instruction set that the CPU is known to have.
        #[derive(Clone, Copy)]
        pub(crate) enum Instructions {
            $(#[cfg($exists)] $variant($simd)),*
        }

        impl Instructions {
            pub(crate) fn dot(self) -> simd::Dot {
                match self {
                    $(#[cfg($exists)] Self::$variant(_) => <$simd as simd::Simd>::DOT),*
                }
            }
        }

        impl Isa {
            /// The fastest first.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            pub(crate) fn detect(self) -> Option<Instructions> {
                match self {
                    $(#[cfg($exists)] Self::$variant => <$simd>::detect().map(Instructions::$variant),)*
                    _ => None,
                }
            }

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),*
                }
            }
        }
    };
}

instruction_sets! {
    Avx512 "avx512" target_arch = "x86_64" => simd::Avx512<true>,
    AvxVnni "avx-vnni" target_arch = "x86_64" => simd::Avx2<true>,
    Avx512Bw "avx512bw" target_arch = "x86_64" => simd::Avx512<false>,
    Avx2 "avx2" target_arch = "x86_64" => simd::Avx2<false>,
    NeonI8mm "neon-i8mm" target_arch = "aarch64" => simd::Neon<true>,
    Neon "neon" target_arch = "aarch64" => simd::Neon<false>,
    Portable "portable" all() => simd::Portable,
}

impl Isa {
    /// The instruction sets that this CPU runs, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.detect().is_some())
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

/// Evaluates `$body` with `$simd` bound to the chosen set, and with its instructions enabled.
macro_rules! vectorized {
    ($instructions:expr, $simd:ident => $body:expr) => {
        $crate::isa::vectorized!(
            $instructions, $simd => $body,
            Avx512 "x86_64" AvxVnni "x86_64" Avx512Bw "x86_64" Avx2 "x86_64" NeonI8mm "aarch64" Neon "aarch64"
            Portable
        )
    };
    ($instructions:expr, $simd:ident => $body:expr, $($variant:ident $($arch:literal)?)*) => {
        match $instructions {
            $($(#[cfg(target_arch = $arch)])?
            $crate::isa::Instructions::$variant($simd) => {
                $crate::simd::Simd::vectorize($simd, #[inline(always)] || $body)
            })*
        }
    };
}

pub(crate) use vectorized;
