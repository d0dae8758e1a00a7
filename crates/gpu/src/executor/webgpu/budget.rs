//! How much memory an adapter has to spare. wgpu does not say, so each interface is asked directly.

use std::path::Path;

#[cfg(target_vendor = "apple")]
pub fn of(adapter: &wgpu::Adapter) -> Option<u64> {
    use objc2_metal::MTLDevice;
    // SAFETY: the handle is only asked a question, and is not kept.
    let metal = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    Some(metal.raw_device().recommendedMaxWorkingSetSize())
}

#[cfg(windows)]
pub fn of(adapter: &wgpu::Adapter) -> Option<u64> {
    // SAFETY: the handle is only asked a question, and is not kept.
    let Some(dx12) = (unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>() }) else { return on_vulkan(adapter) };
    // The default segment group is the local one.
    let memory = dx12.raw_adapter().query_video_memory_info(Default::default()).ok()?;
    Some(memory.Budget.saturating_sub(memory.CurrentUsage))
}

#[cfg(not(any(windows, target_vendor = "apple")))]
pub use on_vulkan as of;

/// The memory that other processes have left, if the driver knows; else the GPU's whole memory.
#[cfg(not(target_vendor = "apple"))]
pub fn on_vulkan(adapter: &wgpu::Adapter) -> Option<u64> {
    use ash::vk;
    // SAFETY: the handles are only asked questions, and are not kept.
    let vulkan = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (instance, device) = (vulkan.shared_instance().raw_instance(), vulkan.raw_physical_device());
    let capabilities = vulkan.physical_device_capabilities();
    let mut budgets = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let has_budgets = capabilities.supports_extension(ash::ext::memory_budget::NAME)
        && vulkan.shared_instance().instance_api_version() >= vk::API_VERSION_1_1
        && capabilities.properties().api_version >= vk::API_VERSION_1_1;
    if has_budgets {
        let mut chain = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budgets);
        // SAFETY: the device is this instance's, and both have the version and extension that the call needs.
        unsafe { instance.get_physical_device_memory_properties2(device, &mut chain) };
    }
    // SAFETY: the device is this instance's.
    let memory = unsafe { instance.get_physical_device_memory_properties(device) };
    let heaps = memory.memory_heaps_as_slice().iter().enumerate().map(|(index, heap)| {
        let spare = budgets.heap_budget[index].saturating_sub(budgets.heap_usage[index]);
        let is_local = heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL);
        Heap { size: heap.size, spare: if has_budgets { spare } else { heap.size }, is_local }
    });
    usable(heaps, capabilities.properties().device_type == vk::PhysicalDeviceType::INTEGRATED_GPU)
}

#[cfg(not(target_vendor = "apple"))]
#[derive(Clone, Copy)]
struct Heap {
    size: u64,
    spare: u64,
    is_local: bool,
}

/// An integrated GPU's heaps are all the same RAM, so they add up. Of a card's heaps only the largest local
/// one counts: the others are across the bus, or a window on that one.
#[cfg(not(target_vendor = "apple"))]
fn usable(heaps: impl Iterator<Item = Heap>, is_integrated: bool) -> Option<u64> {
    match is_integrated {
        true => Some(heaps.map(|heap| heap.spare).sum()),
        false => heaps.filter(|heap| heap.is_local).max_by_key(|heap| heap.size).map(|heap| heap.spare),
    }
}

/// The free part of the RAM that the firmware has set aside for an AMD APU, which Linux does not count as
/// the system's. RADV's heaps do not show it: they are fixed fractions of it and the shared memory together.
pub fn carve_out(pci_device: &Path) -> usize {
    let read = |file| std::fs::read_to_string(pci_device.join(file)).ok()?.trim().parse::<usize>().ok();
    read("mem_info_vram_total").unwrap_or(0).saturating_sub(read("mem_info_vram_used").unwrap_or(0))
}

#[cfg(not(target_vendor = "apple"))]
#[test]
fn an_integrated_gpu_has_all_its_heaps_and_a_card_its_largest() {
    let heap = |size, spare, is_local| Heap { size, spare, is_local };
    let heaps = [heap(32, 30, true), heap(64, 60, true), heap(80, 15, false)];
    assert_eq!(
        [true, false].map(|is_integrated| usable(heaps.into_iter(), is_integrated)),
        [Some(105), Some(60)]
    );
}

#[test]
fn a_carve_out_is_what_the_driver_has_free() {
    let device = tempfile::tempdir().unwrap();
    assert_eq!(carve_out(device.path()), 0);
    std::fs::write(device.path().join("mem_info_vram_total"), "103079215104\n").unwrap();
    std::fs::write(device.path().join("mem_info_vram_used"), "1073741824\n").unwrap();
    assert_eq!(carve_out(device.path()), 95 << 30);
}
