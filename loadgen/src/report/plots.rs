//! A run's plots, as SVG. Their text is all the program's own.

use hdrhistogram::Histogram;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use crate::counters::Count;
use crate::outcome::Outcome;
use crate::timeline::Sample;

/// These colours can be told apart with red-green colour blindness too.
pub const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

const SIZE: (u32, u32) = (520, 270);
const GRID: RGBColor = RGBColor(229, 232, 236);
const INK: RGBColor = RGBColor(87, 96, 106);
/// The percentiles run to 99.99%, with this many points to each nine.
const NINES: u32 = 4;
const POINTS_PER_NINE: u32 = 25;
/// A rate over fewer messages would show only whether one fell into that moment.
const MESSAGES_PER_POINT: u64 = 20;
/// The most rates that a plot shows. With more, their steps would run together.
const MAX_RATES: usize = 80;
const MIB: f64 = (1 << 20) as f64;

pub struct Plot {
    pub title: &'static str,
    /// The lines' names, in the order of `COLOURS`.
    pub names: Vec<&'static str>,
    pub svg: String,
}

struct Line {
    name: &'static str,
    points: Vec<(f64, f64)>,
}

struct Axes {
    x_title: &'static str,
    x_label: fn(&f64) -> String,
    x_labels: usize,
    /// Whether the vertical axis is logarithmic. It is for latencies, which span several powers of ten.
    is_logarithmic: bool,
    /// The radius of a dot at each point of the first line. Without dots, a line of one point would not show.
    dot_size: u32,
}

const OVER_TIME: Axes = Axes { x_title: "seconds", x_label: short, x_labels: 10, is_logarithmic: false, dot_size: 0 };

/// Returns the run's plots, leaving out any that has nothing to show.
pub fn all(outcome: &Outcome, p99_limit_us: Option<u64>) -> Vec<Plot> {
    let samples = &outcome.samples;
    let over_time = |name, value: fn(&Sample) -> Option<f64>| {
        vec![Line { name, points: samples.iter().filter_map(|sample| Some((sample.at_s, value(sample)?))).collect() }]
    };
    let by_percentile = Axes {
        x_title: "percentile",
        x_label: percent,
        x_labels: NINES as usize + 1,
        is_logarithmic: true,
        dot_size: 0,
    };
    let by_rate = Axes { x_title: "messages a second", is_logarithmic: true, dot_size: 3, ..OVER_TIME };
    let memory = over_time("resident", |sample| Some(sample.resident_bytes? as f64 / MIB));
    let plots = [
        plot("Latency, ms", &by_percentile, latencies(outcome)),
        plot("The p99 of each step, ms", &by_rate, steps(outcome, p99_limit_us)),
        plot("Messages a second", &OVER_TIME, rates(samples)),
        plot("Connections", &OVER_TIME, over_time("online", |sample| Some(sample.online as f64))),
        plot("The server's memory, MiB", &OVER_TIME, memory),
    ];
    plots.into_iter().flatten().collect()
}

fn latencies(outcome: &Outcome) -> Vec<Line> {
    let line = |(name, times): (_, &Histogram<u64>)| {
        let nines = (0..=NINES * POINTS_PER_NINE).map(|point| f64::from(point) / f64::from(POINTS_PER_NINE));
        let point = |nines: f64| (nines, milliseconds(times.value_at_quantile(1.0 - 0.1_f64.powf(nines))));
        Line { name, points: nines.filter(|_| !times.is_empty()).map(point).collect() }
    };
    let (sending, login) = (&outcome.interval.measures, &outcome.measures.login);
    [("delivery", &sending.delivery), ("ack", &sending.ack), ("single", &sending.single_delivery), ("login", login)]
        .map(line)
        .into()
}

