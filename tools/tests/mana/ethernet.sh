# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The checks of MANA's Ethernet features, one function each. It is sourced inside
# the guest after net.sh, with eth1 isolated.

set -E
trap 'echo "line $LINENO failed: $BASH_COMMAND" >&2' ERR

DEBUGFS=/sys/kernel/debug/mana
read -ra ENTER <<<"$FAR"

# holds EXPRESSION: fails, showing the values, unless the arithmetic is true.
holds() {
	(($1)) || { echo "not true: $1" >&2 && false; }
}

# soon COMMAND...: repeats COMMAND until it succeeds, for a minute at most.
soon() {
	local end=$((SECONDS + 60))
	until "$@"; do
		((SECONDS < end)) || { echo "never true: $*" >&2 && return 1; }
		sleep 0.1
	done
}

# refused TEXT COMMAND...: COMMAND must fail, and say TEXT.
refused() {
	local output
	if output=$("${@:2}" 2>&1) || [[ $output != *"$1"* ]]; then
		echo "${*:2} did not fail with $1: $output" >&2 && false
	fi
}

# is FILE VALUE
is() {
	[[ $(<"$1") == "$2" ]]
}

# total PATTERN: the sum of the matching counters in `ethtool -S` on stdin.
total() {
	local name value sum=0
	while read -r name value; do
		# shellcheck disable=SC2053 # It is a pattern.
		[[ $name != $1: ]] || sum=$((sum + value))
	done
	echo "$sum"
}

# counter PATTERN [INTERFACE]
counter() {
	ethtool -S "${2:-eth0}" | total "$1"
}

# reaches PATTERN VALUE: whether eth0's counter is at least VALUE.
reaches() {
	(($(counter "$1") >= $2))
}

# folder INTERFACE: its adapter's folder in debugfs.
folder() {
	local device
	device=$(readlink "/sys/class/net/$1/device")
	echo "$DEBUGFS/${device##*/}"
}

# fault INTERFACE [ORDER...]: gives orders to its device.
fault() {
	local device
	device=$(folder "$1")
	rdma-fault "${device##*/}" "${@:2}"
}

# answers [INTERFACE]: whether the far interface answers a ping.
answers() {
	ping -q -c 1 -W 2 -I "${1:-eth0}" 192.0.2.2 >/dev/null
}

# datagrams COUNT ADDRESS: prints a script that sends to the discard port, each
# time from another port.
datagrams() {
	echo "for ((n = 0; n < $1; n++)); do echo \$n >/dev/udp/$2/9; done"
}

# discarded [PREFIX...]: the sound datagrams that have found no socket.
discarded() {
	local name count
	"$@" cat /proc/net/snmp | while read -r name _ count _; do
		[[ $name != Udp: || $count == NoPorts ]] || echo "$count"
	done
}

# has_discarded COUNT [PREFIX...]
has_discarded() {
	(($(discarded "${@:2}") >= $1))
}

# copy FROM TO ADDRESS: sends 512 KiB over TCP between the namespaces that two
# prefixes enter, and compares what arrives.
copy() {
	[ -e /tmp/sent ] || head -c 512K /dev/urandom >/tmp/sent
	pair tcp "$2 net-tool receive 5000 /tmp/received" "$1 bash -c 'cat /tmp/sent >/dev/tcp/$3/5000'"
	cmp /tmp/sent /tmp/received
}

segmentation() {
	local address before
	for address in 192.0.2.2 fd00::2; do
		before=$(counter 'tx_*_tso_bytes')
		copy "" "$FAR" "$address"
		holds "$(counter 'tx_*_tso_bytes') - $before > 1 << 18"
	done
	ethtool -K eth0 tso off
	before=$(counter 'tx_*_tso_packets')
	copy "" "$FAR" 192.0.2.2
	holds "$(counter 'tx_*_tso_packets') == $before"
	ethtool -K eth0 tso on
}

