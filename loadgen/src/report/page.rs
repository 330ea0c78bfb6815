//! The results as one HTML page, which has no script and loads nothing.
//!
//! Notes quote the server, so all text goes through `escape`.

use std::time::SystemTime;

use plotters::style::RGBColor;

use super::Report;
use super::plots::{self, COLOURS, Plot};
use super::table::{LATENCY_COLUMNS, Row, STEP_COLUMNS, limit, milliseconds};
use crate::outcome::Outcome;
use crate::plan::{Pace, Plan};

const STYLE: &str = include_str!("page.css");

impl Report {
    pub fn page(&self, plan: &Plan, outcome: &Outcome) -> String {
        let (title, setting) = (format!("{} on {}", self.scenario, self.protocol), escape(&setting(plan)));
        let result = self.conclusion().word();
        let class = result.to_lowercase();
        let figure = |(name, value): (&str, String)| format!("<div><dt>{name}</dt><dd>{}</dd></div>", escape(&value));
        let figures: String = self.headlines().into_iter().map(figure).collect();
        let fact = |(label, text): (&str, String)| format!("<tr><th>{label}</th><td>{}</td></tr>\n", escape(&text));
        let notes = self.note_lines().map(|note| ("note", note));
        let facts: String = self.facts().into_iter().chain(notes).map(fact).collect();
        let plots: String = plots::all(outcome, self.p99_limit_us).iter().map(figure_of).collect();
        let latencies = columns("Latency, ms", "", LATENCY_COLUMNS, &self.latency_rows());
        let steps = columns("Steps, in the order tried", "a second", STEP_COLUMNS, &self.step_rows());
        format!(
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>ringgate-loadgen: {title}</title>
<style>
{STYLE}</style>
<main>
<header><h1>{title} <span class="result {class}">{result}</span></h1><p>{setting}</p></header>
<dl class="figures">{figures}</dl>
<div class="cards"><section><table class="facts">
{facts}</table></section></div>
<div class="cards">
{plots}</div>
<div class="cards">
{latencies}{steps}</div>
</main>
</html>
"#
        )
    }

    fn headlines(&self) -> Vec<(&'static str, String)> {
        let (server, has_deliveries) = (self.server.as_ref(), self.delivered > 0);
        let rate = match (self.capacity_at_least_per_s, self.deliveries_per_s) {
            (Some(0), _) => ("Capacity, a second", self.qualified("0", "not known")),
            (Some(rate), _) => {
                let rate = thousands(rate);
                ("Capacity, a second", self.qualified(&rate, &format!("at least {rate}")))
            }
            (_, Some(rate)) => ("Single deliveries a second", thousands(rate)),
            _ if has_deliveries => ("Delivered a second", thousands(self.delivered_per_s)),
            _ => ("Logins a second", thousands(self.logins_per_s)),
        };
        let headlines = [
            ("Connected", Some(thousands(self.connected))),
            ("All back after", self.storm_s.map(|took| format!("{took:.2} s"))),
            (rate.0, Some(rate.1)),
            ("Limit for the p99", self.p99_limit_us.map(limit)),
            ("Delivery, p99", has_deliveries.then(|| rough(self.latency_us.p99))),
            ("Server CPU each", server.and_then(|server| server.cpu_us_each).map(|us| format!("{us:.1} µs"))),
            ("Faults", Some(thousands(self.faults()))),
        ];
        headlines.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

fn setting(plan: &Plan) -> String {
    let kind = if plan.has_signals { "signals" } else { "stored messages" };
    let load = match plan.pace {
        Pace::Rate(0) => "no messages".into(),
        Pace::Rate(rate) => format!("{kind} of {} bytes, --rate {rate}", plan.size),
        Pace::InFlight(most) => format!("{kind} of {} bytes, --in-flight {most}", plan.size),
    };
    let (ended, version) = (humantime::format_rfc3339_seconds(SystemTime::now()), env!("CARGO_PKG_VERSION"));
    format!("{} · {load} · ended {ended} · ringgate-loadgen {version}", plan.destination())
}

fn figure_of(Plot { title, names, svg }: &Plot) -> String {
    let key = |(name, RGBColor(red, green, blue))| {
        format!(r#"<span><i style="background: rgb({red}, {green}, {blue})"></i>{name}</span>"#)
    };
    let keys: String = names.iter().zip(COLOURS).map(key).collect();
    format!("<figure><figcaption><b>{}</b>{keys}</figcaption>\n{svg}</figure>\n", escape(title))
}

/// Renders a table of four columns, or nothing if there are no rows.
fn columns(title: &str, corner: &str, heads: [&str; 4], rows: &[Row]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let heads = heads.map(|head| format!("<th>{head}</th>")).concat();
    let row = |(name, cells): &Row| {
        let cells = cells.each_ref().map(|cell| format!("<td>{}</td>", escape(cell))).concat();
        format!("<tr><th>{}</th>{cells}</tr>\n", escape(name))
    };
    let rows: String = rows.iter().map(row).collect();
    format!(
        "<section><h2>{title}</h2><table class=\"columns\"><tr><th>{corner}</th>{heads}</tr>\n{rows}</table></section>\n"
    )
}

fn rough(us: u64) -> String {
    if us < 1_000_000 { format!("{} ms", milliseconds(us)) } else { format!("{:.2} s", us as f64 / 1e6) }
}

fn thousands(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", thousands(number / 1000), number % 1000) }
}

/// Escapes text that goes between tags. It is not enough for an attribute, and no text is put into one.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_latency_is_rounded_and_not_cut() {
        assert_eq!([456, 14_640, 19_999, 1_996_000].map(super::rough), ["0.46 ms", "14.64 ms", "20.00 ms", "2.00 s"]);
    }
}
