//! What the sampler asks about a row of logits, so that the row itself need not leave the device.

use std::cmp::Ordering;

#[derive(Clone, Debug, Default)]
pub struct LogitsRequest {
    /// How many of the best tokens to return, after the mask and the adjustments.
    pub keep: usize,
    /// In order of token, each token at most once.
    pub adjustments: Vec<Adjustment>,
    /// A bit for each allowed token, the lowest first. Empty allows all.
    pub mask: Vec<u32>,
    /// Also return the raw logits' normaliser, and this many of the best of them.
    pub raw_top: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adjustment {
    pub token: u32,
    /// Divides a positive logit and multiplies a negative one.
    pub repetition: f32,
    /// Added afterwards.
    pub bias: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub token: u32,
    /// After its adjustment.
    pub logit: f32,
    pub raw: f32,
}

impl Candidate {
    /// The higher logit first, then the lower token.
    pub fn best_first(&self, other: &Self) -> Ordering {
        other.logit.total_cmp(&self.logit).then(self.token.cmp(&other.token))
    }
}

/// Tokens whose logit is NaN or negative infinity are never candidates.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Candidates {
    /// In no particular order.
    pub best: Vec<Candidate>,
    /// Best first.
    pub raw_top: Vec<Candidate>,
    /// `ln Σ exp(raw)`, if raw logits were asked for.
    pub log_total: f32,
}

impl LogitsRequest {
    /// Answers on the host, reusing the memory of `out`.
    pub fn answer(&self, logits: &[f32], out: &mut Candidates) {
        let adjusted = |token| self.adjustments.binary_search_by_key(&token, |entry| entry.token).is_ok();
        scan(logits, self.keep, |token| self.allows(token) && !adjusted(token), &mut out.best);
        for &Adjustment { token, repetition, bias } in &self.adjustments {
            let raw = logits[token as usize];
            let logit = bias + if raw > 0.0 { raw / repetition } else { raw * repetition };
            if self.allows(token) && logit > f32::NEG_INFINITY {
                out.best.push(Candidate { token, logit, raw });
            }
        }
        keep_best(&mut out.best, self.keep);

        out.raw_top.clear();
        if let Some(count) = self.raw_top {
            scan(logits, count, |_| true, &mut out.raw_top);
            out.raw_top.sort_unstable_by(Candidate::best_first);
            let peak = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let total: f64 = logits.iter().map(|logit| f64::from((logit - peak).exp())).sum();
            out.log_total = peak + total.ln() as f32;
        }
    }

    fn allows(&self, token: u32) -> bool {
        self.mask.is_empty() || self.mask[token as usize / 32] >> (token % 32) & 1 == 1
    }
}

/// Top-k without a sort: once the bar has risen, nearly every run of logits fails one vector comparison.
fn scan(logits: &[f32], keep: usize, eligible: impl Fn(u32) -> bool, best: &mut Vec<Candidate>) {
    const RUN: usize = 64;
    best.clear();
    let mut bar = f32::NEG_INFINITY;
    for (index, run) in logits.chunks(RUN).enumerate() {
        if !run.iter().fold(false, |any, &logit| any | (logit > bar)) {
            continue;
        }
        for (token, &logit) in ((index * RUN) as u32..).zip(run) {
            if logit > bar && eligible(token) {
                best.push(Candidate { token, logit, raw: logit });
            }
        }
        if best.len() / 2 > keep {
            keep_best(best, keep);
            bar = best.iter().map(|candidate| candidate.logit).fold(f32::INFINITY, f32::min);
        }
    }
    keep_best(best, keep);
}

/// Drops all but the best `keep`, which are left in no particular order.
pub fn keep_best(candidates: &mut Vec<Candidate>, keep: usize) {
    if candidates.len() > keep {
        candidates.select_nth_unstable_by(keep, Candidate::best_first);
        candidates.truncate(keep);
    }
}
