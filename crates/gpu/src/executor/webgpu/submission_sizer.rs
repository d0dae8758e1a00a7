//! Predicts how long dispatches will take from how long earlier submissions did, so that no submission
//! holds the GPU for longer than the system allows.

use std::collections::HashMap;
use std::time::Duration;

/// Until a kernel has been timed, it is taken to run as on a slow integrated GPU.
const FIRST_SECONDS_PER_MAC: f64 = 1.0 / 100e9;
/// A submission shorter than this share of the bound is mostly latency, and says little of its kernels.
const TELLING_SHARE: f64 = 0.125;
/// One timing changes an estimate by at most this factor, since it may include a stall or a compilation.
const MOST_CHANGE: f64 = 8.0;

/// What the prediction needs to know of a command.
#[derive(Clone, Copy, Default)]
pub struct CommandLoad {
    pub kernel: usize,
    pub macs: usize,
}

pub struct SubmissionSizer {
    /// In seconds.
    bound: f64,
    seconds_per_mac: HashMap<usize, f64>,
    /// Each kernel's predicted time in the submission that is being learned from.
    shares: HashMap<usize, f64>,
}

impl SubmissionSizer {
    pub fn new(bound: Duration) -> Self {
        Self { bound: bound.as_secs_f64(), seconds_per_mac: HashMap::new(), shares: HashMap::new() }
    }

    fn seconds(&self, CommandLoad { kernel, macs }: CommandLoad) -> f64 {
        macs as f64 * self.seconds_per_mac.get(&kernel).unwrap_or(&FIRST_SECONDS_PER_MAC)
    }

    pub fn most_macs(&self, kernel: usize) -> usize {
        (self.bound / self.seconds(CommandLoad { kernel, macs: 1 })) as usize
    }

    /// How many commands go in the next submission: at least one that has any work.
    pub fn fitting(&self, commands: impl Iterator<Item = CommandLoad>) -> usize {
        let mut total = 0.0;
        let fits = |&load: &CommandLoad| {
            let (earlier, own) = (total, self.seconds(load));
            total += own;
            total <= self.bound || earlier == 0.0 || own == 0.0
        };
        commands.take_while(fits).count()
    }

    /// Corrects the estimates from a submission's measured time. The kernel that was expected to take longest
    /// gets the whole correction, and the others less, so that the estimates separate as kernels turn up in
    /// different mixtures.
    pub fn learn(&mut self, commands: impl Iterator<Item = CommandLoad>, time: Duration) {
        self.shares.clear();
        for load in commands.filter(|load| load.macs > 0) {
            *self.shares.entry(load.kernel).or_default() += self.seconds(load);
        }
        let (predicted, measured) = (self.shares.values().sum::<f64>(), time.as_secs_f64());
        if predicted.max(measured) < TELLING_SHARE * self.bound {
            return;
        }
        let change = (measured / predicted).clamp(MOST_CHANGE.recip(), MOST_CHANGE);
        let largest = self.shares.values().copied().fold(0.0, f64::max);
        for (&kernel, share) in &self.shares {
            *self.seconds_per_mac.entry(kernel).or_insert(FIRST_SECONDS_PER_MAC) *=
                change.powf(share / largest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOUND: Duration = Duration::from_millis(50);

    /// The seconds that each submission of a prefill step takes, on a GPU with these multiply-adds a second
    /// in products and in attention.
    fn step(sizer: &mut SubmissionSizer, rates: [f64; 2]) -> Vec<f64> {
        let mut commands = Vec::new();
        for layer in 0..16 {
            for (kernel, parts) in [(0, 200), (1, if layer % 4 == 3 { 400 } else { 0 })] {
                let part = 100_000_000;
                let cuts = crate::matrix::runs(parts, (sizer.most_macs(kernel) / part).max(1));
                commands.extend(cuts.map(|cut| CommandLoad { kernel, macs: cut.len() * part }));
            }
        }
        let (mut rest, mut times) = (&commands[..], Vec::new());
        while !rest.is_empty() {
            let batch = rest.split_off(..sizer.fitting(rest.iter().copied())).unwrap();
            let seconds = 2e-4 + batch.iter().map(|load| load.macs as f64 / rates[load.kernel]).sum::<f64>();
            sizer.learn(batch.iter().copied(), Duration::from_secs_f64(seconds));
            times.push(seconds);
        }
        times
    }

    #[test]
    fn submissions_settle_at_the_bound_on_slow_and_fast_gpus_whose_kernels_differ() {
        for rates in [[20e9, 5e9], [1e12, 1e11], [5e11, 5e12], [5e13, 5e12]] {
            let mut sizer = SubmissionSizer::new(BOUND);
            let first = step(&mut sizer, rates);
            // Far from the two seconds after which Windows resets a GPU.
            assert!(first.iter().all(|&seconds| seconds < 1.1), "{rates:?}: {first:?}");
            let settled = (0..8).map(|_| step(&mut sizer, rates)).last().unwrap();
            assert!(settled.iter().all(|&seconds| seconds < 0.075), "{rates:?}: {settled:?}");
            let fewest = (settled.iter().sum::<f64>() / 0.05).ceil() as usize;
            assert!(settled.len() <= 2 * fewest, "{rates:?}: {settled:?}");
        }
    }

    #[test]
    fn latency_teaches_nothing_and_a_stall_is_soon_forgotten() {
        let (mut sizer, rates) = (SubmissionSizer::new(BOUND), [1e12, 1e11]);
        let settled = (0..8).map(|_| step(&mut sizer, rates).len()).last().unwrap();
        let (before, tiny) = (sizer.most_macs(0), CommandLoad { kernel: 0, macs: 1000 });
        sizer.learn([tiny].into_iter(), Duration::from_millis(1));
        assert_eq!(sizer.most_macs(0), before);
        sizer.learn([tiny].into_iter(), Duration::from_secs(30));
        assert!((before / 9..before / 7).contains(&sizer.most_macs(0)));
        step(&mut sizer, rates);
        assert!(step(&mut sizer, rates).len() <= settled + settled / 4);
    }
}
