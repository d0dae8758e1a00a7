//! Keeps a device's buffers wired in memory on macOS.
//!
//! Metal unwires what the GPU has not used for about a second, and wiring a large model again takes a
//! quarter of a second: an agent would pay that after every tool call. Buffers in a residency set stay
//! wired, for as long as the request is renewed. Other systems need none of this.

#[cfg(target_vendor = "apple")]
pub use metal::{Member, Residency};

#[cfg(not(target_vendor = "apple"))]
#[derive(Default)]
pub struct Residency {}

#[cfg(not(target_vendor = "apple"))]
pub enum Member {}

#[cfg(not(target_vendor = "apple"))]
impl Residency {
    pub fn add(&self, _: &wgpu::Device, _: &wgpu::Buffer) -> Option<Member> {
        None
    }
}

#[cfg(target_vendor = "apple")]
mod metal {
    use std::sync::{Arc, Mutex, PoisonError, Weak};
    use std::time::Duration;

    use objc2::Message;
    use objc2::rc::{Retained, autoreleasepool};
    use objc2::runtime::ProtocolObject;
    use objc2_metal::{MTLAllocation, MTLDevice, MTLResidencySet, MTLResidencySetDescriptor};
    use wgpu::hal::api::Metal;

    const RENEWAL: Duration = Duration::from_millis(50);

    /// Has a set for as long as there are buffers.
    #[derive(Default)]
    pub struct Residency(Mutex<Weak<Mutex<Set>>>);

    /// A set whose residency request is renewed until all its members are dropped.
    #[derive(Clone)]
    struct ResidencySet(Arc<Mutex<Set>>);

    struct Set {
        raw: Retained<ProtocolObject<dyn MTLResidencySet>>,
        has_new_members: bool,
    }

    // SAFETY: a residency set belongs to no thread, and the mutex keeps its callers apart.
    unsafe impl Send for Set {}

    /// A set holds on to its buffers, so dropping this takes one out.
    pub struct Member {
        set: ResidencySet,
        buffer: Retained<ProtocolObject<dyn MTLAllocation>>,
    }

    // SAFETY: the buffer is only passed to the set and released, which any thread may do.
    unsafe impl Send for Member {}
    // SAFETY: a shared reference gives no access to it.
    unsafe impl Sync for Member {}

    impl Residency {
        pub fn add(&self, device: &wgpu::Device, buffer: &wgpu::Buffer) -> Option<Member> {
            let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let set = current.upgrade().map(ResidencySet).or_else(|| ResidencySet::new(device))?;
            *current = Arc::downgrade(&set.0);
            set.add(buffer)
        }
    }

    impl ResidencySet {
        /// `None` before macOS 15, or if the GPU has no such sets, as a virtual one may not.
        fn new(device: &wgpu::Device) -> Option<Self> {
            if !objc2::available!(macos = 15.0) {
                return None;
            }
            // SAFETY: the handle is only used to make a new object, and is not kept.
            let metal = unsafe { device.as_hal::<Metal>() }?;
            let raw = metal
                .raw_device()
                .newResidencySetWithDescriptor_error(&MTLResidencySetDescriptor::new())
                .ok()?;
            let set = Arc::new(Mutex::new(Set { raw, has_new_members: false }));
            let watched = Arc::downgrade(&set);
            let renew = move || {
                while watched.upgrade().map(|set| Self(set).with(Set::renew)).is_some() {
                    std::thread::sleep(RENEWAL);
                }
            };
            std::thread::Builder::new().name("riffle-residency".into()).spawn(renew).ok()?;
            Some(Self(set))
        }

        fn add(&self, buffer: &wgpu::Buffer) -> Option<Member> {
            // SAFETY: the buffer is retained, and neither its contents nor its state in wgpu are touched.
            let metal = unsafe { buffer.as_hal::<Metal>() }?;
            let buffer = ProtocolObject::from_retained(metal.raw_handle().retain());
            self.with(|set| {
                set.raw.addAllocation(&buffer);
                set.has_new_members = true;
            });
            Some(Member { set: self.clone(), buffer })
        }

        fn with(&self, work: impl FnOnce(&mut Set)) {
            autoreleasepool(|_| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)));
        }
    }

    impl Set {
        fn renew(&mut self) {
            if std::mem::take(&mut self.has_new_members) {
                self.raw.commit();
            }
            self.raw.requestResidency();
        }
    }

    impl Drop for Set {
        fn drop(&mut self) {
            self.raw.endResidency();
        }
    }

    impl Drop for Member {
        fn drop(&mut self) {
            self.set.with(|set| {
                set.raw.removeAllocation(&self.buffer);
                set.raw.commit();
            });
        }
    }
}
