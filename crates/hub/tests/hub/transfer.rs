//! Resuming, checksums, disk space and simultaneous downloads.

use std::thread;
use std::time::Duration;

use crate::mock::{Fault, MockHub, REPO, sha256};
use crate::*;

const HALF: usize = WEIGHT_BYTES / 2;

fn partial_name() -> String {
    format!("{}.incomplete", sha256(&weights(GGUF)))
}

#[test]
fn a_cut_connection_resumes_where_it_stopped() {
    let mut fixture = Fixture::new(&files(&[GGUF]));
    fixture.options.progress = true;
    fixture.hub.fail(GGUF, [Fault::CutHalfway, Fault::Status(503)]);
    assert_holds(&fixture.path(REPO), GGUF);
    assert_eq!(fixture.hub.offsets(GGUF), [0, HALF, HALF]);
}

#[test]
fn cuts_that_make_progress_do_not_use_up_the_tries() {
    let fixture = Fixture::new(&files(&[GGUF]));
    fixture.hub.fail(GGUF, (0..7).map(|_| Fault::CutHalfway));
    assert_holds(&fixture.path(REPO), GGUF);
}

#[test]
fn a_later_run_resumes_one_that_gave_up() {
    let fixture = Fixture::new(&files(&[GGUF]));
    fixture.hub.fail(GGUF, [Fault::CutHalfway].into_iter().chain((0..5).map(|_| Fault::Status(503))));
    fixture.assert_fails(REPO, &[GGUF, "HTTP 503", "run again"]);
    assert_eq!(entries(&fixture.repo().join("blobs")), [partial_name()]);
    assert_holds(&fixture.path(REPO), GGUF);
    assert_eq!(fixture.hub.offsets(GGUF).last(), Some(&HALF));
}

#[test]
fn an_expired_link_is_asked_for_again() {
    for status in [400, 401, 403, 404, 410] {
        let (fixture, cdn) = (Fixture::new(&files(&[GGUF])), MockHub::start());
        cdn.commit(&files(&[GGUF]));
        cdn.fail(GGUF, [Fault::CutHalfway, Fault::Status(status)]);
        fixture.hub.fail(GGUF, (0..3).map(|_| Fault::RedirectTo(cdn.url())));
        assert_holds(&fixture.path(REPO), GGUF);
        assert_eq!([fixture.hub.offsets(GGUF), cdn.offsets(GGUF)], [[0, HALF, HALF]; 2]);
    }
}

#[test]
fn a_cdn_that_refuses_every_link_is_named() {
    let (fixture, cdn) = (Fixture::new(&files(&[GGUF])), MockHub::start());
    cdn.state().interruptions.extend(vec![(403, String::new()); 3]);
    fixture.hub.fail(GGUF, (0..3).map(|_| Fault::RedirectTo(cdn.url())));
    let error = riffle_hub::Catalog::open(REPO, &fixture.options).unwrap().preview().unwrap_err().to_string();
    assert!(error.contains(&format!("from {}: the link has expired", cdn.url())), "{error}");
}

#[test]
fn a_server_that_ignores_ranges_restarts_the_file() {
    let fixture = Fixture::new(&files(&[GGUF]));
    fixture.hub.fail(GGUF, [Fault::CutHalfway, Fault::IgnoreRange]);
    assert_holds(&fixture.path(REPO), GGUF);
}

#[test]
fn leftovers_of_any_length_are_handled() {
    let doubled = weights(GGUF).repeat(2);
    for (length, offsets) in [(1, &[1][..]), (WEIGHT_BYTES, &[]), (WEIGHT_BYTES + 1, &[0])] {
        let fixture = Fixture::new(&files(&[GGUF]));
        write_files(&fixture.repo().join("blobs"), &[(&partial_name(), doubled[..length].to_vec())]);
        assert_holds(&fixture.path(REPO), GGUF);
        assert_eq!(fixture.hub.offsets(GGUF), offsets);
    }
}

#[test]
fn a_damaged_leftover_fails_the_checksum() {
    let fixture = Fixture::new(&files(&[GGUF]));
    write_files(&fixture.repo().join("blobs"), &[(&partial_name(), vec![0; HALF])]);
    fixture.assert_fails(REPO, &["checksum"]);
    assert_holds(&fixture.path(REPO), GGUF);
}

#[test]
fn a_checksum_mismatch_discards_the_file() {
    for file in ["tokenizer.json", SHARDS[1]] {
        let fixture = Fixture::new(&sharded_checkpoint());
        fixture.hub.fail(file, [Fault::Corrupt]);
        fixture.assert_fails(REPO, &[file, "checksum", "discarded"]);
        assert!(!fixture.snapshot().join(file).exists());
        assert_holds(&fixture.path(REPO).join(file), file);
        assert_eq!(fixture.hub.offsets(file), [0, 0]);
    }
}

#[test]
fn a_model_too_large_for_the_disk_is_refused_before_it_is_requested() {
    let fixture = Fixture::new(&files(&[GGUF]));
    fixture.hub.state().edit_tree_item = Some(|item| item["lfs"]["size"] = (1u64 << 62).into());
    fixture.assert_fails(REPO, &["not enough disk space", "4.00 EiB", "HF_HUB_CACHE"]);
    assert!(fixture.hub.offsets(GGUF).is_empty());
}

/// File locks belong to the open file, so threads contend for them just as processes do.
#[test]
fn simultaneous_downloads_fetch_each_file_once() {
    let fixture = Fixture::new(&sharded_checkpoint());
    fixture.hub.fail(SHARDS[0], [Fault::CutHalfway]);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| SHARDS.map(|shard| assert_holds(&fixture.path(REPO).join(shard), shard)));
        }
    });
    assert_eq!(fixture.hub.offsets(SHARDS[0]), [0, HALF]);
    assert_eq!(fixture.hub.offsets(SHARDS[1]), [0]);
}

#[test]
fn another_tools_lock_is_waited_for_and_its_blob_used() {
    let fixture = Fixture::new(&files(&[GGUF]));
    let hash = sha256(&weights(GGUF));
    let locks = fixture.options.cache.join(".locks/models--acme--tiny");
    fs::create_dir_all(&locks).unwrap();
    let lock = fs::File::create(locks.join(format!("{hash}.lock"))).unwrap();
    lock.lock().unwrap();
    thread::scope(|scope| {
        let waiting = scope.spawn(|| fixture.path(REPO));
        thread::sleep(Duration::from_millis(300));
        write_files(&fixture.repo().join("blobs"), &[(&hash, weights(GGUF))]);
        drop(lock);
        assert_holds(&waiting.join().unwrap(), GGUF);
    });
    assert!(fixture.hub.offsets(GGUF).is_empty());
}
