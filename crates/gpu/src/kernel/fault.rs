//! Plants a fault in a kernel, as a broken driver would have. Only the tests' build has this.

/// `RIFFLE_TEST_FAULT` is `START|OLD|NEW`: each kernel whose name has that start gets `NEW` for `OLD`.
pub fn plant(kernel: &str, text: String) -> String {
    let Ok(fault) = std::env::var("RIFFLE_TEST_FAULT") else { return text };
    let [start, old, new] = Vec::from_iter(fault.split('|'))[..] else {
        panic!("{fault} is not START|OLD|NEW")
    };
    if kernel.starts_with(start) { text.replace(old, new) } else { text }
}
