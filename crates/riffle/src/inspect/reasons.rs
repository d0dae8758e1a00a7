//! Shortens a list of faults for people to read.

use std::collections::BTreeMap;

/// More tensors than this with one problem are given as the first of them and a count.
const MOST_ALIKE: usize = 3;

/// Replaces each long run of tensors that have the same problem with one line.
pub fn fold_reasons(reasons: &[String]) -> Vec<String> {
    fn problem(reason: &str) -> Option<&str> {
        Some(reason.strip_prefix("tensor ")?.split_once(' ')?.1)
    }
    let mut runs = BTreeMap::new();
    for (index, reason) in reasons.iter().enumerate() {
        problem(reason).into_iter().for_each(|problem| runs.entry(problem).or_insert((index, 0)).1 += 1);
    }
    let line = |(index, reason): (usize, &String)| match problem(reason).map(|problem| runs[problem]) {
        Some((first, count)) if count > MOST_ALIKE => {
            (index == first).then(|| format!("{reason} (likewise {} more tensors)", count - 1))
        }
        _ => Some(reason.clone()),
    };
    reasons.iter().enumerate().filter_map(line).collect()
}

#[test]
fn only_long_runs_are_folded() {
    let run = |problem: &'static str, count| (0..count).map(move |n| format!("tensor t{n} {problem}"));
    let reasons = run("is missing", 4).chain(["key k is missing".into()]).chain(run("is a bias", 3));
    let lines = fold_reasons(&Vec::from_iter(reasons));
    assert_eq!(lines[..2], ["tensor t0 is missing (likewise 3 more tensors)", "key k is missing"]);
    assert_eq!(lines[2..], Vec::from_iter(run("is a bias", 3)));
}
