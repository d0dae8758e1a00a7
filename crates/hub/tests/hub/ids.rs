//! A model in the folder keeps its id, and no other takes it.

use riffle_hub::{Error, Library};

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
fn without_a_usable_record_no_namesake_gets_the_name() {
    let (fixture, root) = with_first();
    write_files(&root, &files(&[LATER]));
    let unrecorded = Library { ids_file: None, ..fixture.library() }.scan();
    assert_eq!(Vec::from_iter(unrecorded.iter().map(|stored| &stored.model.name)), [LATER, FIRST]);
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
    assert_eq!(fixture.ids(), ["a/tiny/", "acme/tiny/", REPO]);
    assert!(matches!(fixture.library().removal(REPO), Err(Error::AmbiguousName { .. })));
    fixture.remove("acme/tiny/");
    assert_eq!(fixture.ids(), ["a/tiny/", REPO]);
}
