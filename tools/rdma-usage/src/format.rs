// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The table, and Prometheus's text format.

use crate::usage::{Process, Traffic, Usage};

const METRICS: [(&str, &str); 4] = [
    ("transmit_bytes", "Bytes sent"),
    ("receive_bytes", "Bytes received"),
    ("transmit_packets", "Packets sent"),
    ("receive_packets", "Packets received"),
];

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn line(link: &str, pid: &str, [a, b, c, d]: [String; 4], comm: &str) -> String {
    let text = format!("{link:<14} {pid:>8} {a:>16} {b:>16} {c:>13} {d:>13}  {comm}");
    format!("{}\n", text.trim_end())
}

pub fn heading() -> String {
    let titles = ["TX_BYTES", "RX_BYTES", "TX_PACKETS", "RX_PACKETS"];
    line("LINK", "PID", titles.map(Into::into), "COMM")
}

/// The name is escaped, so that it cannot add a line or control the terminal.
pub fn row(process: &Process) -> String {
    let link = format!("{}/{}", process.device, process.port);
    let comm = or_dash(process.comm.as_deref().map(str::escape_debug));
    line(
        &link,
        &or_dash(process.pid),
        process.traffic.fields().map(or_dash),
        &comm,
    )
}

pub fn table(usage: &Usage) -> String {
    let ports = usage.ports.iter().map(|port| {
        let number = port.port.map(|number| format!("/{number}"));
        let link = port.device.clone() + &number.unwrap_or_default();
        line(&link, "total", port.traffic.fields().map(or_dash), "")
    });
    heading() + &String::from_iter(ports.chain(usage.processes.iter().map(row)))
}

fn label(value: &str) -> String {
    value
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
}

/// Prints the metrics of `scope`, whose type is `kind`. Each series is its labels and its traffic.
fn metrics(scope: &str, kind: &str, series: &[(String, Traffic)]) -> String {
    let mut text = String::new();
    for (index, (name, help)) in METRICS.into_iter().enumerate() {
        let suffix = if kind == "counter" { "_total" } else { "" };
        let name = format!("rdma_usage_{scope}_{name}{suffix}");
        text += &format!("# HELP {name} {help} by the {scope}.\n# TYPE {name} {kind}\n");
        for (labels, traffic) in series {
            if let Some(value) = traffic.fields()[index] {
                text += &format!("{name}{{{labels}}} {value}\n");
            }
        }
    }
    text
}

/// A label that does not apply is empty, which Prometheus takes for absent.
pub fn prometheus(usage: &Usage) -> String {
    let number = |number: Option<u32>| number.map(|it| it.to_string()).unwrap_or_default();
    let link = |device, port| format!(r#"device="{}",port="{}""#, label(device), number(port));
    let ports = usage
        .ports
        .iter()
        .map(|it| (link(&it.device, it.port), it.traffic));
    let processes = usage.processes.iter().map(|it| {
        let (pid, comm) = (
            number(it.pid),
            label(it.comm.as_deref().unwrap_or_default()),
        );
        let link = link(&it.device, Some(it.port));
        (format!(r#"{link},pid="{pid}",comm="{comm}""#), it.traffic)
    });
    // A process's sum can fall, which in a counter would be taken for a reset and billed again.
    metrics("port", "counter", &Vec::from_iter(ports))
        + &metrics("process", "gauge", &Vec::from_iter(processes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_and_unknown_values_are_not_zero() {
        let process = Process {
            device: "efa_0".into(),
            port: 1,
            pid: Some(7),
            comm: Some("a\"\\\n\x1b".into()),
            traffic: Traffic::new(&[("tx_bytes".into(), 5)].into()),
        };
        let words = row(&process)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        assert_eq!(words, r#"efa_0/1 7 5 - - - a\"\\\n\u{1b}"#);
        let text = prometheus(&Usage {
            processes: vec![process],
            ..Usage::default()
        });
        let samples: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        let labels = "device=\"efa_0\",port=\"1\",pid=\"7\",comm=\"a\\\"\\\\\\n\x1b\"";
        assert_eq!(
            samples,
            [format!("rdma_usage_process_transmit_bytes{{{labels}}} 5")]
        );
    }
}
