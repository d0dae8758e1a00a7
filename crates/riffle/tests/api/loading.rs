use std::fs;

use riffle::inspect::{Fit, Inspector};
use riffle::{DraftMode, Error, HubError, Llm, LoadOptions, LoadPlan, PromptError};

use crate::{greedy, model, options, path};

/// A copy of the tiny model without one of its files.
fn copy_without(left_out: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in
        fs::read_dir(model()).unwrap().map(Result::unwrap).filter(|entry| entry.file_name() != left_out)
    {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    folder
}

#[test]
fn an_inspection_has_the_plan_that_is_loaded() {
    let mut options = LoadOptions { max_context: Some(640), ..options() };
    options.draft.model = Some(path("e2e/tiny/draft"));
    let (plan, inspector) =
        (LoadPlan::new(&model(), &options).unwrap(), Inspector::open(&model(), &options).unwrap());
    let inspection = inspector.inspect().unwrap();
    assert_eq!((&inspection.reasons, &inspection.warnings), (&Vec::new(), &Vec::new()));
    // The process's own size differs from one moment to the next.
    let decisions = |plan: &LoadPlan| {
        let memory = plan.memory();
        (
            plan.hardware().to_string(),
            plan.companions(),
            memory.context,
            memory.shape,
            memory.pages,
            memory.bytes.weights,
        )
    };
    assert_eq!(decisions(inspection.plan().unwrap()), decisions(&plan));
    assert_eq!(plan.companions().draft, options.draft.model);
    assert!(inspector.variants(inspection).unwrap().iter().all(|variant| variant.fit == Fit::Checked(640)));

    let info = plan.load().unwrap().info().clone();
    assert_eq!((&*info.name, info.max_context, info.uses_gpu), ("target", 640, false));
}

#[test]
fn a_draft_that_cannot_be_used_is_a_warning() {
    let mut options = options();
    (options.draft.mode, options.draft.model) = (DraftMode::Auto, Some("./missing.gguf".into()));
    let plan = LoadPlan::new(&model(), &options).unwrap();
    assert!(plan.warnings()[0].starts_with("cannot use the draft ./missing.gguf"), "{:?}", plan.warnings());
    assert_eq!((plan.companions().draft_kind.is_some(), plan.companions().draft), (true, None));
}

#[test]
fn each_refusal_has_its_own_kind_of_error() {
    let refusal = |model: &str, options| Llm::load(model, &options).err().unwrap();
    assert!(matches!(refusal("./missing.gguf", options()), Error::Hub(HubError::NoSuchPath(_))));

    let small = LoadOptions { max_memory: Some(1 << 20), name: Some("mine".into()), ..options() };
    assert!(
        matches!(refusal(&model(), small), Error::Load(text) if text.starts_with("mine does not fit in 1.0MiB"))
    );

    let mut none = options();
    none.scheduler.max_concurrent_requests = 0;
    assert!(
        matches!(refusal(&model(), none), Error::InvalidOption(text) if text.starts_with("max_concurrent_requests is 0"))
    );
}

#[test]
#[should_panic(expected = "main must begin with riffle::process::run_worker")]
fn a_program_that_cannot_be_a_worker_is_never_started_as_one() {
    riffle::process::media_worker();
}

#[test]
fn a_model_without_a_template_only_continues_text() {
    let folder = copy_without("chat_template.jinja");
    let model = folder.path().to_str().unwrap();
    let too_small = LoadOptions { requires_chat: true, max_memory: Some(1 << 20), ..options() };
    assert_eq!(Llm::load(model, &too_small).unwrap_err().to_string(), PromptError::NoTemplate.to_string());
    let plan = LoadPlan::new(model, &options()).unwrap();
    let continued = |llm: Llm| llm.generate("The user", &greedy(8)).unwrap().into_text().unwrap();
    assert_eq!(continued(plan.load().unwrap()), continued(crate::tiny()));
}

#[test]
#[cfg(unix)]
fn a_persistent_cache_outlasts_its_model() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let cache = riffle::DiskCacheOptions {
        persistent: true,
        max_bytes: Some(64 << 20),
        directory: Some(folder.path().join("cache")),
        ..Default::default()
    };
    let options = LoadOptions { disk_cache: Some(cache), ..options() };
    let cached_tokens = || {
        let llm = Llm::load(&model(), &options).unwrap();
        llm.generate(&"1 ".repeat(600), &greedy(1)).unwrap().into_text().unwrap();
        llm.stats().cached_tokens
    };
    assert_eq!(cached_tokens(), 0);
    assert!(cached_tokens() > 1000);
}
