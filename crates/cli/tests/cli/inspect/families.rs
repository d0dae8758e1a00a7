//! Gemma and the quantized checkpoints, from a first look to a running server.

use std::collections::BTreeMap;

use riffle_formats::Metadata;
use riffle_ops::conformance::Random;

use super::hub::Repository;
use super::hub::mock::REPO;
use super::*;

const HIDDEN: usize = 32;

/// Turns the tiny model into a sliding layer and a global one, with the same vocabulary.
fn into_gemma(architecture: &str, keys: &mut Metadata, tensors: &mut BTreeMap<String, Tensor>) {
    keys.insert("general.architecture", Key::String(architecture.into()));
    let mut set = |key: &str, value| drop(keys.insert(format!("{architecture}.{key}"), value));
    let counts = [
        ("block_count", 2),
        ("attention.head_count", 1),
        ("attention.head_count_kv", 1),
        ("context_length", 256),
    ];
    counts.into_iter().for_each(|(key, count)| set(key, Key::U32(count)));
    for key in [
        "embedding_length",
        "feed_forward_length",
        "attention.key_length",
        "attention.key_length_swa",
        "attention.sliding_window",
    ] {
        set(key, Key::U32(HIDDEN as u32));
    }
    set("attention.sliding_window_pattern", Key::Array(vec![Key::U32(1), Key::U32(0)]));
    set("attention.layer_norm_rms_epsilon", Key::F32(1e-6));

    tensors.retain(|name, _| name == "token_embd.weight");
    let mut random = Random::new(4);
    let mut add = |name: &str, shape: &[usize]| {
        let values =
            if let [length] = *shape { vec![1.0; length] } else { random.values(shape[0] * shape[1], 0.1) };
        tensors.insert(format!("{name}.weight"), Tensor::from_f32(shape, &values));
    };
    add("output_norm", &[HIDDEN]);
    add("rope_freqs", &[HIDDEN / 2]);
    for layer in 0..2 {
        for matrix in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"] {
            add(&format!("blk.{layer}.{matrix}"), &[HIDDEN, HIDDEN]);
        }
        for norm in ["attn", "attn_q", "attn_k", "post_attention", "ffn", "post_ffw"] {
            add(&format!("blk.{layer}.{norm}_norm"), &[HIDDEN]);
        }
        add(&format!("blk.{layer}.layer_output_scale"), &[1]);
    }
    if architecture.ends_with("assistant") {
        add("nextn.pre_projection", &[HIDDEN, 2 * HIDDEN]);
        add("nextn.post_projection", &[HIDDEN, HIDDEN]);
    }
}

#[test]
fn gemma_takes_its_assistant_under_draft_mtp() {
    let [model, assistant] =
        ["gemma4", "gemma4-assistant"].map(|name| tiny_with(|keys, tensors| into_gemma(name, keys, tensors)));
    let repository = Repository::new(&[("gemma.gguf", fs::read(&model.path).unwrap())]);
    let flags = ["--draft", "mtp", "--draft-model", &assistant.path];
    let report = repository.inspect(&flags);
    assert_eq!([&report["family"], &report["pairing"]["draft_kind"]], ["gemma4", "assistant"], "{report}");
    let server = Server::start(repository.riffle(&["serve", "-m", REPO]).args(flags));
    assert_mentions(&server.log, &["Drafting with assistant"]);
    assert_eq!(inspect(&[&assistant.path])["accessory"], "a Gemma 4 assistant draft");
}

/// A name, a type, a shape and the contents.
type Stored = (String, String, Value, Vec<u8>);

fn read_safetensors(file: &[u8]) -> Vec<Stored> {
    let (length, rest) = file.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let header: BTreeMap<String, Value> = serde_json::from_slice(header).unwrap();
    let tensor = |(name, entry): (String, Value)| {
        let offset = |index: usize| entry["data_offsets"][index].as_u64().map(|offset| offset as usize);
        Some((
            name,
            entry["dtype"].as_str()?.into(),
            entry["shape"].clone(),
            data[offset(0)?..offset(1)?].into(),
        ))
    };
    header.into_iter().filter_map(tensor).collect()
}

fn write_safetensors(tensors: &[Stored]) -> Vec<u8> {
    let (mut header, mut data) = (json!({}), Vec::new());
    for (name, dtype, shape, bytes) in tensors {
        header[name] =
            json!({"dtype": dtype, "shape": shape, "data_offsets": [data.len(), data.len() + bytes.len()]});
        data.extend(bytes);
    }
    let header = header.to_string().into_bytes();
    [(header.len() as u64).to_le_bytes().into(), header, data].concat()
}

#[test]
fn the_files_that_are_chosen_serve_each_kind_of_quantized_checkpoint() {
    // Each with its ending, type, values a row (0 for a scalar) and bytes a value.
    let mlx = [("weight", "U32", 4, 4), ("scales", "F16", 1, 2), ("biases", "F16", 1, 2)];
    let modelopt =
        [("weight", "U8", 16, 1), ("weight_scale", "F8_E4M3", 2, 1), ("weight_scale_2", "F32", 0, 4)];
    let compressed = [("weight_packed", "U8", 16, 1), modelopt[1], ("weight_global_scale", "F32", 0, 4)];
    let read = |name: &'static str| (name, fs::read(fixture("model", &format!("vision/{name}"))).unwrap());
    for (writer, parts, dtype) in [
        ("MLX", mlx, "MLX4_G32_F16"),
        ("modelopt", modelopt, "NVFP4"),
        ("compressed-tensors", compressed, "NVFP4"),
    ] {
        let mut floats = read_safetensors(&read("model.safetensors").1);
        let (name, _, shape, _) =
            floats.remove(floats.iter().position(|tensor| tensor.0.ends_with("up_proj.weight")).unwrap());
        let rows = shape[0].as_u64().unwrap() as usize;
        let packed = parts.map(|(ending, dtype, columns, width)| {
            let shape = if columns == 0 { json!([]) } else { json!([rows, columns]) };
            (name.replace("weight", ending), dtype.into(), shape, vec![0x38; (rows * columns).max(1) * width])
        });
        let mut config: Value = serde_json::from_slice(&read("config.json").1).unwrap();
        match writer {
            "MLX" => config["quantization"] = json!({"bits": 4, "group_size": 32}),
            _ => config["quantization_config"] = json!({"quant_method": writer}),
        }
        let index = json!({"weight_map": {&floats[0].0: "a.safetensors", &packed[0].0: "b.safetensors"}});
        let repository = Repository::new(&[
            ("a.safetensors", write_safetensors(&floats)),
            ("b.safetensors", write_safetensors(&packed)),
            ("model.safetensors.index.json", index.to_string().into()),
            ("config.json", config.to_string().into()),
            read("tokenizer.json"),
            read("chat_template.jinja"),
        ]);
        let before = repository.inspect(&[]);
        assert!(
            before["servable"] == true && before["format"] == format!("safetensors ({writer})"),
            "{before}"
        );
        assert_mentions(verdicts(&before, "feed-forward").concat(), &[dtype]);
        let server = Server::start(&mut repository.riffle(&["serve", "-m", REPO]));
        let reply = server.post("/completion", json!({"prompt": [1, 2], "n_predict": 2, "ignore_eos": true}));
        assert_eq!(reply["timings"]["predicted_n"], 2);
        let after = repository.inspect(&[]);
        assert!(after["on_disk"] == true && after["tensors"] == before["tensors"]);
    }
}
