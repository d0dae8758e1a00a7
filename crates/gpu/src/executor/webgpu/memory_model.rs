//! SPIR-V for the kernels that use cooperative matrices.
//!
//! Those need the Vulkan memory model, in which a barrier orders only the accesses that are marked as
//! non-private. naga declares the model and marks nothing (github.com/gfx-rs/wgpu/issues/8805), which makes
//! every exchange through workgroup memory a data race. So the marks are added here. Storage buffers need
//! none: in these kernels no thread touches what another writes there.

use std::collections::HashSet;

use naga::back::spv;
use naga::valid::{Capabilities, ValidationFlags, Validator};
use spirv::{Decoration, MemoryAccess, Op, Scope, StorageClass};

const HEADER_WORDS: usize = 5;
/// The header's word that is one more than the largest id.
const BOUND: usize = 3;

pub fn translate(wgsl: &str) -> Result<Vec<u32>, String> {
    let module = naga::front::wgsl::parse_str(wgsl).map_err(|error| error.to_string())?;
    // naga wants a whole workgroup to reach each matrix operation. Vulkan only needs a whole subgroup.
    let checks = ValidationFlags::all() - ValidationFlags::CONTROL_FLOW_UNIFORMITY;
    let info =
        Validator::new(checks, Capabilities::all()).validate(&module).map_err(|error| error.to_string())?;
    // Without run-time checks, like the kernels that wgpu translates.
    let options = spv::Options {
        // Only from this version are subgroups sure to be full, as matrix operations need.
        lang_version: (1, 6),
        flags: spv::WriterFlags::empty(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..spv::Options::default()
    };
    let words = spv::write_vec(&module, &info, &options, None).map_err(|error| error.to_string())?;
    Ok(with_shared_accesses(&without_needless_layouts(&words)))
}

/// An instruction's first word has its length in the upper half, and its opcode in the lower.
fn instructions(module: &[u32]) -> impl Iterator<Item = (Option<Op>, &[u32])> {
    let mut rest = &module[HEADER_WORDS..];
    std::iter::from_fn(move || {
        let first = *rest.first()?;
        Some((Op::from_u32(first & 0xffff), rest.split_off(..first as usize >> 16)?))
    })
}

/// naga gives every array a stride and every struct offsets, which Vulkan allows only in buffers.
fn without_needless_layouts(module: &[u32]) -> Vec<u32> {
    let (all, mut in_buffers) = (Vec::from_iter(instructions(module)), HashSet::<u32>::new());
    let buffers = [StorageClass::StorageBuffer as u32, StorageClass::PushConstant as u32];
    // A type is declared before whatever contains it.
    for &(operation, instruction) in all.iter().rev() {
        match (operation, &instruction[1..]) {
            (Some(Op::TypePointer), [_, class, pointee]) if buffers.contains(class) => {
                in_buffers.extend([pointee])
            }
            (Some(Op::TypeStruct | Op::TypeArray | Op::TypeRuntimeArray), [id, parts @ ..])
                if in_buffers.contains(id) =>
            {
                in_buffers.extend(parts)
            }
            _ => {}
        }
    }
    let is_needed = |&(operation, instruction): &(_, &[u32])| match (operation, &instruction[1..]) {
        (Some(Op::Decorate), [id, decoration, _]) if *decoration == Decoration::ArrayStride as u32 => {
            in_buffers.contains(id)
        }
        (Some(Op::MemberDecorate), [id, ..]) => in_buffers.contains(id),
        _ => true,
    };
    let kept = all.into_iter().filter(is_needed).flat_map(|(_, instruction)| instruction);
    module[..HEADER_WORDS].iter().chain(kept).copied().collect()
}

/// Has each store to workgroup memory made available to the workgroup, and each load made visible.
fn with_shared_accesses(module: &[u32]) -> Vec<u32> {
    let (mut out, scope) = (module[..HEADER_WORDS].to_vec(), module[BOUND]);
    out[BOUND] += 1;
    // Pointer types into workgroup memory, and values of those types. An id is defined before it is used.
    let mut shared = HashSet::new();
    for (operation, instruction) in instructions(module) {
        let start = out.len();
        out.extend(instruction);
        let access = match (operation, &instruction[1..]) {
            (Some(Op::TypePointer), &[id, class, _]) if class == StorageClass::Workgroup as u32 => {
                shared.insert(id);
                continue;
            }
            (Some(Op::TypeInt), &[id, 32, 0]) => {
                out.extend([4 << 16 | Op::Constant as u32, id, scope, Scope::Workgroup as u32]);
                continue;
            }
            (Some(Op::Variable | Op::AccessChain), &[kind, id, ..]) if shared.contains(&kind) => {
                shared.insert(id);
                continue;
            }
            (Some(Op::Load), [_, _, pointer])
            | (Some(Op::CooperativeMatrixLoadKHR), [_, _, pointer, _, _])
                if shared.contains(pointer) =>
            {
                MemoryAccess::MAKE_POINTER_VISIBLE
            }
            (Some(Op::Store), [pointer, _]) | (Some(Op::CooperativeMatrixStoreKHR), [pointer, _, _, _])
                if shared.contains(pointer) =>
            {
                MemoryAccess::MAKE_POINTER_AVAILABLE
            }
            _ => continue,
        };
        out.extend([(access | MemoryAccess::NON_PRIVATE_POINTER).bits(), scope]);
        out[start] += 2 << 16;
    }
    out
}
