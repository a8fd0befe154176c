# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash enable=check-set-e-suppressed
# Tests of what only the Rust driver's packet path has. It is sourced inside the guest, with eth1 in
# the namespace "far".

# shellcheck source=tools/tests/mana/ethernet.sh
. /src/tools/tests/mana/ethernet.sh

ETH0=/sys/class/net/eth0
FAR_DEVICE=0000:00:09.0

# under PROGRAM SCRIPT: runs SCRIPT with these functions, while eth0 has the XDP program.
under() {
	net-tool xdp eth0 "$1" bash -c ". /src/tools/tests/mana/datapath.sh; $2"
}

# far_discarded: like `discarded` at the far end, which takes longer.
far_discarded() {
	local count
	read -r _ _ count _ <<<"$($FAR grep '^Udp: [0-9]' /proc/net/snmp)"
	echo "$count"
}

far_has_discarded() {
	(($(far_discarded) >= $1))
}

# set_far RX MTU: small rings are quicker to fill, so they are set first and restored last.
set_far() {
	if (($2 > 1500)); then $FAR ethtool -G eth1 rx "$1"; fi
	$FAR ip link set eth1 mtu "$2"
	if (($2 == 1500)); then $FAR ethtool -G eth1 rx "$1"; fi
}

# full_frames FATE [PORT]: sends frames of eth0's MTU. They are more than its ring has buffers.
full_frames() {
	net-tool datagrams "$1" "${2:-9}" $(($(<$ETH0/mtu) - 28)) 136
}

# dropped_frames: the buffers of dropped frames are posted again, and must then receive others.
dropped_frames() {
	local drops before
	drops=$(counter 'rx_?_xdp_drop') before=$(discarded)
	net-tool datagrams sent 9 8972 64
	eventually counter_reaches 'rx_?_xdp_drop' $((drops + 64))
	assert "$(discarded) == $before"
	full_frames received 7
}

changing_mtu() {
	local mtu
	# The second is the smallest whose buffers do not fit in a page.
	for mtu in 1500 3507 9000; do
		ip link set eth0 mtu $mtu
		full_frames returned
	done
}

xdp_jumbo_frames() {
	ethtool -G eth0 rx 128
	set_far 128 9000
	under reflect.frags changing_mtu
	net-tool xdp eth0 pass.frags net-tool datagrams received 9 8972 136
	net-tool xdp eth0 redirect.frags net-tool datagrams returned 9 8972 136
	under drop.frags dropped_frames
	fails_with "not supported" net-tool xdp eth0 pass true
	ip link set eth0 mtu 1500
	ethtool -G eth0 rx 1024
	set_far 1024 1500
}

# Under swiotlb=force. Each frame whose mapping leaked would keep up to five slots.
xdp_bounce_buffers() {
	local used=/sys/kernel/debug/swiotlb/io_tlb_used idle
	$FAR ip link set eth1 mtu 1500
	idle=$(<$used)
	assert "$idle >= 4096"
	xdp_jumbo_frames
	assert "$(<$used) <= $idle + 64"
}

# returned_or_dropped: prints how many of the frames that XDP has sent back are accounted for.
returned_or_dropped() {
	echo $(($(far_discarded) + $(<$ETH0/statistics/tx_dropped)))
}

accounts_for() {
	(($(returned_or_dropped) >= $1))
}

# overflow_tx_ring: sends bursts until one has found the TX ring full. That takes two polls without
# a TX interrupt between them, which nearly every burst has.
overflow_tx_ring() {
	local dropped total round
	eventually can_ping
	dropped=$(<$ETH0/statistics/tx_dropped) total=$(returned_or_dropped)
	for ((round = 0; $(<$ETH0/statistics/tx_dropped) == dropped; round++)); do
		assert "$round < 20"
		# The device holds the frames back, and then sends them all at once.
		rdma-fault $FAR_DEVICE lag-500
		$FAR net-tool burst 192.0.2.1:9 512
		rdma-fault $FAR_DEVICE clear
		total=$((total + 512))
		eventually accounts_for $total
		eventually can_ping
		assert "$(returned_or_dropped) == $total"
	done
	# The stack's burst is larger than the ring too, and must wait instead.
	total=$(far_discarded)
	net-tool burst 192.0.2.2:9 512
	eventually far_has_discarded $((total + 512))
}

