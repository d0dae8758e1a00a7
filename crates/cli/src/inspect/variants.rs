//! The largest variant that fits: one that can be served with all of its weights in memory.

use std::sync::Arc;

use anyhow::Result;
use riffle_engine::Placement;
use riffle_hub::{Catalog, Variant};
use serde::Serialize;

use crate::load::{Check, Findings};

/// Each costs about 10 MB, and a fault in one variant is often in all.
const MOST_HEADERS: usize = 4;

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub bytes: u64,
    pub inspected: bool,
    pub verdict: &'static str,
    /// If it fits.
    pub context: Option<usize>,
}

type Verdict = (&'static str, Option<usize>);
const TOO_LARGE: Verdict = ("too large", None);
const UNKNOWN: Verdict = ("not checked", None);

/// The largest first. Sizes rule out what they can, and then headers are read until one fits.
pub fn judge(check: &Check, catalog: &Arc<Catalog>, mut own: Findings) -> Result<Vec<Row>> {
    let (variants, own_verdict) = (catalog.variants(), verdict(&own));
    let alone = own.plan.as_mut().zip(own.spec.clone()).map(|(plan, spec)| {
        plan.spec = spec;
        &*plan
    });
    let by_size = |variant: &Variant| match alone.map(|plan| check.context_with(plan, variant.bytes as usize))
    {
        _ if variant.is_chosen => own_verdict,
        Some(Some(context)) => ("fits by size", Some(context)),
        Some(None) => TOO_LARGE,
        None if variant.bytes > check.engine.limit().bytes as u64 => TOO_LARGE,
        None => UNKNOWN,
    };
    let mut verdicts = Vec::from_iter(variants.iter().map(by_size));
    // Or its tokenizer would be charged to the others' plans.
    drop(own);

    let mut headers = 0;
    for (variant, judged) in variants.iter().zip(&mut verdicts) {
        if !variant.is_chosen && *judged != TOO_LARGE {
            match (headers < MOST_HEADERS).then(|| catalog.preview_variant(variant)) {
                Some(Ok(Some(preview))) => {
                    *judged = verdict(&check.run(catalog, &preview.model, None)?);
                    headers += usize::from(!catalog.is_on_disk());
                }
                Some(Ok(None)) => {}
                Some(Err(error)) => {
                    tracing::warn!("cannot check {}: {error}", variant.name);
                    (*judged, headers) = (UNKNOWN, headers + 1);
                }
                None => *judged = UNKNOWN,
            }
        }
        if judged.1.is_some() {
            break;
        }
    }
    let row = |(Variant { name, bytes, is_chosen, .. }, (verdict, context))| Row {
        name,
        bytes,
        inspected: is_chosen,
        verdict,
        context,
    };
    Ok(variants.into_iter().zip(verdicts).map(row).collect())
}

fn verdict(findings: &Findings) -> Verdict {
    let lacks_memory = findings.plan.is_some() && findings.budget.is_none();
    match &findings.budget {
        _ if findings.reasons.len() > usize::from(lacks_memory) => ("cannot be served", None),
        Some(budget) if budget.plan.placement != Placement::Paged => ("fits", Some(budget.plan.context)),
        _ => TOO_LARGE,
    }
}
