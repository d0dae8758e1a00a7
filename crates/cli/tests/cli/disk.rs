//! The disk cache across restarts, crashes and neighbours. Each answer is held to an uncached one.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::models::{Tiny, llama, tiny};
use crate::riffle;
use crate::server::Server;

const PROMPT: usize = 900;
/// All of a prompt but its last page or two.
const HIT: u64 = PROMPT as u64 - 64;
const PERSISTENT: &str = "--persistent-cache";

struct Site {
    model: Tiny,
    cache: PathBuf,
    _root: tempfile::TempDir,
}

impl Site {
    fn new() -> Self {
        Self::of(tiny())
    }

    /// The cache is beside the build, since the system's temporary folder may be in RAM.
    fn of(model: Tiny) -> Self {
        let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self { cache: root.path().join("cache"), model, _root: root }
    }

    fn serve(&self, flags: &str) -> Server {
        let mut command = riffle(&["serve", "--model", &self.model.path]);
        Server::start(command.arg("--cache-dir").arg(&self.cache).args(flags.split_whitespace()))
    }

    fn uncached(&self, seed: usize) -> Value {
        self.serve("").complete(seed, PROMPT).0
    }

    /// One request to a server of its own, which then stops.
    fn visit(&self, flags: &str) -> (Value, u64) {
        let server = self.serve(flags);
        let answer = server.complete(0, PROMPT);
        server.finish();
        answer
    }

    fn files(&self) -> Vec<PathBuf> {
        let list =
            |folder: &Path| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
        list(&self.cache).flat_map(|folder| list(&folder)).collect()
    }

    /// A running server may delete or rename a file at any time.
    fn bytes(&self) -> u64 {
        self.files().iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum()
    }
}

#[track_caller]
fn assert_hit((answer, cached): (Value, u64), expected: &Value) {
    assert!(cached >= HIT, "only {cached} tokens were cached");
    assert_eq!(answer, *expected);
}

#[test]
fn either_signal_flushes_and_the_next_start_resumes() {
    let site = Site::new();
    for (seed, signal) in ["TERM", "INT"].into_iter().enumerate() {
        let server = site.serve(PERSISTENT);
        let (expected, cached) = server.complete(seed, PROMPT);
        assert_eq!((cached, server.stop(signal)), (0, Some(0)));
        assert_hit(site.serve(PERSISTENT).complete(seed, PROMPT), &expected);
    }
}

#[test]
fn there_is_one_unless_refused_and_its_default_place_is_the_users_cache_folder() {
    let site = Site::new();
    for flags in ["--max-cache-disk 0", "--persistent-cache --max-cache-disk 0"] {
        assert_eq!((&site.serve(flags).status()["disk"], site.cache.exists()), (&Value::Null, false));
    }
    let mut command = riffle(&["serve", "--model", &site.model.path, "--max-cache-disk", "5M"]);
    let server = Server::start(command.env("HOME", &site.cache));
    let caches = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    assert!(site.cache.join(caches).join("riffle/prefix-cache").is_dir(), "{}", server.log);
    assert_eq!(server.status()["disk"]["limit_bytes"], 5 << 20);
    assert!(site.serve("").log.contains("Disk cache: temporary"));
}

#[test]
fn a_cache_that_cannot_be_opened_is_one_warning() {
    let site = Site::new();
    fs::write(&site.cache, "in the way").unwrap();
    let server = site.serve(PERSISTENT);
    assert_eq!(server.log.matches("WARN going on without a disk cache").count(), 1, "{}", server.log);
    assert_eq!(server.complete(0, PROMPT).0, site.uncached(0));
}

#[test]
fn other_formats_and_kernels_do_not_read_it() {
    let site = Site::new();
    let (expected, _) = site.visit(PERSISTENT);
    let mut others = vec!["--kv-format bf16", "--state-format bf16", "--quantize q8_0"];
    // Beyond the trained context, each length has its own scaling of the keys.
    others.extend(["--max-context 2000", "--max-context 2001"]);
    if !site.serve("").log.contains("portable") {
        others.push("--cpu-isa portable");
    }
    for flags in others {
        assert_eq!(site.visit(&format!("{PERSISTENT} {flags}")).1, 0, "{flags}");
    }
    assert_hit(site.visit("--persistent-cache --threads 2 -np 1 --max-context 990"), &expected);
}

#[test]
fn a_model_with_one_weight_changed_does_not_read_it_even_with_its_time_set_back() {
    let site = Site::new();
    let (old, _) = site.visit(PERSISTENT);
    let weights = riffle_formats::Gguf::open(site.model.path.as_ref()).unwrap();
    let start = weights.tensors()["blk.0.attn_qkv.weight"].bytes()[..64].to_vec();
    drop(weights);
    let at = fs::read(&site.model.path).unwrap().windows(64).position(|bytes| bytes == start).unwrap();
    let file = File::options().write(true).open(&site.model.path).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(&[0x40; 4], at as u64).unwrap();
    file.set_modified(modified).unwrap();
    drop(file);

    let new = site.uncached(0);
    assert_ne!(new, old);
    assert_eq!(site.visit(PERSISTENT), (new, 0));
}

