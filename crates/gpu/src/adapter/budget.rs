//! How much memory an adapter has to spare. wgpu does not say, so each interface is asked directly.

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

/// Of the largest heap on the device: what others have left if the driver knows, else all of it.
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
    let heaps = memory.memory_heaps_as_slice().iter().enumerate();
    let local = heaps.filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    let (index, heap) = local.max_by_key(|(_, heap)| heap.size)?;
    let spare = budgets.heap_budget[index].saturating_sub(budgets.heap_usage[index]);
    Some(if has_budgets { spare } else { heap.size })
}
