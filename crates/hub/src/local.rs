//! Models named by a path.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Resolved;
use crate::error::{AtPath, Error};
use crate::id::{split_variant, stays_inside};
use crate::options::expand_home;
use crate::select::{INDEX, Names, Selection, is_pytorch, is_weights, read_index};
use crate::split::GgufName;

/// Resolves `FILE`, `FOLDER` or `FOLDER:VARIANT`; `None` when there is no such thing on disk.
pub(crate) fn resolve(model: &str) -> Result<Option<Resolved>, Error> {
    let path = expand_home(model);
    if path.exists() {
        return if path.is_dir() { from_folder(&path, None) } else { from_file(path) }.map(Some);
    }
    let (folder, variant) = split_variant(model);
    let folder = expand_home(folder);
    folder.is_dir().then(|| from_folder(&folder, variant)).transpose()
}

fn from_file(path: PathBuf) -> Result<Resolved, Error> {
    let file_name = last_part(&path)?;
    if file_name.ends_with(".safetensors") {
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        return from_folder(folder.unwrap_or(Path::new(".")), None);
    }
    if !is_weights(&file_name) {
        return Err(Error::Description(path));
    }
    if is_pytorch(&file_name) {
        return Err(Error::PyTorch { place: path.display().to_string(), file: file_name });
    }
    // A GGUF file need not end in `.gguf`: its header identifies it.
    let Some(gguf) = GgufName::parse(&file_name) else { return Ok(Resolved { name: file_name, path }) };
    if gguf.is_projector() {
        return Err(Error::Projector(path));
    }
    let parts = gguf.parts();
    if let Some(missing) = parts.iter().find(|part| !path.with_file_name(part).exists()) {
        return Err(Error::MissingFile { place: gguf.stem.to_owned(), file: missing.clone() });
    }
    Ok(Resolved { name: gguf.stem.to_owned(), path: path.with_file_name(&parts[0]) })
}

fn from_folder(folder: &Path, variant: Option<&str>) -> Result<Resolved, Error> {
    let place = folder.display().to_string();
    let names = names_in(folder)?;
    let selection = Selection::new(&names, variant, &place)?;
    selection.files(&names, folder, &place)?;
    Ok(Resolved { name: last_part(folder)?, path: selection.path_in(folder) })
}

/// Links are followed only for `.` and `..`, which have no name: a link's own name is the user's choice.
fn last_part(path: &Path) -> Result<String, Error> {
    let named = if path.file_name().is_some() { path.to_owned() } else { path.canonicalize().at(path)? };
    Ok(named.file_name().unwrap_or(named.as_os_str()).to_string_lossy().into_owned())
}

/// The files in `folder` and one level down, where splits are kept, and any deeper ones that an index names.
/// Broken links are left out, and so are hidden files such as the `._model.gguf` that macOS writes on foreign
/// disks.
pub(crate) fn names_in(folder: &Path) -> Result<Names, Error> {
    let mut names = Names::new();
    for name in visible_entries(folder)? {
        let path = folder.join(&name);
        if path.is_file() {
            names.insert(name);
        } else if let Ok(children) = visible_entries(&path) {
            let files = children.filter(|child| path.join(child).is_file());
            names.extend(files.map(|child| format!("{name}/{child}")));
        }
    }
    if names.contains(INDEX) {
        let shards = read_index(folder).unwrap_or_default().into_iter();
        names.extend(shards.filter(|shard| stays_inside(shard) && folder.join(shard).is_file()));
    }
    Ok(names)
}

pub(crate) fn visible_entries(folder: &Path) -> Result<impl Iterator<Item = String> + use<>, Error> {
    let entries = fs::read_dir(folder).at(folder)?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| !name.starts_with('.')))
}

pub(crate) fn is_real_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

/// Links are not followed. Anything but a folder is the only file below itself.
pub(crate) fn files_below(path: &Path) -> Vec<PathBuf> {
    if !is_real_folder(path) {
        return vec![path.to_owned()];
    }
    fs::read_dir(path).into_iter().flatten().flatten().flat_map(|entry| files_below(&entry.path())).collect()
}
