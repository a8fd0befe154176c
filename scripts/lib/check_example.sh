#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# The --test-builder of Kbuild's rustdoc rule. Type-checks the documentation example on standard
# input with the command in EXAMPLE_RUSTC. It ignores rustdoc's flags, which ask for a host program.
set -euo pipefail

output=$(mktemp -d)
trap 'rm -r "$output"' EXIT
# An example defines items that nothing calls, and module! is not there to define the log prefix.
{ cat && printf '\n%s\n' 'const __LOG_PREFIX: &[u8] = b"example\0";'; } |
	eval "$EXAMPLE_RUSTC" --crate-name=example --crate-type=rlib --emit=metadata '--out-dir="$output"' \
		-Dwarnings -Adead_code -Aunused_variables -Amissing_docs -Aunreachable_pub -
