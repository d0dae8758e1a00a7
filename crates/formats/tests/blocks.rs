//! Block decoding against the `gguf` package. `scripts/block_fixtures.py` makes the fixture.

use riffle_formats::blocks::{self, Block};
use riffle_formats::{DType, Gguf, Tensor};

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
fn quantization_gives_the_reference_bytes() {
    let file = fixture();
    for dtype in blocks::WRITABLE {
        let (converted, fits) = file.tensors()["floats"].converted(dtype);
        assert!(fits && converted.bytes() == file.tensors()[&format!("floats.{dtype}")].bytes(), "{dtype}");
    }
}

#[test]
fn a_type_says_when_it_cannot_hold_a_value() {
    for (value, expected) in [(6e4, [true; 4]), (1e6, [true, false, false, true]), (f32::NAN, [false; 4])] {
        let mut values = [1.0; 32];
        values[9] = value;
        assert_eq!(
            blocks::WRITABLE.map(|dtype| Tensor::from_f32(&[1, 32], &values).converted(dtype).1),
            expected
        );
    }
}
