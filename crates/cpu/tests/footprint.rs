//! The footprint against what the kernel says is resident. Resident memory belongs to the whole process, so
//! this test has a binary to itself.

#![cfg(target_os = "linux")]

use riffle_cpu::{Cpu, Settings};
use riffle_formats::{DType, Tensor};
use riffle_ops::{Backend, Role};

const MIB: usize = 1 << 20;

fn resident() -> usize {
    let maps = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = maps.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// Every type with ragged rows, then enough to need several chunks and a mapping of its own.
fn allocate(cpu: &mut Cpu, tensors: &[Tensor], zeros: &[f32]) -> impl Sized + use<> {
    let matrices: Vec<_> = tensors.chunks(1).map(|stack| cpu.matrix(stack, Role::Product).unwrap()).collect();
    let vectors = [61, 47, 33, 70, 1].map(|size| cpu.vector(&zeros[..size * MIB / 4 + 1]).unwrap());
    (matrices, vectors)
}

#[test]
fn a_dry_run_occupies_nothing_and_foretells_what_is_resident() {
    let tensor = |dtype: DType| Tensor::new(dtype, &[1000, 512], vec![0; dtype.bytes_for(1000 * 512)]);
    let tensors: Vec<_> = DType::ALL.iter().copied().map(tensor).collect();
    let zeros = vec![0.0; 71 * MIB / 4];
    let mut cpu = Cpu::new(Settings { threads: 2, max_rows: 8, isa: None }).unwrap();
    let mut dry_run = cpu.dry_run(8).unwrap();

    let before = resident();
    let _planned = allocate(&mut dry_run, &tensors, &zeros);
    assert!(resident() < before + MIB);
    let real = allocate(&mut cpu, &tensors, &zeros);
    let (grown, footprint) = (resident() - before, cpu.footprint());
    assert_eq!(footprint, dry_run.footprint());
    assert!((footprint.total * 9 / 10..=footprint.total).contains(&grown), "{grown} of {footprint:?}");

    drop((real, cpu));
    assert!(resident() < before + MIB);
}
