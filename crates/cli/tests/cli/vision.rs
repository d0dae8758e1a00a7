//! Images, from a request to the log-probabilities of transformers.
