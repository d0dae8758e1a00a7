//! Images through the real tower and decoder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use riffle_cpu::Cpu;
use riffle_engine::{Engine, Event, Grid, Image, Request, Settings, Speculation};
use riffle_formats::{Checkpoint, Gguf};
use riffle_model::{Capacity, ModelSpec};
use riffle_ops::KvFormat;

use crate::client::{collect, disk, run, submit};

const PAD: u32 = 259;
const CAPACITY: Capacity = Capacity { rows: 40, outputs: 16, pages: 32, slots: 2, speculative_rows: 8 };

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../model/tests/fixtures").join(name)
}

fn open(name: &str) -> Checkpoint {
    Checkpoint::open(&fixture(name)).unwrap()
}

fn seeing(model: &str) -> ModelSpec {
    ModelSpec::read(&open(model)).unwrap().with_vision(&open("vision/mmproj.gguf"), 1 << 17).unwrap().unwrap()
}

fn start(spec: &ModelSpec, settings: Settings) -> Engine {
    let cpu = Cpu::new(riffle_cpu::Settings { threads: 1, max_rows: CAPACITY.rows, isa: None }).unwrap();
    Engine::start(spec.load(cpu, CAPACITY, KvFormat::F32).unwrap(), settings)
}

/// The fixture's prompt, with its tokens folded into a vocabulary of this size.
fn request(vocabulary: u32) -> Request {
    let expected = Gguf::open(&fixture("vision/expected.gguf")).unwrap();
    let [tokens, grids] = ["tokens", "grids"].map(|key| expected.metadata().integers(key).unwrap().unwrap());
    let tokens = Vec::from_iter(tokens.into_iter().map(|token| token as u32));
    let starts = (1..tokens.len()).filter(|&at| tokens[at] == PAD && tokens[at - 1] != PAD);
    let images = starts.zip(grids.as_chunks().0).map(|(at, &[rows, columns])| {
        let grid = Grid { rows: rows as usize, columns: columns as usize };
        let rgb =
            Vec::from_iter((0..grid.cells() * 32 * 32 * 3).map(|index| (index * index / 7 % 251) as u8));
        Image { at, grid, digest: [0; 32], pixels: Arc::new(Arc::new(rgb)) }
    });
    let prompt = tokens.iter().map(|token| token % vocabulary).collect();
    Request { images: images.collect(), logprobs: Some(20), ..Request::new(prompt, 30) }
}

#[test]
fn logits_after_three_images_match_transformers() {
    let expected = Gguf::open(&fixture("vision/expected.gguf")).unwrap().tensors()["logits"].to_f32();
    for model in ["vision", "vision/model.gguf"] {
        let engine = start(&seeing(model), Settings::default());
        let (_handle, events) = submit(&engine, Request { labels: (0..262).collect(), ..request(262) });
        let found = events
            .iter()
            .find_map(|event| if let Event::Logits(logits) = event { Some(logits) } else { None })
            .unwrap();
        let error =
            found.iter().zip(&expected).map(|(found, expected)| (found - expected).abs()).fold(0.0, f32::max);
        println!("{error:.1e}");
        assert!(found.len() == expected.len() && error < 5e-5, "{model} is off by {error}");
    }
}

#[test]
fn company_the_cache_and_a_restart_change_no_bit_and_encode_nothing_again() {
    let (spec, folder) = (seeing("vision"), tempfile::tempdir().unwrap());
    let alone = run(&start(&spec, Settings::default()), request(262));
    let persistent = || Settings { disk: Some(disk(folder.path())), ..Settings::default() };

    let engine = start(&spec, persistent());
    let company = submit(&engine, Request::new(vec![1, 2, 3], 200));
    // The breakpoint is inside the last image.
    assert_eq!(run(&engine, Request { cache_breakpoints: vec![70], ..request(262) }).bits, alone.bits);
    collect(company);
    let mut edited = request(262);
    *edited.prompt.iter_mut().nth_back(5).unwrap() += 1;
    let cold =
        run(&start(&spec, Settings::default()), Request { prompt: edited.prompt.clone(), ..request(262) });
    let warm = run(&engine, edited);
    assert!(warm.cached == 70 && warm.bits == cold.bits && warm.bits != alone.bits);
    assert_eq!(engine.stats().encoded_images, 3);
    drop(engine);

    let engine = start(&spec, persistent());
    let restored = run(&engine, request(262));
    assert!(restored.cached == request(262).prompt.len() - 1 && restored.bits == alone.bits);
    assert_eq!(engine.stats().encoded_images, 0);
}

#[test]
fn drafts_change_no_bit_after_images() {
    let drafted =
        [seeing("mtp").with_mtp().unwrap().unwrap(), seeing("qwen35").with_draft(&open("dflash2")).unwrap()];
    for (plain, drafted) in ["mtp", "qwen35"].map(seeing).iter().zip(drafted) {
        let speculation = Speculation { ngrams: true, verify_all: true };
        let engine = start(&drafted, Settings { speculation, ..Settings::default() });
        assert_eq!(run(&engine, request(50)).bits, run(&start(plain, Settings::default()), request(50)).bits);
        assert!(engine.stats().drafted_tokens > 20);
    }
}
