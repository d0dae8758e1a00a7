//! Tells models from drafts, projectors and other files. An unreadable file counts as a model, so that it is
//! listed and loading it says what is wrong.

use std::path::Path;

use riffle_formats::{Folder, Gguf};

use crate::select::{Names, TOKENIZER_FILES};
use crate::split::{GgufName, Role};

/// How transformers names the classes that generate text.
const GENERATORS: [&str; 3] = ["ForCausalLM", "ForConditionalGeneration", "LMHeadModel"];
const DRAFT_ARCHITECTURES: [&str; 4] = ["dflash", "dspark", "eagle3", "gemma4-assistant"];

/// A GGUF file's role, from its name and then from its first keys.
pub(super) fn of_gguf(name: &GgufName, folder: &Path) -> Role {
    if name.role() != Role::Model {
        return name.role();
    }
    let keys = Gguf::leading_keys(&folder.join(&name.parts()[0])).unwrap_or_default();
    let text = |key| keys.string(key).ok().flatten().unwrap_or_default();
    match (text("general.architecture"), text("general.type")) {
        ("clip", _) | (_, "mmproj") => Role::Projector,
        (_, "adapter" | "imatrix") => Role::Other,
        (architecture, _) if DRAFT_ARCHITECTURES.contains(&architecture) => Role::Draft,
        _ => Role::Model,
    }
}

/// Most drafts have no tokenizer, and a cache is full of encoders and classifiers.
pub(super) fn of_checkpoint(names: &Names, folder: &Path) -> Role {
    let config = Folder::read_config(folder).unwrap_or_default();
    let (class, kind) =
        (config["architectures"][0].as_str(), config["model_type"].as_str().unwrap_or_default());
    let generates = class.is_none_or(|class| GENERATORS.iter().any(|ending| class.ends_with(ending)));
    if class.is_some_and(|class| class.contains("Draft"))
        || kind.ends_with("_assistant")
        || kind.ends_with("_mtp")
    {
        Role::Draft
    } else if generates && names.contains(TOKENIZER_FILES[0]) {
        Role::Model
    } else {
        Role::Other
    }
}
