//! Headers without weights, and what is said of things that are not models.

use riffle_hub::{Catalog, Error};
use serde_json::json;

use crate::mock::{Fault, REPO};
use crate::*;

const SHARD: &str = "model.safetensors";
const DATA_BYTES: usize = 4 << 20;
/// Where in the data the tensor lies whose values are checked.
const CHECKED: std::ops::Range<usize> = 3 << 20..(3 << 20) + 64;

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// With `tokens` strings in its one key and a `d2t` of eight I64s. Also gives where the data starts.
fn gguf(tokens: u64) -> (Vec<u8>, usize) {
    let (short, long) = (|n: u32| n.to_le_bytes().to_vec(), |n: u64| n.to_le_bytes().to_vec());
    let preamble = [b"GGUF".to_vec(), short(3), long(1), long(1)];
    let key = [string("tokens"), short(9), short(8), long(tokens), string("token").repeat(tokens as usize)];
    let tensor = [string("d2t"), short(1), long(8), short(27), long(CHECKED.start as u64)];
    let mut file = [preamble.concat(), key.concat(), tensor.concat()].concat();
    let data = file.len().next_multiple_of(32);
    file.resize(data + DATA_BYTES, 7);
    (file, data)
}

fn safetensors() -> (Vec<u8>, usize) {
    let signs = json!({"data_offsets": [CHECKED.start, CHECKED.end]});
    let mut file =
        string(&json!({"__metadata__": {"note": "x".repeat(50_000)}, "q.signs": signs}).to_string());
    let data = file.len();
    file.resize(data + DATA_BYTES, 7);
    (file, data)
}

#[test]
fn a_stand_in_has_the_length_the_header_and_the_checked_tensors() {
    for (name, (file, data)) in [(GGUF, gguf(1)), (GGUF, gguf(10_000)), (SHARD, safetensors())] {
        let fixture = Fixture::new(&[(name, file.clone()), ("config.json", b"{}".to_vec())]);
        fixture.hub.fail(name, [Fault::CutHalfway, Fault::Status(503)]);
        let catalog = Catalog::open(REPO, &fixture.options).unwrap();
        let path = catalog.preview().unwrap().model.path;
        let stand_in = fs::read(if path.is_dir() { path.join(name) } else { path.clone() }).unwrap();
        assert!(stand_in.len() == file.len() && stand_in[..data] == file[..data]);
        let around = &stand_in[data..][CHECKED.start - 1..CHECKED.end + 1];
        assert_eq!(around, [&[0][..], &[7; 64], &[0]].concat());
        assert!(catalog.fetched_bytes() < 4 * data as u64 + 20_000, "{}", catalog.fetched_bytes());
        drop(catalog);
        assert!(!path.exists() && !fixture.options.cache.exists());
    }
}

#[test]
fn a_header_of_real_length_takes_few_requests_and_little_beyond_it() {
    let (file, data) = gguf(800_000);
    let fixture = Fixture::new(&[(GGUF, file)]);
    let catalog = Catalog::open(REPO, &fixture.options).unwrap();
    catalog.preview().unwrap();
    let (fetched, requests) = (catalog.fetched_bytes() as usize, fixture.hub.offsets(GGUF).len());
    println!("{fetched} bytes in {requests} requests, for a header of {data}");
    assert!(fetched < data + data / 4 && requests <= 10);
}

#[test]
fn a_length_beyond_the_file_is_not_followed() {
    let (mut file, _) = gguf(1);
    file[24..32].fill(0x7f);
    let fixture = Fixture::new(&[(GGUF, file)]);
    Catalog::open(REPO, &fixture.options).unwrap().preview().unwrap();
    assert_eq!(fixture.hub.offsets(GGUF), [0]);
}

#[test]
fn without_ranges_the_header_takes_one_request_and_a_later_tensor_is_refused() {
    let fixture = Fixture::new(&[(GGUF, gguf(10_000).0)]);
    fixture.hub.state().ignores_ranges = true;
    let catalog = Catalog::open(REPO, &fixture.options).unwrap();
    assert!(matches!(catalog.preview(), Err(Error::NoRanges { .. })));
    assert_eq!((fixture.hub.offsets(GGUF).len(), catalog.fetched_bytes()), (2, 256 << 10));
}

#[test]
fn variants_come_largest_first_without_strays_or_broken_splits() {
    let names = [GGUF, "BF16/tiny-00001-of-00002.gguf", "BF16/tiny-00002-of-00002.gguf", "imatrix.gguf"];
    let others = ["mmproj-F16.gguf", "tiny-Q8_0-00001-of-00002.gguf"];
    let fixture = Fixture::new(&[files(&names), files(&others)].concat());
    let variants = Catalog::open(REPO, &fixture.options).unwrap().variants();
    let seen = variants.iter().map(|variant| (&*variant.name, variant.bytes as usize, variant.is_chosen));
    assert_eq!(Vec::from_iter(seen), [("BF16", 2 * WEIGHT_BYTES, false), ("Q4_K_M", WEIGHT_BYTES, true)]);
}

#[test]
fn a_splash_package_names_its_upstream_model() {
    let layers = Vec::from_iter((0..40).map(|layer| format!("target/layer-{layer}.bin")));
    let names = layers.iter().map(String::as_str).chain(["manifest.json"]);
    let package = Vec::from_iter(names.map(|name| (name, vec![0])));
    let fixture = Fixture::new(&package);
    fixture.assert_fails(REPO, &["Splash", "from: unsloth/Qwen3.6-35B-A3B-GGUF"]);
    for (folder, upstream) in
        [("Qwen3.8-27B-Splash", "from: unsloth/Qwen3.8-27B-GGUF"), ("copy", "GGUF or unsloth/")]
    {
        let folder = fixture.temp.path().join(folder);
        write_files(&folder, &package[39..]);
        fixture.assert_fails(folder.to_str().unwrap(), &[upstream]);
    }
}

#[test]
fn a_repository_of_accessories_says_what_they_are() {
    Fixture::new(&files(&["mmproj-F16.gguf"])).assert_fails(REPO, &["only a vision projector"]);
    Fixture::new(&files(&["adapter_config.json"])).assert_fails(REPO, &["only a LoRA adapter"]);
}
