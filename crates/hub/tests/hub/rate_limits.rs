//! A server that asks for a wait.

use std::thread;
use std::time::{Duration, Instant};

use riffle_hub::{Error, Transfer, pull};

use crate::mock::{Fault, REPO};
use crate::*;

fn limited(status: u16, header: &str) -> Fixture {
    let fixture = Fixture::new(&files(&[GGUF]));
    fixture.hub.state().interruptions.push_back((status, format!("{header}\r\n")));
    fixture
}

#[test]
fn the_next_request_comes_no_sooner_than_the_server_said() {
    for (status, header) in
        [(429, "Retry-After: 2"), (429, r#"RateLimit: "api";r=0;t=2"#), (503, "Retry-After: 2")]
    {
        let (fixture, began) = (limited(status, header), Instant::now());
        assert_holds(&fixture.path(REPO), GGUF);
        assert!(began.elapsed() >= Duration::from_secs(2), "{header}");
    }
}

#[test]
fn a_file_resumes_after_a_limit_that_names_no_wait() {
    let fixture = Fixture::new(&files(&[GGUF]));
    fixture.hub.fail(GGUF, [Fault::CutHalfway, Fault::Status(429)]);
    assert_holds(&fixture.path(REPO), GGUF);
    assert_eq!(fixture.hub.offsets(GGUF), [0, WEIGHT_BYTES / 2, WEIGHT_BYTES / 2]);
}

#[test]
fn a_wait_that_is_too_long_is_an_error_that_says_when_to_return() {
    let fixture = limited(429, "Retry-After: 7200");
    fixture.assert_fails(REPO, &["is limiting requests (HTTP 429)", "in 2 hours", "HF_TOKEN"]);
    assert_eq!(fixture.request_count(), 1);
}

#[test]
fn a_download_can_be_cancelled_while_it_waits() {
    let (fixture, transfer) = (limited(429, "Retry-After: 600"), Transfer::new(false));
    thread::scope(|scope| {
        let download = scope.spawn(|| pull(REPO, &[], &fixture.options, &transfer));
        while fixture.request_count() == 0 {
            thread::yield_now();
        }
        transfer.cancel();
        assert!(matches!(download.join().unwrap(), Err(Error::Cancelled)));
    });
    assert_eq!(fixture.request_count(), 1);
}
