//! The element types of tensors, with their GGUF ids and sizes.

use std::fmt;

macro_rules! dtypes {
    ($($name:ident = $id:literal, $weights:literal in $bytes:literal;)*) => {
        #[allow(non_camel_case_types, reason = "these are the names that every tool prints")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum DType {
            $($name = $id,)*
        }

        impl DType {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// Weights in a block. Blocks run along a row and never cross into the next.
            pub const fn block_len(self) -> usize {
                match self {
                    $(Self::$name => $weights,)*
                }
            }

            pub const fn block_bytes(self) -> usize {
                match self {
                    $(Self::$name => $bytes,)*
                }
            }
        }
    };
}

dtypes! {
    F32 = 0, 1 in 4;
    F16 = 1, 1 in 2;
    BF16 = 30, 1 in 2;
    Q4_0 = 2, 32 in 18;
    Q4_1 = 3, 32 in 20;
    Q5_0 = 6, 32 in 22;
    Q5_1 = 7, 32 in 24;
    Q8_0 = 8, 32 in 34;
    Q2_K = 10, 256 in 84;
    Q3_K = 11, 256 in 110;
    Q4_K = 12, 256 in 144;
    Q5_K = 13, 256 in 176;
    Q6_K = 14, 256 in 210;
    IQ1_S = 19, 256 in 50;
    IQ1_M = 29, 256 in 56;
    IQ2_XXS = 16, 256 in 66;
    IQ2_XS = 17, 256 in 74;
    IQ2_S = 22, 256 in 82;
    IQ3_XXS = 18, 256 in 98;
    IQ3_S = 21, 256 in 110;
    IQ4_NL = 20, 32 in 18;
    IQ4_XS = 23, 256 in 136;
    TQ1_0 = 34, 256 in 54;
    TQ2_0 = 35, 256 in 66;
    MXFP4 = 39, 32 in 17;
}

impl DType {
    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| *dtype as u32 == id)
    }

    pub const fn is_float(self) -> bool {
        self.block_len() == 1
    }

    /// The size of `weights` weights, which must be whole blocks.
    pub const fn bytes_for(self, weights: usize) -> usize {
        weights / self.block_len() * self.block_bytes()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
