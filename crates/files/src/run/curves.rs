//! `curves.svg`: measurements against the step.

use crate::checkpoint::Log;

/// Of the lines in a panel that has several.
const COLOURS: [&str; 4] = ["#3b6fd4", "#d9662b", "#2e8b57", "#8a4fbf"];
/// A panel's plotting area.
const WIDTH: f64 = 360.0;
const HEIGHT: f64 = 200.0;
/// The distances between panels, across and down.
const PITCH: [f64; 2] = [450.0, 280.0];
/// A longer line is drawn through every so many of its points.
const MOST_POINTS: usize = 2000;

struct Panel<'a> {
    title: &'a str,
    lines: Vec<Line<'a>>,
}

struct Line<'a> {
    name: &'a str,
    /// Steps and values.
    points: Vec<[f64; 2]>,
}

pub(super) fn draw(log: &Log) -> String {
    let panels = panels(log);
    let width = panels.len().clamp(1, 2) as f64 * PITCH[0] + 10.0;
    let height = panels.len().div_ceil(2) as f64 * PITCH[1] + 10.0;
    let namespace = r#"xmlns="http://www.w3.org/2000/svg""#;
    let font = r#"font-family="sans-serif" font-size="12""#;
    let mut shapes = vec![
        format!(r#"<svg {namespace} width="{width}" height="{height}" {font}>"#),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
    ];
    for (index, panel) in panels.iter().enumerate() {
        let x = 70.0 + PITCH[0] * (index % 2) as f64;
        let y = 35.0 + PITCH[1] * (index / 2) as f64;
        shapes.push(format!(r#"<g transform="translate({x} {y})">"#));
        shapes.push(format!(
            r#"<text y="-12" font-weight="bold">{}</text>"#,
            escaped(panel.title)
        ));
        shapes.extend(panel.shapes());
        shapes.push("</g>".into());
    }
    shapes.join("\n") + "\n</svg>\n"
}

/// Columns that end in the same word, such as `train_loss` and `test_loss`, share a panel.
fn panels(log: &Log) -> Vec<Panel<'_>> {
    let mut panels: Vec<Panel> = Vec::new();
    for (column, name) in log.columns.iter().enumerate() {
        let points = log
            .rows
            .iter()
            .filter_map(|row| Some([row.step as f64, row.get(column)?]));
        let line = Line {
            name,
            points: drawn(&points.collect::<Vec<_>>()),
        };
        match panels
            .iter_mut()
            .find(|panel| last_word(panel.title) == last_word(name))
        {
            Some(panel) => {
                panel.title = last_word(name);
                panel.lines.push(line);
            }
            None => panels.push(Panel {
                title: name,
                lines: vec![line],
            }),
        }
    }
    panels
}

fn last_word(name: &str) -> &str {
    name.rsplit(['_', '/', ' ']).next().unwrap_or(name)
}

fn escaped(text: &str) -> String {
    traxel_base::printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

/// The points that have a place on a page.
fn drawn(points: &[[f64; 2]]) -> Vec<[f64; 2]> {
    let all = Vec::from_iter(
        points
            .iter()
            .filter(|[_, value]| (*value as f32).is_finite()),
    );
    // From the end, so that the latest is among them.
    let some = all.iter().rev().step_by(all.len() / MOST_POINTS + 1).rev();
    some.map(|&&[step, value]| {
        [
            step,
            if value.abs() < f32::MIN_POSITIVE.into() {
                0.0
            } else {
                value
            },
        ]
    })
    .collect()
}

impl Panel<'_> {
    fn shapes(&self) -> Vec<String> {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let steps = Axis::new(points().map(|[step, _]| *step).chain([0.0, 1.0]), false);
        let is_accuracy = last_word(self.title).starts_with("acc");
        let values = Axis::new(points().map(|[_, value]| *value), !is_accuracy);
        let mut shapes = grid(&steps, &values);

        let colours = if self.lines.len() == 1 {
            &["black"][..]
        } else {
            &COLOURS
        };
        let mut legend = String::new();
        for (line, colour) in self.lines.iter().zip(colours.iter().cycle()) {
            shapes.push(line.shape(colour, &steps, &values));
            legend += &format!(
                r#"<tspan dx="12" fill="{colour}">{}</tspan>"#,
                escaped(line.name)
            );
        }
        if self.lines.len() > 1 {
            shapes.push(format!(
                r#"<text x="{WIDTH}" y="-12" text-anchor="end">{legend}</text>"#
            ));
        }
        shapes
    }
}

impl Line<'_> {
    fn shape(&self, colour: &str, steps: &Axis, values: &Axis) -> String {
        let place = |&[step, value]: &[f64; 2]| {
            format!(
                "{:.1},{:.1}",
                WIDTH * steps.share(step),
                HEIGHT * (1.0 - values.share(value))
            )
        };
        // The first point twice, so that a single one shows as a dot.
        let points: Vec<_> = self
            .points
            .iter()
            .take(1)
            .chain(&self.points)
            .map(place)
            .collect();
        let thickness = if self.points.len() == 1 { 6.0 } else { 1.5 };
        let stroke = format!(r#"stroke="{colour}" stroke-width="{thickness}""#);
        let ends = r#"stroke-linecap="round" stroke-linejoin="round""#;
        format!(
            r#"<polyline points="{}" fill="none" {stroke} {ends}/>"#,
            points.join(" ")
        )
    }
}

/// A panel's frame, with a line and a label at each tick.
fn grid(steps: &Axis, values: &Axis) -> Vec<String> {
    let mut shapes = Vec::new();
    let below = HEIGHT + 16.0;
    for &tick in steps.ticks.iter().filter(|tick| tick.fract() == 0.0) {
        let x = WIDTH * steps.share(tick);
        shapes.push(format!(
            r##"<path d="M{x:.1} 0V{HEIGHT}" stroke="#e4e4e4"/>"##
        ));
        shapes.push(format!(
            r#"<text x="{x:.1}" y="{below}" text-anchor="middle">{tick}</text>"#
        ));
    }
    for &tick in &values.ticks {
        let y = HEIGHT * (1.0 - values.share(tick));
        let label = tick as f32;
        shapes.push(format!(
            r##"<path d="M0 {y:.1}H{WIDTH}" stroke="#e4e4e4"/>"##
        ));
        let text = format!(r#"<text x="-6" y="{y:.1}" dy="4" text-anchor="end">{label:?}</text>"#);
        shapes.push(text);
    }
    let frame = format!(r##"<rect width="{WIDTH}" height="{HEIGHT}" fill="none" stroke="#888"/>"##);
    shapes.push(frame);
    let middle = WIDTH / 2.0;
    let bottom = HEIGHT + 34.0;
    shapes.push(format!(
        r#"<text x="{middle}" y="{bottom}" text-anchor="middle">step</text>"#
    ));
    shapes
}

/// Round numbers that span some values. The first and the last are the ends of the axis.
struct Axis {
    ticks: Vec<f64>,
    logarithmic: bool,
}

impl Axis {
    fn new(values: impl Iterator<Item = f64>, logarithmic: bool) -> Self {
        let (low, high) = values.fold((f64::MAX, 0f64), |(low, high), x| (low.min(x), high.max(x)));
        if logarithmic && low > 0.0 && high >= 9.0 * low {
            // A hair inwards, so that a power of ten is its own end.
            let [first, last] =
                [(low.log10() + 1e-6).floor(), (high.log10() - 1e-6).ceil()].map(|x| x as i32);
            let stride = (last - first) / 8 + 1;
            let powers = (first..last + stride).step_by(stride as usize);
            return Self {
                ticks: powers.map(|power| 10f64.powi(power)).collect(),
                logarithmic: true,
            };
        }
        let high = if high > 0.0 || low < 0.0 { high } else { 1.0 };
        let low = if low < 0.0 || low > high / 2.0 && low < high * 0.999 {
            low
        } else {
            0.0
        };
        let power = 10f64.powf(((high - low) / 6.0).log10().floor());
        let units = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let unit = units
            .into_iter()
            .find(|unit| unit * 6.0 >= high - low)
            .unwrap_or(10.0 * power);
        let ticks = (low / unit).floor() as i64..=(high / unit - 1e-6).ceil() as i64;
        Self {
            ticks: ticks.map(|count| count as f64 * unit).collect(),
            logarithmic: false,
        }
    }

    /// How far along it a value is, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        let ends = [value, self.ticks[0], self.ticks[self.ticks.len() - 1]];
        let [value, low, high] = if self.logarithmic {
            ends.map(f64::ln)
        } else {
            ends
        };
        (value - low) / (high - low)
    }
}
