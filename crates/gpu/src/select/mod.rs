//! Answers queries about logits on the device, so that only the best few tokens come back.
//!
//! A query that keeps many tokens, such as sampling without top-k, has its whole row read instead.

use std::ops::Range;

use riffle_ops::{Candidate, Candidates, LogitsRequest, Result};

use crate::Gpu;
use crate::executor::Work;
use crate::kernel::{Kernel, NONE, Source, THREADS};
use crate::memory::Allocator;
use crate::native::Native;
use crate::recorder::narrow;
use crate::rows::Buffer;

/// Logits that a thread scans.
const EACH: usize = 16;
const SLICE: usize = EACH * THREADS;
/// The time of a search grows with what it keeps. Beyond this, reading the row is quicker.
const MOST_KEPT: usize = 128;
const SEARCH_WORDS: usize = 7;
/// The room for the slices' lists, and for the answers.
pub const LIST_WORDS: usize = 1 << 20;
pub const ANSWER_WORDS: usize = 1 << 16;

pub struct Selection {
    scan: Kernel,
    merge: Kernel,
    /// For each row of the batch under way, where its answers or its logits will be in the inbox.
    places: Vec<Range<usize>>,
}

pub fn sources() -> [Source; 2] {
    let source = |name: &str, wgsl, native| {
        let native =
            Native::new(format!("top_k_{name}"), &[include_str!("search.h"), native]).with(&[("EACH", EACH)]);
        Source::new(format!("top-k {name}"), &[include_str!("search.wgsl"), wgsl])
            .with(&[("EACH", EACH)])
            .with_twin(native)
    };
    [
        source("scan", include_str!("scan.wgsl"), include_str!("scan.cpp")),
        source("merge", include_str!("merge.wgsl"), include_str!("merge.cpp")),
    ]
}

impl Selection {
    pub fn new(allocator: &Allocator) -> Result<Self> {
        let [scan, merge] = sources().map(|source| allocator.kernel(source));
        Ok(Self { scan: scan?, merge: merge?, places: Vec::new() })
    }
}

/// What each of a query's searches keeps: the adjusted one, and perhaps the raw one.
fn keeps(query: &LogitsRequest) -> impl Iterator<Item = usize> {
    std::iter::once(query.keep).chain(query.raw_top)
}

fn answer_words(keep: usize) -> usize {
    1 + 3 * keep
}

/// In words, for each of the limited spaces.
#[derive(Clone, Copy, Default)]
struct Needs {
    table: usize,
    lists: usize,
    answers: usize,
}

impl Needs {
    fn and(self, query: &LogitsRequest, slices: usize) -> Self {
        Self {
            table: self.table
                + keeps(query).count() * SEARCH_WORDS
                + query.mask.len()
                + 3 * query.adjustments.len(),
            lists: self.lists + keeps(query).map(|keep| 2 * slices * (keep + 1)).sum::<usize>(),
            answers: self.answers + keeps(query).map(answer_words).sum::<usize>(),
        }
    }

    fn fit(self, table: usize) -> bool {
        self.table <= table && self.lists <= LIST_WORDS && self.answers <= ANSWER_WORDS
    }
}

/// If not, its row is read.
fn is_searched(query: &LogitsRequest, logits: &Buffer, room: usize) -> bool {
    let slices = logits.width.div_ceil(SLICE);
    slices <= THREADS
        && keeps(query).all(|keep| keep <= MOST_KEPT)
        && Needs::default().and(query, slices).fit(room)
}

impl Gpu {
    pub(crate) fn select(
        &mut self,
        logits: &Buffer,
        queries: &[LogitsRequest],
        answers: &mut [Candidates],
        read: Option<(&Buffer, &mut Vec<f32>)>,
    ) -> Result<()> {
        assert!(queries.len() == logits.rows && answers.len() == queries.len());
        let (mut places, mut done) = (std::mem::take(&mut self.selection.places), 0);
        let room = self.recorder.room();
        let mut read = read.map(|(buffer, out)| {
            (self.recorder.request(&buffer.memory, buffer.span(0..buffer.rows)), buffer, out)
        });
        // With no queries there is still the step to run.
        loop {
            self.request_answers(logits, done, &queries[done..], &mut places);
            self.recorder.receive(|inbox| {
                read.take().into_iter().for_each(|(place, buffer, out)| buffer.unpad(&inbox[place], out));
                for ((query, answer), place) in queries[done..].iter().zip(&mut answers[done..]).zip(&places)
                {
                    match (&inbox[place.clone()], is_searched(query, logits, room)) {
                        (words, true) => read_answers(query, words, answer),
                        (words, false) => query.answer(bytemuck::cast_slice(&words[..logits.width]), answer),
                    }
                }
            })?;
            done += places.len();
            if done == queries.len() {
                self.selection.places = places;
                return Ok(());
            }
        }
    }

