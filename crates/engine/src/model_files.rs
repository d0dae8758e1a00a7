//! The files that a model's weights are read from, which another program may write to at any time.

use std::path::PathBuf;

/// The engine checks the files after a step, before it uses the logits, and before each write to the disk
/// cache. Once a check fails, the engine fails its requests and stops, since its tokenizer, its memory plan
/// and its cache all belong to the old files. Its owner then starts another engine.
pub trait ModelFiles: Send + Sync {
    /// Passes if everything read so far came from the files as they were opened. Otherwise this call and
    /// every later one name the file that changed. Allocates nothing when it passes.
    fn check(&self) -> Result<(), String>;

    fn paths(&self) -> Vec<PathBuf>;
}
