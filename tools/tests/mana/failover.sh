# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash enable=check-set-e-suppressed
# Tests that traffic leaves a MANA that has failed, and comes back when it recovers. It is sourced
# inside the guest, with eth1 in the namespace "far".

# shellcheck source=tools/tests/mana/ethernet.sh
. /src/tools/tests/mana/ethernet.sh

HOST=/sys/module/netvsc/parameters

# fail_device INTERFACE: its device asks for a reset, and then does not start until `clear_faults`.
fail_device() {
	fault "$1" fail@establish:{1..20} fatal
}

# fail_port INTERFACE: its device works, but refuses to start the port again until `clear_faults`.
fail_port() {
	fault "$1" fail@configure_tx:{1..100}
	fails_with "Protocol error" ethtool -G "$1" rx 512
}

# fail_resume INTERFACE: its device does not start after a suspend, until `clear_faults`.
fail_resume() {
	fault "$1" fail@establish:{1..20}
	suspend_devices
}

clear_faults() {
	fault "$1" clear
}

# assert_down INTERFACE: it must be administratively down.
assert_down() {
	assert "($(<"/sys/class/net/$1/flags") & 1) == 0"
}

configuration() {
	ip -oneline address show dev eth0
	ip -4 route show dev eth0
	ip -6 route show dev eth0
}

# without_master FAILURE: an interface without a master loses its carrier, and nothing else.
without_master() {
	local before
	ip route add 198.51.100.0/24 via 192.0.2.2 dev eth0
	ip route add fd01::/64 via fd00::2 dev eth0
	before=$(configuration)
	"$1" eth0
	eventually file_is /sys/class/net/eth0/operstate down
	[[ $(ip route show 198.51.100.0/24) == *linkdown* ]]
	clear_faults eth0
	eventually file_is /sys/class/net/eth0/operstate up
	eventually can_ping
	diff <(echo "$before") <(configuration)
	ip route delete 198.51.100.0/24
	ip route delete fd01::/64
}

make_bond() {
	local name
	modprobe bonding max_bonds=0
	ip link add bond0 type bond mode active-backup miimon 100 fail_over_mac active
	for name in eth2 eth3; do
		printf '%s\n' "address flush dev $name" "link set $name down" \
			"link set $name master bond0" | ip -batch -
	done
	printf '%s\n' "link set bond0 type bond primary eth2" "address add 192.0.2.100/24 dev bond0" \
		"link set bond0 up" | ip -batch -
	bond_uses eth2
}

bond_uses() {
	eventually file_is /sys/class/net/bond0/bonding/active_slave "$1"
	$FAR ip neighbour flush all
	eventually can_ping bond0
}

# bond FAILURE
bond() {
	make_bond
	"$1" eth2
	bond_uses eth3
	clear_faults eth2
	bond_uses eth2
	ip link delete bond0
}

# load_netvsc MODULE: puts eth4 under the kernel's hv_netvsc, whose interface is "syn".
load_netvsc() {
	local names
	printf '%s\n' "address flush dev eth4" "link set eth4 down" | ip -batch -
	insmod "$1" vf=eth4
	names=(/sys/devices/synthetic/net/*)
	printf '%s\n' "link set ${names[0]##*/} name syn" "address add 192.0.2.101/24 dev syn" \
		"link set syn up" | ip -batch -
	uses_vf
}

uses_vf() {
	eventually file_is $HOST/host_uses_vf Y
	eventually can_ping syn
}

uses_synthetic_path() {
	local before
	eventually file_is $HOST/host_uses_vf N
	before=$(<$HOST/synthetic_frames)
	ping -q -b -c 5 -i 0.01 -W 0.1 -I syn 192.0.2.255 >/dev/null 2>&1 || true
	assert "$(<$HOST/synthetic_frames) >= $before + 5"
}

# netvsc MODULE FAILURE
netvsc() {
	load_netvsc "$1"
	"$2" eth4
	uses_synthetic_path
	[ "$2" = fail_port ] || await_stopped eth4
	# hv_netvsc tries to open its VF here, which must fail while the VF is down.
	ip link set syn down
	# The driver's next retry of the port must not end the failover.
	[ "$2" != fail_port ] || sleep 2.5
	ip link set syn up
	uses_synthetic_path
	ip link set syn mtu 4000
	clear_faults eth4
	uses_vf
	assert "$(od -An -tu4 -j28 -N4 "$(debugfs_dir eth4)/vport0/RX-0/rxq_dump") == 4014"
	ip link set syn mtu 1500
	rmmod netvsc
}

# await_restarted INTERFACE: waits for its device to start again, and for the driver's next two polls.
await_restarted() {
	eventually test -e "$(debugfs_dir "$1")/vport0"
	fault "$1" delay-1@query_stats:2
	eventually all_faults_fired "$1"
}

await_stopped() {
	eventually test ! -e "$(debugfs_dir "$1")/vport0"
}

# administrator_wins MODULE: an interface that was set down before or during a failure stays down.
administrator_wins() {
	local name
	load_netvsc "$1"
	# As for DPDK.
	ip link set eth4 down
	for name in eth0 eth4; do
		fail_device $name
		await_stopped $name
	done
	ip link set eth0 down
	for name in eth0 eth4; do clear_faults $name; done
	for name in eth0 eth4; do
		await_restarted $name
		assert_down $name
	done

	ip link set eth4 up
	uses_vf
	fail_device eth4
	await_stopped eth4
	ip link set syn down
	clear_faults eth4
	await_restarted eth4
	assert_down eth4
	ip link set syn up
	uses_vf
	rmmod netvsc
	address_commands 1 | ip -batch -
}

# without_recovery MODULE: the guest has booted with recover=0.
without_recovery() {
	make_bond
	load_netvsc "$1"
	fault eth2 fatal
	fault eth4 fatal
	bond_uses eth3
	uses_synthetic_path
	logged "recovery is off"
	ip link delete bond0
	rmmod netvsc
}

# The next send of eth5 after `ethtool -S` ends with a completion of type 42.
disabled_queue() {
	dmesg --clear
	ethtool -L eth5 combined 1
	eventually can_ping eth5
	ethtool -S eth5 >/dev/null
	ping -q -c 1 -W 2 -I eth5 192.0.2.2 >/dev/null || true
	eventually can_ping eth5
	file_is /sys/class/net/eth5/statistics/tx_errors 1
	file_is /sys/class/net/eth5/queues/tx-0/tx_timeout 0
	# The driver must not wait 10 s for the disabled SQ to drain.
	fails logged "discarding packets"
}

# eth5's device raises no event for a CQ whose moderation has a 0 in it.
moderation_floor() {
	local setting
	ethtool -C eth5 adaptive-rx off adaptive-tx off
	for setting in {rx,tx}-{usecs,frames}; do
		[[ $(ethtool -c eth5) =~ $setting:[[:space:]]+1$'\n' ]]
		fails_with "Invalid argument" ethtool -C eth5 "$setting" 0
	done
	ethtool -G eth5 tx 512
	eventually can_ping eth5
}
