# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash enable=check-set-e-suppressed
# The tests that remove, stop or suspend a MANA. It is sourced inside the guest.

# shellcheck source=tools/tests/faults/cases.sh
. /src/tools/tests/faults/cases.sh

# unbind_rdma and bind_rdma: the same as unbind_device and bind_device, for the RoCE device alone.
unbind_rdma() {
	local part=("$pci"/*.rdma.*)
	echo "${part[0]##*/}" >"${part[0]}/driver/unbind"
}
bind_rdma() {
	local part=("$pci"/*.rdma.*)
	echo "${part[0]##*/}" >/sys/bus/auxiliary/drivers_probe
	await_ready
}

# with_mrs COUNT COMMAND...: runs COMMAND, which removes or resets the device, while a program
# has COUNT MRs registered.
with_mrs() {
	rdma-check faults-hold --device "$device" "$1" | {
		read -r
		assert "$(pinned_pages) > 0"
		"${@:2}"
		cat
	}
}

# with_connection COMMAND...: runs COMMAND while an idle rdma_cm connection joins the two devices.
with_connection() {
	local server client
	isolate
	await_port 1
	await_port 2
	: >/tmp/server
	$FAR stdbuf -oL rping -s -d -a 192.0.2.2 >/tmp/server 2>&1 &
	server=$!
	await listens_cm
	rping -c -a 192.0.2.2 >/dev/null 2>&1 &
	client=$!
	await grep -q 'rdma write complete' /tmp/server
	kill -STOP "$client"
	"$@"
	kill -KILL "$server" "$client" 2>/dev/null || true
	wait
	rejoin
	address_commands 2 | ip -batch -
}

unbind_and_await_disconnect() {
	fails grep -q EVENT_DISCONNECTED /tmp/server
	"$1"
	await grep -q EVENT_DISCONNECTED /tmp/server
}

# peer_is_told UNBIND BIND: the peer of a device that is removed must get a disconnect event.
peer_is_told() {
	with_connection unbind_and_await_disconnect "$1"
	"$2"
}

# `return` resets the device without telling the driver, so no send that the removal posts completes.
reset_and_unbind() {
	order return
	unbind_device
}

unbind_dead_under_connection() {
	with_connection reset_and_unbind
	bind_device
	run_verbs
}

# drop_mr_destroys UNBIND: the device answers no destroy_mr. The driver must give up after at most
# 10 of the 40.
drop_mr_destroys() {
	local left
	order drop@destroy_mr:{1..40}
	"$1"
	left=$(pending)
	assert "$left >= 30 && $left < 40"
	order clear
}

silent_unbind() {
	with_mrs 40 drop_mr_destroys unbind_device
	assert "$(pinned_pages) == 0"
	bind_device
	run_verbs
}

# reload_rdma: the target must be device 0, and must be stopped when mana_ib is loaded again.
reload_rdma() {
	rmmod mana_ib
	modprobe mana_ib
	# The other device has registered first, and taken this one's name.
	await test -e "$pci/infiniband/mana_1"
	rdma dev set mana_0 name other
	rdma dev set mana_1 name mana_0
	rdma dev set other name mana_1
}

# silent_rdma_removal REMOVE: the MRs that could not be destroyed are freed by a reset.
silent_rdma_removal() {
	with_mrs 40 drop_mr_destroys "$1"
	await_ready
	assert "$(pinned_pages) == 0"
	run_verbs
}

# unplug_behind_hyperv: the device must have cached-ids=on.
unplug_behind_hyperv() {
	order vanish
	[ "$(setpci -s "$address" 0.w 4.w | xargs)" = "1414 ffff" ]
	echo 1 >"$pci/remove"
	assert "$(pinned_pages) == 0"
	plug
}

# unconfirmed_stop: the device refuses to stop, so its memory stays pinned until it next starts.
unconfirmed_stop() {
	with_mrs 1 order fail@teardown fatal
	await all_orders_fired
	assert "$(pinned_pages) > 0"
	await_ready
	assert "$(pinned_pages) == 0"
	run_verbs
}

# await_late_start: the driver must start a device that it has bound but not started.
await_late_start() {
	await test -e "/sys/class/net/eth$index"
	all_orders_fired
	configure_netdev
	await_ready
	run_verbs
}

# unconfirmed_stop_in_probe: a device without queues fails its probe for good. If it also refuses to
# stop, the driver stays bound, and starts the device later.
unconfirmed_stop_in_probe() {
	unbind_device
	order set@query_max_resources:max_sq=0
	fails_with "No space left on device" tee "/sys/bus/pci/drivers/$module/bind" <<<"$address"
	[ ! -e "$pci/driver" ]
	order set@query_max_resources:max_sq=0 fail@teardown
	echo "$address" >"/sys/bus/pci/drivers/$module/bind"
	await_late_start
}

# unreadable_registers_in_probe: the driver stays bound to a device whose registers read as all ones.
unreadable_registers_in_probe() {
	unbind_device
	dmesg --clear
	order vanish
	echo "$address" >"/sys/bus/pci/drivers/$module/bind"
	await logged "impossible BAR"
	rdma-fault "$(printf '0000:00:%02x.0' $((9 - index)))" "$index return"
	await_late_start
}

# suspend_while_waiting: suspends once all orders have fired. The driver is then waiting for a reply,
# and its timeout is longer than the freezer's.
suspend_while_waiting() {
	echo 0 >/sys/module/suspend/parameters/pm_test_delay
	echo 0 >/sys/power/pm_async
	echo devices >/sys/power/pm_test
	echo 4000 >/sys/power/pm_freeze_timeout
	await all_orders_fired
	echo freeze >/sys/power/state
}

suspend_in_retried_probe() {
	unbind_device
	order fail@query_device silence@query_device:2
	echo "$address" >"/sys/bus/pci/drivers/$module/bind"
	[ ! -e "$pci/net" ]
	suspend_while_waiting
	await_late_start
}

suspend_in_restart() {
	order silence@query_device fatal
	suspend_while_waiting
	await_ready
	run_verbs
}

# reload_with OPTION...: reloads the drivers with these module parameters.
reload_with() {
	rmmod mana_ib mana
	modprobe mana "$@"
	modprobe mana_ib
}
