//! A program of its own, since it counts every allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use riffle_media::{Content, File, Media, Permit, Picture, most_bytes};

#[path = "media/fixtures.rs"]
mod fixtures;

const MAX_PIXELS: usize = 1 << 20;
/// The part of the bound that is for remembered PDFs, of which there are none here.
const PAGE_BYTES: usize = 64 << 20;

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call is passed to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are the ones that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the pointer came from `alloc` above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Transparent, with 16 bits a sample.
fn blank_png(width: u32, height: u32) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(png::ColorType::Rgba);
    encoder.set_depth(png::BitDepth::Sixteen);
    encoder.set_compression(png::Compression::Fastest);
    encoder.set_filter(png::Filter::NoFilter);
    let mut writer = encoder.write_header().unwrap();
    let (mut stream, row) = (writer.stream_writer().unwrap(), vec![0; 8 * width as usize]);
    (0..height).for_each(|_| stream.write_all(&row).unwrap());
    stream.finish().unwrap();
    writer.finish().unwrap();
    bytes
}

/// Of the kind that takes the most for each pixel.
fn costliest_jpeg(side: u16, length: usize) -> Vec<u8> {
    let mut bytes = fixtures::fixture("progressive-cmyk.jpg");
    let frame = bytes.windows(2).position(|marker| marker == [0xFF, 0xC2]).unwrap();
    bytes[frame + 5..][..4].copy_from_slice([side.to_be_bytes(); 2].as_flattened());
    bytes.resize(length, 0);
    bytes
}

#[test]
fn the_costliest_images_at_once_stay_within_the_bound() {
    let [small, png] = [blank_png(1024, 1024), blank_png(8192, 4096)].map(File::new);
    // The largest that is decoded in this process, and the largest that may be decoded beside that.
    let [jpeg, small_jpeg] = [costliest_jpeg(4096, 32 << 20), costliest_jpeg(2048, 4 << 20)].map(File::new);
    let before = HELD.load(Relaxed);
    PEAK.store(before, Relaxed);
    let media = Media::new(fixtures::settings(MAX_PIXELS));
    let open = |file: &File, salt: u8| -> Picture {
        let Ok(Content::Image(picture)) = media.batch(&[salt], &Permit::default()).open(file) else {
            panic!("not an image")
        };
        picture.check(&Permit::default()).unwrap();
        picture
    };

    let pictures: Vec<Picture> = (0..24).map(|salt| open(&small, salt)).collect();
    let kept = HELD.load(Relaxed) - before;
    assert!((60 << 20..=64 << 20).contains(&kept), "{kept}");
    thread::scope(|scope| [&png, &jpeg].into_iter().for_each(|file| drop(scope.spawn(|| open(file, 0)))));
    // Its pixels were evicted long ago.
    assert!(*pictures[0].rgb().unwrap() == vec![255; 3 * MAX_PIXELS]);

    let (of_large, at_rest) = (PEAK.load(Relaxed) - before, HELD.load(Relaxed));
    PEAK.store(at_rest, Relaxed);
    open(&small_jpeg, 0);
    let of_small = PEAK.load(Relaxed) - at_rest;
    let (peak, bound) = (of_large + of_small, most_bytes(MAX_PIXELS) - PAGE_BYTES);
    println!("{} MiB of {}", peak >> 20, bound >> 20);
    assert!((bound * 3 / 4..=bound).contains(&peak), "{peak} of {bound}");
}
