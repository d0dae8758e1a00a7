//! Answers logits requests on the device, so that only the best few tokens come back.
//!
//! A request that keeps many tokens, such as sampling without top-k, has its whole row read instead.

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

/// How many tokens each of a request's searches keeps: the adjusted search, and perhaps the raw one.
fn keeps(request: &LogitsRequest) -> impl Iterator<Item = usize> {
    std::iter::once(request.keep).chain(request.raw_top)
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
    fn and(self, request: &LogitsRequest, slices: usize) -> Self {
        Self {
            table: self.table
                + keeps(request).count() * SEARCH_WORDS
                + request.mask.len()
                + 3 * request.adjustments.len(),
            lists: self.lists + keeps(request).map(|keep| 2 * slices * (keep + 1)).sum::<usize>(),
            answers: self.answers + keeps(request).map(answer_words).sum::<usize>(),
        }
    }

    fn fit(self, table: usize) -> bool {
        self.table <= table && self.lists <= LIST_WORDS && self.answers <= ANSWER_WORDS
    }
}

/// Whether a request is answered on the device. If not, its whole row is read back.
fn is_searched(request: &LogitsRequest, logits: &Buffer, room: usize) -> bool {
    let slices = logits.width.div_ceil(SLICE);
    slices <= THREADS
        && keeps(request).all(|keep| keep <= MOST_KEPT)
        && Needs::default().and(request, slices).fit(room)
}

impl Gpu {
    pub(crate) fn select(
        &mut self,
        logits: &Buffer,
        requests: &[LogitsRequest],
        answers: &mut [Candidates],
        read: Option<(&Buffer, &mut Vec<f32>)>,
    ) -> Result<()> {
        assert!(requests.len() == logits.rows && answers.len() == requests.len());
        let (mut places, mut done) = (std::mem::take(&mut self.selection.places), 0);
        let room = self.recorder.room();
        let mut read = read.map(|(buffer, out)| {
            (self.recorder.request(&buffer.memory, buffer.span(0..buffer.rows)), buffer, out)
        });
        // With no requests there is still the step to run.
        loop {
            self.request_answers(logits, done, &requests[done..], &mut places);
            self.recorder.receive(|inbox| {
                read.take().into_iter().for_each(|(place, buffer, out)| buffer.unpad(&inbox[place], out));
                for ((request, answer), place) in
                    requests[done..].iter().zip(&mut answers[done..]).zip(&places)
                {
                    match (&inbox[place.clone()], is_searched(request, logits, room)) {
                        (words, true) => read_answers(request, words, answer),
                        (words, false) => {
                            request.answer(bytemuck::cast_slice(&words[..logits.width]), answer)
                        }
                    }
                }
            })?;
            done += places.len();
            if done == requests.len() {
                self.selection.places = places;
                return Ok(());
            }
        }
    }

    /// Asks for the answers to as many requests as the inbox has room for, and at least one.
    fn request_answers(
        &mut self,
        logits: &Buffer,
        first_row: usize,
        requests: &[LogitsRequest],
        places: &mut Vec<Range<usize>>,
    ) {
        let (slices, room) = (logits.width.div_ceil(SLICE), self.recorder.room());
        places.clear();
        while let [request, ..] = &requests[places.len()..]
            && places.last().is_none_or(|last| last.end + logits.stride.max(ANSWER_WORDS) <= room)
        {
            let (row, rest) = (first_row + places.len(), &requests[places.len()..]);
            if !is_searched(request, logits, room) {
                places.push(self.recorder.request(&logits.memory, logits.span(row..row + 1)));
                continue;
            }
            let searched = rest.iter().take_while(|request| is_searched(request, logits, room));
            let totals = searched.scan(Needs::default(), |needs, request| {
                *needs = needs.and(request, slices);
                needs.fit(room).then_some(*needs)
            });
            let (last, needs) = totals.enumerate().last().expect("one query fits");
            let mut start = self.search(logits, row, &rest[..=last], needs).start;
            for request in &rest[..=last] {
                let words: usize = keeps(request).map(answer_words).sum();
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
        requests: &[LogitsRequest],
        needs: Needs,
    ) -> Range<usize> {
        let (slices, count) = (logits.width.div_ceil(SLICE), requests.iter().flat_map(keeps).count());
        let (start, table) = self.recorder.reserve(needs.table);
        let (searches, mut rest) = table.split_at_mut(count * SEARCH_WORDS);
        let mut searches = searches.as_chunks_mut::<SEARCH_WORDS>().0.iter_mut();
        let (mut offset, mut lists, mut answer) = (count * SEARCH_WORDS, 0, 0);
        for (row, request) in (first_row..).zip(requests) {
            assert!(request.mask.is_empty() || request.mask.len() >= logits.width.div_ceil(32));
            let adjustments = request
                .adjustments
                .iter()
                .flat_map(|entry| [entry.token, entry.repetition.to_bits(), entry.bias.to_bits()]);
            let len = request.mask.len() + 3 * request.adjustments.len();
            let own = rest.split_off_mut(..len).expect("reserved");
            own.iter_mut()
                .zip(request.mask.iter().copied().chain(adjustments))
                .for_each(|(word, value)| *word = value);
            let mask = if request.mask.is_empty() { NONE } else { offset };
            let filters = [[mask, offset + request.mask.len(), request.adjustments.len()], [NONE, 0, 0]];
            for ((keep, [mask, adjustments, adjustment_count]), search) in
                keeps(request).zip(filters).zip(&mut searches)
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

fn read_answers(request: &LogitsRequest, words: &[u32], out: &mut Candidates) {
    let read = |answer: &[u32], best: &mut Vec<Candidate>| {
        let found = answer.as_chunks::<3>().0.iter().take_while(|[token, ..]| *token != u32::MAX);
        best.clear();
        best.extend(found.map(|&[token, logit, raw]| Candidate {
            token,
            logit: f32::from_bits(logit),
            raw: f32::from_bits(raw),
        }));
    };
    let (adjusted, raw) = words.split_at(answer_words(request.keep));
    read(&adjusted[1..], &mut out.best);
    read(raw.get(1..).unwrap_or_default(), &mut out.raw_top);
    if let Some(&log_total) = raw.first() {
        out.log_total = f32::from_bits(log_total);
    }
}
