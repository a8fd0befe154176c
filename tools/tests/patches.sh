# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The tests of patches/, sourced inside the guest. Each prints what it saw.

# shellcheck source=tools/tests/mana/net.sh
. /src/tools/tests/mana/net.sh
knobs=/sys/module/counter_ops/parameters pids=()

has_lines() { (($(wc -l </tmp/qps) == $1)); }
waits_in_core() { grep -q 'counter' "/proc/$1/stack"; }
show() { timeout 3 rdma statistic qp show link rxe0/1; }
auto() { rdma statistic qp set link rxe0/1 auto "$@"; }

# rxe MODULE: makes rxe0, with counters, and undoes it when the script ends.
rxe() {
	program=${1%/*}/qps
	: >/tmp/qps
	if [ ! -e $knobs ]; then
		modprobe -a dummy rdma_rxe
		insmod "$1"
		printf '%s\n' "link add d0 type dummy" "address add 198.51.100.1/24 dev d0" "link set d0 up" | ip -batch -
		rdma link add rxe0 type rxe netdev d0
	fi
	trap 'kill "${pids[@]}" 2>/dev/null || true; wait; auto off; echo 0 >$knobs/wide' EXIT
}

qps() {
	"$program" "$1" >>/tmp/qps &
	pids+=($!)
}

dump_ends() {
	echo 1 >$knobs/wide
	auto type on
	qps 1
	eventually has_lines 1
	show >/dev/null 2>&1 || echo "status $?"
}

dump_splits() {
	auto type on
	qps 700
	eventually has_lines 700
	show >/tmp/shown || { echo "status $?"; return; }
	diff <(sort -n /tmp/qps) <(sed -n 's/.*LQPN: <\(.*\)>.*/\1/p' /tmp/shown | tr , '\n' | sort -n)
	echo "all QPs, $(grep -c sent_pkts /tmp/shown) set of values"
}

auto_race() {
	auto type on
	echo 1 >$knobs/hold
	for _ in 1 2; do
		qps 1
		eventually waits_in_core $!
	done
	echo 0 >$knobs/hold
	eventually has_lines 2
	echo "counters: $(show | grep -c cntn)"
}

# The second QP keeps the counter alive, so the late unbind does no harm.
unbind_race() {
	local both id unbinds=() failed=0
	qps 2
	eventually has_lines 2
	mapfile -t both </tmp/qps
	rdma statistic qp bind link rxe0/1 lqpn "${both[0]}"
	id=$(show | sed -n 's/.*cntn \([0-9]*\).*/\1/p')
	rdma statistic qp bind link rxe0/1 lqpn "${both[1]}" cntn "$id"
	echo 1 >$knobs/hold
	for _ in 1 2; do
		rdma statistic qp unbind link rxe0/1 cntn "$id" lqpn "${both[0]}" &
		unbinds+=($!)
		eventually waits_in_core $!
	done
	echo 0 >$knobs/hold
	for id in "${unbinds[@]}"; do wait "$id" || failed=$((failed + 1)); done
	echo "failed: $failed, stale: $(<$knobs/stale)"
}

sent() { rdma statistic show link rxe0/1 | sed -n 's/.*sent_pkts \([0-9]*\).*/\1/p'; }

port_totals() {
	local before
	pair cm "timeout 15 rping -s -C 1" "timeout 15 rping -c -C 1 -a 198.51.100.1" >&2
	sleep 0.5
	before=$(sent)
	auto type on
	qps 1
	eventually has_lines 1
	echo "counted $(($(sent) / before)) times"
}

# iproute2 does not list an AF_IB listener. The server prints its heading once it listens.
listens_heading() { grep -qs ^name /tmp/server.out; }

# stream PROGRAM PREFIX SERVER_FORMAT CLIENT_FORMAT ADDRESS [SERVER_ADDRESS]
stream() {
	local command="timeout 15 stdbuf -oL $1 -T blocking -T verify -S 1000 -C 2 -I 2"
	rm -f /tmp/server.out
	pair heading "$2 $command -f $3 -b ${6:-$5}" "$command -f $4 -s $5" >/tmp/streamed || true
	cat /tmp/streamed >&2
	if [ "$(grep -c '^custom' /tmp/streamed)" = 2 ]; then
		echo verified
	else
		grep -om1 'r[a-z]*: No such device' /tmp/streamed
	fi
}

far() {
	isolate
	await_port 2
}

gid_listen() {
	far
	: >/tmp/server.out
	$FAR timeout 30 stdbuf -oL rstream -f gid -b fd00::2 >/tmp/server.out 2>&1 &
	pids+=($!)
	eventually test -s /tmp/server.out
	if listens_heading; then echo listening; else cat /tmp/server.out; fi
}

gid_connect() {
	far
	stream riostream "$FAR" gid gid fd00::2
}

gid_formats() {
	local gid
	far
	for gid in /sys/class/infiniband/mana_1/ports/1/gids/{0,1,2}; do
		gid=$($FAR cat "$gid")
		stream riostream "$FAR" gid gid "$gid"
		stream rstream "$FAR" gid gid "$gid"
	done
	echo 192.0.2.2 far >>/etc/hosts
	stream riostream "$FAR" name name far
	stream riostream "$FAR" ip ip 192.0.2.2
	stream riostream "$FAR" ipv6 ipv6 fd00::2
}

gid_rxe() {
	stream riostream "" gid gid ::ffff:198.51.100.1
}
