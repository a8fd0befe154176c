// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fuzzes the EFA model's registers, commands and WQEs.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| guests::fuzzing::efa(bytes));
