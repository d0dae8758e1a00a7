//! Altered copies of the fixtures.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use riffle_formats::{Folder, Gguf, Metadata, Tensor, write_gguf};
use riffle_model::{ModelSpec, Result};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::fixture;

pub type Tensors = BTreeMap<String, Tensor>;
type Read = fn(&Path) -> Result<ModelSpec>;

/// Keeps its files for as long as the spec maps them.
pub struct Edited {
    read: Result<ModelSpec>,
    _files: TempDir,
}

impl Edited {
    #[track_caller]
    pub fn spec(&self) -> &ModelSpec {
        self.read.as_ref().unwrap()
    }

    #[track_caller]
    pub fn is_refused(&self, with: &str) {
        let Err(error) = &self.read else { panic!("accepted, instead of: {with}") };
        let message = error.to_string();
        assert!(message.contains(with) && !message.contains('\n'), "{message:?} should say {with:?}");
    }
}

pub fn zeros(shape: &[usize]) -> Tensor {
    Tensor::from_f32(shape, &vec![0.0; shape.iter().product()])
}

pub fn gguf(name: &str, edit: impl FnOnce(&mut Metadata, &mut Tensors)) -> Edited {
    gguf_read_by(name, edit, fixture::read)
}

pub fn gguf_read_by(name: &str, edit: impl FnOnce(&mut Metadata, &mut Tensors), read: Read) -> Edited {
    let original = Gguf::open(&fixture::gguf(name)).unwrap();
    let (mut metadata, mut tensors) = (original.metadata().clone(), original.tensors().clone());
    edit(&mut metadata, &mut tensors);
    let files = TempDir::new().unwrap();
    let path = files.path().join("edited.gguf");
    write_gguf(File::create(&path).unwrap(), &metadata, &tensors).unwrap();
    Edited { read: read(&path), _files: files }
}

pub fn folder(name: &str, edit: impl FnOnce(&mut Json, &mut Tensors)) -> Edited {
    folder_read_by(name, edit, fixture::read)
}

pub fn folder_read_by(name: &str, edit: impl FnOnce(&mut Json, &mut Tensors), read: Read) -> Edited {
    let original = Folder::open(&fixture::folder(name)).unwrap();
    let (mut config, mut tensors) = (original.config().clone(), original.tensors().clone());
    edit(&mut config, &mut tensors);
    let files = TempDir::new().unwrap();
    fs::write(files.path().join("config.json"), config.to_string()).unwrap();
    fs::write(files.path().join("model.safetensors"), safetensors(&tensors)).unwrap();
    Edited { read: read(files.path()), _files: files }
}

pub fn safetensors(tensors: &Tensors) -> Vec<u8> {
    let (mut header, mut data) = (json!({}), Vec::<u8>::new());
    for (name, tensor) in tensors {
        let span = [data.len(), data.len() + tensor.bytes().len()];
        header[name] =
            json!({"dtype": tensor.dtype().to_string(), "shape": tensor.shape(), "data_offsets": span});
        data.extend(tensor.bytes());
    }
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}
