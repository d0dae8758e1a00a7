//! The shortlist's rows of a matrix that has a row for each token.

use riffle_ops::Backend;

use super::{CONTEXT_TOKENS, FrequentTokens, Listed};
use crate::Result;
use crate::loader::Loader;
use crate::weights::Weight;

/// The most rows that come from the back end in one trip.
const FETCHED_ROWS: usize = 32;
/// The host's vectors are scaled to this length and rounded. Each value then fits in 16 bits, and a dot product in 32.
const LENGTH: f32 = 32_000.0;

pub struct ShortMatrix<B: Backend> {
    /// The frequent tokens' rows.
    pub frequent: B::Matrix,
    /// `[rows, width]`: the host's copy of what the matrix was last multiplied by.
    pub inputs: Vec<f32>,
    input: Rounded,
    /// `[slots, CONTEXT_TOKENS]`, each with the token whose row it is.
    rows: Vec<(Option<u32>, Rounded)>,
    /// Rows on their way to the host.
    staged: B::Buffer,
    fetched: Vec<f32>,
    most_fetched: usize,
}

/// Integers, because the compiler vectorizes their dot product for every CPU, and they take half the reading.
#[derive(Clone)]
struct Rounded {
    values: Vec<i16>,
    scale: f32,
}

impl<B: Backend> ShortMatrix<B> {
    /// `whole` is `[vocabulary, width]`, and will be multiplied by up to `inputs` rows.
    pub fn load(
        loader: &mut Loader<B>,
        whole: &Weight,
        tokens: &FrequentTokens,
        inputs: usize,
    ) -> Result<Self> {
        loader.tensors.stop_at_fault()?;
        let (width, rows) = (whole.tensor().columns(), loader.capacity.slots * CONTEXT_TOKENS);
        let most_fetched = FETCHED_ROWS.min(loader.capacity.rows);
        loader.cost.host +=
            width * ((rows + 1) * size_of::<i16>() + (inputs + most_fetched) * size_of::<f32>());
        let (frequent, host_width) = match loader.reads_weights() {
            true => (whole.map(|matrix| matrix.select_rows(tokens.runs())), width),
            false => (whole.rows(0..tokens.count()), 0),
        };
        let input = Rounded { values: vec![0; host_width], scale: 0.0 };
        Ok(Self {
            frequent: loader.place_derived(&frequent)?,
            inputs: Vec::with_capacity(inputs * host_width),
            rows: vec![(None, input.clone()); rows],
            input,
            staged: loader.backend.buffer(most_fetched, width)?,
            fetched: Vec::with_capacity(most_fetched * host_width),
            most_fetched,
        })
    }

    /// Brings the rows of newly listed tokens to the host. They are looked up on the back end, since the file's pages
    /// are not in the memory plan.
    pub fn fetch(
        &mut self,
        backend: &mut B,
        whole: &B::Matrix,
        slot: usize,
        listed: &Listed,
    ) -> riffle_ops::Result<()> {
        let rows = &mut self.rows[slot * CONTEXT_TOKENS..];
        let (mut indices, mut tokens, mut count) = ([0; CONTEXT_TOKENS], [0; CONTEXT_TOKENS], 0);
        for (index, &token) in listed.iter().enumerate() {
            if let Some(token) = token.filter(|_| token != rows[index].0) {
                (indices[count], tokens[count]) = (index, token);
                count += 1;
            }
        }
        for (tokens, indices) in
            tokens[..count].chunks(self.most_fetched).zip(indices.chunks(self.most_fetched))
        {
            backend.embed(tokens, whole, &mut self.staged);
            backend.read_into(&self.staged, &mut self.fetched)?;
            for (values, &index) in self.fetched.chunks(self.input.values.len()).zip(indices) {
                rows[index].0 = listed[index];
                rows[index].1.set(values);
            }
        }
        Ok(())
    }

    /// Adds the product of each listed token's row and one of the [`inputs`](Self::inputs) to that token's logit.
    pub fn add_logits(
        &mut self,
        slot: usize,
        listed: &Listed,
        input: usize,
        logits: &mut [f32; CONTEXT_TOKENS],
    ) {
        let width = self.input.values.len();
        self.input.set(&self.inputs[input * width..][..width]);
        for ((logit, token), (_, row)) in
            logits.iter_mut().zip(listed).zip(&self.rows[slot * CONTEXT_TOKENS..])
        {
            if token.is_some() {
                *logit += row.dot(&self.input);
            }
        }
    }
}

impl Rounded {
    fn set(&mut self, values: &[f32]) {
        self.scale = values.iter().map(|value| value * value).sum::<f32>().sqrt() / LENGTH;
        let inverse = self.scale.recip();
        for (rounded, &value) in self.values.iter_mut().zip(values) {
            *rounded = (value * inverse + 0.5f32.copysign(value)) as i16;
        }
    }

    fn dot(&self, other: &Self) -> f32 {
        let products = self.values.iter().zip(&other.values).map(|(&a, &b)| i32::from(a) * i32::from(b));
        products.fold(0, i32::wrapping_add) as f32 * self.scale * other.scale
    }
}
