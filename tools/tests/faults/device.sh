# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Binds, unbinds and injects faults into one emulated EFA or MANA. It is sourced inside the guest.

# shellcheck source=tools/tests/mana/net.sh
. /src/tools/tests/mana/net.sh

# target INDEX: selects the device that the other functions work on. The guest's
# devices must be of one kind.
target() {
	index=$1 address=$(printf '0000:00:%02x.0' $((8 + $1)))
	pci=/sys/bus/pci/devices/$address
	kind=efa workload=each-verb
	if [ "$(<"$pci/vendor")" = 0x1414 ]; then
		kind=mana workload=mana-each-verb
		# As the lab sets them for the interfaces that it has found.
		echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
		echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
		echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
	fi
	device=${kind}_$1 module=$kind
}

order() {
	rdma-fault "$address" "$@"
}

# pending: prints how many fault orders have not fired yet.
pending() {
	rdma-fault "$address"
}

# run_verbs [SECONDS]: runs every verb.
run_verbs() {
	timeout -s KILL "${1:-600}" rdma-check "$workload" --device "$device"
}

# raise: gives the device's interface its addresses, if it has one.
raise() {
	[ "$kind" = efa ] || address_commands $((index + 1)) | ip -batch -
}

is_ready() {
	[ -e "/sys/class/infiniband/$device" ] && { [ "$kind" = efa ] || port_is_ready $((index + 1)); }
}

await_ready() {
	until is_ready; do sleep 0.05; done
}

unbind_device() {
	[ ! -e "$pci/driver" ] || echo "$address" >"$pci/driver/unbind"
}

# try_to_bind: probes the device and raises its interface, but waits for neither.
try_to_bind() {
	echo "$address" >"/sys/bus/pci/drivers/$module/bind" || return
	raise
}

bind_device() {
	try_to_bind
	await_ready
}

# unplug and plug: as when the device is pulled out, and another is put in. The
# order to return goes through the guest's other device.
unplug() {
	order vanish
	echo 1 >"$pci/remove"
}
plug() {
	rdma-fault "$(printf '0000:00:%02x.0' $((9 - index)))" "$index return"
	echo 1 >/sys/bus/pci/rescan
	raise
	await_ready
}

# registration: prints what differs each time that the device is registered.
registration() {
	stat -c %i "/sys/class/infiniband/$device" 2>/dev/null || echo none
}

# generation: the same, and it also differs once an EFA has been restarted in place, which
# gives it new interrupts.
generation() {
	registration
	[ "$kind" = mana ] || stat -c %i "$pci"/msi_irqs/* 2>/dev/null || echo none
}

# await_watchdog: waits for EFA's first keep-alive. Until then the driver's keep-alive check is off.
await_watchdog() {
	local counter=/sys/class/infiniband/$device/hw_counters/keep_alive_rcvd
	[ "$kind" = mana ] || until [ "$(<"$counter")" -gt 0 ]; do sleep 0.05; done
}
