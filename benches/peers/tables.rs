//! The results in Markdown: the figures, the targets, and what went wrong.

use crate::figures::{self, Cell, Figure, three_digits};
use crate::run::Run;
use crate::servers::Server;
use crate::targets::{self, Target};

pub fn render(runs: &[Run]) -> String {
    let servers: Vec<_> =
        Server::ALL.into_iter().filter(|&server| runs.iter().any(|run| run.server == server)).collect();
    let parts = [figures_table(&servers, runs), legend(runs), targets_table(&servers, runs), faults(runs)];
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

fn legend(runs: &[Run]) -> String {
    let mut text = String::new();
    let mut cells =
        figures::ALL.iter().flat_map(|figure| Server::ALL.map(|server| figure.cell(server, runs))).flatten();
    if cells.any(|cell| cell.was_held_back) {
        text +=
            &format!("{} The load generator was the bottleneck in a run: the server may do better.\n", Cell::HELD_BACK);
    }
    if runs.iter().any(|run| run.fault.is_some()) {
        text += &format!("{} The server lost messages or failed in a run, as listed below.\n", Cell::FAULTS);
    }
    text
}

fn targets_table(servers: &[Server], runs: &[Run]) -> String {
    let ours: Vec<_> = servers.iter().copied().filter(|server| server.is_ringgate()).collect();
    let row = |target: &Target| {
        let figure = target.figure;
        ours.iter().find_map(|&server| figure.cell(server, runs))?;
        let mark = target.mark(runs);
        let verdicts = ours.iter().map(|&server| {
            let verdict = mark.as_ref().and_then(|mark| target.judge(server, mark, runs));
            verdict.map_or_else(String::new, |verdict| {
                format!("{}×{}, {}", three_digits(verdict.ratio), verdict.marks, verdict.outcome)
            })
        });
        let bound = if figure.unit.more_is_better() { "at least" } else { "at most" };
        let against = mark.as_ref().map_or("not measured", |mark| &mark.name).into();
        let start = [figure.qualify(figure.title), against, format!("{bound} {}×", target.ratio)];
        Some(start.into_iter().chain(verdicts).collect())
    };
    table(&["Figure", "Against", "Target"], &ours, targets::ALL.iter().filter_map(row).collect())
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
    let headings = first_headings.iter().copied().chain(servers.iter().map(|server| server.label()));
    let headings: Vec<_> = headings.map(str::to_owned).collect();
    let width = |column: usize| rows.iter().chain([&headings]).map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..headings.len()).filter_map(width).collect();
    let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(text, &width)| format!("| {text:width$} ")).collect::<String>() + "|\n"
    };
    [&headings, &rule].into_iter().chain(&rows).map(line).collect()
}