vlan() {
	local long segmented
	long=$(counter 'tx_*_long_pkt_fmt') segmented=$(counter 'tx_*_tso_packets')
	tagged() {
		printf '%s\n' "link add link eth$1 name tagged type vlan id 1234" \
			"address add 198.51.100.$(($1 + 1))/24 dev tagged" "link set tagged up"
	}
	tagged 0 | ip -batch -
	tagged 1 | $FAR ip -batch -
	copy "" "$FAR" 198.51.100.2
	holds "$(counter 'tx_*_long_pkt_fmt') > $long && $(counter 'tx_*_tso_packets') > $segmented"
	ip link delete tagged
	$FAR ip link delete tagged
}

# spread: sends 64 flows to eth0, and sets `first` and `second` to the number of
# frames that its queues have received meanwhile.
spread() {
	local before after count
	before=$(ethtool -S eth0) count=$(discarded)
	$FAR bash -c "$(datagrams 64 192.0.2.1)"
	soon has_discarded $((count + 64))
	after=$(ethtool -S eth0)
	first=$(($(total rx_0_packets <<<"$after") - $(total rx_0_packets <<<"$before")))
	second=$(($(total rx_1_packets <<<"$after") - $(total rx_1_packets <<<"$before")))
}

rss() {
	local first second zeros key
	key=$(ethtool -x eth0 | grep -A 1 'hash key' | tail -n 1)
	spread
	holds "$first >= 8 && $second >= 8"
	ethtool -X eth0 weight 0 1
	spread
	holds "$first < 8 && $second >= 64"
	# Under this key every hash is 0.
	zeros=$(printf '00:%.0s' {1..39})00
	ethtool -X eth0 equal 2 hkey "$zeros"
	spread
	holds "$first >= 64 && $second < 8"
	ethtool -X eth0 default
	ethtool -X eth0 hkey "$key"
}

receive_buffers() {
	# At 1500, the C driver's headroom leaves no room for two in a page.
	ip link set eth0 mtu 1300
	ethtool --set-priv-flags eth0 full-page-rx on
	holds "$(buffer_cost) >= 4096"
	# Across a change, the C driver fills its rings with whole pages in any case.
	ip link set eth0 down
	ethtool --set-priv-flags eth0 full-page-rx off
	address_commands 1 | ip -batch -
	soon answers
	holds "$(buffer_cost) <= 4096 * 3 / 4"
	ip link set eth0 mtu 1500
	await_port 1
}

