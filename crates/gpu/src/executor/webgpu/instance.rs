//! Loads the system's drivers.

/// One for each interface that could have a GPU.
#[cfg(not(target_os = "linux"))]
pub fn all() -> Vec<wgpu::Instance> {
    let mut wanted = wgpu::InstanceDescriptor::new_without_display_handle();
    wanted.flags = wgpu::InstanceFlags::empty();
    vec![wgpu::Instance::new(wanted)]
}

/// Vulkan without its window-system extensions. Given those, Mesa's device-selection layer tries to reach
/// the display, and on a machine without one the client libraries write errors to standard error.
#[cfg(target_os = "linux")]
pub fn all() -> Vec<wgpu::Instance> {
    use ash::khr::{wayland_surface, xcb_surface, xlib_surface};
    use wgpu::hal::vulkan;

    let wanted = wgpu::hal::InstanceDescriptor {
        name: "riffle",
        flags: wgpu::InstanceFlags::empty(),
        memory_budget_thresholds: Default::default(),
        backend_options: Default::default(),
        telemetry: None,
        display: None,
    };
    let windows = [wayland_surface::NAME, xcb_surface::NAME, xlib_surface::NAME];
    let without_windows =
        |args: vulkan::CreateInstanceCallbackArgs| args.extensions.retain(|name| !windows.contains(name));
    // SAFETY: wgpu must be left the extensions that it relies on. These three it only uses for surfaces,
    // after checking for them, since many systems lack them.
    let instance = unsafe { vulkan::Instance::init_with_callback(&wanted, Some(Box::new(without_windows))) };
    // SAFETY: the instance is new, and nothing else holds it.
    instance
        .into_iter()
        .map(|raw| unsafe { wgpu::Instance::from_hal::<wgpu::hal::api::Vulkan>(raw) })
        .collect()
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs a GPU"]
fn no_window_system_is_asked_for_though_the_driver_offers_one() {
    let windows = |instance: &wgpu::Instance| {
        // SAFETY: the handle is only asked a question, and is not kept.
        let names =
            unsafe { instance.as_hal::<wgpu::hal::api::Vulkan>() }.unwrap().shared_instance().extensions();
        let is_window = |name: &str| ["wayland", "xcb", "xlib"].iter().any(|system| name.contains(system));
        names.iter().filter(|name| is_window(name.to_str().unwrap())).count()
    };
    let usual = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    assert!(windows(&usual) > 0 && windows(&all()[0]) == 0);
}
