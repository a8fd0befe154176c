// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The results as text.

use crate::results::{Cost, Results, Row, Summary};

const TITLES: [&str; 9] = [
    "",
    "C us",
    "Rust us",
    "ratio",
    "CPU us",
    "commands",
    "accesses",
    "interrupts",
    "bytes",
];

/// Three digits or more, and no needless zero after the point.
fn number(value: f64) -> String {
    let text = format!("{value:.*}", if value.abs() < 100.0 { 1 } else { 0 });
    text.trim_end_matches(".0").into()
}

fn cells(row: &Row) -> [String; TITLES.len()] {
    let time = |summary: &Summary| {
        format!(
            "{} ±{:.0}%",
            number(summary.median.time_us),
            summary.spread * 100.0
        )
    };
    let both = |field: fn(&Cost) -> Option<f64>| {
        let values = [Some(&row.c), row.rust.as_ref()].into_iter().flatten();
        Vec::from_iter(
            values
                .filter_map(|summary| field(&summary.median))
                .map(number),
        )
        .join("/")
    };
    [
        row.name.clone(),
        time(&row.c),
        row.rust.as_ref().map(time).unwrap_or_default(),
        row.ratio()
            .map(|ratio| format!("{ratio:.2}"))
            .unwrap_or_default(),
        both(|cost| cost.cpu_us),
        both(|cost| cost.commands),
        both(|cost| cost.accesses),
        both(|cost| cost.interrupts),
        both(|cost| cost.memory),
    ]
}

/// One block for each setting, without the columns that are empty in it.
fn blocks(rows: &[Row]) -> String {
    let mut text = String::new();
    for rows in rows.chunk_by(|a, b| a.setting == b.setting) {
        let mut lines = vec![TITLES.map(String::from)];
        lines[0][0].clone_from(&rows[0].setting);
        lines.extend(rows.iter().map(cells));
        let width = |column: usize| {
            lines
                .iter()
                .map(|line| line[column].chars().count())
                .max()
                .unwrap_or(0)
        };
        let used = |column: &usize| lines[1..].iter().any(|line| !line[*column].is_empty());
        for line in &lines {
            let mut row = format!("{:1$}", line[0], width(0));
            for column in (1..TITLES.len()).filter(used) {
                row += &format!("  {:>1$}", line[column], width(column));
            }
            text += row.trim_end();
            text.push('\n');
        }
        text.push('\n');
    }
    text
}

pub fn render(results: &Results) -> String {
    let mut text = "Each figure is for one operation; a pair is C/Rust.\n\n".to_owned();
    text += &blocks(&results.rows);
    text += &format!("geomean rust/c: {:.2}\n\n", results.geomean());
    for rows in [&results.deep, &results.scale, &results.perftest] {
        text += &blocks(rows);
    }
    if let Some(percent) = results.idle_cpu_percent {
        text += &format!("three idle models use {percent:.3}% of a processor\n");
    }
    text
}
