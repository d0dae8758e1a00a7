//! Foresees when a conversation will come back, from how long it stayed away the last time.
//!
//! Where conversations take turns, the one that was used longest ago is the next to come, so evicting by age
//! loses every one of them just before its turn. Time is counted in turns: one for each request that starts.

use std::collections::VecDeque;
use std::time::Duration;

use super::point::{AGE_SCALE, Point, Role};
use super::{Lease, MAX_POINTS, NEAR};
use crate::disk::Key;

/// More than there are points, since a conversation that has lost its points must be recognized too.
const MAX_VISITS: usize = 2 * MAX_POINTS;

#[derive(Default)]
pub struct Turns {
    now: u64,
    /// The last request of each recent conversation, the oldest first.
    visits: VecDeque<Visit>,
}

/// Each prefix is a length and its key.
struct Visit {
    prompt: (usize, Key),
    with_reply: (usize, Key),
    turn: u64,
    ended: Duration,
}

/// What a request, and so each of its points, knows of its conversation's habits.
#[derive(Clone, Copy, Default)]
pub struct Forecast {
    /// When the request started, from 1.
    turn: u64,
    absence: Option<Absence>,
    /// Its client changed the last reply before sending it back, as when reasoning is dropped.
    rewrites_replies: bool,
}

#[derive(Clone, Copy)]
struct Absence {
    turns: u64,
    time: Duration,
}

impl Turns {
    /// Gives a request its forecast when it first starts. If it continues a conversation, returns the length
    /// of that conversation's last prompt.
    pub fn begin(&mut self, lease: &mut Lease, now: Duration) -> Option<usize> {
        if lease.forecast.turn > 0 {
            return None;
        }
        self.now += 1;
        lease.forecast.turn = self.now;
        let has = |(len, key): (usize, Key)| len <= lease.tokens().len() && lease.chain.key(len) == key;
        let continued = self.visits.iter().enumerate().filter(|(_, visit)| has(visit.prompt));
        let (index, _) = continued.max_by_key(|(_, visit)| visit.prompt.0)?;
        let visit = self.visits.remove(index)?;
        let absence = Absence { turns: self.now - visit.turn, time: now.saturating_sub(visit.ended) };
        lease.forecast =
            Forecast { turn: self.now, absence: Some(absence), rewrites_replies: !has(visit.with_reply) };
        Some(visit.prompt.0)
    }

    /// Notes a request that has ended or is suspended. Its chain must be sealed.
    pub fn end(&mut self, lease: &Lease, now: Duration) {
        let prefix = |len| (len, lease.chain.key(len));
        let turn = lease.forecast.turn;
        self.visits.retain(|visit| visit.turn != turn);
        if self.visits.len() == MAX_VISITS {
            self.visits.pop_front();
        }
        let (prompt, with_reply) = (prefix(lease.anchor()), prefix(lease.computed));
        self.visits.push_back(Visit { prompt, with_reply, turn, ended: now });
    }

    /// The tokens that a point saves for each turn that it must be kept, if its conversation is expected back
    /// and not long overdue. Without a state it is for each of its tokens, since it is evicted by the page.
    pub fn benefit(&self, point: &Point, all: &[Point], now: Duration) -> Option<f64> {
        let Forecast { turn, absence, .. } = point.forecast;
        let Absence { turns, time } = absence.filter(|_| point.role == Role::Branch)?;
        if self.now > turn + 2 * turns || now > point.used + 2 * time + AGE_SCALE {
            return None;
        }
        let wait = (turn + turns).saturating_sub(self.now).max(1) as f64;
        // Of the points that one request leaves, the next uses only the deepest that it reaches.
        let is_reached = |point: &Point| !point.forecast.will_pass_by(point.len(), point.anchor);
        let is_better = |other: &Point| {
            other.forecast.turn == turn
                && other.role == Role::Branch
                && other.len() > point.len()
                && is_reached(other)
        };
        Some(match point.snapshot {
            Some(_) if !is_reached(point) || all.iter().any(is_better) => 0.0,
            Some(_) => point.value as f64 / wait,
            None => point.value as f64 / point.len() as f64 / wait,
        })
    }
}

impl Forecast {
    /// Whether the next request will probably part from a point of `len` tokens before its end.
    pub fn will_pass_by(&self, len: usize, anchor: usize) -> bool {
        self.rewrites_replies && len > anchor + NEAR
    }

    /// `returner` has come back to find its work evicted. A conversation that began during its absence has no
    /// habits yet, and is taken to have the same.
    pub fn learn_from(&mut self, returner: &Self) {
        let began_meanwhile = |absence: &Absence| self.turn + absence.turns > returner.turn;
        if self.absence.is_none() && returner.absence.as_ref().is_some_and(began_meanwhile) {
            *self = Self { turn: self.turn, ..*returner };
        }
    }
}
