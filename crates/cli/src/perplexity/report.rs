//! An evaluation's figures, as a table and as JSON.

use riffle::perplexity::{Estimate, Figures, Report};
use serde_json::{Value, json};

/// One figure of a row.
struct Column {
    heading: &'static str,
    field: &'static str,
    read: fn(&Figures) -> Option<Estimate>,
    show: fn(f64) -> String,
}

const COLUMNS: [Column; 5] = [
    Column {
        heading: "perplexity",
        field: "perplexity",
        read: |figures| Some(figures.perplexity),
        show: |value| format!("{value:.3}"),
    },
    Column {
        heading: "reference",
        field: "reference_perplexity",
        read: |figures| Some(figures.comparison?.reference_perplexity),
        show: |value| format!("{value:.3}"),
    },
    Column {
        heading: "ratio",
        field: "perplexity_ratio",
        read: |figures| Some(figures.comparison?.perplexity_ratio),
        show: |value| format!("{value:.4}"),
    },
    Column {
        heading: "KL divergence",
        field: "kl_divergence",
        read: |figures| Some(figures.comparison?.kl_divergence),
        show: |value| format!("{value:.6}"),
    },
    Column {
        heading: "same top-1, %",
        field: "top1_agreement",
        read: |figures| Some(figures.comparison?.top1_agreement),
        show: |share| format!("{:.2}", 100.0 * share),
    },
];

pub fn json(report: &Report) -> Value {
    let row = |figures: &Figures| {
        let (first, last) = figures.depths.clone().into_inner();
        let mut row = json!({"first_depth": first, "last_depth": last, "tokens": figures.tokens});
        for Column { field, read, .. } in &COLUMNS {
            row[field] = json!(
                read(figures).map(|it| json!({"value": it.value, "standard_error": it.standard_error}))
            );
        }
        row
    };
    json!({
        "model": report.model,
        "reference": report.reference,
        "window": report.window,
        "windows": report.windows,
        "by_depth": Vec::from_iter(report.by_depth.iter().map(row)),
        "total": row(&report.total),
    })
}

pub fn table(report: &Report) -> String {
    let rows = || report.by_depth.iter().chain([&report.total]);
    let depths = report.by_depth.iter().map(|row| format!("{}-{}", row.depths.start(), row.depths.end()));
    let mut columns = vec![
        aligned("depth", depths.chain(["all".into()]).collect()),
        aligned("tokens", rows().map(|row| row.tokens.to_string()).collect()),
    ];
    for Column { heading, read, show, .. } in &COLUMNS {
        let Some(estimates) = rows().map(read).collect::<Option<Vec<_>>>() else { continue };
        let errors =
            aligned("", estimates.iter().map(|it| it.standard_error.map_or("?".into(), show)).collect());
        let cells =
            estimates.iter().zip(&errors[1..]).map(|(it, error)| format!("{} ± {error}", show(it.value)));
        columns.push(aligned(heading, cells.collect()));
    }

    let mut lines = vec![format!("model      {}", report.model)];
    lines.extend(report.reference.iter().map(|reference| format!("reference  {reference}")));
    lines.push(format!("windows    {}, of up to {} tokens\n", report.windows, report.window));
    let line = |row: usize| Vec::from_iter(columns.iter().map(|column| &*column[row])).join("  ");
    lines.extend((0..columns[0].len()).map(line));
    lines.join("\n") + "\n"
}

/// The heading and then the cells, padded on the left to one width.
fn aligned(heading: &str, mut cells: Vec<String>) -> Vec<String> {
    cells.insert(0, heading.into());
    let width = cells.iter().map(|cell| cell.chars().count()).fold(0, usize::max);
    cells.iter().map(|cell| format!("{cell:>width$}")).collect()
}
