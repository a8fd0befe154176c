// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The one kernel report that does not fail a test, because it shows a bug in a C driver.

use rdma_lab::Finding;

/// The C `mana` does not hold the netdev instance lock when it removes, suspends or resets a port
/// that is up.
pub const UNLOCKED_NETDEV: &str = "WARNING: include/net/netdev_lock.h:";

/// The innermost function of a module in the call trace of the report that `lines` begin with.
fn innermost_module_function(lines: &[String]) -> Option<&str> {
    lines
        .iter()
        .take_while(|line| !line.contains("</TASK>"))
        .filter(|line| !line.contains(" ? "))
        .filter_map(|line| line.split_once("+0x"))
        .find(|(_, rest)| rest.contains(" ["))
        .and_then(|(head, _)| head.rsplit([' ', ':']).next())
}

/// Removes the [`UNLOCKED_NETDEV`] warnings from `findings`, if `log` shows that the C driver caused them all.
pub(super) fn remove_expected(findings: &mut Vec<Finding>, log: &[String]) {
    let mut reports = (0..log.len()).filter(|&at| log[at].contains(UNLOCKED_NETDEV));
    // Both modules are called `mana`, but the Rust driver's symbols are mangled.
    if reports.all(|at| {
        innermost_module_function(&log[at..]).is_some_and(|name| name.starts_with("mana_"))
    }) {
        findings.retain(
            |finding| !matches!(finding, Finding::Kernel(line) if line.starts_with(UNLOCKED_NETDEV)),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings_left(reports: &[(&str, &str)]) -> usize {
        let report = |(headline, function): &(&str, &str)| {
            [
                format!("[ 1.0] {headline}17 at napi_disable_locked+0x40a/0x490, CPU#1: rmmod/4"),
                "[ 1.0]  ? mana_stale+0x1/0x2 [mana]".into(),
                format!("[ 1.0]  {function}+0x1/0x2 [mana]"),
                "[ 1.0]  </TASK>".into(),
            ]
        };
        let log: Vec<_> = reports.iter().flat_map(report).collect();
        let mut findings = Vec::from_iter(log.iter().filter_map(|line| Finding::in_console(line)));
        remove_expected(&mut findings, &log);
        findings.len()
    }

    #[test]
    fn only_that_report_of_the_c_driver_is_excused() {
        let c = (UNLOCKED_NETDEV, "mana_destroy_rxq");
        let rust = (UNLOCKED_NETDEV, "_RNvCs1_7mana_rs4stop");
        assert_eq!(findings_left(&[c, c]), 0);
        assert_eq!(findings_left(&[c, rust]), 2);
        assert_eq!(findings_left(&[c, ("WARNING: net/core/dev.c:", c.1)]), 1);
    }
}
