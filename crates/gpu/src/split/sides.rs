//! The two sides of a [`Split`]. Their modules have the same functions, so an operation is written once.

use std::cell::{Ref, RefCell};

use riffle_ops::Backend;

use super::Split;
use crate::{Gpu, rows};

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

/// Has room on both sides. Its rows cross over when the side that lacks them reads it.
pub struct Buffer<H: Backend>(RefCell<Copies<H>>);

struct Copies<H: Backend> {
    device: rows::Buffer,
    host: H::Buffer,
    is_on_device: bool,
    is_on_host: bool,
}

impl<H: Backend> Buffer<H> {
    pub(super) fn new(device: rows::Buffer, host: H::Buffer) -> Self {
        Self(RefCell::new(Copies { device, host, is_on_device: true, is_on_host: true }))
    }

    pub(super) fn is_on_device(&self) -> bool {
        self.0.borrow().is_on_device
    }

    /// For what is cheaper to make twice than to carry over.
    pub(super) fn outputs(&mut self) -> (&mut rows::Buffer, &mut H::Buffer) {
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
    ($variant:ident, $part:ident, $field:ident, $backend:ty, $is_on_device:literal) => {
        pub fn backend<H: Backend>(split: &mut Split<H>) -> &mut $backend {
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

        pub fn inputs<'a, H: Backend, const N: usize>(
            split: &mut Split<H>,
            buffers: [&'a Buffer<H>; N],
        ) -> [Ref<'a, <$backend as Backend>::Buffer>; N] {
            bring(split, buffers);
            buffers.map(|buffer| Ref::map(buffer.0.borrow(), |copies| &copies.$field))
        }

        /// The other side's copy goes stale.
        pub fn output<H: Backend>(buffer: &mut Buffer<H>) -> &mut <$backend as Backend>::Buffer {
            let copies = buffer.0.get_mut();
            (copies.is_on_device, copies.is_on_host) = ($is_on_device, !$is_on_device);
            &mut copies.$field
        }
    };
}

pub mod device {
    use super::*;

    accessors!(Device, D, device, Gpu, true);

    pub fn bring<H: Backend, const N: usize>(split: &mut Split<H>, buffers: [&Buffer<H>; N]) {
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

    accessors!(Host, H, host, H, false);

    /// They all come in one trip, which is what costs the time.
    pub fn bring<H: Backend, const N: usize>(split: &mut Split<H>, buffers: [&Buffer<H>; N]) {
        let Split { device: Gpu { recorder, .. }, host, crossing, .. } = split;
        let places = buffers.map(|buffer| {
            let Copies { device, is_on_host, .. } = &*buffer.0.borrow();
            (!is_on_host).then(|| recorder.request(&device.memory, device.span(0..device.rows)))
        });
        if places.iter().all(Option::is_none) {
            return;
        }
        let mut deliver = |inbox: Option<&[u32]>| {
            for (buffer, words) in buffers.iter().zip(&places) {
                let Some(words) = words.clone() else { continue };
                let copies = &mut *buffer.0.borrow_mut();
                match inbox {
                    Some(inbox) => copies.device.unpad(&inbox[words], crossing),
                    None => crossing.resize(copies.device.rows * copies.device.width, 0.0),
                }
                host.write(crossing, &mut copies.host);
                copies.is_on_host = true;
            }
        };
        // A lost device fails the submission. Until then the host only needs the right number of rows.
        if recorder.receive(|inbox| deliver(Some(inbox))).is_err() {
            deliver(None);
        }
    }
}
