//! Whole models on a GPU. These run only with `--ignored`; `.ci/gpu` runs them on a software one.

mod commands;
mod doctor;
mod emulated;
mod models;
mod start_up;
