//! Curves as inline SVG.

use html_escape::encode_text;

use super::curve::{Curve, Stretch};
use super::{MEMORY, MICRO_BATCH};

const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 220.0;
/// The plot's edges, from the least value to the greatest.
const ACROSS: [f64; 2] = [56.0, WIDTH - 26.0];
const UP: [f64; 2] = [HEIGHT - 36.0, 10.0];
/// Okabe and Ito's, which colour-blind readers can tell apart.
const COLOURS: [&str; 4] = ["#0072b2", "#009e73", "#e69f00", "#d55e00"];
/// Positive values that span more than this get a logarithmic axis.
const WIDEST_LINEAR_RATIO: f64 = 100.0;

/// A chart for each of the user's curves, then memory, then the micro-batch.
pub(super) fn draw_all(curves: &[Curve]) -> String {
    let curves = Vec::from_iter(curves.iter().filter(|curve| curve.latest.is_some()));
    let named = |names: &[&str]| {
        let find = |name: &&str| curves.iter().copied().find(|curve| curve.name == *name);
        Vec::from_iter(names.iter().filter_map(find))
    };
    let is_ours = |name: &str| name == MICRO_BATCH || MEMORY.contains(&name);
    let users = curves.iter().filter(|curve| !is_ours(&curve.name));
    let ours = [named(&MEMORY), named(&[MICRO_BATCH])];
    let ours = ours.iter().filter(|curves| !curves.is_empty());
    (users.map(|curve| draw(&[curve], false)))
        .chain(ours.map(|curves| draw(curves, true)))
        .collect()
}

fn draw(curves: &[&Curve], starts_at_zero: bool) -> String {
    let stretches = || curves.iter().flat_map(|curve| &curve.stretches);
    let steps = Scale::linear(extent(stretches().map(|part| part.step)), ACROSS);
    let values = stretches().flat_map(|part| [part.least, part.most]);
    let values = Scale::fitting(extent(values.chain(starts_at_zero.then_some(0.0))), UP);
    let (mut drawing, mut legend) = (axes(&steps, &values), Vec::new());
    for (curve, colour) in curves.iter().zip(COLOURS) {
        let points = |height: fn(&Stretch) -> f64| {
            let point = |part: &Stretch| {
                format!(
                    "{:.1},{:.1} ",
                    steps.place(part.step),
                    values.place(height(part))
                )
            };
            Vec::from_iter(curve.stretches.iter().map(point))
        };
        let (means, mut lows) = (points(|part| part.mean), points(|part| part.least));
        lows.reverse();
        // The first point is repeated, so that a lone one shows as a dot.
        drawing += &format!(
            r#"<polygon points="{}{}" fill="{colour}" stroke="{colour}" opacity=".2"/><polyline points="{}{}" fill="none" stroke="{colour}" stroke-width="{}" stroke-linecap="round" stroke-linejoin="round"/>"#,
            points(|part| part.most).concat(),
            lows.concat(),
            means.first().map_or("", String::as_str),
            means.concat(),
            if means.len() == 1 { 6.0 } else { 1.5 },
        );
        legend.push(describe(curve, colour));
    }
    format!(
        "<figure class=chart><svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" width=\"{WIDTH}\" role=\"img\">{drawing}</svg>\
         <figcaption>{}</figcaption></figure>\n",
        legend.join(" ")
    )
}

fn describe(curve: &Curve, colour: &str) -> String {
    let gaps = match curve.not_finite {
        0 => String::new(),
        count => format!(" ({count} not finite)"),
    };
    format!(
        r#"<span><b style="color:{colour}">{}</b> {}{gaps}</span>"#,
        encode_text(&curve.name),
        curve
            .latest
            .map(|value| rounded(value, 4))
            .unwrap_or_default()
    )
}

fn axes(steps: &Scale, values: &Scale) -> String {
    let ([left, right], [bottom, top]) = (ACROSS, UP);
    let tick = |line: String, [x, y]: [f64; 2], anchor: &str, value: f64| {
        format!(
            r##"<path d="{line}" stroke="#ddd"/><text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"##,
            rounded(value, 7)
        )
    };
    let whole_steps = steps.ticks().filter(|step| step.fract() == 0.0);
    let across = whole_steps.map(|step| {
        let x = steps.place(step);
        tick(
            format!("M{x:.1} {top}V{bottom}"),
            [x, bottom + 14.0],
            "middle",
            step,
        )
    });
    let up = values.ticks().map(|value| {
        let y = values.place(value);
        tick(
            format!("M{left} {y:.1}H{right}"),
            [left - 5.0, y + 4.0],
            "end",
            value,
        )
    });
    format!(
        r##"{}<path d="M{left} {top}V{bottom}H{right}" fill="none" stroke="#888"/><text x="{}" y="{}" text-anchor="middle">step</text>"##,
        String::from_iter(across.chain(up)),
        left.midpoint(right),
        HEIGHT - 6.0
    )
}

/// Maps values to places on the page.
struct Scale {
    /// Their logarithms, if it is logarithmic.
    ends: [f64; 2],
    is_logarithmic: bool,
    places: [f64; 2],
}

impl Scale {
    fn linear([low, high]: [f64; 2], places: [f64; 2]) -> Self {
        let is_flat = high - low <= high.abs() * 1e-6 + f64::MIN_POSITIVE;
        let margin = match is_flat {
            false => 0.0,
            true if high.is_normal() => high.abs() / 2.0,
            true => 1.0,
        };
        Self {
            ends: [low - margin, high + margin],
            is_logarithmic: false,
            places,
        }
    }

    fn fitting([low, high]: [f64; 2], places: [f64; 2]) -> Self {
        if low > 0.0 && high / low > WIDEST_LINEAR_RATIO {
            Self {
                ends: [low.log10(), high.log10()],
                is_logarithmic: true,
                places,
            }
        } else {
            Self::linear([low, high], places)
        }
    }

    fn place(&self, value: f64) -> f64 {
        let ([low, high], [from, to]) = (self.ends, self.places);
        let value = if self.is_logarithmic {
            value.log10()
        } else {
            value
        };
        from + (to - from) * ((value - low) / (high - low)).clamp(0.0, 1.0)
    }

    /// Up to six round values.
    fn ticks(&self) -> impl Iterator<Item = f64> {
        let [low, high] = self.ends;
        let least_gap = (high - low) / 5.0;
        let power = 10f64.powf(least_gap.log10().floor());
        let mut gaps = [1.0, 2.0, 5.0].map(|factor| factor * power).into_iter();
        let gap = gaps.find(|&gap| gap >= least_gap).unwrap_or(10.0 * power);
        let gap = if self.is_logarithmic { gap.ceil() } else { gap };
        let ticks = (0..6).map(move |count| ((low / gap).ceil() + f64::from(count)) * gap);
        (ticks.filter(move |&tick| tick <= high)).map(|tick| {
            if self.is_logarithmic {
                10f64.powf(tick)
            } else {
                tick
            }
        })
    }
}

/// The least and the greatest, kept to where their difference is finite.
fn extent(values: impl Iterator<Item = f64>) -> [f64; 2] {
    let ranges = values.map(|value| [value.clamp(-1e300, 1e300); 2]);
    let widest = ranges.reduce(|[low, high], [value, _]| [low.min(value), high.max(value)]);
    widest.unwrap_or([0.0, 1.0])
}

fn rounded(value: f64, digits: usize) -> String {
    let value = format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    if value == 0.0 || (1e-4..1e7).contains(&f64::abs(value)) {
        format!("{}", value + 0.0)
    } else {
        format!("{value:e}")
    }
}
