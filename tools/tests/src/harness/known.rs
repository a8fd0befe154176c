// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The one kernel report that does not fail a test, as it is about a C driver's own mistake.

use rdma_lab::Finding;

/// The C `mana` removes, suspends and resets a port that is up without its net device's lock.
pub const UNLOCKED_NETDEV: &str = "WARNING: include/net/netdev_lock.h:";

/// The innermost module in the call trace of the report that `lines` begin with.
fn culprit(lines: &[String]) -> Option<&str> {
    lines
        .iter()
        .take_while(|line| !line.contains("</TASK>"))
        .filter(|line| !line.contains(" ? "))
        .find_map(|line| {
            line.split_once("+0x")?
                .1
                .split_once(" [")?
                .1
                .split_once(']')
        })
        .map(|(module, _)| module)
}

/// Takes those reports out of `findings`, if `log` shows that the C driver caused them all.
pub(super) fn excuse(findings: &mut Vec<Finding>, log: &[String]) {
    let mut reports = (0..log.len()).filter(|&at| log[at].contains(UNLOCKED_NETDEV));
    if reports.all(|at| culprit(&log[at..]) == Some("mana")) {
        findings.retain(
            |finding| !matches!(finding, Finding::Kernel(line) if line.starts_with(UNLOCKED_NETDEV)),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings_left(reports: &[(&str, &str)]) -> usize {
        let report = |(headline, module): &(&str, &str)| {
            [
                format!("[ 1.0] {headline}17 at napi_disable_locked+0x40a/0x490, CPU#1: rmmod/4"),
                "[ 1.0]  ? stale+0x1/0x2 [mana]".into(),
                format!("[ 1.0]  caller+0x1/0x2 [{module}]"),
                "[ 1.0]  </TASK>".into(),
            ]
        };
        let log: Vec<_> = reports.iter().flat_map(report).collect();
        let mut findings = Vec::from_iter(log.iter().filter_map(|line| Finding::in_console(line)));
        excuse(&mut findings, &log);
        findings.len()
    }

    #[test]
    fn only_that_report_of_the_c_driver_is_excused() {
        let (c, rust) = ((UNLOCKED_NETDEV, "mana"), (UNLOCKED_NETDEV, "mana_rs"));
        assert_eq!(findings_left(&[c, c]), 0);
        assert_eq!(findings_left(&[c, rust]), 2);
        assert_eq!(findings_left(&[c, ("WARNING: net/core/dev.c:", "mana")]), 1);
    }
}
