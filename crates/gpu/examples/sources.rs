//! Writes every kernel's source to a folder, for compilers outside riffle: `cuda/` and `metal/` have the native
//! kernels, and `naga/` has the WGSL ones as wgpu translates them for Apple silicon.
//!
//!     cargo run --example sources -- FOLDER [cuda|metal|naga]...

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use naga::back::msl;
use naga::valid::{ValidationFlags, Validator};
use riffle_gpu::{Extras, Matrices, Target, catalogue};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let mut args = env::args().skip(1);
    let root = args.next().ok_or("usage: sources FOLDER [cuda|metal|naga]...")?;
    for kind in args {
        let (extension, texts) = match &*kind {
            "cuda" => ("cu", Vec::from_iter(catalogue::native(Target::Cuda))),
            "metal" => ("metal", Vec::from_iter(catalogue::native(Target::Metal))),
            "naga" => ("metal", translated()?),
            _ => return Err(format!("{kind} is not cuda, metal or naga").into()),
        };
        let folder = Path::new(&root).join(kind);
        fs::create_dir_all(&folder)?;
        texts
            .iter()
            .try_for_each(|(name, text)| fs::write(folder.join(format!("{name}.{extension}")), text))?;
    }
    Ok(())
}

fn translated() -> Result<Vec<(String, String)>> {
    let matrices = Some(Matrices { edge: 8, subgroups: 4, has_spare_subgroups: false });
    let kernels = catalogue::wgsl(Extras { subgroups: true, f16: true, matrices, ..Extras::default() });
    let named = |(index, (name, wgsl, bindings)): (usize, (String, String, Vec<bool>))| {
        Ok((format!("{index}_{}", name.replace(' ', "_")), translate(&wgsl, &bindings)?))
    };
    kernels.into_iter().enumerate().map(named).collect()
}

/// With wgpu's numbering: the parameters, the bindings, and then their sizes.
fn translate(wgsl: &str, are_read: &[bool]) -> Result<String> {
    let module = naga::front::wgsl::parse_str(wgsl)?;
    let info = Validator::new(ValidationFlags::all(), msl::supported_capabilities()).validate(&module)?;
    let resource = |(binding, &is_read): (u8, &bool)| {
        let target = msl::BindTarget { buffer: Some(binding + 1), mutable: !is_read, ..Default::default() };
        (naga::ResourceBinding { group: 0, binding: binding.into() }, target)
    };
    let resources = msl::EntryPointResources {
        resources: (0..).zip(are_read).map(resource).collect(),
        immediates_buffer: Some(0),
        sizes_buffer: Some(are_read.len() as u8 + 1),
    };
    let options = msl::Options {
        lang_version: (3, 0),
        per_entry_point_map: [("main".into(), resources)].into(),
        fake_missing_bindings: false,
        zero_initialize_workgroup_memory: false,
        ..Default::default()
    };
    let (text, entries) = msl::write_string(&module, &info, &options, &Default::default())?;
    entries.entry_point_names[0].clone()?;
    Ok(text)
}
