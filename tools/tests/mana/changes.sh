# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash enable=check-set-e-suppressed
# Tests that a change of a MANA port's settings is all or nothing, and of the memory that its
# buffers use. It is sourced inside the guest, with eth1 in the namespace "far".

# shellcheck source=tools/tests/mana/ethernet.sh
. /src/tools/tests/mana/ethernet.sh

settings() {
	ethtool -g eth0
	ethtool -l eth0
	ethtool --show-priv-flags eth0
	cat /sys/class/net/eth0/{mtu,carrier_changes} "$(debugfs_dir eth0)"/vport0/RX-*/rq_nbuf
	ls /sys/class/net/eth0/queues
}

# works_at_once [MTU]: the deadline is well short of the 15 s after which the transmit watchdog
# would restart the port.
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
		fails_with "Protocol error" ${changes[turn++ % ${#changes[@]}]}
		works_at_once
		diff <(echo "$before") <(settings)
	done
}

# A failed change must reuse the old jumbo buffers, because new ones cannot be allocated.
rollback() {
	local before
	ip link set eth0 mtu 9000
	before=$(settings)
	fault eth0 fail@create_wq:4
	fails_with "Protocol error" without_contiguous_pages 2 ip link set eth0 mtu 1500
	works_at_once
	diff <(echo "$before") <(settings)
	fails_with "Cannot allocate memory" without_contiguous_pages 2 ethtool -G eth0 rx 128
	works_at_once
	tcp_copy "$FAR" "" 192.0.2.1
	ip link set eth0 mtu 1500
}

# Detaching an XDP program and destroying the old queues must succeed even if the device refuses.
refused_teardown() {
	local device
	device=$(debugfs_dir eth0)
	net-tool xdp eth0 drop rdma-fault "${device##*/}" fail@create_wq
	all_faults_fired eth0
	works_at_once
	fault eth0 fail@destroy_wq
	ethtool -G eth0 rx 256
	all_faults_fired eth0
	works_at_once
	fault eth0 fail@configure_rx
	ip link set eth0 down
	all_faults_fired eth0
	ethtool -G eth0 rx 1024
	address_commands 1 | ip -batch -
	eventually can_ping
}

# failed_allocations: each allocation of an MTU change fails in turn, and the port must keep working.
failed_allocations() {
	local nth mtu=1500 wanted refusals=0 left=0
	allow_allocations_to_fail
	echo -1 >/sys/kernel/debug/fail_page_alloc/times
	ethtool -L eth0 combined 1
	ethtool -G eth0 rx 128 tx 128
	coproc python3 /src/tools/tests/mana/set_mtu.py eth0
	local input=${COPROC[1]} setter=$COPROC_PID
	for ((nth = 1; left == 0; nth++)); do
		wanted=$((2900 - mtu))
		echo "$wanted $nth" >&"$input"
		read -r mtu left <&"${COPROC[0]}"
		refusals=$((refusals + (mtu != wanted)))
		if ((mtu != wanted || nth % 5 == 0)); then works_at_once "$mtu"; fi
	done
	exec {input}>&-
	wait "$setter"
	# The driver cannot do without about 45 of them. The rest are retried, or are for debugfs.
	# On the debug kernel the sweep hits fewer of them.
	[ -e /sys/kernel/debug/kmemleak ] || assert "$refusals >= 40"
	assert "$refusals >= 30"
	ip link set eth0 mtu 1500
	ethtool -G eth0 rx 1024 tx 256
	ethtool -L eth0 combined 2
}

# exhaust_memory: leaves about 150 MiB available, until the script ends.
exhaust_memory() {
	local available
	read -r _ available _ < <(grep MemAvailable /proc/meminfo)
	python3 -c "import os, signal
memory = bytearray(b'x') * (($available - (150 << 10)) << 10)
open('/tmp/held', 'w').close()
signal.pause()" >/dev/null 2>&1 &
	holder=$!
	trap 'kill $holder' EXIT
	echo 1000 >/proc/$holder/oom_score_adj
	eventually test -e /tmp/held
}

# The new buffers would take 256 MiB.
low_memory() {
	local before
	before=$(settings)
	exhaust_memory
	fails_with "Cannot allocate memory" ethtool -G eth0 rx 8192
	works_at_once
	diff <(echo "$before") <(settings)
	grep -qx 'oom_kill 0' /proc/vmstat
}

# Bringing a port up has no old queues to fall back on, and allocates until that fails.
low_memory_at_open() {
	ip link set eth0 down
	ethtool -G eth0 rx 8192
	rm -f /tmp/held
	exhaust_memory
	fails_with "Cannot allocate memory" ip link set eth0 up
	grep -qx 'oom_kill 0' /proc/vmstat
	ethtool -G eth0 rx 1024
	address_commands 1 | ip -batch -
	eventually can_ping
}

# Under swiotlb=force, with the default pool of 32768 slots of 2 KiB.
bounce_buffers() {
	local used=/sys/kernel/debug/swiotlb/io_tlb_used mtu idle socket address
	file_is /sys/kernel/debug/swiotlb/io_tlb_nslabs 32768
	echo $((64 << 20)) >/proc/sys/net/core/rmem_default
	for mtu in 1500 9000; do
		ip link set eth0 mtu $mtu
		$FAR ip link set eth1 mtu $mtu
		tcp_copy "$FAR" "" 192.0.2.1
		idle=$(<$used)
		# Two ports of two queues, each with 1024 buffers, and a few slots for other mappings.
		assert "$idle >= 4096 && $idle <= 4096 * (($mtu + 14 + 2047) / 2048) + 1536"

		exec {socket}<>/dev/udp/192.0.2.2/7777
		read -r _ address _ < <(grep ':1E61 ' /proc/net/udp)
		$FAR python3 -c "import socket, time
sender = socket.socket(type=socket.SOCK_DGRAM)
sender.bind(('', 7777))
for _ in range(500):
    sender.sendto(bytes(1000), ('192.0.2.1', 0x${address#*:}))
    time.sleep(0.001)"
		eventually has_unread $((400 * 1000))
		assert "$(<$used) <= $idle + 64"
		exec {socket}>&-
	done
	fails logged "swiotlb buffer is full"
}

# has_unread BYTES: whether the socket that is connected to port 7777 is charged at least BYTES.
has_unread() {
	local queues
	read -r _ _ _ _ queues _ < <(grep ':1E61 ' /proc/net/udp)
	((16#${queues#*:} >= $1))
}

# budget_zero MODULE: MODULE polls with a NAPI budget of 0 while frames keep arriving.
budget_zero() {
	local sender before
	eventually can_ping
	before=$(counter 'rx_?_packets')
	$FAR ping -q -i 0.01 -w 120 192.0.2.1 >/dev/null &
	sender=$!
	eventually counter_reaches 'rx_?_packets' $((before + 5))
	insmod "$1" interface=eth0
	kill $sender
	rmmod netpoll
	eventually can_ping
}
