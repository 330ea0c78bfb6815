//! The figures as one SVG: a panel of bars for each, on a linear scale from zero.
//!
//! It has no background, and its colours are of middle brightness, so that it reads on white pages and on dark ones.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::figures::{self, Cell, Figure};
use crate::run::{Run, servers_of};
use crate::servers::{Kind, Server};

const INK: RGBColor = RGBColor(0x74, 0x7d, 0x88);
const OURS: RGBColor = RGBColor(0xe8, 0x71, 0x0a);
const RELAYS: RGBColor = RGBColor(0x98, 0xa1, 0xab);
const BROKERS: RGBColor = RGBColor(0x3d, 0x8b, 0xe0);

const COLUMNS: usize = 2;
/// This and the following sizes are in pixels.
const PANEL_WIDTH: i32 = 470;
const LABEL_WIDTH: i32 = 186;
const LONGEST_BAR: i32 = 170;
const LINE_HEIGHT: i32 = 19;
const HALF_BAR: i32 = 6;
const GAP: i32 = 6;
const FONT_SIZE: f64 = 15.0;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

struct Bar {
    figure: &'static Figure,
    server: Server,
    cell: Cell,
}

pub fn render(runs: &[Run]) -> anyhow::Result<String> {
    let bars_of = |figure: &'static Figure| {
        servers_of(runs)
            .into_iter()
            .filter_map(move |server| Some(Bar { figure, server, cell: figure.cell(server, runs)? }))
    };
    let bars: Vec<_> = figures::ALL.into_iter().flat_map(bars_of).collect();
    let panels: Vec<_> = bars.chunk_by(|a, b| a.figure.title == b.figure.title).collect();
    // A line for the title, and one to spare.
    let height_of = |row: &[&[Bar]]| row.iter().map(|bars| (bars.len() as i32 + 2) * LINE_HEIGHT).max().unwrap_or(0);
    let legend = legend(&bars);
    let height = panels.chunks(COLUMNS).map(height_of).sum::<i32>() + (legend.len() as i32 + 1) * LINE_HEIGHT;

    let mut svg = String::new();
    {
        let size = (PANEL_WIDTH as u32 * panels.len().clamp(1, COLUMNS) as u32, height as u32);
        let (area, mut y) = (SVGBackend::with_string(&mut svg, size).into_drawing_area(), LINE_HEIGHT);
        for row in panels.chunks(COLUMNS) {
            for (bars, column) in row.iter().zip(0..) {
                draw_panel(&area, bars, (column * PANEL_WIDTH, y))?;
            }
            y += height_of(row);
        }
        for (line, index) in legend.iter().zip(0..) {
            area.draw_text(line, &text(FontStyle::Normal, HPos::Left), (GAP, y + index * LINE_HEIGHT))?;
        }
        area.present()?;
    }
    Ok(svg)
}

fn legend(bars: &[Bar]) -> Vec<String> {
    let lines = [
        (bars.iter().any(|bar| bar.cell.range().is_some()), "Bars are medians, and lines span the repeats.".into()),
        (
            bars.iter().any(|bar| bar.cell.was_held_back),
            format!("{} The load generator was the bottleneck: the server may do better.", Cell::HELD_BACK),
        ),
        (bars.iter().any(|bar| bar.cell.has_faults), format!("{} The server lost messages or failed.", Cell::FAULTS)),
    ];
    lines.into_iter().filter_map(|(applies, line)| applies.then_some(line)).collect()
}

fn draw_panel(area: &Area, bars: &[Bar], (left, top): (i32, i32)) -> anyhow::Result<()> {
    let Figure { title, unit, .. } = *bars[0].figure;
    let title = format!("{title} ({} is better)", if unit.more_is_better() { "more" } else { "less" });
    area.draw_text(&title, &text(FontStyle::Bold, HPos::Left), (left + GAP, top))?;

    let end_of = |bar: &Bar| bar.cell.range().map(|(_, most)| most).or(bar.cell.median()).unwrap_or(0.0);
    let (zero, longest) = (left + LABEL_WIDTH, bars.iter().map(end_of).fold(f64::MIN_POSITIVE, f64::max));
    let x_of = |value: f64| zero + ((value / longest * f64::from(LONGEST_BAR)).round() as i32).max(1);
    for (bar, line) in bars.iter().zip(1..) {
        let (y, label) = (top + line * LINE_HEIGHT, bar.figure.qualify(&bar.server.label()));
        area.draw_text(&label, &text(FontStyle::Normal, HPos::Right), (zero - GAP, y))?;
        if let Some(median) = bar.cell.median() {
            area.draw(&Rectangle::new([(zero, y - HALF_BAR), (x_of(median), y + HALF_BAR)], fill(bar.server)))?;
        }
        if let Some((least, most)) = bar.cell.range() {
            area.draw(&PathElement::new([(x_of(least), y), (x_of(most), y)], INK.stroke_width(2)))?;
        }
        area.draw_text(&bar.cell.show(unit), &text(FontStyle::Normal, HPos::Left), (x_of(end_of(bar)) + GAP, y))?;
    }
    Ok(())
}

fn fill(server: Server) -> ShapeStyle {
    match server.kind {
        Kind::Ringgate => OURS.filled(),
        Kind::Epoll | Kind::Older => OURS.mix(0.6).filled(),
        Kind::Floor | Kind::Tokio => RELAYS.mix(0.7).filled(),
        Kind::Nats | Kind::Mqtt => BROKERS.filled(),
    }
}

fn text(style: FontStyle, anchor: HPos) -> TextStyle<'static> {
    FontDesc::new(FontFamily::SansSerif, FONT_SIZE, style).color(&INK).pos(Pos::new(anchor, VPos::Center))
}
