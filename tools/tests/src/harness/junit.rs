// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The results as JUnit XML.

use std::time::Duration;

/// How a test has ended.
pub enum Outcome {
    Passed,
    Skipped(String),
    Failed(String),
}

pub struct Record {
    pub name: String,
    /// For the first test in a guest, this includes the boot.
    pub time: Duration,
    pub outcome: Outcome,
}

fn escape(text: &str) -> String {
    let escape_char = |c| match c {
        '<' | '>' | '&' | '"' => format!("&#{};", u32::from(c)),
        '\n' | '\t' | ' '..='\u{fffd}' | '\u{10000}'.. => c.into(),
        // XML has no way to write the others.
        _ => char::REPLACEMENT_CHARACTER.into(),
    };
    text.chars().map(escape_char).collect()
}

pub fn render(records: &[Record]) -> String {
    let (mut cases, mut failures, mut skipped) = (String::new(), 0, 0);
    for Record {
        name,
        time,
        outcome,
    } in records
    {
        let details = match outcome {
            Outcome::Passed => String::new(),
            Outcome::Skipped(reason) => {
                skipped += 1;
                format!("<skipped message=\"{}\"/>", escape(reason))
            }
            Outcome::Failed(text) => {
                failures += 1;
                format!("<failure>{}</failure>", escape(text))
            }
        };
        cases += &format!(
            "<testcase classname=\"{}\" name=\"{}\" time=\"{:.3}\">{details}</testcase>\n",
            escape(name.split("::").next().unwrap_or_default()),
            escape(name),
            time.as_secs_f64()
        );
    }
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n\
        <testsuite name=\"rust-rdma\" tests=\"{}\" failures=\"{failures}\" skipped=\"{skipped}\">\n\
        {cases}</testsuite>\n</testsuites>\n",
        records.len()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_counted_and_escaped() {
        let record = |outcome| Record {
            name: "efa::send".into(),
            time: Duration::from_millis(1500),
            outcome,
        };
        let xml = render(&[Outcome::Passed, Outcome::Failed("a <b> \x1b".into())].map(record));
        assert!(xml.contains(r#"tests="2" failures="1" skipped="0""#));
        assert!(xml.contains("time=\"1.500\"><failure>a &#60;b&#62; \u{fffd}</failure>"));
    }
}