xdp_tx_burst() {
	ethtool -G eth0 tx 128
	under reflect overflow_tx_ring
	ethtool -G eth0 tx 256
}

# bql FILE: prints the sum of a BQL value over eth0's queues.
bql() {
	local file sum=0
	for file in "$ETH0"/queues/tx-*/byte_queue_limits/"$1"; do sum=$((sum + $(<"$file"))); done
	echo $sum
}

nothing_in_flight() {
	(($(bql inflight) == 0))
}

# every_queue_sends: flows that cover both TX queues must arrive, and leave nothing in flight.
every_queue_sends() {
	local before
	before=$(far_discarded)
	bash -c "$(datagrams 32 192.0.2.2)"
	eventually far_has_discarded $((before + 32))
	eventually nothing_in_flight
}

byte_queue_limits() {
	local errors
	eventually can_ping
	every_queue_sends
	# A limit grows from 0 only if the driver reports both sends and completions.
	assert "$(bql limit) > 0"
	# The device fails the first packet and never completes the others, so the port is restarted.
	errors=$(counter tx_cq_err)
	fault eth0 disable-sq
	net-tool burst 192.0.2.2:9 32
	eventually counter_reaches tx_cq_err $((errors + 1))
	eventually nothing_in_flight
	eventually can_ping
	every_queue_sends
}

# The device sends nothing for 25 s, and the restart gives up on the packets after 10.
restart_while_stalled() {
	eventually can_ping
	dmesg --clear
	fault eth0 stall
	net-tool burst 192.0.2.2:9 32
	assert "$(bql inflight) >= 32 * 60"
	ethtool -G eth0 tx 512
	logged "discarding packets"
	assert "$(bql inflight) < 32 * 60"
	eventually can_ping
	every_queue_sends
	ethtool -G eth0 tx 256
}

# qstats_match SCOPE: whether the qstats of that scope add up to eth0's statistics.
qstats_match() {
	[ "$(net-tool qstats eth0 "$1")" = "$(cat $ETH0/statistics/{rx,tx}_{packets,bytes})" ]
}

queue_statistics() {
	local first second index totals remaining
	send_flows
	assert "$first > 0 && $second > 0"
	every_queue_sends
	# A stray packet can come between two readings.
	eventually qstats_match device
	eventually qstats_match queues
	ethtool -L eth0 combined 1
	eventually qstats_match device
	mapfile -t totals < <(net-tool qstats eth0 device)
	mapfile -t remaining < <(net-tool qstats eth0 queues)
	for index in 0 1 2 3; do assert "0 < ${remaining[index]} && ${remaining[index]} < ${totals[index]}"; done
	ethtool -L eth0 combined 2
}

napi_instances() {
	local eqs first second expected
	eqs=$(debugfs_dir eth0)/vport0/EQs
	{
		read -r _ first _
		read -r _ second _
	} <<<"$(net-tool queues eth0)"
	assert "$first != $second"
	net-tool defer-hard-irqs "$second" 7
	expected=$(printf '%s\n' {rx,tx}-{"0 $first $(<"$eqs/eq0/irq") 0","1 $second $(<"$eqs/eq1/irq") 7"})
	diff <(echo "$expected") <(net-tool queues eth0)
	ethtool -G eth0 tx 512
	diff <(echo "$expected") <(net-tool queues eth0)
	eventually can_ping
	net-tool defer-hard-irqs "$second" 0
	ethtool -G eth0 tx 256
}

# interrupts_for_pings: how often channel 0 interrupts for 20 pings, each of which must be answered.
interrupts_for_pings() {
	local counts before
	counts=/sys/kernel/irq/$(<"$(debugfs_dir eth0)/vport0/EQs/eq0/irq")/per_cpu_count
	before=$(($(tr , + <"$counts")))
	ping -q -c 20 -A -w 20 192.0.2.2 >/dev/null || return
	echo $(($(tr , + <"$counts") - before))
}

