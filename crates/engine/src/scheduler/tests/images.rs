//! Images in prompts: their positions, what is reused, and the tower's turns.

use std::sync::Arc;
use std::time::Duration;

use super::harness::{IMAGE_TOKENS, Setup, image, reply, text, with_breakpoints};
use crate::scheduler::sequence::Images;
use crate::{Event, Failure, Image, Pixels, Refusal, Request};

fn showing(images: Vec<Image>, request: Request) -> Request {
    Request { images, ..request }
}

#[test]
fn an_image_counts_for_its_longer_side() {
    let images = Images::new(vec![image(5, (2, 3), 0), image(12, (2, 1), 0)], None);
    let expected = [
        [4, 4, 4],
        [5, 5, 5],
        [5, 5, 6],
        [5, 5, 7],
        [5, 6, 5],
        [5, 6, 6],
        [5, 6, 7],
        [8, 8, 8],
        [9, 9, 9],
        [9, 10, 9],
        [11, 11, 11],
    ];
    assert_eq!(Vec::from_iter((4..15).map(|index| images.position(index))), expected);
}

#[test]
fn the_cache_tells_images_apart_by_pixels_grid_and_place() {
    for state_len in [0, 4] {
        let mut harness = Setup { state_len, ..Setup::default() }.start();
        let mut cached =
            |images| harness.serve(showing(images, with_breakpoints(text(1, 200), &[40], 1))).cached;
        assert_eq!(cached(vec![image(40, (6, 8), 1)]), 0);
        assert_eq!(cached(vec![image(40, (6, 8), 1)]), 199);
        assert_eq!(cached(vec![image(40, (6, 8), 2)]), 40);
        assert_eq!(cached(vec![image(40, (8, 6), 1)]), 40);
        assert_eq!(cached(vec![image(41, (6, 8), 1)]), 40);
    }
}

#[test]
fn an_image_is_encoded_once_for_each_salt_until_it_is_pushed_out() {
    let mut harness = Setup::default().start();
    let mut encoded = |seed, look, salt: &[u8], cache| {
        let request = Request { cache, cache_salt: salt.into(), ..Request::new(text(seed, 500), 1) };
        harness.serve(showing(vec![image(seed, (10, 15), look), image(300, (10, 15), look)], request));
        harness.scheduler.stats().encoded_images
    };
    assert_eq!([encoded(1, 1, b"", true), encoded(2, 1, b"", true), encoded(3, 1, b"x", true)], [1, 1, 2]);
    assert_eq!([encoded(4, 1, b"", true), encoded(5, 2, b"", true), encoded(6, 1, b"", true)], [2, 3, 3]);
    assert_eq!([encoded(7, 1, b"x", true), encoded(8, 1, b"", false), encoded(9, 1, b"", false)], [4, 5, 6]);
}

#[test]
fn a_reply_goes_on_while_another_request_has_its_image_encoded() {
    let mut harness = Setup { row_time: Duration::from_millis(20), ..Setup::default() }.start();
    let talker = harness.submit(Request::new(text(1, 4), 1000));
    harness.step();
    let _looker = harness.submit(showing(vec![image(0, (10, 20), 1)], Request::new(text(2, 210), 1)));
    let mut turns = 0;
    while harness.scheduler.stats().encoded_images == 0 {
        let (before, _) = (harness.scheduler.stats().encode_seconds, talker.events.try_iter().count());
        harness.step();
        let seconds = harness.scheduler.stats().encode_seconds - before;
        assert!(seconds < 0.41 && talker.events.try_iter().count() == 1, "{seconds} s");
        turns += usize::from(seconds > 0.0);
    }
    assert!((10..=12).contains(&turns), "{turns} turns");
}

#[test]
fn work_on_a_cancelled_image_is_not_taken_up_on_another_model() {
    let mut harness = Setup::default().start();
    let request = || showing(vec![image(0, (10, 20), 1)], Request::new(text(2, 210), 3));
    let mut client = harness.submit(request());
    harness.step();
    client.handle = None;
    harness.finish();
    harness.replace_model();
    assert_eq!(harness.serve(request()).tokens, Setup::default().start().serve(request()).tokens);
}

#[test]
fn pixels_that_cannot_be_made_fail_their_request_alone() {
    struct Broken;
    impl Pixels for Broken {
        fn rgb(&self) -> Result<Arc<Vec<u8>>, String> {
            Err("it is gone".into())
        }
    }
    let mut harness = Setup::default().start();
    let images = [Image { pixels: Arc::new(Broken), ..image(3, (2, 2), 1) }, image(3, (2, 2), 2)];
    let [broken, sound] =
        images.map(|image| harness.submit(showing(vec![image], Request::new(text(1, 20), 2))));
    harness.finish();
    assert_eq!(
        reply(&broken),
        [Event::Failed(Failure::Engine("an image cannot be encoded: it is gone".into()))]
    );
    assert!(matches!(reply(&sound)[..], [Event::Token(_), Event::Token(_), Event::Finished(_)]));
}

#[test]
fn images_must_fit_the_tower_and_the_prompt() {
    let shape = riffle_model::VisionShape { token_edge: 1, max_tokens: IMAGE_TOKENS, hidden: 1 };
    let check = |images, shape| showing(images, Request::new(text(1, 300), 1)).check_images(shape);
    assert_eq!(check(vec![image(0, (10, 20), 0), image(200, (10, 10), 0)], Some(shape)), Ok(()));
    assert_eq!(check(vec![image(0, (1, 1), 0)], None), Err(Refusal::TextOnly));
    assert_eq!(
        check(vec![image(0, (1, 201), 0)], Some(shape)),
        Err(Refusal::ImageSize { tokens: 201, limit: 200 })
    );
    for second in [199, 201] {
        let images = vec![image(0, (10, 20), 0), image(second, (10, 10), 0)];
        assert_eq!(check(images, Some(shape)), Err(Refusal::MisplacedImage));
    }
}
