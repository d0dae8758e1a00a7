//! Every kernel, translated for the platforms that cannot be run here. It needs no adapter.

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use riffle_formats::DType;

use super::catalogue::in_wgsl;
use super::{MOST_BINDINGS, Source, WGSL_PARAMS_BYTES};
use crate::executor::webgpu::{WORKGROUP_BYTES, memory_model};
use crate::{Extras, Matrices, product};

fn translate_all(
    extras: Extras,
    capabilities: Capabilities,
    translate: impl Fn(&naga::Module, &naga::valid::ModuleInfo) -> Result<String, String>,
) {
    for source in in_wgsl(extras) {
        let (name, text) = (source.name(), source.wgsl());
        let module = naga::front::wgsl::parse_str(&text)
            .unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(&text)));
        let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
        let info = info.unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(&text)));
        check_resources(&source, &module);
        let translated = translate(&module, &info).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert!(translated.contains("run("), "{name}: {translated}");
    }
}

/// The pipeline's layout is read off the text, and an adapter is chosen by these limits.
fn check_resources(source: &Source, module: &naga::Module) {
    let globals = || module.global_variables.iter().map(|(_, global)| global);
    let bytes_in = |space| -> u32 {
        let here = globals().filter(|global| global.space == space);
        here.map(|global| module.types[global.ty].inner.size(module.to_ctx()).next_multiple_of(4)).sum()
    };
    assert!(bytes_in(naga::AddressSpace::WorkGroup) <= WORKGROUP_BYTES, "{}", source.name());
    assert!(bytes_in(naga::AddressSpace::Immediate) as usize <= WGSL_PARAMS_BYTES, "{}", source.name());
    let read_only = naga::AddressSpace::Storage { access: naga::StorageAccess::LOAD };
    let mut declared: Vec<_> =
        globals().filter_map(|global| Some((global.binding?.binding, global.space == read_only))).collect();
    declared.sort_unstable();
    assert_eq!(declared, (0..).zip(source.bindings()).collect::<Vec<_>>(), "{}", source.name());
    assert!(declared.len() <= MOST_BINDINGS);
}

#[test]
fn every_kernel_translates_to_msl() {
    let matrices = Some(Matrices { edge: 8, subgroups: 4, has_spare_subgroups: false });
    let extras = Extras { subgroups: true, f16: true, matrices, ..Extras::default() };
    translate_all(extras, msl::supported_capabilities(), |module, info| {
        let options = msl::Options { lang_version: (2, 3), ..msl::Options::default() };
        let (text, entries) = msl::write_string(module, info, &options, &Default::default())
            .map_err(|error| error.to_string())?;
        entries.entry_point_names[0].as_ref().map_err(ToString::to_string)?;
        Ok(text)
    });
}

/// With DXC a device has the first extras, and with the compiler that comes with Windows it has none.
#[test]
fn every_kernel_translates_to_hlsl() {
    let with_dxc = Extras { subgroups: true, f16: true, ..Extras::default() };
    for (extras, shader_model) in
        [(with_dxc, hlsl::ShaderModel::V6_2), (Extras::default(), hlsl::ShaderModel::V5_1)]
    {
        translate_all(extras, hlsl::supported_capabilities(), |module, info| {
            let immediates_target = Some(hlsl::BindTarget::default());
            let (options, mut text) =
                (hlsl::Options { shader_model, immediates_target, ..Default::default() }, String::new());
            let entries =
                hlsl::Writer::new(&mut text, &options, &Default::default()).write(module, info, None);
            entries.map_err(|error| error.to_string())?.entry_point_names[0]
                .as_ref()
                .map_err(ToString::to_string)?;
            Ok(text)
        });
    }
}

/// The tile kernel as NVIDIA's and AMD's drivers get it, in the assembly of Khronos's own tools.
#[test]
#[ignore = "needs SPIRV-Tools"]
fn cooperative_kernels_are_valid_spirv_and_every_workgroup_access_is_shared() {
    let run = |program: &str, flags: &[&str], words: &[u32]| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytemuck::cast_slice(words)).unwrap();
        let output =
            std::process::Command::new(program).args(flags).arg(file.path()).output().expect(program);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    for (subgroups, has_spare_subgroups) in [(4, false), (2, true)] {
        let matrices = Some(Matrices { edge: 16, subgroups, has_spare_subgroups });
        let source = product::Variant::Tiles(64)
            .source(DType::IQ4_XS, Extras { subgroups: true, f16: true, matrices, ..Extras::default() });
        let words = memory_model::translate(&source.wgsl()).unwrap();
        for source in in_wgsl(source.extras()).filter(|source| source.extras().matrices.is_some()) {
            run(
                "spirv-val",
                &["--target-env", "vulkan1.3"],
                &memory_model::translate(&source.wgsl()).unwrap(),
            );
        }

        let assembly = run("spirv-dis", &[], &words);
        assert!(assembly.contains("OpMemoryModel Logical Vulkan"));
        let lines: Vec<Vec<_>> = assembly.lines().map(|line| line.split_whitespace().collect()).collect();
        let is_shared = |id: &str| {
            lines.iter().any(|line| matches!(line[..], [result, "=", _, kind, ..] if result == id && kind.starts_with("%_ptr_Workgroup")))
        };
        let mut seen = std::collections::BTreeSet::new();
        for line in &lines {
            let (operation, pointer, flag) = match line[..] {
                [_, "=", operation @ ("OpLoad" | "OpCooperativeMatrixLoadKHR"), _, pointer, ..] => {
                    (operation, pointer, "Visible")
                }
                [operation @ ("OpStore" | "OpCooperativeMatrixStoreKHR"), pointer, ..] => {
                    (operation, pointer, "Available")
                }
                _ => continue,
            };
            let is_marked = line.ends_with(&[&format!("MakePointer{flag}|NonPrivatePointer"), "%uint_2"]);
            assert_eq!(is_marked, is_shared(pointer), "{line:?}");
            seen.extend(is_marked.then_some(operation));
        }
        assert_eq!(seen.len(), 4, "{seen:?}");
    }
}
