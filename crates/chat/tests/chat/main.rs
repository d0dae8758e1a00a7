//! The fixtures come from `scripts/tokenizer_fixtures.py` and `scripts/template_fixtures.py`.

mod agent;
mod calls;
mod constraint;
mod defaults;
mod efforts;
mod fixtures;
mod forks;
mod history;
mod prefix;
mod quoting;
mod reply;
mod template;
mod tokenizer;