# buffer_cost: the bytes that a socket is charged for one small frame.
buffer_cost() {
	local socket address queues
	exec {socket}<>/dev/udp/192.0.2.2/7777
	read -r _ address _ < <(grep ':1E61 ' /proc/net/udp)
	$FAR net-tool send 7777 "192.0.2.1:$((16#${address#*:}))"
	soon grep -q ':1E61 01 00000000:0*[1-9A-F]' /proc/net/udp
	read -r _ _ _ _ queues _ < <(grep ':1E61 ' /proc/net/udp)
	echo $((16#${queues#*:}))
	exec {socket}>&-
}

coalesced_completions() {
	local frames before larger
	# The segments of one send arrive together, and on a slow link TCP sends few at once.
	$FAR sh -c 'echo 16 >/proc/sys/net/ipv4/tcp_min_tso_segs'
	for frames in 4 8; do
		ethtool -C eth0 rx-cqe-frames $frames
		before=$(counter "rx_*_coalesced_cqe_$frames") larger=$(counter 'rx_*_coalesced_cqe_[5-8]')
		copy "$FAR" "" 192.0.2.1
		holds "$(counter "rx_*_coalesced_cqe_$frames") > $before"
		holds "$frames == 8 || $(counter 'rx_*_coalesced_cqe_[5-8]') == $larger"
	done
	refused "Invalid argument" ethtool -C eth0 rx-cqe-frames 3
	ethtool -C eth0 rx-cqe-frames 1
	before=$(counter 'rx_*_coalesced_cqe_*')
	copy "$FAR" "" 192.0.2.1
	holds "$(counter 'rx_*_coalesced_cqe_*') == $before"
	$FAR sh -c 'echo 2 >/proc/sys/net/ipv4/tcp_min_tso_segs'
}

# xdp_counts PATTERN...: sends 20 datagrams to eth0, which must count them under each
# PATTERN.
xdp_counts() {
	local before pattern
	before=$(ethtool -S eth0)
	$FAR bash -c "$(datagrams 20 192.0.2.1)"
	for pattern; do soon reaches "$pattern" $(($(total "$pattern" <<<"$before") + 20)); done
}

xdp() {
	local action patterns here there near far
	ethtool -G eth0 rx 128
	while read -r action here there patterns; do
		near=$(discarded) far=$(discarded "${ENTER[@]}")
		net-tool xdp eth0 "$action" bash -ec ". /src/tools/tests/mana/net.sh
			. /src/tools/tests/mana/ethernet.sh; xdp_counts $patterns"
		soon has_discarded $((far + there)) "${ENTER[@]}"
		holds "$(discarded) - $near == $here && $(discarded "${ENTER[@]}") - $far == $there"
	done <<-END
		pass 20 0 rx_?_packets
		drop 0 0 rx_?_xdp_drop
		abort 0 0 rx_?_xdp_drop
		reflect 0 20 rx_?_xdp_tx
		redirect 0 20 rx_?_xdp_redirect tx_?_xdp_xmit
	END
	refused "greater than device maximum" net-tool xdp eth0 pass ip link set eth0 mtu 3507
	ip link set eth0 mtu 3507
	refused "not supported" net-tool xdp eth0 pass true
	ip link set eth0 mtu 1500
	ethtool -G eth0 rx 1024
}

shaper() {
	local speed
	speed=$(folder eth0)/vport0/current_speed
	net-tool shaper eth0 300000000
	is "$speed" 300
	refused "Invalid argument" net-tool shaper eth0 150000000
	refused "Protocol error" net-tool shaper eth0 300000000000
	is "$speed" 300
	is /sys/class/net/eth0/speed 200000
	net-tool shaper eth0 off
	is "$speed" 200000
}

debugfs() {
	local port sent queue
	port=$(folder eth0)/vport0
	heads() { echo $(($(<"$port/$1-0/$2") + $(<"$port/$1-1/$2"))); }
	sent=$(heads TX sq_head) queue=$(heads RX rq_tail)
	ping -q -c 10 -i 0.01 192.0.2.2
	holds "$(heads TX sq_head) >= $sent + 10 && $(heads RX rq_tail) >= $queue + 10"
	holds "$(<"$port/RX-0/rq_head") - $(<"$port/RX-0/rq_tail") == $(<"$port/RX-0/rq_nbuf")"
	holds "$(wc -c <"$port/RX-0/rxq_dump") == 32 * $(<"$port/RX-0/rq_nbuf")"
	# Each receive has one SGE, of an MTU and a header.
	holds "$(od -An -tu4 -j28 -N4 "$port/RX-0/rxq_dump") == 1514"
	grep -q "^ *$(<"$port/EQs/eq1/irq"):.*mana_msi2@" /proc/interrupts
}

# without_contiguous_pages ORDER COMMAND...: COMMAND can allocate no pages of that order or more.
without_contiguous_pages() {
	local knobs=/sys/kernel/debug/fail_page_alloc setting status=0
	for setting in "min-order=$1" ignore-gfp-wait=N task-filter=Y verbose=0 times=1000 probability=100; do
		echo "${setting#*=}" >"$knobs/${setting%=*}"
	done
	bash -c 'echo 1 >/proc/self/make-it-fail; exec "$@"' - "${@:2}" || status=$?
	echo 0 >$knobs/probability
	return $status
}

# Rings that find no contiguous memory are made of single pages.
scattered_rings() {
	without_contiguous_pages 5 ethtool -G eth0 tx 4096
	holds "$(</sys/kernel/debug/fail_page_alloc/times) < 1000"
	copy "$FAR" "" 192.0.2.1
	copy "" "$FAR" 192.0.2.2
	ethtool -G eth0 tx 256
}

suspend_devices() {
	echo 0 >/sys/module/suspend/parameters/pm_test_delay
	# Devices that resume at once could swap their names.
	echo 0 >/sys/power/pm_async
	echo devices >/sys/power/pm_test
	echo freeze >/sys/power/state
	echo none >/sys/power/pm_test
}

suspend_and_resume() {
	local index
	index=$(</sys/class/net/eth0/ifindex)
	ethtool -G eth0 rx 256
	suspend_devices
	is /sys/class/net/eth0/ifindex "$index"
	is "$(folder eth0)/vport0/RX-0/rq_nbuf" 256
	ethtool -G eth0 rx 1024
	soon answers
	await_port 1
}

# The rest is for the devices with faults.

accounts_for_errors() {
	local all failed
	all=$(ethtool -S eth0)
	failed=$(($(total 'tx_?_packets' <<<"$all") / 10))
	((failed >= 30 && $(total tx_cqe_unknown_type <<<"$all") == failed / 10 &&
		$(total tx_cq_err <<<"$all") == failed - failed / 10))
}

failed_sends() {
	local start
	soon answers
	bash -c "$(datagrams 600 192.0.2.2)"
	soon accounts_for_errors
	soon has_discarded 500 "${ENTER[@]}"
	start=$SECONDS
	ip link set eth0 down
	holds "$SECONDS - $start < 9"
	address_commands 1 | ip -batch -
}

throttled_events() {
	soon answers
	copy "$FAR" "" 192.0.2.1
	reaches 'eq_*_throttle_events' 1
}

missing_capabilities() {
	refused "not supported" ethtool -C eth0 rx-usecs 10
	refused "Invalid argument" ethtool -C eth0 rx-cqe-frames 8
}

# monitor_listens: causes a link event, and succeeds if one has been noted.
monitor_listens() {
	ip link set lo alias '' && grep -qs ' lo:' /tmp/monitor
}

link_events() {
	local monitor
	ip monitor link >/tmp/monitor &
	monitor=$!
	soon monitor_listens
	soon answers eth2
	ethtool -S eth2 >/dev/null
	soon is /sys/class/net/eth2/carrier 0
	soon grep -q 'eth2.*NO-CARRIER' /tmp/monitor
	ethtool -S eth2 >/dev/null
	soon is /sys/class/net/eth2/carrier 1
	soon grep -q 'eth2.*NOTIFY PEERS' /tmp/monitor
	kill $monitor
	soon answers eth2
}

has_rdma() {
	compgen -G "/sys/class/net/eth2/device/infiniband/mana_*" >/dev/null
}

lacks_rdma() {
	! has_rdma
}

rdma_servicing() {
	has_rdma
	net-tool shaper eth2 100000000
	soon lacks_rdma
	soon answers eth2
	net-tool shaper eth2 off
	soon has_rdma
}

# stall INTERFACE: fills a transmit queue that the device has stopped serving.
stall() {
	ethtool -L "$1" combined 1
	ethtool -G "$1" tx 128
	soon answers "$1"
	ethtool -S "$1" >/dev/null
	ip route add 192.0.2.2 dev "$1"
	bash -c "$(datagrams 150 192.0.2.2)"
	ip route delete 192.0.2.2
	holds "$(<"$(folder "$1")/vport0/TX-0/sq_pend_skb_qlen") > 100"
}

# All three take a while, so they share the wait.
watchdog_and_reset() {
	local name
	echo 1 >"$(folder eth8)/vport0/tx_timeout_skip_reset"
	stall eth3
	stall eth8

	ethtool -S eth4 >/dev/null
	soon test ! -e "$(folder eth4)/vport0/TX-0"
	soon test -e "$(folder eth4)/vport0/TX-0"
	soon answers eth4

	for name in eth3 eth8; do
		soon grep -qvx 0 /sys/class/net/$name/queues/tx-0/tx_timeout
		soon answers $name
	done
}

physical_functions() {
	local name
	for name in eth5 eth6 eth7; do
		soon answers $name
		ethtool -L $name combined 1
		soon answers $name
	done
	is /sys/class/net/eth5/device/device 0x00b9
	is /sys/class/net/eth6/device/device 0x00c1
}
