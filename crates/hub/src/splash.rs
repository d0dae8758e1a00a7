//! Splash's old prebuilt packages, which hold weights in a layout of its own.

use crate::select::Names;

/// The models that were packaged, with their layers.
const UPSTREAM: [(&str, usize); 2] = [("Qwen3.8-27B", 64), ("Qwen3.6-35B-A3B", 40)];

/// If these files are a package, the repository to use instead. `place` is the package's repository or folder.
pub(crate) fn upstream(names: &Names, place: &str) -> Option<String> {
    let is_weights = |name: &String| name.starts_with("target/") && name.ends_with(".bin");
    if !names.contains("manifest.json") || !names.iter().any(is_weights) {
        return None;
    }
    let layers = names.iter().filter(|name| name.starts_with("target/layer-")).count();
    let named = UPSTREAM.iter().find(|(model, _)| place.to_lowercase().contains(&model.to_lowercase()));
    let known = named.or(UPSTREAM.iter().find(|(_, count)| *count == layers));
    let models = known.map_or(&UPSTREAM[..], std::slice::from_ref);
    Some(Vec::from_iter(models.iter().map(|(model, _)| format!("unsloth/{model}-GGUF"))).join(" or "))
}
