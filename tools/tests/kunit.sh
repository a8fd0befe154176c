#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# Usage: kunit.sh [NAME]
#
# Runs the KUnit suites of the loaded drivers whose names contain NAME, and prints one KTAP
# document. Runs inside the guest.
set -euo pipefail
shopt -s nullglob

cd /sys/kernel/debug/kunit
suites=()
for suite in *_rs_*; do
	[[ $suite != *"${1:-}"* ]] || suites+=("$suite")
done
if [ ${#suites[@]} -eq 0 ]; then
	echo "kunit: no suite's name contains '${1:-}'; the suites are" *_rs_* >&2
	exit 2
fi

printf 'KTAP version 1\n1..%d\n' ${#suites[@]}
number=0 status=0
for suite in "${suites[@]}"; do
	echo run >"$suite/run"
	number=$((number + 1))
	# Each file is a document of its own, in which the suite is number 1.
	sed -E "/^(KTAP version|1\.\.1\$)/d; s/^((not )?ok) 1 /\1 $number /" "$suite/results"
	grep -q '^ok ' "$suite/results" || status=1
done
exit $status
