//! Block decoding against the `gguf` package. `scripts/block_fixtures.py` makes the fixture.

use riffle_formats::blocks::{self, Block};
use riffle_formats::{DType, Gguf};

fn fixture() -> Gguf {
    Gguf::open("tests/fixtures/blocks.gguf".as_ref()).unwrap()
}

#[test]
fn every_type_decodes_exactly_as_the_reference_does() {
    let file = fixture();
    for dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::F32) {
        let stored = &file.tensors()[&dtype.to_string()];
        assert_eq!(stored.dtype(), *dtype);
        assert_eq!(stored.to_f32(), file.tensors()[&format!("{dtype}.decoded")].to_f32(), "{dtype}");
    }
}

#[test]
fn codes_fit_the_bits_that_their_coding_states() {
    let file = fixture();
    for (dtype, coding) in DType::ALL.iter().filter_map(|&dtype| Some((dtype, dtype.coding()?))) {
        for bytes in file.tensors()[&dtype.to_string()].bytes().chunks(dtype.block_bytes()) {
            let mut block = Block::NEUTRAL;
            blocks::unpack(dtype, bytes, &mut block);
            assert!(block.codes.iter().all(|&code| u32::from(code) >> coding.bits == 0), "{dtype}");
        }
    }
}

#[test]
fn q8_0_quantization_gives_the_reference_bytes() {
    let file = fixture();
    assert_eq!(file.tensors()["floats"].to_q8_0().bytes(), file.tensors()["floats.quantized"].bytes());
}
