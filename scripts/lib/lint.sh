#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# Usage: scripts/lib/lint.sh --list | CHECK
#
# One of the checks of `make lint`. Runs inside the root, from the checkout.
set -euo pipefail

# sources FIND_TEST...: the checkout's files that match, for xargs -0.
sources() {
	find . \( -name .git -o -path ./build -o -name target \) -prune -o -type f \( "$@" \) -print0
}

check_rustfmt() {
	sources -name '*.rs' | xargs -0 rustfmt --check
}

check_clippy() {
	# The release profile reuses the macros that the tools were built with.
	cargo clippy --release --locked --manifest-path tools/Cargo.toml --workspace --all-targets -- -D warnings
	cargo clippy --release --locked --manifest-path tools/rdma-emu/fuzz/Cargo.toml --no-default-features -- -D warnings
}

# Kbuild shows a warning only when it compiles, so only the output of a clean run can be reused.
check_kernel-clippy() {
	local output status=0
	rm build/release/clippy/passed 2>/dev/null || rm -rf build/release/clippy
	output=$(make -j"$(nproc)" -C build/release/kernel M=/src MO=/src/build/release/clippy \
		CLIPPY=1 RDMA_RS_KUNIT=y modules 2>&1) || status=$?
	echo "$output"
	[ "$status" -eq 0 ] && ! grep -qi 'warning[:[]' <<<"$output" && touch build/release/clippy/passed
}

# Reuses the crates that were built for the guests, and the pages of those that have not changed.
check_kernel-rustdoc() {
	MO=/src/build/release/modules RDMA_RS_KUNIT=y make -j"$(nproc)" KDIR=/src/build/release/kernel rustdoc
}

check_shellcheck() {
	sources -path './scripts/*' ! -path './scripts/config/*' ! -name '*.py' -o -path ./.ci/run -o -path './tools/*' -perm -u+x -o -name '*.sh' \
		-o -path './debian/*' \( -name '*.p[or][se]*' -o -name rust-rdma-update \) |
		xargs -0 shellcheck --external-sources
}

# forbid PATTERN PATH...: prints the lines that match, and fails if there are any.
forbid() {
	grep -rnP "$@" || return $(($? != 1))
	return 1
}

# Even under `set -e`, bash ignores the status of `! COMMAND` and of the left side of `&&`. This
# finds the first in the tests' scripts and Rust strings, and the second in their scripts.
check_errexit() {
	local quoted='\(\(.*?\)\)|\[\[.*?\]\]|"[^"]*"'
	forbid '(^|[;{"]|&&|\|\||\b(do|then|else))\s*! [\w{$](?!.*\|\|)' tools/tests tools/guest/src
	forbid "^(?!\s*(#|if |until |while ))(?>$quoted|.)*?&&(?!.*\|\|)" tools/tests/{common.sh,faults,mana,setup.sh,usage.sh}
}

check_ruff() {
	sources -name '*.py' | xargs -0r ruff check --no-cache
	sources -name '*.py' | xargs -0r ruff format --no-cache --diff
}

check_mypy() {
	mypy --strict --cache-dir=/dev/null scripts/lib/*.py tools/tests/*/*.py
}

check_docs() {
	sources -name '*.rst' | xargs -0r -n1 rst2pseudoxml --halt=warning --output=/dev/null
}

if [ "$1" = --list ]; then
	compgen -A function check_ | sed 's/^check_//'
else
	"check_$1"
fi
