# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Paths and reporting shared by the scripts.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rust-rdma}
suite=forky
root=$cache/root-$suite
series=7.3
# Debian's own kernel as it was downloaded, and the root that has its headers and compilers.
stock=$cache/stock stock_root=$cache/root-stock
# Where the locks and logs go.
work=$cache
export top cache root series stock stock_root
# chroot and depmod are not on an ordinary user's path.
PATH=$PATH:/usr/sbin:/sbin

# The prefix that runs a command as root in a new mount namespace. Other users also get a user
# namespace, in which Debian's packages need subordinate ids for their files' owners.
as_root=(unshare --mount)
has_more_ids() {
	command -v newuidmap >/dev/null && grep -Eqs "^($UID|$(id -un)):" /etc/subuid
}
if [ "$UID" -ne 0 ]; then
	as_root+=(--map-root-user)
	! has_more_ids || as_root+=(--map-auto)
fi

# die CAUSE_AND_CURE
die() {
	echo "lab: $*" >&2
	exit 125
}

# Prints a short hash of standard input, to name what was built from it.
key() {
	sha256sum | cut -c1-12
}

# Prints the files' lines without comments and blank lines.
settings() {
	grep -hEv '^(#|$)' "$@"
}

# image TREE: prints the path in the built kernel tree TREE of the file to boot.
image() {
	if grep -qx CONFIG_ARM64=y "$1/.config"; then
		echo arch/arm64/boot/Image
	else
		echo arch/x86/boot/bzImage
	fi
}

# Tells `make clean-cache` that this checkout uses the cache.
register_checkout() {
	local link
	link=$cache/checkouts/$(key <<<"$top")
	[[ -L $link || ! -w $cache ]] || { mkdir -p "${link%/*}" && ln -sfn "$top" "$link"; }
}

# use_kernel NAME FOLDER: makes build/NAME/kernel a link to FOLDER of the cache. The link is valid
# only inside the root.
use_kernel() {
	[ "$(readlink "$top/build/$1/kernel")" != "/cache/$2" ] || return 0
	rm -rf "${top:?}/build/$1"
	mkdir -p "$top/build/$1"
	ln -sfn "/cache/$2" "$top/build/$1/kernel"
}

# together COMMAND COMMAND: runs both at once. Unlike background jobs, a pipeline ends on Ctrl-C.
together() {
	# shellcheck disable=SC2260 # Nothing is to pass through the pipe.
	"$1" >&2 | "$2" </dev/null >&2
}

# lock NAME: holds the lock NAME until this shell exits.
lock() {
	mkdir -p "$work/log" || die "cannot write to $work; set LAB_CACHE to a writable folder"
	exec 9>"$work/$1.lock"
	flock -n 9 && return
	echo "lab: waiting for another process that is preparing $1" >&2
	flock 9
}

# step LOG TITLE COMMAND...: runs COMMAND with its output in the log LOG, and
# shows the elapsed time and the log's last line while it runs.
step() {
	local log=$work/log/$1.log title=$2 ticker status=0
	shift 2
	echo "lab: $title" >&2
	: >"$log"
	tick "$log" 9>&- &
	ticker=$!
	"$@" >>"$log" 2>&1 </dev/null || status=$?
	kill "$ticker"
	wait "$ticker" || true
	[ ! -t 2 ] || printf '\r\033[K' >&2
	[ "$status" -ne 0 ] || return 0
	tail -n 20 "$log" >&2
	die "$title failed; read $log, then run the command again to resume"
}

tick() {
	local start=$SECONDS period=30 format='lab:   %d:%02d  %.60s\n' elapsed
	[ ! -t 2 ] || period=1 format='\r\033[Klab:   %d:%02d  %.60s'
	trap 'kill $! 2>/dev/null; exit' TERM
	while kill -0 $$ 2>/dev/null; do
		sleep "$period" &
		wait $!
		elapsed=$((SECONDS - start))
		# shellcheck disable=SC2059 # One of the two formats above.
		printf "$format" $((elapsed / 60)) $((elapsed % 60)) "$(tail -n 1 "$1")" >&2
	done
}
