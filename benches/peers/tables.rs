//! The results in Markdown: the figures, the targets, and what went wrong.

use crate::figures::{self, Cell, Figure, three_digits};
use crate::run::{Run, servers_of};
use crate::servers::Server;
use crate::targets::{self, Target, Verdict};

pub fn render(runs: &[Run]) -> String {
    let servers = servers_of(runs);
    let parts = [figures_table(&servers, runs), legend(&servers, runs), targets_table(runs), faults(runs)];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn figures_table(servers: &[Server], runs: &[Run]) -> String {
    let row = |figure: &Figure| {
        let cells: Vec<_> = servers.iter().map(|&server| figure.cell(server, runs)).collect();
        let texts = cells.iter().map(|cell| cell.as_ref().map_or_else(String::new, |cell| show(figure, cell)));
        cells.iter().any(Option::is_some).then(|| [figure.qualify(figure.title)].into_iter().chain(texts).collect())
    };
    table(&["Median (range)"], servers, figures::ALL.into_iter().filter_map(row).collect())
}

fn show(figure: &Figure, cell: &Cell) -> String {
    let range = cell.range().map(|(least, most)| format!(" ({} to {})", three_digits(least), three_digits(most)));
    cell.show(figure.unit) + &range.unwrap_or_default()
}

fn legend(servers: &[Server], runs: &[Run]) -> String {
    let mut text = String::new();
    let mut cells =
        figures::ALL.iter().flat_map(|figure| servers.iter().map(|&server| figure.cell(server, runs))).flatten();
    if cells.any(|cell| cell.was_held_back) {
        text +=
            &format!("{} The load generator was the bottleneck in a run: the server may do better.\n", Cell::HELD_BACK);
    }
    if runs.iter().any(|run| run.fault.is_some()) {
        text += &format!("{} The server lost messages or failed in a run, as listed below.\n", Cell::FAULTS);
    }
    text
}

fn targets_table(runs: &[Run]) -> String {
    let row = |target: &Target| {
        let (figure, Verdict { against, ratio, outcome, marks }) = (target.figure, target.judge(runs)?);
        let bound = if figure.unit.more_is_better() { "at least" } else { "at most" };
        Some(vec![
            figure.qualify(figure.title) + if target.server.has_tls { ", over TLS" } else { "" },
            against,
            format!("{bound} {}×", (target.ratio * 100.0).round() / 100.0),
            format!("{}×{marks}, {outcome}", three_digits(ratio)),
        ])
    };
    table(&["Figure", "Against", "Target", "Result"], &[], targets::ALL.iter().filter_map(row).collect())
}

fn faults(runs: &[Run]) -> String {
    let line = |run: &Run| {
        let (alarm, fault) = (if run.server.is_ringgate() { "**RINGGATE FAILED.** " } else { "" }, run.fault.as_ref()?);
        Some(format!("- {alarm}{} in {}: {fault}\n", run.server.label(), run.workload))
    };
    runs.iter().filter_map(line).collect()
}

/// Renders a Markdown table, or nothing if there are no rows. It is padded, so that it also reads well on a terminal.
fn table(first_headings: &[&str], servers: &[Server], rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let labels = servers.iter().map(|server| server.label());
    let headings: Vec<_> = first_headings.iter().map(|&heading| heading.to_owned()).chain(labels).collect();
    let width = |column: usize| rows.iter().chain([&headings]).map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..headings.len()).filter_map(width).collect();
    let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(text, &width)| format!("| {text:width$} ")).collect::<String>() + "|\n"
    };
    [&headings, &rule].into_iter().chain(&rows).map(line).collect()
}
