//! `curves.svg`: measurements against the step.

/// Of the lines in a panel that has several.
const COLOURS: [&str; 4] = ["#3b6fd4", "#d9662b", "#2e8b57", "#8a4fbf"];
/// A panel's plotting area, and the distance between panels.
const AREA: [f64; 2] = [360.0, 200.0];
const PITCH: [f64; 2] = [450.0, 280.0];
/// A longer line is drawn through every so many of its points.
const MOST_POINTS: usize = 2000;

#[doc(hidden)]
pub struct Panel {
    pub title: String,
    /// Whether the axis is logarithmic where it can be.
    pub logarithmic: bool,
    /// Each one's name, and its steps and values.
    pub lines: Vec<(String, Vec<[f64; 2]>)>,
}

pub(super) fn draw(panels: &[Panel]) -> String {
    let counts = [panels.len().clamp(1, 2), panels.len().div_ceil(2)];
    let [width, height] = [0, 1].map(|axis| counts[axis] as f64 * PITCH[axis] + 10.0);
    let mut shapes = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
    ];
    for (index, it) in panels.iter().enumerate() {
        let [x, y] = [70.0 + PITCH[0] * (index % 2) as f64, 35.0 + PITCH[1] * (index / 2) as f64];
        shapes.push(format!(r#"<g transform="translate({x} {y})">"#));
        shapes.push(format!(r#"<text y="-12" font-weight="bold">{}</text>"#, escaped(&it.title)));
        shapes.extend(panel(it));
        shapes.push("</g>".into());
    }
    shapes.join("\n") + "\n</svg>\n"
}

fn escaped(text: &str) -> String {
    traxel_data::printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The points that have a place on a page.
fn drawn(points: &[[f64; 2]]) -> Vec<[f64; 2]> {
    let all = Vec::from_iter(points.iter().filter(|[_, value]| (*value as f32).is_finite()));
    // From the end, so that the latest is among them.
    let some = all.iter().rev().step_by(all.len() / MOST_POINTS + 1).rev();
    some.map(|&&[step, value]| {
        [step, if value.abs() < f32::MIN_POSITIVE.into() { 0.0 } else { value }]
    })
    .collect()
}

fn panel(Panel { logarithmic, lines, .. }: &Panel) -> Vec<String> {
    let ([width, height], mut shapes) = (AREA, Vec::new());
    let points = Vec::from_iter(lines.iter().map(|(_, points)| drawn(points)));
    let along = |axis: usize| points.iter().flatten().map(move |point| point[axis]);
    let (steps, values) =
        (Axis::new(along(0).chain([0.0, 1.0]), false), Axis::new(along(1), *logarithmic));
    let (x, y) = (|step| width * steps.share(step), |value| height * (1.0 - values.share(value)));
    for &tick in steps.ticks.iter().filter(|tick| tick.fract() == 0.0) {
        let (x, below) = (x(tick), height + 16.0);
        shapes.push(format!(r##"<path d="M{x:.1} 0V{height}" stroke="#e4e4e4"/>"##));
        shapes.push(format!(r#"<text x="{x:.1}" y="{below}" text-anchor="middle">{tick}</text>"#));
    }
    for &tick in &values.ticks {
        let (y, label) = (y(tick), tick as f32);
        shapes.push(format!(r##"<path d="M0 {y:.1}H{width}" stroke="#e4e4e4"/>"##));
        shapes
            .push(format!(r#"<text x="-6" y="{y:.1}" dy="4" text-anchor="end">{label:?}</text>"#));
    }
    shapes
        .push(format!(r##"<rect width="{width}" height="{height}" fill="none" stroke="#888"/>"##));
    shapes.push(format!(
        r#"<text x="{}" y="{}" text-anchor="middle">step</text>"#,
        width / 2.0,
        height + 34.0
    ));
    let colours = if lines.len() == 1 { &["black"][..] } else { &COLOURS };
    let mut legend = String::new();
    for (((name, _), points), colour) in lines.iter().zip(&points).zip(colours.iter().cycle()) {
        let point = |&[step, value]: &[f64; 2]| format!("{:.1},{:.1}", x(step), y(value));
        let thickness = if points.len() == 1 { 6.0 } else { 1.5 };
        // The first point twice, so that a single one shows as a dot.
        let points: Vec<_> = points.iter().take(1).chain(points).map(point).collect();
        shapes.push(format!(
            r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="{thickness}" stroke-linecap="round" stroke-linejoin="round"/>"#,
            points.join(" ")
        ));
        legend += &format!(r#"<tspan dx="12" fill="{colour}">{}</tspan>"#, escaped(name));
    }
    if lines.len() > 1 {
        shapes.push(format!(r#"<text x="{width}" y="-12" text-anchor="end">{legend}</text>"#));
    }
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
        let low = if low < 0.0 || low > high / 2.0 && low < high * 0.999 { low } else { 0.0 };
        let power = 10f64.powf(((high - low) / 6.0).log10().floor());
        let units = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let unit = units.into_iter().find(|unit| unit * 6.0 >= high - low).unwrap_or(10.0 * power);
        let ticks = (low / unit).floor() as i64..=(high / unit - 1e-6).ceil() as i64;
        Self { ticks: ticks.map(|count| count as f64 * unit).collect(), logarithmic: false }
    }

    /// How far along it a value is, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        let ends = [value, self.ticks[0], self.ticks[self.ticks.len() - 1]];
        let [value, low, high] = if self.logarithmic { ends.map(f64::ln) } else { ends };
        (value - low) / (high - low)
    }
}
