//! Every instruction set that this CPU has, against the scalar reference.

use riffle_cpu::{Cpu, Isa, Settings};
use riffle_ops::conformance::{self, MAX_ROWS};

macro_rules! on_every_isa {
    ($($check:ident),*) => {
        $(#[test]
        fn $check() {
            for isa in Isa::available() {
                println!("on {isa}");
                conformance::$check(&mut Cpu::new(Settings { threads: 3, max_rows: MAX_ROWS, isa: Some(isa) }).unwrap());
            }
        })*
    };
}

on_every_isa!(matmul, embedding, experts, row_operations, selection, attention, delta_net);
