//! What to download first.

use riffle::machine::MemoryLimit;

/// The best first, with the MiB in which its weights leave room for a useful context.
const MODELS: [(usize, &str); 6] = [
    (22 << 10, "unsloth/Qwen3.8-27B-GGUF:Q4_K_M"),
    (9 << 10, "unsloth/Qwen3.5-9B-GGUF:Q4_K_M"),
    (5 << 10, "unsloth/Qwen3.5-4B-GGUF:Q4_K_M"),
    (2560, "unsloth/Qwen3.5-2B-GGUF:Q4_K_M"),
    (1024, "unsloth/Qwen3.5-0.8B-GGUF:Q4_K_M"),
    (0, "HuggingFaceTB/SmolLM2-135M-Instruct"),
];

pub fn suggestion(limit: MemoryLimit) -> String {
    let (_, model) = MODELS.iter().find(|(least, _)| limit.bytes >> 20 >= *least).expect("the last is 0");
    format!("there are no models yet; to get the best one for {limit}, run: riffle pull {model}")
}
