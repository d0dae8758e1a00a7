use riffle_gpu::{Adapter, Device, Gpu};
use riffle_ops::conformance::{self, MAX_ROWS};
macro_rules! t {
    ($($check:ident),*) => {
        $(#[test]
        fn $check() {
            let adapter = &Adapter::all()[0];
            let mut extras = adapter.extras();
            if std::env::var_os("PLAIN").is_some() { extras = Default::default(); }
            println!("{extras}");
            let t = std::time::Instant::now();
            conformance::$check(&mut Gpu::new(&Device::open(adapter, extras).unwrap(), MAX_ROWS).unwrap());
            println!("{} took {:?}", stringify!($check), t.elapsed());
        })*
    };
}
t!(matmul, gate_up, embedding, experts, row_operations, selection, attention, delta_net);