fn steps(outcome: &Outcome, p99_limit_us: Option<u64>) -> Vec<Line> {
    let steps = outcome.steps.iter().filter(|step| step.totals.get(Count::Delivered) > 0);
    let mut points: Vec<_> = steps.map(|step| (step.rate as f64, milliseconds(step.p99_us))).collect();
    points.sort_by(|one, other| one.0.total_cmp(&other.0));
    let level = |(&(highest_rate, _), us): (&(f64, f64), u64)| [0.0, highest_rate].map(|rate| (rate, milliseconds(us)));
    let limit = points.last().zip(p99_limit_us).into_iter().flat_map(level).collect();
    vec![Line { name: "delivery", points }, Line { name: "limit (--p99)", points: limit }]
}

fn rates(samples: &[Sample]) -> Vec<Line> {
    let sent = samples.last().map_or(0, |last| last.sent).max(1);
    let stride = ((samples.len() as u64 * MESSAGES_PER_POINT / sent) as usize).min(samples.len() / 4);
    let stride = stride.max(samples.len() / MAX_RATES + 1);
    let ends: Vec<_> = samples.iter().step_by(stride).collect();
    let line = |name, count: fn(&Sample) -> u64| {
        // Each rate is drawn level over its whole span, since nothing is known of its course within it.
        let span = |&[from, to]: &[&Sample; 2]| {
            let rate = (count(to) - count(from)) as f64 / (to.at_s - from.at_s);
            [(from.at_s, rate), (to.at_s, rate)]
        };
        Line { name, points: ends.array_windows().flat_map(span).collect() }
    };
    vec![line("delivered", |sample| sample.delivered), line("sent", |sample| sample.sent)]
}

fn plot(title: &'static str, axes: &Axes, mut lines: Vec<Line>) -> Option<Plot> {
    lines.retain(|line| line.points.iter().any(|&(_, y)| y > 0.0));
    let points = || lines.iter().flat_map(|line| &line.points);
    let right = points().map(|&(x, _)| x).reduce(f64::max).filter(|&right| right > 0.0)?;
    let (least, most) = points().fold((f64::MAX, 0.0), |(least, most), &(_, y)| (y.min(least), y.max(most)));
    let mut svg = String::new();
    if axes.is_logarithmic {
        let decades = 10_f64.powf(least.log10().floor()) * 0.99..10_f64.powf(most.log10().floor() + 1.0) * 1.01;
        draw(&mut svg, axes, right, decades.log_scale(), &lines)
    } else {
        draw(&mut svg, axes, right, 0.0..most * 1.1, &lines)
    }
    .expect("drawing into a string does not fail");
    Some(Plot { title, names: lines.iter().map(|line| line.name).collect(), svg })
}

fn draw<Y>(svg: &mut String, axes: &Axes, right: f64, y: Y, lines: &[Line]) -> anyhow::Result<()>
where
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin_top(10)
        .margin_right(28)
        .x_label_area_size(44)
        .y_label_area_size(50)
        .build_cartesian_2d(0.0..right, y)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(("sans-serif", 15, &INK))
        .x_desc(axes.x_title)
        .x_labels(axes.x_labels)
        .x_label_formatter(&axes.x_label)
        .y_labels(8)
        .y_label_formatter(&short)
        .draw()?;
    // The lines are drawn in reverse, so that the first lies on top.
    for (index, (line, colour)) in lines.iter().zip(COLOURS).enumerate().rev() {
        let series = LineSeries::new(line.points.iter().copied(), colour.filled().stroke_width(2));
        chart.draw_series(series.point_size(if index == 0 { axes.dot_size } else { 0 }))?;
    }
    Ok(area.present()?)
}

/// Converts to milliseconds, and never returns 0, which a logarithmic axis does not have.
fn milliseconds(us: u64) -> f64 {
    us.max(1) as f64 / 1000.0
}

fn short(number: &f64) -> String {
    let (scaled, suffix) = match *number {
        1e6.. => (number / 1e6, "M"),
        1e3.. => (number / 1e3, "k"),
        _ => (*number, ""),
    };
    format!("{}{suffix}", super::rounded(scaled))
}

fn percent(nines: &f64) -> String {
    format!("{}%", super::rounded(100.0 * (1.0 - 0.1_f64.powf(*nines))))
}
