# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Strict mode and assertions. The harness sources this before every script that it runs in a guest.
#
# Any command that fails outside a condition fails the test, even in a subshell whose status bash
# discards, such as `$(...)` in an argument, `<(...)` or a background loop.
#
# Bash ignores the status of `! COMMAND` and of the left side of `&&`, so lint::errexit forbids both
# as statements. Use `fails` and separate commands. Bash also ignores failures inside a function
# that is called as a condition, so such a function must end with the test that matters.

set -eE -o pipefail
shopt -s inherit_errexit
trap 'die "${BASH_SOURCE[0]:-script}:$LINENO: failed: $BASH_COMMAND" $?' ERR

# die MESSAGE [STATUS]: fails the test, even from a subshell or a condition.
die() {
	echo "$1" >&2
	((BASHPID == $$)) || kill $$
	exit "${2:-1}"
}

# assert EXPRESSION: the arithmetic expression must be true. A failure shows its values.
assert() {
	(($1)) || die "not true: $1"
}

# fails COMMAND...: COMMAND must run and return an error. It must not be missing, crash or be killed.
fails() {
	local status=0
	"$@" || status=$?
	((status > 0 && status < 126 || status > 192)) || die "$* should fail, but has status $status"
}

# fails_with TEXT COMMAND...: COMMAND must fail, and print TEXT.
fails_with() {
	local output
	if output=$("${@:2}" 2>&1) || [[ $output != *"$1"* ]]; then
		die "${*:2} did not fail with $1: $output"
	fi
}

# await COMMAND...: repeats COMMAND until it succeeds. Only the script's timeout limits the wait.
await() {
	until "$@"; do sleep 0.1; done
}

# eventually COMMAND...: like await, but COMMAND must succeed within a minute.
eventually() {
	local end=$((SECONDS + 60))
	until "$@"; do
		((SECONDS < end)) || die "never true: $*"
		sleep 0.1
	done
}

# file_is FILE VALUE
file_is() {
	[[ $(<"$1") == "$2" ]]
}

# logged TEXT: whether the kernel log has TEXT. Tests share a boot, so run `dmesg --clear` first.
logged() {
	[[ $(dmesg) == *"$1"* ]]
}

# allow_allocations_to_fail: makes /proc/PID/fail-nth count every allocation, without logging.
allow_allocations_to_fail() {
	local debugfs=/sys/kernel/debug
	echo N | tee $debugfs/{failslab,fail_page_alloc}/ignore-gfp-wait >/dev/null
	echo 0 | tee $debugfs/{failslab,fail_page_alloc,fail_usercopy}/verbose \
		$debugfs/fail_page_alloc/min-order >/dev/null
}
