// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions. `rdma-check` moves data through each, and the model's trace
//! tells how the driver described it.

use anyhow::{ensure, Context, Result};
use serde_json::Value;

use super::{commands, Variant};
use crate::harness::{Case, Session};

/// A region's label, the forms that its page list may take, its page shift and
/// its number of pages.
type Region = (&'static str, &'static [&'static str], u64, u64);

const INLINE: &[&str] = &["inline"];
const DIRECT: &[&str] = &["direct"];
const CHAINED: &[&str] = &["chained"];
/// A page list longer than a page is direct only if the driver gets contiguous memory for it.
const EXTERNAL: &[&str] = &["direct", "chained"];

const SMALL: &[Region] = &[
    ("one-byte", INLINE, 12, 1),
    ("four-pages", INLINE, 12, 4),
    ("four-pages-unaligned", INLINE, 12, 4),
    ("five-pages-unaligned", DIRECT, 12, 5),
    ("full-list-page", DIRECT, 12, 512),
    ("scattered", DIRECT, 12, 300),
    ("scattered-long", EXTERNAL, 12, 1500),
];
const HUGE: &[Region] = &[
    ("huge-inline", INLINE, 21, 4),
    ("huge-direct", DIRECT, 21, 6),
];

/// The latest command that registered the region with the key `lkey`.
fn registration(guest: &Session, device: usize, lkey: &str) -> Result<Value> {
    let lkey: u32 = lkey.parse()?;
    let all = commands(guest, device, "reg_mr")?;
    all.into_iter()
        .rfind(|command| command["response"]["lkey"] == lkey)
        .with_context(|| format!("the trace has no region with lkey {lkey}"))
}

fn regions(guest: &mut Session, device: usize, check: &str, want: &[Region]) -> Result<()> {
    let output = guest.run(&format!("rdma-check {check} --device efa_{device}"))?;
    for &(label, forms, shift, count) in want {
        let prefix = format!("region {label} ");
        let lkey = output.lines().find_map(|line| line.strip_prefix(&prefix));
        let lkey = lkey.with_context(|| format!("no region {label} in:\n{output}"))?;
        let request = &registration(guest, device, lkey)?["request"];
        ensure!(
            forms.iter().any(|&form| request["pages"]["form"] == form)
                && request["flags"]["page_shift"] == shift
                && request["pages"]["count"] == count,
            "{label} should be {forms:?} with {count} pages of shift {shift}, but is {request}"
        );
    }
    Ok(())
}

/// The query must return what the device answered at registration.
fn query(guest: &mut Session) -> Result<()> {
    let output = guest.run("rdma-check mr-query")?;
    let mut seen = Vec::new();
    for line in output
        .lines()
        .filter_map(|line| line.strip_prefix("interconnects "))
    {
        let (lkey, got) = line.split_once(' ').context("no ids")?;
        let response = &registration(guest, 0, lkey)?["response"];
        let want = ["recv", "rdma_read", "rdma_recv"].map(|kind| {
            match response["validity"][kind] == true {
                true => response[format!("{kind}_interconnect")].to_string(),
                false => "-".into(),
            }
        });
        ensure!(
            got == want.join(" "),
            "the query gave {got}, but the device said {response}"
        );
        seen.push(got);
    }
    seen.dedup();
    ensure!(
        seen.len() == 3,
        "expected three different answers:\n{output}"
    );
    Ok(())
}

pub fn cases() -> Vec<Case> {
    let case = |name: &str, check: &'static str, want: &'static [Region]| {
        Case::guest(format!("efa::mr::{name}"), move |guest| {
            regions(guest, 0, check, want)
        })
    };
    vec![
        case("small", "mr-small", SMALL),
        case(
            "chained",
            "mr-chained",
            &[("chained", CHAINED, 12, 1026 * 512 - 5)],
        ),
        case("huge", "mr-huge", HUGE),
        case("dma_buf", "mr-dma-buf", &[("dma-buf", DIRECT, 12, 7)]),
        Case::guest("efa::mr::query", query),
        Variant::case("efa::mr::page_budget", |guest| {
            regions(
                guest,
                Variant::FewPages as usize,
                "page-budget",
                &[("within-budget", INLINE, 21, 2)],
            )
        }),
    ]
}