deferred_interrupts() {
	local deferred normal
	# The core defers only a channel that has received a frame, so the pings must use the same one.
	ethtool -L eth0 combined 1
	eventually can_ping
	# A timer polls every 2 ms, for 20 s after the last frame.
	echo 2000000 >$ETH0/gro_flush_timeout
	echo 10000 >$ETH0/napi_defer_hard_irqs
	# Both CQs are still armed for the first round.
	interrupts_for_pings >/dev/null
	deferred=$(interrupts_for_pings)
	echo 0 | tee $ETH0/{napi_defer_hard_irqs,gro_flush_timeout} >/dev/null
	normal=$(interrupts_for_pings)
	ethtool -L eth0 combined 2
	assert "$deferred == 0 && $normal >= 10"
}

hashed_fields() {
	local flow
	for flow in {tcp,udp}{4,6}; do
		assert "$(ethtool -n eth0 rx-flow-hash "$flow" | grep -cE '^(IP [SD]A|L4 bytes)') == 4"
	done
	for flow in {sctp,esp}{4,6}; do
		diff <(printf 'IP SA\nIP DA\n\n') <(ethtool -n eth0 rx-flow-hash "$flow" | tail -n +2)
	done
}

# The remaining tests need the stock kernel.

# prepare_af_xdp: gives eth0 the settings that `net-tool af-xdp` needs. They stay for the next test.
prepare_af_xdp() {
	[ ! -e /tmp/af_xdp_prepared ] || return 0
	ethtool -G eth0 rx 128 tx 128
	ethtool -X eth0 weight 0 1
	eventually can_ping
	touch /tmp/af_xdp_prepared
}

# af_xdp CHECK [MODE]
af_xdp() {
	prepare_af_xdp
	net-tool af-xdp "$1" "${2:-need-wakeup}"
}

# start_echo MODE: starts the processes `flood` and `echo`, and waits until the socket answers.
start_echo() {
	prepare_af_xdp
	: >/tmp/echo
	net-tool af-xdp echo "$1" >/tmp/echo &
	echo=$!
	eventually has_socket
	net-tool flood &
	flood=$!
	eventually grep -q busy /tmp/echo
}

# kill_running PID: the process must not have ended by itself.
kill_running() {
	local status=0
	kill -KILL "$1"
	wait "$1" || status=$?
	assert "$status == 128 + 9"
}

has_socket() {
	[[ $(net-tool queues eth0) == *xsk* ]]
}

has_no_socket() {
	local queues
	queues=$(net-tool queues eth0) || die "cannot list the queues"
	[[ $queues != *xsk* ]]
}

# pinned_pages: a UMEM's pages are pinned for as long as its pool exists.
pinned_pages() {
	local acquired released
	echo >/proc/sys/vm/stat_refresh
	{
		read -r _ acquired
		read -r _ released
	} <<<"$(grep '^nr_foll_pin_' /proc/vmstat)"
	echo $((acquired - released))
}

has_pinned() {
	(($(pinned_pages) <= $1))
}

# killed_under_traffic ROUNDS: the rounds take turns with and without need_wakeup.
killed_under_traffic() {
	local echo flood round pinned modes=(need-wakeup no-wakeup)
	pinned=$(pinned_pages)
	for ((round = 0; round < $1; round++)); do
		start_echo "${modes[round % 2]}"
		assert "$(pinned_pages) > $pinned"
		kill_running "$echo"
		eventually has_no_socket
		kill_running "$flood"
		eventually can_ping
		full_frames received 7
		eventually has_pinned "$pinned"
	done
}

unbound_while_in_use() {
	local echo flood device pinned driver=/sys/bus/pci/drivers/mana
	device=$(debugfs_dir eth0) pinned=$(pinned_pages)
	start_echo need-wakeup
	echo "${device##*/}" >$driver/unbind
	eventually grep -q gone /tmp/echo
	kill_running "$flood"
	kill_running "$echo"
	eventually has_pinned "$pinned"
	rm /tmp/af_xdp_prepared
	echo "${device##*/}" >$driver/bind
	eventually test -e $ETH0
	address_commands 1 | ip -batch -
	af_xdp traffic
}
