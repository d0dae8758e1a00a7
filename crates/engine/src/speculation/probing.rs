//! Limits the time spent on measuring drafts and row counts that do not seem to pay. All times are in the
//! unit of `costs`.

/// Of all decoding time, the shares for running a draft that does not seem to pay, and for trying row
/// counts that do not seem to be the best.
const PROBING_SHARE: f64 = 0.007;
const EXPLORING_SHARE: f64 = 0.004;
/// An allowance starts with this much, and keeps at most this much after spending.
const SAVINGS: f64 = 1.0;
/// A probe's price doubles after every two misses in a row, this many times at most.
const MAX_DOUBLINGS: u32 = 2;
/// A hit that was thought less likely than this is worth following up at once.
const SURPRISING: f64 = 0.6;

pub struct Allowance {
    share: f64,
    left: f64,
}

impl Allowance {
    pub fn for_exploring() -> Self {
        Self { share: EXPLORING_SHARE, left: SAVINGS }
    }

    pub fn earn(&mut self, time: f64) {
        self.left += self.share * time;
    }

    /// False, with nothing spent, if the price is more than is left.
    pub fn spend(&mut self, price: f64) -> bool {
        let can_afford = price <= self.left;
        if can_afford {
            self.left = (self.left - price).min(SAVINGS);
        }
        can_afford
    }
}

pub struct Probes {
    pub allowance: Allowance,
    misses: u32,
    /// The time that the latest probe was charged.
    paid: f64,
}

impl Probes {
    pub fn new() -> Self {
        Self { allowance: Allowance { share: PROBING_SHARE, left: SAVINGS }, misses: 0, paid: 0.0 }
    }

    pub fn can_afford(&mut self, time: f64) -> bool {
        let price = time * f64::from(1 << (self.misses / 2).min(MAX_DOUBLINGS));
        let can_afford = self.allowance.spend(price);
        if can_afford {
            self.paid = time;
        }
        can_afford
    }

    /// Takes the outcome of a probe's first token, and the chance that it was given.
    pub fn record_outcome(&mut self, is_right: bool, expected: f64) {
        self.misses = if is_right { 0 } else { self.misses.saturating_add(1) };
        if is_right && expected < SURPRISING {
            self.allowance.left += std::mem::take(&mut self.paid);
        }
    }
}
