//! How long to wait for a server that limits requests.

use std::time::{Duration, SystemTime};

use ureq::http::HeaderMap;

/// The most that one request waits in all: three of the Hub's five-minute windows.
const LONGEST_TOTAL: Duration = Duration::from_secs(15 * 60);
const MOST_WAITS: u32 = 10;
const SHORTEST: Duration = Duration::from_secs(1);

/// The waits of one request so far.
#[derive(Default)]
pub(super) struct RateLimitBackoff {
    count: u32,
    total: Duration,
}

impl RateLimitBackoff {
    /// What the server `asked` for, or else twice as long each time. `None` means giving up.
    pub fn next(&mut self, asked: Option<Duration>) -> Option<Duration> {
        let wait = asked.unwrap_or(SHORTEST * (1 << self.count)).max(SHORTEST);
        (self.count, self.total) = (self.count + 1, self.total.saturating_add(wait));
        (self.count <= MOST_WAITS && self.total <= LONGEST_TOTAL).then_some(wait)
    }
}

/// From `Retry-After`, in seconds or as a date, or else the Hub's `RateLimit: "api";r=0;t=SECONDS`.
pub(super) fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let seconds =
        |text: &str| text.trim().parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into()));
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let until_date = || {
        // The server's own clock, since this machine's may be wrong.
        let now = date("date").unwrap_or_else(SystemTime::now);
        Some(date("retry-after")?.duration_since(now).unwrap_or_default())
    };
    let until_reset = || {
        let spent =
            text("ratelimit")?.split(',').filter(|quota| quota.split(';').any(|part| part.trim() == "r=0"));
        spent
            .flat_map(|quota| quota.split(';'))
            .filter_map(|part| seconds(part.trim().strip_prefix("t=")?))
            .max()
    };
    text("retry-after").and_then(seconds).or_else(until_date).or_else(until_reset)
}

#[test]
fn each_way_to_name_a_wait_is_read() {
    let now = ("date", "Sun, 06 Nov 1994 08:49:37 GMT");
    for (headers, expected) in [
        (&[("retry-after", "120"), ("ratelimit", r#""api";r=0;t=55"#)][..], Some(120)),
        (&[("retry-after", "Sun, 06 Nov 1994 08:50:07 GMT"), now], Some(30)),
        (&[("retry-after", now.1)], Some(0)),
        (&[("retry-after", "soon"), ("ratelimit", r#""api";r=0;t=55"#)], Some(55)),
        (&[("ratelimit", r#""day";r=90;t=8000, "minute"; r=0; t=7"#)], Some(7)),
        (&[("retry-after", "-1"), now], None),
    ] {
        let map =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        assert_eq!(asked_wait(&map), expected.map(Duration::from_secs), "{headers:?}");
    }
}

#[test]
fn waits_outlast_the_hubs_window_and_then_end() {
    let all = |asked: Option<u64>| {
        let mut waits = RateLimitBackoff::default();
        Vec::from_iter(std::iter::from_fn(|| {
            waits.next(asked.map(Duration::from_secs)).map(|wait| wait.as_secs())
        }))
    };
    assert_eq!(all(None), [1, 2, 4, 8, 16, 32, 64, 128, 256]);
    assert_eq!((all(Some(0)), all(Some(300)), all(Some(901))), (vec![1; 10], vec![300; 3], vec![]));
}
