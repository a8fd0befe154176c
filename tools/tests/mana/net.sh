# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Network set-up and client-server runs for MANA tests. It is sourced inside the guest.

# Prefix for a command that runs in the second interface's namespace.
FAR="nsenter --net=/run/netns/far"

# address_commands N: prints the `ip -batch` lines that address the N-th interface and set it up.
address_commands() {
	local name=eth$(($1 - 1))
	echo "address replace 192.0.2.$1/24 dev $name"
	echo "link set $name up"
	echo "address replace fd00::$1/64 dev $name nodad"
}

# port_is_ready N: whether an active port has the N-th interface's addresses as
# its GIDs 1 and 2.
port_is_ready() {
	local port state ipv4 ipv6
	for port in /sys/class/infiniband/mana_*/ports/*; do
		read -r state <"$port/state" || continue
		read -r ipv4 <"$port/gids/1" || continue
		read -r ipv6 <"$port/gids/2" || continue
		[[ $state != *ACTIVE || $ipv4 != *:c000:020$1 || $ipv6 != fd00:*:000$1 ]] || return 0
	done 2>/dev/null
	return 1
}

await_port() {
	until port_is_ready "$1"; do sleep 0.05; done
}

# isolate: moves eth1 to the namespace "far", unless it is there, so that only
# the fabric joins it to eth0.
isolate() {
	[ -e /sys/class/net/eth1 ] || return 0
	printf '%s\n' "netns add far" "link set eth1 netns far" | ip -batch -
	$FAR sh -c 'echo 0 >/proc/sys/net/ipv6/conf/eth1/accept_dad'
	{ echo "link set lo up"; address_commands 2; } | $FAR ip -batch -
}

# rejoin: undoes isolate, and leaves eth1 down if it had to be moved.
rejoin() {
	[ ! -e /sys/class/net/eth1 ] || return 0
	$FAR ip link set eth1 netns $$
	ip netns delete far
	echo 0 >/proc/sys/net/ipv6/conf/eth1/accept_dad
}

# listens_tcp PID and listens_cm: whether a server is ready for its client.
listens_tcp() {
	[[ $(<"/proc/$1/net/tcp")$(<"/proc/$1/net/tcp6") == *':0000 0A '* ]]
}
listens_cm() {
	[[ $(rdma resource show cm_id) == *LISTEN* ]]
}

# pair tcp|cm SERVER CLIENT: runs two commands, the second once the first
# listens. Prints the client's output and then the server's, and fails if
# either does.
pair() {
	local server status=0
	eval "exec $2" >/tmp/server.out 2>&1 &
	server=$!
	until ! kill -0 "$server" || "listens_$1" "$server"; do sleep 0.05; done
	eval "$3" 2>&1 || status=$?
	[ "$status" -eq 0 ] || kill "$server" 2>/dev/null || true
	wait "$server" || status=$?
	echo "$(</tmp/server.out)"
	return "$status"
}

# serving DEVICE COUNT COMMAND...: runs COMMAND, during which DEVICE must receive
# at least COUNT requests.
serving() {
	local folder=/sys/class/infiniband/$1/ports/1/hw_counters growth=0 sign kind count
	echo 0 >"$folder/lifespan"
	for sign in -1 1; do
		[ "$sign" -lt 0 ] || "${@:3}"
		for kind in send write read; do
			read -r count <"$folder/rx_${kind}_requests"
			growth=$((growth + sign * count))
		done
	done
	((growth < $2)) || return 0
	echo "$1 received only $growth requests" >&2
	return 1
}

# no_inline_rsockets: gives rsockets an inline size of 0 until the script ends.
no_inline_rsockets() {
	mount -t tmpfs tmpfs /etc/rdma
	trap 'umount /etc/rdma' EXIT
	mkdir /etc/rdma/rsocket
	echo 0 >/etc/rdma/rsocket/inline_default
}
