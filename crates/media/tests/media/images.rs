use std::sync::Arc;

use riffle_media::{Content, Error, File, Media, Permit, Picture, Settings, Size, Worker};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::fixtures::{fixture, settings};

#[derive(Deserialize)]
struct Case {
    name: String,
    max_pixels: usize,
    width: usize,
    height: usize,
    /// A JPEG has a PNG beside it instead, since decoders may differ.
    sha256: Option<String>,
}

pub fn picture(media: &Arc<Media>, salt: &str, bytes: Vec<u8>) -> Result<Picture, Error> {
    match media.batch(salt.as_bytes(), &Permit::default()).open(&File::new(bytes))? {
        Content::Image(picture) => Ok(picture),
        Content::Pdf(_) => panic!("not an image"),
    }
}

/// The greatest and the mean difference from the pixels of a PNG.
pub fn distance(rgb: &[u8], png: &str) -> (u8, f64) {
    let expected = image::load_from_memory(&fixture(png)).unwrap().into_rgb8().into_raw();
    assert_eq!(rgb.len(), expected.len());
    let differences = rgb.iter().zip(&expected).map(|(a, b)| a.abs_diff(*b));
    (differences.clone().max().unwrap(), differences.map(f64::from).sum::<f64>() / rgb.len() as f64)
}

#[test]
fn pixels_are_those_of_transformers() {
    let cases: Vec<Case> = serde_json::from_slice(&fixture("images.json")).unwrap();
    assert_eq!(cases.len(), 28);
    for Case { name, max_pixels, width, height, sha256 } in cases {
        let picture = picture(&Media::new(settings(max_pixels)), "", fixture(&name)).unwrap();
        assert_eq!(picture.size(), Size { width, height }, "{name}");
        let rgb = picture.rgb().unwrap();
        if let Some(expected) = sha256 {
            assert_eq!(format!("{:x}", Sha256::digest(&*rgb)), expected, "{name}");
        } else {
            let (most, mean) = distance(&rgb, &format!("{name}.png"));
            println!("{name}: at most {most}, and {mean:.3} on average");
            assert!(most <= 4 && mean < 0.5, "{name}: {most}, {mean}");
        }
    }
}

#[test]
fn pixels_are_shared_only_under_one_salt() {
    let media = Media::new(settings(1 << 16));
    let rgb = |salt| picture(&media, salt, fixture("noise.png")).unwrap().rgb().unwrap();
    let (first, again, other) = (rgb("a"), rgb("a"), rgb("b"));
    assert!(Arc::ptr_eq(&first, &again) && !Arc::ptr_eq(&first, &other));
    assert_eq!(first, other);
}

#[test]
fn a_worker_that_cannot_start_is_not_the_files_fault() {
    let media =
        Media::new(Settings { worker: Some(Worker::new("no/such/program", ["x"])), ..settings(1 << 16) });
    let check = |name| picture(&media, "", fixture(name)).unwrap().check(&Permit::default());
    assert!(matches!(check("lossy.webp"), Err(Error::NoWorker(why)) if why.starts_with("no/such/program")));
    assert_eq!(check("noise.png"), Ok(()));
}
