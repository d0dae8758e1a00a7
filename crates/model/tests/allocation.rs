//! A step allocates nothing, on any thread. The count is global, so this binary has one test.

#[path = "model/fixture.rs"]
mod fixture;

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use riffle_cpu::{Cpu, Settings};
use riffle_formats::{Checkpoint, DType};
use riffle_model::{Capacity, FrequentTokens, ModelSpec};
use riffle_ops::{Candidate, Candidates, KvFormat, LogitsRequest, Place, Step};

const CAPACITY: Capacity = Capacity { rows: 64, outputs: 8, pages: 32, slots: 2, speculative_rows: 4 };

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator. The provided methods go through these two.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promises are the ones that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// One sequence reads a long prompt in uneven chunks, while another checks drafts.
fn steps() -> Vec<Step> {
    let pages: Vec<u32> = (0..CAPACITY.pages as u32).collect();
    let (prompt_pages, draft_pages) = pages.split_at(28);
    let mut past = 0;
    let step = |(index, rows): (usize, usize)| {
        let mut step = Step::default();
        step.push(
            &[1, 2, 3, 4],
            Place { past: 2 * index, pages: draft_pages, slot: 1, speculative: true },
            4,
        );
        let tokens: Vec<u32> = (past..past + rows).map(|at| at as u32 % 50).collect();
        step.push(&tokens, Place { past, pages: prompt_pages, slot: 0, speculative: false }, 1);
        past += rows;
        step
    };
    [1, 60, 7, 33, 60].into_iter().cycle().take(25).enumerate().map(step).collect()
}

/// Both sequences ask for a proposal after a step. The one that checks drafts kept two rows of it.
fn proposal_after(step: &Step) -> Step {
    let pages: Vec<u32> = (0..CAPACITY.pages as u32).collect();
    let (prompt_pages, draft_pages) = pages.split_at(28);
    let mut proposal = Step::default();
    for (span, pages) in step.spans().iter().zip([draft_pages, prompt_pages]) {
        let past = span.past + if span.speculative { 2 } else { span.rows.len() };
        proposal.push(&[5; 4], Place { past, pages, slot: span.slot, speculative: true }, 0);
    }
    proposal
}

fn allocations_once_warm(spec: &ModelSpec, kv_format: KvFormat) -> usize {
    let cpu = Cpu::new(Settings { threads: 2, max_rows: CAPACITY.rows, ..Settings::default() }).unwrap();
    let mut model = spec.load(cpu, CAPACITY, kv_format).unwrap();
    let queries = vec![LogitsRequest { keep: 5, raw_top: Some(2), ..LogitsRequest::default() }; 5];
    let mut answers = vec![Candidates::default(); 5];
    let steps: Vec<_> = steps().into_iter().map(|step| (proposal_after(&step), step)).collect();
    let mut run = |(proposal, step): &(Step, Step)| {
        model.forward(step, &queries, &mut answers).unwrap();
        model.commit(1, 2);
        // The rare token at the start differs from step to step.
        let mut context = [1; 64];
        context[0] = 30 + step.tokens().len() as u32 % 20;
        (0..2).for_each(|slot| model.note_context(slot, &context));
        let mut proposed = 0;
        let mut choose = |_, candidates: &mut [Candidate]| {
            proposed += 1;
            Some(candidates[0].token)
        };
        model.propose(proposal, 3, &mut choose).unwrap();
        assert_eq!(proposed, if model.draft().is_some() { 6 } else { 0 });
    };
    // The first step, which is the smallest, grows the answers. Nothing else has any growing to do.
    run(&steps[0]);
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    assert!(before > 0, "allocations are not being counted");
    steps[1..].iter().for_each(run);
    ALLOCATIONS.load(Ordering::Relaxed) - before
}

fn specs() -> Vec<(&'static str, ModelSpec)> {
    let read = |name| fixture::read(&fixture::gguf(name)).unwrap();
    let with_draft = |target, path: &Path| read(target).with_draft(&Checkpoint::open(path).unwrap()).unwrap();
    let drafted = [
        ("MTP", read("mtp-moe").with_mtp().unwrap().unwrap()),
        ("FastMTP", with_draft("mtp", &fixture::folder("mtp").join("fast.gguf"))),
        ("DFlash 2", with_draft("qwen35", &fixture::gguf("dflash2"))),
        ("DFlash", with_draft("qwen35", &fixture::gguf("dflash"))),
        ("Gemma's assistant", with_draft("gemma4-small", &fixture::gguf("gemma4-small-assistant"))),
        ("Prism", fixture::read(&fixture::folder("mlx-prism")).unwrap()),
        ("NVFP4", fixture::read(&fixture::folder("nvfp4-moe")).unwrap()),
        ("DSpark", with_draft("qwen35", &fixture::gguf("dspark"))),
    ];
    let shortlisted = [
        ("MTP's shortlist", read("mtp").with_mtp().unwrap().unwrap()),
        ("DSpark's shortlist", with_draft("qwen35", &fixture::gguf("dspark-masks"))),
    ];
    let frequent = FrequentTokens::new(&[0..20, 25..30]);
    let shortlisted = shortlisted.map(|(name, spec)| (name, spec.with_frequent_tokens(frequent.clone())));
    fixture::NAMES.iter().map(|&name| (name, read(name))).chain(drafted).chain(shortlisted).collect()
}

#[test]
fn a_step_allocates_nothing() {
    for (name, float) in specs() {
        for spec in [float.quantize(DType::Q8_0).unwrap(), float] {
            for kv_format in [KvFormat::Int8, KvFormat::Bf16, KvFormat::F32] {
                assert_eq!(allocations_once_warm(&spec, kv_format), 0, "{name}, {kv_format:?}");
            }
        }
    }
}
