//! Where a redirect may lead. Only a file's contents, which have a checksum, may come from another host.

use url::Url;

/// The Hub's own names, which a mirror may leave in the answers that it passes on.
const HUB_HOSTS: [&str; 2] = ["huggingface.co", "hf.co"];

/// The address to ask after `current` has redirected to `target`. `None` if that would leave the endpoint.
pub(super) fn follow(endpoint: &Url, current: &Url, target: Url, is_file: bool) -> Option<Url> {
    let is_hub = |url: &Url| url.host_str().is_some_and(|host| HUB_HOSTS.contains(&host));
    if is_hub(&target) && !is_hub(endpoint) {
        let mut mirrored = endpoint.clone();
        mirrored.set_path(&format!("{}{}", endpoint.path().trim_end_matches('/'), target.path()));
        mirrored.set_query(target.query());
        return (mirrored != *current).then_some(mirrored);
    }
    let is_secured = target.scheme() == "https" && target.host() == endpoint.host();
    (is_file || is_hub(&target) || is_secured || target.origin() == endpoint.origin()).then_some(target)
}

#[test]
fn a_mirror_is_left_only_for_a_files_contents() {
    let url = |text: &str| Url::parse(text).unwrap();
    let (mirror, current) = (url("http://mirror.test/hf"), url("http://mirror.test/hf/a/old"));
    for (target, is_file, expected) in [
        ("http://mirror.test/hf/a/new", false, Some("http://mirror.test/hf/a/new")),
        ("https://mirror.test/hf/a/old", false, Some("https://mirror.test/hf/a/old")),
        ("https://huggingface.co/a/new?x=1", false, Some("http://mirror.test/hf/a/new?x=1")),
        ("https://huggingface.co/a/new", true, Some("http://mirror.test/hf/a/new")),
        ("https://huggingface.co/a/old", true, None),
        ("https://cdn.test/blob", false, None),
        ("https://cdn.test/blob", true, Some("https://cdn.test/blob")),
    ] {
        assert_eq!(follow(&mirror, &current, url(target), is_file), expected.map(url), "{target}");
    }
    let long_name = url("https://huggingface.co/a/old");
    assert_eq!(
        follow(&url("https://hf.co"), &url("https://hf.co/a/old"), long_name.clone(), false),
        Some(long_name)
    );
}