    /// For as many of the queries as the inbox has room for, and at least one.
    fn request_answers(
        &mut self,
        logits: &Buffer,
        first_row: usize,
        queries: &[LogitsRequest],
        places: &mut Vec<Range<usize>>,
    ) {
        let (slices, room) = (logits.width.div_ceil(SLICE), self.recorder.room());
        places.clear();
        while let [query, ..] = &queries[places.len()..]
            && places.last().is_none_or(|last| last.end + logits.stride.max(ANSWER_WORDS) <= room)
        {
            let (row, rest) = (first_row + places.len(), &queries[places.len()..]);
            if !is_searched(query, logits, room) {
                places.push(self.recorder.request(&logits.memory, logits.span(row..row + 1)));
                continue;
            }
            let searched = rest.iter().take_while(|query| is_searched(query, logits, room));
            let totals = searched.scan(Needs::default(), |needs, query| {
                *needs = needs.and(query, slices);
                needs.fit(room).then_some(*needs)
            });
            let (last, needs) = totals.enumerate().last().expect("one query fits");
            let mut start = self.search(logits, row, &rest[..=last], needs).start;
            for query in &rest[..=last] {
                let words: usize = keeps(query).map(answer_words).sum();
                places.push(start..start + words);
                start += words;
            }
        }
    }

    /// Records the searches for consecutive rows, and requests their answers.
    fn search(
        &mut self,
        logits: &Buffer,
        first_row: usize,
        queries: &[LogitsRequest],
        needs: Needs,
    ) -> Range<usize> {
        let (slices, count) = (logits.width.div_ceil(SLICE), queries.iter().flat_map(keeps).count());
        let (start, table) = self.recorder.reserve(needs.table);
        let (searches, mut rest) = table.split_at_mut(count * SEARCH_WORDS);
        let mut searches = searches.as_chunks_mut::<SEARCH_WORDS>().0.iter_mut();
        let (mut offset, mut lists, mut answer) = (count * SEARCH_WORDS, 0, 0);
        for (row, query) in (first_row..).zip(queries) {
            assert!(query.mask.is_empty() || query.mask.len() >= logits.width.div_ceil(32));
            let adjustments = query
                .adjustments
                .iter()
                .flat_map(|entry| [entry.token, entry.repetition.to_bits(), entry.bias.to_bits()]);
            let len = query.mask.len() + 3 * query.adjustments.len();
            let own = rest.split_off_mut(..len).expect("reserved");
            own.iter_mut()
                .zip(query.mask.iter().copied().chain(adjustments))
                .for_each(|(word, value)| *word = value);
            let mask = if query.mask.is_empty() { NONE } else { offset };
            let filters = [[mask, offset + query.mask.len(), query.adjustments.len()], [NONE, 0, 0]];
            for ((keep, [mask, adjustments, adjustment_count]), search) in
                keeps(query).zip(filters).zip(&mut searches)
            {
                *search = [row, keep, mask, adjustments, adjustment_count, lists, answer].map(narrow);
                (lists, answer) = (lists + slices * (keep + 1), answer + answer_words(keep));
            }
            offset += len;
        }
        let (table, [lists, answers]) = (self.recorder.table(), &self.scratch);
        let (bindings, params) =
            ([&table, &logits.memory, lists, answers], [start, logits.width, logits.stride]);
        self.recorder.dispatch(
            &self.selection.scan,
            &bindings[..3],
            &params,
            [slices, count, 1],
            Work::default(),
        );
        self.recorder.dispatch(&self.selection.merge, &bindings, &params, [1, count, 1], Work::default());
        self.recorder.request(answers, 0..needs.answers)
    }
}

fn read_answers(query: &LogitsRequest, words: &[u32], out: &mut Candidates) {
    let read = |answer: &[u32], best: &mut Vec<Candidate>| {
        let found = answer.as_chunks::<3>().0.iter().take_while(|[token, ..]| *token != u32::MAX);
        best.clear();
        best.extend(found.map(|&[token, logit, raw]| Candidate {
            token,
            logit: f32::from_bits(logit),
            raw: f32::from_bits(raw),
        }));
    };
    let (adjusted, raw) = words.split_at(answer_words(query.keep));
    read(&adjusted[1..], &mut out.best);
    read(raw.get(1..).unwrap_or_default(), &mut out.raw_top);
    if let Some(&log_total) = raw.first() {
        out.log_total = f32::from_bits(log_total);
    }
}
