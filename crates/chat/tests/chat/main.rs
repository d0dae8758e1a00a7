//! The fixtures come from `scripts/tokenizer_fixtures.py` and `scripts/template_fixtures.py`.

mod defaults;
mod fixtures;
mod forks;
mod quoting;
mod reply;
mod template;
mod tokenizer;
