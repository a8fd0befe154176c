# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# A change of a MANA port's settings is all or nothing, and what its buffers cost. It is
# sourced inside the guest after ethernet.sh, with eth1 isolated.

settings() {
	ethtool -g eth0
	ethtool -l eth0
	ethtool --show-priv-flags eth0
	cat /sys/class/net/eth0/{mtu,carrier_changes} "$(folder eth0)"/vport0/RX-*/rq_nbuf
	ls /sys/class/net/eth0/queues
}

# works_at_once [MTU]: the deadline is well short of the 15 s after which the watchdog would
# mend the port.
works_at_once() {
	ping -q -c 1 -w 8 -M "do" -s $((${1:-1500} - 28)) -I eth0 192.0.2.2 >/dev/null
}

# The device refuses each kind of request that a change leads to, under each kind of change.
refused_changes() {
	local before request turn=0 changes=(
		"ethtool -G eth0 rx 256 tx 512"
		"ethtool -L eth0 combined 1"
		"ip link set eth0 mtu 9000"
		"net-tool xdp eth0 drop true"
		"ethtool --set-priv-flags eth0 full-page-rx on"
	)
	before=$(settings)
	for request in configure_rx:{1,2} query_port configure_tx create_region:{1,3,5} create_queue \
		generate_test_event:3 create_wq:{1,2}; do
		fault eth0 "fail@$request"
		# shellcheck disable=SC2086 # It is a command.
		refused "Protocol error" ${changes[turn++ % ${#changes[@]}]}
		works_at_once
		diff <(echo "$before") <(settings)
	done
}

# The old jumbo buffers are used again, as no new ones can be had.
way_back() {
	local before
	ip link set eth0 mtu 9000
	before=$(settings)
	fault eth0 fail@create_wq:4
	refused "Protocol error" without_contiguous_pages 2 ip link set eth0 mtu 1500
	works_at_once
	diff <(echo "$before") <(settings)
	refused "Cannot allocate memory" without_contiguous_pages 2 ethtool -G eth0 rx 128
	works_at_once
	copy "$FAR" "" 192.0.2.1
	ip link set eth0 mtu 1500
}

# Neither the removal of a program nor the end of the old queues may fail.
refused_teardown() {
	local device
	device=$(folder eth0)
	net-tool xdp eth0 drop rdma-fault "${device##*/}" fail@create_wq
	works_at_once
	fault eth0 fail@destroy_wq
	ethtool -G eth0 rx 256
	works_at_once
	fault eth0 fail@configure_rx
	ip link set eth0 down
	ethtool -G eth0 rx 1024
	address_commands 1 | ip -batch -
	soon answers
}

# failed_allocations STRIDE: each STRIDE-th allocation of a change of the MTU fails in turn.
failed_allocations() {
	local nth mtu=1500 wanted refusals=0 left=0 knobs=/sys/kernel/debug
	echo N | tee $knobs/{failslab,fail_page_alloc}/ignore-gfp-wait >/dev/null
	echo 0 | tee $knobs/{failslab,fail_page_alloc,fail_usercopy}/verbose \
		$knobs/fail_page_alloc/min-order >/dev/null
	echo -1 >$knobs/fail_page_alloc/times
	ethtool -L eth0 combined 1
	ethtool -G eth0 rx 128 tx 128
	for ((nth = 1; left == 0; nth += $1)); do
		wanted=$((2900 - mtu))
		read -r mtu left < <(python3 /src/tools/tests/mana/starve.py eth0 $wanted $nth)
		refusals=$((refusals + (mtu != wanted)))
		works_at_once "$mtu"
	done
	holds "$refusals * $1 >= 50"
	ip link set eth0 mtu 1500
	ethtool -G eth0 rx 1024 tx 256
	ethtool -L eth0 combined 2
}

# hold_memory: leaves about 150 MiB available, until the script ends.
hold_memory() {
	local available
	read -r _ available _ < <(grep MemAvailable /proc/meminfo)
	python3 -c "import os, signal
memory = bytearray(b'x') * (($available - (150 << 10)) << 10)
open('/tmp/held', 'w').close()
signal.pause()" >/dev/null 2>&1 &
	holder=$!
	trap 'kill $holder' EXIT
	echo 1000 >/proc/$holder/oom_score_adj
	soon test -e /tmp/held
}

# The new buffers would take 256 MiB.
low_memory() {
	local before
	before=$(settings)
	hold_memory
	refused "Cannot allocate memory" ethtool -G eth0 rx 8192
	works_at_once
	diff <(echo "$before") <(settings)
	grep -qx 'oom_kill 0' /proc/vmstat
}

# Bringing a port up has no old queues to fall back on, and allocates until that fails.
low_memory_at_open() {
	ip link set eth0 down
	ethtool -G eth0 rx 8192
	rm -f /tmp/held
	hold_memory
	refused "Cannot allocate memory" ip link set eth0 up
	grep -qx 'oom_kill 0' /proc/vmstat
	ethtool -G eth0 rx 1024
	address_commands 1 | ip -batch -
	soon answers
}

# Under swiotlb=force, with the default pool of 32768 slots of 2 KiB.
bounce_buffers() {
	local used=/sys/kernel/debug/swiotlb/io_tlb_used mtu idle socket address
	is /sys/kernel/debug/swiotlb/io_tlb_nslabs 32768
	echo $((64 << 20)) >/proc/sys/net/core/rmem_default
	for mtu in 1500 9000; do
		ip link set eth0 mtu $mtu
		$FAR ip link set eth1 mtu $mtu
		copy "$FAR" "" 192.0.2.1
		idle=$(<$used)
		# Two ports of two queues, each with 1024 buffers, and a few slots that are not theirs.
		holds "$idle >= 4096 && $idle <= 4096 * (($mtu + 14 + 2047) / 2048) + 1536"

		exec {socket}<>/dev/udp/192.0.2.2/7777
		read -r _ address _ < <(grep ':1E61 ' /proc/net/udp)
		$FAR python3 -c "import socket, time
sender = socket.socket(type=socket.SOCK_DGRAM)
sender.bind(('', 7777))
for _ in range(500):
    sender.sendto(bytes(1000), ('192.0.2.1', 0x${address#*:}))
    time.sleep(0.001)"
		soon has_unread $((400 * 1000))
		holds "$(<$used) <= $idle + 64"
		exec {socket}>&-
	done
	[[ $(dmesg) != *"swiotlb buffer is full"* ]]
}

# has_unread BYTES: whether the socket that is connected to port 7777 is charged so much.
has_unread() {
	local queues
	read -r _ _ _ _ queues _ < <(grep ':1E61 ' /proc/net/udp)
	((16#${queues#*:} >= $1))
}

# budget_zero MODULE: frames keep arriving while the module polls.
budget_zero() {
	local sender
	soon answers
	$FAR ping -q -i 0.01 -w 120 192.0.2.1 >/dev/null &
	sender=$!
	insmod "$1" interface=eth0
	kill $sender
	rmmod netpoll
	soon answers
}
