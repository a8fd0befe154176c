// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ratios as a bar chart in SVG, with one panel for each setting.

use crate::results::Row;

const LABEL: usize = 190;
/// The length of a bar for equal times, and the most that a panel has room for.
const UNIT: f64 = 160.0;
const LONGEST: f64 = 1.3;
const PANEL: usize = 450;
const LINE: usize = 18;

fn panel(rows: &[Row], [x, y]: [usize; 2]) -> String {
    let mut svg = format!(
        "<g transform='translate({x} {y})'>\n<text x='{LABEL}' font-weight='bold'>{}</text>\n",
        rows[0].setting
    );
    for (row, y) in rows.iter().zip((LINE..).step_by(LINE)) {
        let Some(ratio) = row.ratio() else { continue };
        let length = ratio.min(LONGEST) * UNIT;
        let colour = if ratio > 1.05 { "#d55e00" } else { "#0072b2" };
        svg += &format!(
            "<text x='{}' y='{y}' text-anchor='end'>{}</text>\
            <rect x='{LABEL}' y='{}' width='{length:.0}' height='12' fill='{colour}'/>\
            <text x='{:.0}' y='{y}'>{ratio:.2}</text>\n",
            LABEL - 6,
            row.name,
            y - 10,
            LABEL as f64 + length.max(UNIT) + 6.0,
        );
    }
    let (equal, height) = (LABEL as f64 + UNIT, rows.len() * LINE);
    svg + &format!("<path d='M{equal} 5v{height}' stroke='black' stroke-dasharray='3'/>\n</g>\n")
}

pub fn render(rows: &[Row]) -> String {
    let panels: Vec<_> = rows.chunk_by(|a, b| a.setting == b.setting).collect();
    let (mut body, mut y) = (String::new(), 3 * LINE);
    for pair in panels.chunks(2) {
        for (rows, x) in pair.iter().zip([0, PANEL]) {
            body += &panel(rows, [x, y]);
        }
        y += (pair[0].len() + 2) * LINE;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{y}' \
        font-family='sans-serif' font-size='12'>\n\
        <rect width='100%' height='100%' fill='white'/>\n\
        <text x='10' y='{LINE}' font-size='14'>\
        Rust's time as a part of C's. Shorter is faster, and the dashed line is C.</text>\n\
        {body}</svg>\n",
        2 * PANEL
    )
}
