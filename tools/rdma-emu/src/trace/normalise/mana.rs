// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The normalisation rules for MANA's requests.

use super::{Device, MASK};
use serde_json::Value;

/// Fields that follow from the guest's memory layout, its kernel, chance, or the ids handed out.
const INCIDENTAL: &[&str] = &[
    "cq_id",
    "destination_qpn",
    "flow_label",
    "id",
    "key",
    "list_length",
    "lkey",
    "number",
    "offset",
    "os_build",
    "os_major",
    "os_minor",
    "os_release",
    "os_version",
    "page_count",
    "page_order",
    "queues",
    "rkey",
    "rq_psn",
    "source_port",
    "sq_psn",
    "wq_id",
];

/// The kind of object that a field of `command` names.
fn object_kind(command: &str, field: &str) -> Option<&'static str> {
    Some(match (command, field) {
        (_, "cq" | "send_cq" | "recv_cq") => "cq",
        (_, "dm") => "dm",
        (_, "doorbell" | "first") => "doorbell",
        (_, "eq") | ("create_queue" | "disable_queue", "id") => "eq",
        (_, "mr") => "mr",
        (_, "pd") => "pd",
        (_, "qp") => "qp",
        (_, "region" | "regions" | "wq_region" | "cq_region") => "region",
        (_, "wq" | "default_wq" | "table") => "wq",
        _ => return None,
    })
}

impl Device {
    /// Rewrites a command, and returns whether to keep it.
    pub(super) fn rewrite_mana(&mut self, event: &mut Value) -> bool {
        let command = event["name"].as_str().unwrap_or_default().to_owned();
        match command.as_str() {
            // A timer sends `query_stats`, and the number of `add_pages` depends on page sizes.
            "query_stats" | "add_pages" => return false,
            "create_region" if event["status"] == "more_entries" => {
                event["status"] = "success".into()
            }
            "query_phy_stats" | "query_port_counters" => event["response"] = MASK.into(),
            _ => {}
        }
        self.rewrite_mana_fields(&command, &mut event["request"], false);
        self.rewrite_mana_fields(&command, &mut event["response"], true);
        true
    }

    fn rewrite_mana_fields(&mut self, command: &str, fields: &mut Value, response: bool) {
        for (field, value) in fields.as_object_mut().into_iter().flatten() {
            match (object_kind(command, field), value) {
                // Keep the flags of a mask, which have the names of the fields that they select.
                (_, Value::Bool(_)) => {}
                (Some(kind), Value::Array(ids)) => ids
                    .iter_mut()
                    .for_each(|id| self.rename(kind, id, response)),
                (Some(kind), id) => self.rename(kind, id, response),
                (None, value)
                    if INCIDENTAL.contains(&field.as_str())
                        || (command, field.as_str()) == ("create_mr", "address") =>
                {
                    *value = MASK.into()
                }
                (None, value) => self.rewrite_mana_fields(command, value, response),
            }
        }
    }
}
