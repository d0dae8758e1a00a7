//! A model keeps its id, and no other takes it.

use riffle_hub::Error;

use crate::library::checkpoint;
use crate::mock::REPO;
use crate::*;

const FIRST: &str = "qwen/model.gguf";
/// It comes before the first in the order of paths.
const LATER: &str = "other/model.gguf";

fn with_first() -> (Fixture, PathBuf) {
    let fixture = Fixture::new(&[]);
    let root = fixture.library().folder.unwrap();
    write_files(&root, &[(FIRST, b"first".into())]);
    assert_eq!(fixture.ids(), ["model"]);
    (fixture, root)
}

#[test]
fn a_namesake_takes_no_id_and_makes_removing_by_that_name_ambiguous() {
    let (fixture, root) = with_first();
    write_files(&root, &files(&[LATER]));
    assert_eq!(fixture.ids(), [LATER, "model"]);
    assert_eq!(fixture.library().scan()[1].model.path, root.join(FIRST));
    let message = fixture.library().removal("model").unwrap_err().to_string();
    assert!(message.contains(&format!("could mean any of {LATER}, {FIRST}")), "{message}");

    fixture.remove(FIRST);
    assert_eq!(fixture.ids(), [LATER]);
    assert!(matches!(fixture.library().removal("model"), Err(Error::NotInLibrary(_))));
    write_files(&root, &files(&[FIRST]));
    assert_eq!(fixture.ids(), [LATER, "model"]);
}

#[test]
fn an_id_follows_its_files_when_they_move_and_no_others() {
    let (fixture, root) = with_first();
    fs::rename(root.join("qwen"), root.join("moved")).unwrap();
    assert_eq!(fixture.ids(), ["model"]);
    fs::remove_dir_all(root.join("moved")).unwrap();
    write_files(&root, &files(&[LATER]));
    assert_eq!(fixture.ids(), [LATER]);
}

#[test]
fn with_an_unreadable_record_no_namesake_gets_the_name() {
    let (fixture, root) = with_first();
    write_files(&root, &files(&[LATER]));
    let file = fixture.library().ids_file.unwrap();
    for contents in ["{", r#"{"version": 2, "folders": {}}"#] {
        fs::write(&file, contents).unwrap();
        assert_eq!(fixture.ids(), [LATER, FIRST]);
        assert_eq!(fs::read_to_string(&file).unwrap(), contents);
    }
}

#[test]
fn a_version_1_record_opens() {
    let (fixture, root) = with_first();
    write_files(&root, &files(&[LATER]));
    let records = serde_json::json!({LATER: {"id": "model", "stamp": {"bytes": 1, "modified_ns": 2}}});
    let document = serde_json::json!({"version": 1, "folders": {root.canonicalize().unwrap().to_str().unwrap(): records}});
    fs::write(fixture.library().ids_file.unwrap(), document.to_string()).unwrap();
    assert_eq!(fixture.ids(), ["model", FIRST]);
}

#[test]
fn a_folder_does_not_take_a_cached_models_id() {
    let fixture = Fixture::new(&files(&[GGUF]));
    fixture.pull(REPO, &[]).unwrap();
    let root = fixture.library().folder.unwrap();
    ["acme/tiny", "a/tiny"]
        .iter()
        .for_each(|path| write_files(&root.join(path), &checkpoint("LlamaForCausalLM")));
    assert_eq!(fixture.ids(), ["tiny", "acme/tiny/", REPO]);
    assert!(matches!(fixture.library().removal(REPO), Err(Error::AmbiguousName { .. })));
    fixture.remove("acme/tiny/");
    assert_eq!(fixture.ids(), ["tiny", REPO]);
}

#[test]
fn the_first_scan_gives_a_shared_name_to_the_first_and_later_scans_to_none() {
    let fixture = Fixture::new(&[]);
    let root = fixture.library().folder.unwrap();
    write_files(&root, &files(&["a/model.gguf", "b/model.gguf"]));
    assert_eq!(fixture.ids(), ["model", "b/model.gguf"]);
    assert!(matches!(fixture.library().removal("model"), Err(Error::AmbiguousName { .. })));
    write_files(&root, &files(&["c/new.gguf", "d/new.gguf"]));
    assert_eq!(fixture.ids(), ["model", "b/model.gguf", "c/new.gguf", "d/new.gguf"]);
}

