//! A plot of lines, as inline SVG. Its colours are in the style sheet.

use maud::{Markup, html};

use super::axis::Axis;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 230.0;

/// The edges of the area that the lines are drawn in.
const LEFT: f64 = 62.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 18.0;
const BOTTOM: f64 = HEIGHT - 24.0;

pub(super) struct Line {
    pub(super) name: &'static str,
    /// Its class in the style sheet.
    pub(super) look: &'static str,
    /// A point without a value breaks the line.
    pub(super) points: Vec<(f64, Option<f64>)>,
}

/// A stretch of the horizontal axis that is picked out.
#[derive(Clone, Copy)]
pub(super) struct Band {
    /// Its label and its class.
    pub(super) name: &'static str,
    pub(super) from: f64,
    pub(super) to: f64,
}

/// What the plots of one row share.
pub(super) struct Frame {
    pub(super) across: Axis,
    pub(super) bands: Vec<Band>,
    /// Whether each point gets a dot. One without a neighbour always does.
    pub(super) dots: bool,
}

impl Frame {
    pub(super) fn counts(&self, title: &str, lines: &[Line]) -> Markup {
        self.plot(title, &Axis::counts(values(lines)), lines)
    }

    pub(super) fn latencies(&self, title: &str, lines: &[Line]) -> Markup {
        self.plot(title, &Axis::latencies(values(lines)), lines)
    }

    fn x(&self, value: f64) -> f64 {
        round(LEFT + self.across.place(value) * (RIGHT - LEFT))
    }

    fn plot(&self, title: &str, up: &Axis, lines: &[Line]) -> Markup {
        html! {
            figure {
                figcaption {
                    b { (title) }
                    @for line in lines { span.key.(line.look) { (line.name) } }
                }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title) {
                    @for band in &self.bands { (self.band(band)) }
                    @for (value, label) in &up.marks {
                        @let y = y(up, *value);
                        line.grid x1=(LEFT) x2=(RIGHT) y1=(y) y2=(y) {}
                        text x=(LEFT - 6.0) y=(y) dy="0.35em" text-anchor="end" { (label) }
                    }
                    @for (value, label) in &self.across.marks {
                        @let x = self.x(*value);
                        line.grid x1=(x) x2=(x) y1=(BOTTOM) y2=(BOTTOM + 4.0) {}
                        text x=(x) y=(BOTTOM + 18.0) text-anchor="middle" { (label) }
                    }
                    @for line in lines.iter().rev() { (self.line(up, line)) }
                }
            }
        }
    }

    fn band(&self, band: &Band) -> Markup {
        let (from, to) = (self.x(band.from), self.x(band.to));
        let width = round(to - from).max(1.5);
        // Near the right edge, the label would leave the plot.
        let (x, anchor) = match from {
            _ if from > RIGHT - 80.0 => (RIGHT, "end"),
            _ => (from, "start"),
        };
        html! {
            g.band.(band.name) {
                rect x=(from) y=(TOP) width=(width) height=(BOTTOM - TOP) {}
                text x=(x) y=(TOP - 5.0) text-anchor=(anchor) { (band.name) }
            }
        }
    }

    fn line(&self, up: &Axis, line: &Line) -> Markup {
        let place = |&(x, value): &(f64, Option<f64>)| Some((self.x(x), y(up, value?)));
        let stretches = line.points.split(|(_, value)| value.is_none());
        html! {
            g.series.(line.look) {
                @for stretch in stretches {
                    @let places = Vec::from_iter(stretch.iter().filter_map(place));
                    @if places.len() > 1 {
                        polyline points={ @for (x, y) in &places { (x) "," (y) " " } } {}
                    }
                    @if self.dots || places.len() == 1 {
                        @for (x, y) in &places { circle cx=(x) cy=(y) r="2.5" {} }
                    }
                }
            }
        }
    }
}

fn y(up: &Axis, value: f64) -> f64 {
    round(BOTTOM - up.place(value) * (BOTTOM - TOP))
}

fn values(lines: &[Line]) -> impl Iterator<Item = f64> {
    (lines.iter().flat_map(|line| &line.points)).filter_map(|(_, value)| *value)
}

fn round(coordinate: f64) -> f64 {
    (coordinate * 10.0).round() / 10.0
}
