//! From a draft's last hidden states to its best candidates, over the whole vocabulary, a trimmed one or a shortlist.

use riffle_ops::{Backend, Candidate, Candidates, LogitsRequest, Step, keep_best};

use super::Target;
use super::shortlist::{CONTEXT_TOKENS, ShortMatrix, Shortlist};
use super::trimmed::Trimmed;
use crate::Result;
use crate::loader::Loader;
use crate::nn::{LmHead, Pass};
use crate::scratch::Scratch;
use crate::weights::Weight;

/// A row's candidates outgrow twice the number kept by less than this, while they are being found.
const SEARCH_ROOM: usize = 128;

pub struct Scorer<B: Backend> {
    head: Product<B>,
    bias: Option<Product<B>>,
    trimmed: Option<Trimmed>,
    shortlist: Option<Shortlist>,
    /// What the proposal under way scores.
    scope: Scope,
    requests: Vec<LogitsRequest>,
    answers: Vec<Candidates>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Whole,
    Frequent,
    FrequentAndListed,
}

/// A matrix with a row for each token, and the logits that it gives.
struct Product<B: Backend> {
    /// Absent if it is the target's output matrix.
    own: Option<B::Matrix>,
    logits: Scratch,
    short: Option<(ShortMatrix<B>, Scratch)>,
}

/// A buffer, and where on the host it is to be read to.
pub type Read<'a, B> = (&'a <B as Backend>::Buffer, &'a mut Vec<f32>);

impl<B: Backend> Scorer<B> {
    /// It gives `keep` candidates for each of up to `rows` rows. Without a matrix of its `own` it uses the target's.
    pub fn load(
        loader: &mut Loader<B>,
        own: Option<Weight>,
        trimmed: Option<&Trimmed>,
        [rows, keep]: [usize; 2],
    ) -> Result<Self> {
        let frequent = loader.frequent.clone().filter(|_| trimmed.is_none());
        let shortlist = frequent.map(|frequent| Shortlist::new(frequent, loader.capacity.slots));
        let shape = [rows, trimmed.map_or(loader.config.vocabulary, Trimmed::rows)];
        let room = 2 * keep + SEARCH_ROOM.max(CONTEXT_TOKENS);
        let answer = |_| Candidates { best: Vec::with_capacity(room), ..Candidates::default() };
        Ok(Self {
            head: Product::load(loader, own, shortlist.as_ref(), LmHead::<B>::LOGITS, shape)?,
            bias: None,
            trimmed: trimmed.cloned(),
            shortlist,
            scope: Scope::Whole,
            requests: vec![LogitsRequest { keep, ..LogitsRequest::default() }; rows],
            answers: (0..rows).map(answer).collect(),
        })
    }

    /// Adds a second matrix, for [`submit_biased`](Self::submit_biased) with up to `rows` rows.
    pub fn add_bias(&mut self, loader: &mut Loader<B>, matrix: Weight, rows: usize) -> Result<()> {
        let shape = [rows, self.trimmed.as_ref().map_or(loader.config.vocabulary, Trimmed::rows)];
        self.bias =
            Some(Product::load(loader, Some(matrix), self.shortlist.as_ref(), "biased logits", shape)?);
        Ok(())
    }

    /// See [`Model::note_context`](crate::Model::note_context).
    pub fn note_context(&mut self, slot: usize, tokens: &[u32]) {
        self.shortlist.iter_mut().for_each(|shortlist| shortlist.note_context(slot, tokens));
    }

    /// Decides which tokens are scored in a proposal for these spans.
    pub fn begin(&mut self, backend: &mut B, target: Target<B>, step: &Step) -> riffle_ops::Result<()> {
        self.scope = Scope::Whole;
        let Some(shortlist) = self.shortlist.as_ref().filter(|shortlist| shortlist.suits(step)) else {
            return Ok(());
        };
        self.scope = Scope::Frequent;
        for span in step.spans().iter().filter(|span| shortlist.listed(span.slot).iter().any(Option::is_some))
        {
            self.scope = Scope::FrequentAndListed;
            for Product { own, short, .. } in self.bias.iter_mut().chain([&mut self.head]) {
                let (short, _) = short.as_mut().expect("each matrix has the shortlist's rows");
                let whole = own.as_ref().unwrap_or(&target.head.matrix);
                short.fetch(backend, whole, span.slot, shortlist.listed(span.slot))?;
            }
        }
        Ok(())
    }

    /// Finds the candidates of each of the `rows` rows of `normed`. One more buffer may be read on the same trip.
    pub fn submit(
        &mut self,
        pass: &mut Pass<B>,
        target: Target<B>,
        (normed, rows): (&B::Buffer, usize),
        read: Option<Read<B>>,
    ) -> riffle_ops::Result<()> {
        let logits = self.head.multiply(pass, target, self.scope, normed);
        let reads = read.into_iter().chain(self.head.read(self.scope, normed));
        submit(pass, logits, &self.requests[..rows], &mut self.answers[..rows], reads)
    }

