//! The real server on loopback, with Qwen's template, part of its vocabulary and a scripted model.

mod access;
mod bad_requests;
mod cache;
mod chat;
mod completions;
mod dialects;
mod harness;
mod http;
mod info;
mod lifecycle;
mod llama;
#[path = "../../../media/tests/media/fixtures.rs"]
mod media;
mod queue;
mod sampling;
mod scoring;
mod status;