#[test]
fn a_sole_copy_inherits_the_id() {
    for (copies, ids) in
        [(&[LATER][..], &["model"][..]), (&[LATER, "x/model.gguf"], &[LATER, "x/model.gguf"])]
    {
        let (fixture, root) = with_first();
        for copy in copies {
            write_files(&root, &[(copy, b"first".into())]);
            let file = fs::File::options().write(true).open(root.join(copy)).unwrap();
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        fs::remove_file(root.join(FIRST)).unwrap();
        assert_eq!(fixture.ids(), ids);
    }
}

#[test]
fn a_folders_id_never_removes_a_repository() {
    let fixture = Fixture::new(&files(&[GGUF]));
    fixture.pull(REPO, &[]).unwrap();
    for name in ["acme/tiny/", "acme/tiny/ "] {
        assert!(matches!(fixture.library().removal(name), Err(Error::NotInLibrary(_))));
    }
    for address in ["hf://acme/tiny/", "https://huggingface.co/acme/tiny/"] {
        assert_eq!(fixture.library().removal(address).unwrap().paths, [fixture.repo()]);
    }
}

impl Fixture {
    /// As `hf download` does, which saves no listing.
    fn download_with_hf(&self, names: &[&str]) {
        write_files(&self.snapshot(), &files(names));
        write_files(&self.repo(), &[("refs/main", self.commit.clone().into())]);
    }

    /// The files of the models that have `name`, and so would use its settings.
    fn files_named(&self, name: &str) -> Vec<String> {
        let mut models = self.library().scan();
        models.retain(|stored| stored.model.name == name || stored.other_names.iter().any(|own| own == name));
        models.iter().map(|stored| stored.model.path.file_name().unwrap().to_str().unwrap().into()).collect()
    }
}

#[test]
fn a_removed_variants_name_passes_to_no_other_file() {
    const GONE: &str = "acme/tiny:Q4_K_M";
    for company in [&["T-Q8_0.gguf"][..], &["T-UD-Q8_0.gguf"], &[]] {
        let fixture = Fixture::new(&[]);
        fixture.download_with_hf(&[&["T-Q4_K_M.gguf", "T-UD-Q4_K_M.gguf"], company].concat());
        fixture.remove(GONE);
        assert!(matches!(fixture.library().removal(GONE), Err(Error::NotInLibrary(_))), "{company:?}");
        assert!(fixture.files_named(GONE).is_empty(), "{company:?}");
        assert_eq!(fixture.files_named("acme/tiny:UD-Q4_K_M"), ["T-UD-Q4_K_M.gguf"]);
        for id in fixture.ids() {
            fixture.remove(&id);
        }
        assert!(!fixture.repo().exists());
    }
}

#[test]
fn a_variant_is_removed_by_its_label_stem_or_path_and_by_no_ending() {
    let fixture = Fixture::new(&[]);
    fixture.download_with_hf(&["T-Q8_0.gguf", "T-UD-Q4_K_M.gguf"]);
    let removal = |variant: &str| fixture.library().removal(&format!("{REPO}:{variant}"));
    for variant in ["ud-q4_k_m", "T-UD-Q4_K_M", "T-UD-Q4_K_M.gguf"] {
        assert_eq!(removal(variant).unwrap().paths, [fixture.snapshot().join("T-UD-Q4_K_M.gguf")]);
    }
    assert!(matches!(removal("Q4_K_M"), Err(Error::NotInLibrary(_))));
}

#[test]
fn a_cached_model_keeps_its_names_as_variants_come_and_go() {
    let fixture = Fixture::new(&[]);
    fixture.download_with_hf(&["T-Q8_0.gguf"]);
    assert_eq!(fixture.ids(), [REPO]);
    fixture.download_with_hf(&["T-Q4_K_M.gguf"]);
    assert_eq!(fixture.ids(), ["acme/tiny:Q4_K_M", "acme/tiny:Q8_0"]);
    assert_eq!(fixture.files_named(REPO), ["T-Q8_0.gguf"]);
    assert!(matches!(fixture.library().removal(REPO), Err(Error::AmbiguousName { .. })));
    fixture.remove("acme/tiny:Q8_0");
    assert_eq!(fixture.ids(), ["acme/tiny:Q4_K_M"]);
    assert!(fixture.files_named(REPO).is_empty());
}

#[test]
fn a_copy_in_an_earlier_commit_is_not_listed_again_under_its_earlier_id() {
    let fixture = Fixture::new(&files(&["T-Q8_0.gguf"]));
    fixture.pull(REPO, &[]).unwrap();
    assert_eq!(fixture.ids(), [REPO]);
    fixture.hub.commit(&files(&["T-Q8_0.gguf", "T-Q4_K_M.gguf"]));
    fixture.pull(REPO, &["T-Q8_0.gguf", "T-Q4_K_M.gguf"]).unwrap();
    assert_eq!(fixture.ids(), ["acme/tiny:Q4_K_M", "acme/tiny:Q8_0"]);
    assert_eq!(fixture.files_named(REPO), ["T-Q8_0.gguf"]);
}

#[test]
fn a_file_that_its_publisher_renames_keeps_its_id() {
    let fixture = Fixture::new(&[]);
    for name in [GGUF, "tiny-v2-Q4_K_M.gguf"] {
        fixture.hub.commit(&files(&[name]));
        fixture.pull(REPO, &[]).unwrap();
        assert_eq!(
            (fixture.ids(), fixture.files_named(REPO)),
            (vec![REPO.to_owned()], vec![name.to_owned()])
        );
    }
}
