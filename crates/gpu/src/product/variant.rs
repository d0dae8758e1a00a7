//! The product kernels of a type, and which of them takes how many rows.

use riffle_formats::DType;
use riffle_ops::{ExpertShape, Result};

use super::native;
use crate::experts::ROUTES;
use crate::kernel::{Kernel, Source, THREADS};
use crate::matrix::{PANEL, decoder};
use crate::memory::Allocator;
use crate::rows::ACTIVATION;
use crate::{Extra, Extras, Matrices};

const MOST_NARROW_ROWS: usize = 16;
/// Below this, tiles would be too few to fill a GPU, and two narrow jobs do better.
pub const LEAST_TILED_ROWS: usize = 33;
/// With fewer choices than this for each expert, most of every tile would be idle.
const LEAST_TILED_CHOICES: usize = 4;

/// A product kernel, with the most rows that one of its jobs takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    Narrow(usize),
    /// The narrow kernel for the rows that chose one expert, which skips those that are absent.
    Grouped(usize),
    Tiles(usize),
}

impl Variant {
    const GROUPED: Self = Self::Grouped(8);
    /// Even in a full step, an expert of the published models meets about 16 rows.
    const EXPERT_TILES: Self = Self::Tiles(32);
    const TILES: Self = Self::Tiles(64);
    pub const ALL: [Self; 8] = [
        Self::Narrow(1),
        Self::Narrow(2),
        Self::Narrow(4),
        Self::Narrow(8),
        Self::Narrow(MOST_NARROW_ROWS),
        Self::GROUPED,
        Self::EXPERT_TILES,
        Self::TILES,
    ];

    pub fn for_rows(rows: usize) -> Self {
        match rows {
            ..LEAST_TILED_ROWS => Self::Narrow(rows.next_power_of_two().min(MOST_NARROW_ROWS)),
            _ => Self::TILES,
        }
    }

    pub fn for_experts(rows: usize, ExpertShape { experts, used, .. }: ExpertShape) -> Self {
        match rows {
            ..=1 => Self::Narrow(1),
            LEAST_TILED_ROWS.. if rows * used >= LEAST_TILED_CHOICES * experts => Self::EXPERT_TILES,
            _ => Self::GROUPED,
        }
    }

    pub fn rows(self) -> usize {
        let (Self::Narrow(rows) | Self::Grouped(rows) | Self::Tiles(rows)) = self;
        rows
    }

    /// The outputs of a WGSL workgroup, over both sides of its tile.
    pub fn outputs(self) -> usize {
        if matches!(self, Self::Tiles(_)) { THREADS } else { 2 * PANEL }
    }

    pub fn source(self, dtype: DType, extras: Extras) -> Source {
        self.wgsl(dtype, extras).with_twin(native::twin(self, dtype, extras))
    }

    fn wgsl(self, dtype: DType, extras: Extras) -> Source {
        let with = |kind: &str, files: &[&'static str]| {
            let files = [&[ROUTES, ACTIVATION, include_str!("job.wgsl")], files].concat();
            decoder::source(format!("{kind} {dtype} x{}", self.rows()), dtype, &files)
                .with(&[("ROWS", self.rows())])
        };
        let (narrow, tiles) = (include_str!("narrow.wgsl"), include_str!("tiles.wgsl"));
        let in_registers = || with("matmul", &[tiles, include_str!("registers.wgsl")]);
        let half = match (self, extras.matrices) {
            (Self::Narrow(_), _) => return with("matvec", &[narrow]).with(&[("IS_GROUPED", 0)]),
            (Self::Grouped(_), _) => return with("grouped", &[narrow]).with(&[("IS_GROUPED", 1)]),
            _ if !extras.f16 || dtype == DType::F32 => {
                return in_registers()
                    .declaring("alias Factor = f32;")
                    .with(&[("IS_HALF", 0)])
                    .in_a_pass_of_its_own();
            }
            (_, None) => in_registers(),
            (_, Some(Matrices { subgroups, has_spare_subgroups, .. })) => {
                // On Metal naga allows no matrix operation in a branch on the thread, and none is needed.
                let test = if has_spare_subgroups { "thread / lanes < PARTS" } else { "true" };
                with("matmul", &[tiles, include_str!("cooperative.wgsl")])
                    .with(&[("PARTS", subgroups)])
                    .declaring(&format!("fn has_part() -> bool {{ return {test}; }}"))
            }
        };
        half.in_f16(extras.matrices)
            .declaring("alias Factor = f16;")
            .with(&[("IS_HALF", 1)])
            .apart_from_native_kernels()
    }
}

pub fn scales_source() -> Source {
    Source::new("row scales", &[include_str!("scales.wgsl")])
}

pub struct ProductKernels {
    variants: Vec<Kernel>,
    /// What prepares the rows for F16 tiles in WGSL, and what does for the native kernels.
    pub(super) scales: Option<Kernel>,
    pub(super) inputs: Option<Kernel>,
}

impl ProductKernels {
    pub fn new(allocator: &Allocator, dtype: DType) -> Result<Self> {
        let device = allocator.device();
        let runs_wgsl = device.adapter().info.runs_wgsl;
        let inputs =
            match device.extras().native.map(|_| allocator.kernel(native::inputs_source())).transpose() {
                Err(error) if runs_wgsl => {
                    // The inputs kernel has no WGSL twin, so every kernel that needs it falls back to WGSL.
                    let names = Variant::ALL
                        .map(|variant| variant.source(dtype, Extras::default()).name().to_owned());
                    names.iter().for_each(|name| {
                        device.verdicts().refuse_once(name, Extra::Native, error.to_string())
                    });
                    None
                }
                inputs => inputs?,
            };
        let kernel = |variant: &Variant| allocator.variant(|extras| variant.source(dtype, extras));
        let variants = Variant::ALL.iter().map(kernel).collect::<Result<_>>()?;
        Ok(Self {
            variants,
            scales: runs_wgsl.then(|| allocator.kernel(scales_source())).transpose()?,
            inputs,
        })
    }

    pub(super) fn of(&self, variant: Variant) -> &Kernel {
        &self.variants[Variant::ALL.iter().position(|&other| other == variant).expect("all are compiled")]
    }
}
