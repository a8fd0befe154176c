// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ratios of the instructions as a bar chart in SVG, with one panel for each table.

use crate::counts::Table;

const LABEL: usize = 190;
/// The length of a bar for equal counts, and the most that a panel has room for.
const UNIT: f64 = 160.0;
const LONGEST: f64 = 1.3;
const PANEL: usize = 450;
const LINE: usize = 18;

fn panel(table: &Table, [x, y]: [usize; 2]) -> String {
    let rows = &table.rows;
    let column = if table.packets {
        "driver"
    } else {
        "whole kernel"
    };
    let mut svg = format!(
        "<g transform='translate({x} {y})'>\n<text x='{LABEL}' font-weight='bold'>{}: {column}</text>\n",
        table.title
    );
    for ((row, ratio), y) in rows.iter().zip(table.ratios()).zip((LINE..).step_by(LINE)) {
        let length = ratio.min(LONGEST) * UNIT;
        let colour = if ratio >= 1.005 { "#d55e00" } else { "#0072b2" };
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

pub fn render(tables: &[Table]) -> String {
    let (mut body, mut ends) = (String::new(), [3 * LINE; 2]);
    for table in tables {
        // Each panel goes below the shorter column.
        let column = usize::from(ends[1] < ends[0]);
        body += &panel(table, [column * PANEL, ends[column]]);
        ends[column] += (table.rows.len() + 2) * LINE;
    }
    let y = ends[0].max(ends[1]);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{y}' \
        font-family='sans-serif' font-size='12'>\n\
        <rect width='100%' height='100%' fill='white'/>\n\
        <text x='10' y='{LINE}' font-size='14'>\
        Rust's instructions as a part of C's. Shorter is better, and the dashed line is C.</text>\n\
        {body}</svg>\n",
        2 * PANEL
    )
}
