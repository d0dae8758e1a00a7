//! The two sides of a [`Split`]. Their modules have the same functions, so an operation is written once.

use std::cell::{Ref, RefCell};

use arrayvec::ArrayVec;
use riffle_ops::Backend;

use super::Split;

/// Something that lives on one side.
#[derive(Clone)]
pub enum Placed<D, H> {
    Device(D),
    Host(H),
}

impl<D, H> Placed<D, H> {
    pub fn is_on_device(&self) -> bool {
        matches!(self, Self::Device(_))
    }
}

/// A buffer with room on both sides. Its rows are copied over when the side that lacks them reads it.
pub struct Buffer<D: Backend, H: Backend>(RefCell<Copies<D, H>>);

struct Copies<D: Backend, H: Backend> {
    device: D::Buffer,
    host: H::Buffer,
    is_on_device: bool,
    is_on_host: bool,
}

impl<D: Backend, H: Backend> Buffer<D, H> {
    pub(super) fn new(device: D::Buffer, host: H::Buffer) -> Self {
        Self(RefCell::new(Copies { device, host, is_on_device: true, is_on_host: true }))
    }

    pub(super) fn is_on_device(&self) -> bool {
        self.0.borrow().is_on_device
    }

    /// For what is cheaper to make twice than to carry over.
    pub(super) fn outputs(&mut self) -> (&mut D::Buffer, &mut H::Buffer) {
        let copies = self.0.get_mut();
        (copies.is_on_device, copies.is_on_host) = (true, true);
        (&mut copies.device, &mut copies.host)
    }
}

/// Runs the body with `$side` naming one of the modules below.
macro_rules! on_side {
    ($is_on_device:expr, $side:ident => $body:expr) => {
        if $is_on_device {
            use super::sides::device as $side;
            $body
        } else {
            use super::sides::host as $side;
            $body
        }
    };
}
pub(super) use on_side;

/// What is the same for both sides, but for the names.
macro_rules! accessors {
    ($variant:ident, $part:ident, $field:ident, $is_on_device:literal) => {
        pub fn backend<D: Backend, H: Backend>(split: &mut Split<D, H>) -> &mut $part {
            &mut split.$field
        }

        pub use Placed::$variant as place;

        pub fn part<D, H>(placed: &Placed<D, H>) -> &$part {
            let Placed::$variant(part) = placed else { panic!("an operation spans both sides") };
            part
        }

        pub fn part_mut<D, H>(placed: &mut Placed<D, H>) -> &mut $part {
            let Placed::$variant(part) = placed else { panic!("an operation spans both sides") };
            part
        }

        pub fn inputs<'a, D: Backend, H: Backend, const N: usize>(
            split: &mut Split<D, H>,
            buffers: [&'a Buffer<D, H>; N],
        ) -> [Ref<'a, $part::Buffer>; N] {
            bring(split, buffers);
            buffers.map(|buffer| Ref::map(buffer.0.borrow(), |copies| &copies.$field))
        }

        /// The other side's copy goes stale.
        pub fn output<D: Backend, H: Backend>(buffer: &mut Buffer<D, H>) -> &mut $part::Buffer {
            let copies = buffer.0.get_mut();
            (copies.is_on_device, copies.is_on_host) = ($is_on_device, !$is_on_device);
            &mut copies.$field
        }
    };
}

pub mod device {
    use super::*;

    accessors!(Device, D, device, true);

    pub fn bring<D: Backend, H: Backend, const N: usize>(
        split: &mut Split<D, H>,
        buffers: [&Buffer<D, H>; N],
    ) {
        for buffer in buffers.into_iter().filter(|buffer| !buffer.is_on_device()) {
            let copies = &mut *buffer.0.borrow_mut();
            let read = split.host.read_into(&copies.host, &mut split.crossing);
            split.failure = split.failure.take().or(read.err());
            split.device.write(&split.crossing, &mut copies.device);
            copies.is_on_device = true;
        }
    }
}

pub mod host {
    use super::*;

    accessors!(Host, H, host, false);

    /// Copies the buffers to the host in one trip, since the trip is what costs the time.
    pub fn bring<D: Backend, H: Backend, const N: usize>(
        split: &mut Split<D, H>,
        buffers: [&Buffer<D, H>; N],
    ) {
        // A buffer that is named twice is borrowed already, and is on its way.
        let copies = buffers.iter().filter_map(|buffer| buffer.0.try_borrow_mut().ok());
        let mut missing: ArrayVec<_, N> = copies.filter(|copies| !copies.is_on_host).collect();
        if missing.is_empty() {
            return;
        }
        let (sources, mut targets): (ArrayVec<_, N>, ArrayVec<_, N>) = (missing.iter_mut())
            .map(|copies| {
                let Copies { device, host, is_on_host, .. } = &mut **copies;
                *is_on_host = true;
                (&*device, host)
            })
            .unzip();
        let read = split
            .device
            .read_each(&sources, &mut split.crossing, |index, rows| split.host.write(rows, targets[index]));
        split.failure = split.failure.take().or(read.err());
    }
}