    /// Computes the logits of `normed` for later calls of [`submit_biased`](Self::submit_biased).
    pub fn project(
        &mut self,
        pass: &mut Pass<B>,
        target: Target<B>,
        normed: &B::Buffer,
    ) -> riffle_ops::Result<()> {
        self.head.multiply(pass, target, self.scope, normed);
        self.head.read(self.scope, normed).map_or(Ok(()), |(buffer, out)| pass.backend.read_into(buffer, out))
    }

    /// Finds the candidates of `logits[rows[i]] + bias · x[i]`, for each `i`.
    pub fn submit_biased(
        &mut self,
        pass: &mut Pass<B>,
        target: Target<B>,
        rows: &[usize],
        x: &B::Buffer,
    ) -> riffle_ops::Result<()> {
        let bias = self.bias.as_mut().expect("a bias has been added");
        let ((_, logits), (matrix, biased)) =
            (self.head.select(target, self.scope), bias.select(target, self.scope));
        pass.backend.gather(&pass.buffer(logits), rows, &mut pass.buffer(biased));
        pass.backend.matmul_add(x, matrix, &mut pass.buffer(biased));
        let reads = bias.read(self.scope, x).into_iter();
        submit(pass, biased, &self.requests[..rows.len()], &mut self.answers[..rows.len()], reads)
    }

    /// Gives the candidates of a row of `normed`, once. They were at `index` in the last submission.
    pub fn take_candidates(&mut self, slot: usize, row: usize, index: usize) -> &mut Vec<Candidate> {
        let candidates = &mut self.answers[index].best;
        if let Some(shortlist) = self.shortlist.as_ref().filter(|_| self.scope != Scope::Whole) {
            let mut logits = [0.0; CONTEXT_TOKENS];
            for (product, input) in [(Some(&mut self.head), row), (self.bias.as_mut(), index)] {
                if let Some(short) = product.and_then(|product| product.on_host(self.scope)) {
                    short.add_logits(slot, shortlist.listed(slot), input, &mut logits);
                }
            }
            shortlist.complete(slot, logits, candidates);
            keep_best(candidates, self.requests[index].keep);
        }
        self.trimmed.iter().for_each(|trimmed| trimmed.translate(candidates));
        candidates
    }
}

fn submit<'a, B: Backend>(
    pass: &mut Pass<B>,
    logits: Scratch,
    requests: &[LogitsRequest],
    answers: &mut [Candidates],
    mut reads: impl Iterator<Item = Read<'a, B>>,
) -> riffle_ops::Result<()> {
    let logits = &*pass.buffer(logits);
    match reads.next() {
        Some(read) => pass.backend.submit_and_read(logits, requests, answers, read)?,
        None => pass.backend.submit(logits, requests, answers)?,
    }
    reads.try_for_each(|(buffer, out)| pass.backend.read_into(buffer, out))
}

impl<B: Backend> Product<B> {
    /// The last two arguments are the name and the shape of its logits.
    fn load(
        loader: &mut Loader<B>,
        own: Option<Weight>,
        shortlist: Option<&Shortlist>,
        name: &'static str,
        [rows, scored]: [usize; 2],
    ) -> Result<Self> {
        let whole = own.clone().unwrap_or_else(|| loader.output_matrix.clone());
        let own = own.map(|matrix| loader.place(matrix)).transpose()?;
        let short = shortlist.map(Shortlist::frequent).map(|tokens| -> Result<_> {
            Ok((
                ShortMatrix::load(loader, &whole, tokens, rows)?,
                loader.scratch.buffer(name, rows, tokens.count()),
            ))
        });
        Ok(Self { own, short: short.transpose()?, logits: loader.scratch.buffer(name, rows, scored) })
    }

    /// The matrix that the back end multiplies by, and the buffer for the result.
    fn select<'a>(&'a self, target: Target<'a, B>, scope: Scope) -> (&'a B::Matrix, Scratch) {
        match self.short.as_ref().filter(|_| scope != Scope::Whole) {
            Some((short, logits)) => (&short.frequent, *logits),
            None => (self.own.as_ref().unwrap_or(&target.head.matrix), self.logits),
        }
    }

    fn multiply(&self, pass: &mut Pass<B>, target: Target<B>, scope: Scope, x: &B::Buffer) -> Scratch {
        let (matrix, logits) = self.select(target, scope);
        pass.backend.matmul(x, &mut [(matrix, &mut *pass.buffer(logits))]);
        logits
    }

    /// Present if the host has tokens to score.
    fn on_host(&mut self, scope: Scope) -> Option<&mut ShortMatrix<B>> {
        self.short.as_mut().map(|(short, _)| short).filter(|_| scope == Scope::FrequentAndListed)
    }

    fn read<'a>(&'a mut self, scope: Scope, x: &'a B::Buffer) -> Option<Read<'a, B>> {
        self.on_host(scope).map(|short| (x, &mut short.inputs))
    }
}
