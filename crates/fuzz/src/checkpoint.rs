//! An input is a byte that picks a fixture, and then a folder's [`FILES`] with a zero byte between them.
//! Of the safetensors file it has only the header, which gets that fixture's tensors.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use riffle_model::ModelSpec;
use serde_json::{Value, json};

use crate::mutate::{self, Donors};
use crate::{Random, Target, fixtures, plan};

pub const CHECKPOINT: Target = Target { seeds, words, mutate, check };

const WEIGHTS: &str = "model.safetensors";
const FILES: [&str; 4] = ["config.json", WEIGHTS, "model.safetensors.index.json", "preprocessor_config.json"];
const MAX_DATA_BYTES: u64 = 4 << 20;

struct Fixture {
    files: [Value; 4],
    tensors: Vec<u8>,
    companion: ModelSpec,
}

static FIXTURES: LazyLock<Vec<Fixture>> =
    LazyLock::new(|| fixtures::models(WEIGHTS).iter().map(|path| Fixture::read(path)).collect());

static DONORS: LazyLock<Donors> = LazyLock::new(|| {
    let mut donors = Donors::default();
    for (name, json) in FIXTURES.iter().flat_map(|fixture| FILES.iter().zip(&fixture.files)) {
        donors.add(name, json);
    }
    let rare: Value = serde_json::from_str(include_str!("../seeds/rare-keys.json")).unwrap();
    for place in [FILES[0], "text_config"] {
        donors.add(place, &rare);
    }
    donors
});

impl Fixture {
    fn read(path: &Path) -> Self {
        let (folder, weights) = (path.parent().unwrap(), fs::read(path).unwrap());
        let (size, rest) = weights.split_first_chunk().unwrap();
        let (header, tensors) = rest.split_at(u64::from_le_bytes(*size) as usize);
        let files = [
            serde_json::from_slice(&fs::read(folder.join(FILES[0])).unwrap()).unwrap(),
            serde_json::from_slice(header).unwrap(),
            json!({ "weight_map": { "lm_head.weight": WEIGHTS } }),
            json!({ "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5] }),
        ];
        Self { files, tensors: tensors.into(), companion: plan::companion(folder) }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let text = |fixture: &Fixture| fixture.files.each_ref().map(Value::to_string).join("\0");
    FIXTURES.iter().zip(0..).map(|(fixture, index)| [&[index], text(fixture).as_bytes()].concat()).collect()
}

fn words() -> Vec<String> {
    let dtypes = ["U8", "U32", "I32", "I64", "BOOL", "F16", "F32", "BF16", "F8_E4M3", "F8_E8M0"];
    let endings =
        [".weight_packed", ".weight_scale_inv", ".weight_global_scale", ".pre_quant_scale", ".scales"];
    DONORS.keys().chain(dtypes).chain(endings).map(String::from).collect()
}

fn mutate(input: &mut Vec<u8>, random: &mut Random) {
    let Some((&fixture, files)) = input.split_first() else { return input.push(0) };
    let mut files = Vec::from_iter(files.split(|&byte| byte == 0).map(<[u8]>::to_vec));
    let chosen = (*mutate::pick(&[0, 0, 0, 0, 0, 1, 1, 1, 2, 3], random)).min(files.len() - 1);
    let Ok(mut json) = serde_json::from_slice(&files[chosen]) else {
        return mutate::bytes(input, &["\0"], random);
    };
    DONORS.mutate(FILES[chosen], &mut json, random);
    if FILES[chosen] == WEIGHTS && random.below(8) > 0 {
        lay_out(&mut json);
    }
    files[chosen] = json.to_string().into();
    *input = [vec![fixture], files.join(&0)].concat();
}

/// Makes the offsets agree with the shapes and types again, or hardly any change would be accepted.
fn lay_out(header: &mut Value) {
    let entries = header.as_object_mut().into_iter().flat_map(|header| header.values_mut());
    let mut tensors = Vec::from_iter(entries.filter(|entry| entry.get("data_offsets").is_some()));
    tensors.sort_by_key(|tensor| tensor["data_offsets"][0].as_u64());
    let mut end = 0u64;
    for tensor in tensors {
        let width = match tensor["dtype"].as_str() {
            Some("I64") => 8,
            Some("F32" | "I32" | "U32") => 4,
            Some("F16" | "BF16") => 2,
            _ => 1,
        };
        let sizes = tensor["shape"].as_array().into_iter().flatten().filter_map(Value::as_u64);
        let start = end;
        end = start.saturating_add(sizes.fold(width, u64::saturating_mul));
        tensor["data_offsets"] = json!([start, end]);
    }
}

/// Where the header says that its last tensor ends.
fn data_bytes(header: &[u8]) -> Option<u64> {
    let header: Value = serde_json::from_slice(header).ok()?;
    header.as_object()?.values().filter_map(|tensor| tensor["data_offsets"][1].as_u64()).max()
}

fn check(input: &[u8]) -> bool {
    let Some((&index, files)) = input.split_first() else { return false };
    let (fixture, folder) = (&FIXTURES[usize::from(index) % FIXTURES.len()], tempfile::tempdir().unwrap());
    for (name, text) in FILES.into_iter().zip(files.split(|&byte| byte == 0)) {
        let path = folder.path().join(name);
        if name != WEIGHTS {
            fs::write(path, text).unwrap();
            continue;
        }
        fs::write(&path, [&(text.len() as u64).to_le_bytes(), text, &fixture.tensors].concat()).unwrap();
        let size = 8 + text.len() as u64 + data_bytes(text).unwrap_or(0).min(MAX_DATA_BYTES);
        fs::File::options().write(true).open(path).unwrap().set_len(size).unwrap();
    }
    plan::check(folder.path(), &fixture.companion)
}
