//! Why a schema cannot be enforced, and where in it.

/// `path` leads from the root, and is empty or starts with a dot.
pub struct SchemaError {
    pub path: String,
    pub problem: String,
}

impl SchemaError {
    pub fn new(path: &str, problem: impl Into<String>) -> Self {
        Self { path: path.into(), problem: problem.into() }
    }
}