#[test]
fn damaged_truncated_and_missing_files_cost_only_time() {
    let site = Site::new();
    let (expected, _) = site.visit(PERSISTENT);
    let damages: [fn(&Path, Vec<u8>); 4] = [
        |path, mut bytes| {
            *bytes.last_mut().unwrap() ^= 1;
            fs::write(path, bytes).unwrap();
        },
        |path, bytes| fs::write(path, &bytes[..bytes.len() / 2]).unwrap(),
        |path, _| fs::write(path, "").unwrap(),
        |path, _| fs::remove_file(path).unwrap(),
    ];
    for (damage, every) in damages.into_iter().flat_map(|damage| [(damage, 1), (damage, 3)]) {
        let mut files = site.files();
        // Newest first: the first pages, which every restore starts with.
        files.sort_by_key(|path| std::cmp::Reverse(path.metadata().unwrap().modified().unwrap()));
        let damaged = Vec::from_iter(files.iter().step_by(every).map(|path| {
            damage(path, fs::read(path).unwrap());
            (path, fs::read(path).ok())
        }));
        let server = site.serve(PERSISTENT);
        let (answer, cached) = server.complete(0, PROMPT);
        assert!(answer == expected && cached < HIT, "{cached} tokens were cached");
        let is_left = |(path, bytes): &(_, Option<_>)| bytes.is_some() && fs::read(path).ok() == *bytes;
        // The first bad file that is read sets off a search for the rest.
        server.wait_for(|status| !damaged.iter().any(is_left) && status["disk"]["bytes"] == site.bytes());
        assert!(server.finish().matches("WARN").count() <= 1);
        assert_hit(site.visit(PERSISTENT), &expected);
    }
}

#[test]
fn kill_9_during_writes_leaves_a_cache_that_answers_right() {
    let site = Site::new();
    let plain = site.serve("");
    let expected: Vec<_> = (0..6).map(|seed| plain.complete(seed, PROMPT).0).collect();
    for bytes in [1, 200 << 10, 600 << 10] {
        drop(fs::remove_dir_all(&site.cache));
        let server = site.serve(PERSISTENT);
        (0..6).for_each(|seed| drop(server.complete(seed, PROMPT)));
        // Whatever is not written by now is written on the way out.
        server.signal("TERM");
        let written = (0..10_000_000).find(|_| site.bytes() >= bytes);
        drop(server);
        assert!(written.is_some());

        let server = site.serve(PERSISTENT);
        assert!(site.files().iter().all(|path| path.extension().unwrap() == "riffle"));
        for (seed, expected) in expected.iter().enumerate() {
            assert_eq!(server.complete(seed, PROMPT).0, *expected);
        }
    }
}

#[test]
fn by_default_conversations_outlast_an_idle_release_and_nothing_outlasts_the_process() {
    for (model, signal) in [(llama(), "KILL"), (tiny(), "KILL"), (tiny(), "TERM")] {
        let site = Site::of(model);
        let server = site.serve("--idle-release 0.2s");
        let lengths = [PROMPT, 301, 70];
        let answers = Vec::from_iter(lengths.iter().map(|&length| server.complete(length, length).0));
        for _ in 0..2 {
            for (&length, answer) in lengths.iter().zip(&answers) {
                server.wait_for(|status| status["loaded"] == false);
                assert_eq!(server.complete(length, length), (answer.clone(), length as u64 - 1));
            }
        }
        assert_eq!(server.status()["cache"]["disk_hits"], 6);
        let names = || fs::read_dir(&site.cache).unwrap().count();
        assert_eq!(names(), 0);
        server.stop(signal);
        assert_eq!((names(), site.serve("").complete(PROMPT, PROMPT).1), (0, 0));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn by_default_there_is_none_on_a_volume_in_ram() {
    let ram = tempfile::tempdir_in("/dev/shm").unwrap();
    let site = Site { cache: ram.path().into(), model: tiny(), _root: ram };
    let server = site.serve("");
    assert!(server.log.contains("it is in RAM") && server.status()["disk"].is_null(), "{}", server.log);
}

#[test]
fn two_servers_share_one_folder_and_one_limit() {
    let (site, flags) = (Site::new(), "--persistent-cache --max-cache-disk 3M");
    let expected = [0, 1].map(|seed| site.uncached(seed));
    let run = |prompts: [&[usize]; 2]| {
        std::thread::scope(|scope| {
            for (server, seeds) in [site.serve(flags), site.serve(flags)].into_iter().zip(prompts) {
                let expected = &expected;
                scope.spawn(move || {
                    for &seed in seeds {
                        let (answer, _) = server.complete(seed, PROMPT);
                        assert!(expected.get(seed).is_none_or(|expected| *expected == answer));
                    }
                    assert!(!server.finish().contains("WARN"));
                });
            }
        });
    };
    run([&[0, 1], &[1]]);
    let server = site.serve(flags);
    (0..2).for_each(|seed| assert_hit(server.complete(seed, PROMPT), &expected[seed]));
    server.finish();

    run([&[2, 3, 4, 5, 6, 7, 0], &[8, 9, 10, 11, 12, 13, 1]]);
    let bytes = site.bytes();
    assert!((2 << 20..=3 << 20).contains(&bytes), "{bytes}");
}
