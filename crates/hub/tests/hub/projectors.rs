//! Which projector a model gets.

use riffle_hub::projector;

use crate::mock::REPO;
use crate::*;

fn found(model: &str, options: &Options) -> Result<Option<PathBuf>, riffle_hub::Error> {
    projector(&resolve(model, options).unwrap(), options)
}

#[test]
fn the_best_is_downloaded_once_from_the_models_own_commit() {
    let fixture =
        Fixture::new(&files(&[GGUF, "mmproj-F32.gguf", "mmproj-BF16.gguf", "old/mmproj-BF16.gguf"]));
    fixture.path(REPO);
    let offline = Options { offline: true, ..fixture.options.clone() };
    assert!(found(REPO, &offline).unwrap_err().to_string().contains("acme/tiny/mmproj-BF16.gguf"));

    fixture.hub.commit(&files(&["other.gguf", "mmproj-F16.gguf"]));
    assert_holds(&found(REPO, &fixture.options).unwrap().unwrap(), "mmproj-BF16.gguf");
    assert_eq!(entries(&fixture.snapshot()), ["mmproj-BF16.gguf", GGUF]);
    let requests = fixture.request_count();
    assert_holds(&found(REPO, &fixture.options).unwrap().unwrap(), "mmproj-BF16.gguf");
    assert_eq!(fixture.request_count(), requests);
}

#[test]
fn a_repository_may_have_none() {
    let fixture = Fixture::new(&files(&[GGUF]));
    assert_eq!(found(REPO, &fixture.options).unwrap(), None);
}

#[test]
fn in_a_folder_names_pair_them() {
    for (names, expected) in [
        (
            &["A-2B-Q4_0.gguf", "mmproj-F16.gguf", "mmproj-a-2b-q8_0.gguf", "mmproj-A-9B-BF16.gguf"][..],
            Some(2),
        ),
        (&["A-2B-Q4_0.gguf", "A-9B-Q4_0.gguf", "A-9B.mmproj-f16.gguf"], None),
        (&["A-2B-Q4_0.gguf", "A-9B-Q4_0.gguf", "mmproj-F32.gguf", "mmproj-model-f16.gguf"], Some(3)),
        (&["A-2B-Q4_K_M.gguf", "mmproj_A-2B_fp16.gguf", "mmproj-A-2B-Q5_K_S.gguf"], Some(1)),
        (&["A.gguf", "B/mmproj-F16.gguf"], None),
        (&["Q8_0/A-00001-of-00002.gguf", "Q8_0/A-00002-of-00002.gguf", "mmproj-F16.gguf"], Some(2)),
    ] {
        let fixture = Fixture::new(&[]);
        write_files(fixture.temp.path(), &files(names));
        let path = found(fixture.temp.path().join(names[0]).to_str().unwrap(), &fixture.options).unwrap();
        assert_eq!(path.is_some(), expected.is_some(), "{names:?}");
        path.zip(expected).inspect(|(path, index)| assert_holds(path, names[*index]));
    }
}

#[test]
fn one_beside_a_file_that_is_named_for_another_model_is_refused() {
    for names in [
        ["Alpha-2B.gguf", "mmproj-Beta-9B-F16.gguf"],
        ["tuned.gguf", "mmproj-A-2B-F16.gguf"],
        ["A3.5-0.8B-Q8_0.gguf", "mmproj-A3.5-8B-F16.gguf"],
    ] {
        let fixture = Fixture::new(&[]);
        write_files(fixture.temp.path(), &files(&names));
        let error =
            found(fixture.temp.path().join(names[0]).to_str().unwrap(), &fixture.options).unwrap_err();
        assert!([names[1], "--mmproj"].iter().all(|word| error.to_string().contains(word)), "{error}");
    }
}

#[test]
fn in_a_repository_another_models_is_passed_over_and_a_base_models_is_not() {
    let names = [
        "A-2B-Q8_0.gguf",
        "A-9B-Q8_0.gguf",
        "A-4B-Q8_0.gguf",
        "mmproj-A-2B-BF16.gguf",
        "mmproj-A-9B-F16.gguf",
    ];
    let fixture = Fixture::new(&files(&names));
    fixture.pull("acme/tiny:9B-Q8_0", &[]).unwrap();
    assert_eq!(entries(&fixture.snapshot()), [names[1], names[4]]);
    assert_holds(&found("acme/tiny:2B-Q8_0", &fixture.options).unwrap().unwrap(), names[3]);
    assert_eq!(found("acme/tiny:4B-Q8_0", &fixture.options).unwrap(), None);

    let fixture = Fixture::new(&files(&["tuned.gguf", names[3]]));
    assert_holds(&found(REPO, &fixture.options).unwrap().unwrap(), names[3]);
}

#[test]
fn in_a_repository_one_for_a_model_of_another_size_is_passed_over() {
    for (projector, is_used) in [("mmproj-Beta-9B-F16.gguf", false), ("mmproj-Base-2B-F16.gguf", true)] {
        let fixture = Fixture::new(&files(&["Alpha-2B.gguf", projector]));
        assert_eq!(found(REPO, &fixture.options).unwrap().is_some(), is_used, "{projector}");
    }
}
