# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Traffic leaves a MANA that has failed, and comes back. It is sourced inside the guest
# after ethernet.sh, with eth1 isolated.

HOST=/sys/module/netvsc/parameters

# fail_device INTERFACE: its device asks for a reset, and then does not start until `mend`.
fail_device() {
	fault "$1" fail@establish:{1..20} fatal
}

# fail_port INTERFACE: its device works, but refuses to start the port again until `mend`.
fail_port() {
	fault "$1" fail@configure_tx:{1..100}
	refused "Protocol error" ethtool -G "$1" rx 512
}

# fail_resume INTERFACE: its device does not start after a suspend, until `mend`.
fail_resume() {
	fault "$1" fail@establish:{1..20}
	suspend_devices
}

mend() {
	fault "$1" clear
}

# is_up INTERFACE: whether it is administratively up.
is_up() {
	(($(<"/sys/class/net/$1/flags") & 1))
}

is_down() {
	! is_up "$1"
}

configuration() {
	ip -oneline address show dev eth0
	ip -4 route show dev eth0
	ip -6 route show dev eth0
}

# alone FAILURE: an interface without a master loses its carrier, and nothing else.
alone() {
	local before
	ip route add 198.51.100.0/24 via 192.0.2.2 dev eth0
	ip route add fd01::/64 via fd00::2 dev eth0
	before=$(configuration)
	"$1" eth0
	soon is /sys/class/net/eth0/operstate down
	[[ $(ip route show 198.51.100.0/24) == *linkdown* ]]
	mend eth0
	soon is /sys/class/net/eth0/operstate up
	soon answers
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
	soon is /sys/class/net/bond0/bonding/active_slave "$1"
	$FAR ip neighbour flush all
	soon answers bond0
}

# bond FAILURE
bond() {
	make_bond
	"$1" eth2
	bond_uses eth3
	mend eth2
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
	soon is $HOST/host_uses_vf Y
	soon answers syn
}

uses_synthetic_path() {
	local before
	soon is $HOST/host_uses_vf N
	before=$(<$HOST/synthetic_frames)
	ping -q -b -c 5 -i 0.01 -W 0.1 -I syn 192.0.2.255 >/dev/null 2>&1 || true
	holds "$(<$HOST/synthetic_frames) >= $before + 5"
}

# netvsc MODULE FAILURE
netvsc() {
	load_netvsc "$1"
	"$2" eth4
	uses_synthetic_path
	[ "$2" = fail_port ] || stopped eth4
	# hv_netvsc tries to open its VF here, and must not be given a dead one.
	ip link set syn down
	ip link set syn up
	uses_synthetic_path
	ip link set syn mtu 4000
	mend eth4
	uses_vf
	holds "$(od -An -tu4 -j28 -N4 "$(folder eth4)/vport0/RX-0/rxq_dump") == 4014"
	ip link set syn mtu 1500
	rmmod netvsc
}

# restarted INTERFACE: waits for its device to start again, and for the driver's next two polls.
restarted() {
	soon test -e "$(folder "$1")/vport0"
	fault "$1" delay-1@query_stats:2
	soon has_no_faults "$1"
}

has_no_faults() {
	(($(fault "$1") == 0))
}

stopped() {
	soon test ! -e "$(folder "$1")/vport0"
}

# administrator_wins MODULE: what was taken down before or during a failure stays down.
administrator_wins() {
	local name
	load_netvsc "$1"
	# As for DPDK.
	ip link set eth4 down
	for name in eth0 eth4; do fail_device $name && stopped $name; done
	ip link set eth0 down
	for name in eth0 eth4; do mend $name; done
	for name in eth0 eth4; do restarted $name && is_down $name || return; done

	ip link set eth4 up
	uses_vf
	fail_device eth4
	stopped eth4
	ip link set syn down
	mend eth4
	restarted eth4
	is_down eth4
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
	[[ $(dmesg) == *"recovery is off"* ]]
	ip link delete bond0
	rmmod netvsc
}

# The next send of eth5 after `ethtool -S` ends with a completion of type 42.
disabled_queue() {
	ethtool -L eth5 combined 1
	soon answers eth5
	ethtool -S eth5 >/dev/null
	answers eth5 || true
	soon answers eth5
	is /sys/class/net/eth5/statistics/tx_errors 1
	is /sys/class/net/eth5/queues/tx-0/tx_timeout 0
	# The driver does not wait its 10 s for the sends that the queue still has.
	[[ $(dmesg) != *"discarding packets"* ]]
}

# eth5 raises no event for a completion queue that is moderated with a 0.
moderation_floor() {
	local setting
	ethtool -C eth5 adaptive-rx off adaptive-tx off
	for setting in {rx,tx}-{usecs,frames}; do
		[[ $(ethtool -c eth5) =~ $setting:[[:space:]]+1$'\n' ]]
		refused "Invalid argument" ethtool -C eth5 "$setting" 0
	done
	ethtool -G eth5 tx 512
	soon answers eth5
}
