# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The bodies of the cases that remove, stop or suspend a MANA. It is sourced inside the guest.

# shellcheck source=tools/tests/faults/cases.sh
. /src/tools/tests/faults/cases.sh

# pinned: prints how many pages are pinned in the whole guest.
pinned() {
	echo 1 >/proc/sys/vm/stat_refresh
	awk '/nr_foll_pin_acquired/ { n += $2 } /nr_foll_pin_released/ { n -= $2 } END { print n }' /proc/vmstat
}

await_orders() {
	until [ "$(pending)" -eq 0 ]; do sleep 0.1; done
}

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

# holding COUNT COMMAND...: runs COMMAND, which takes the device from a program with COUNT regions.
holding() {
	rdma-check faults-hold --device "$device" "$1" | {
		read -r
		"${@:2}"
		cat
	}
}

# connected COMMAND...: runs COMMAND while an idle rdma_cm connection joins the two devices.
connected() {
	local server client
	isolate
	await_port 1
	await_port 2
	: >/tmp/server
	$FAR stdbuf -oL rping -s -d -a 192.0.2.2 >/tmp/server 2>&1 &
	server=$!
	until listens_cm; do sleep 0.1; done
	rping -c -a 192.0.2.2 >/dev/null 2>&1 &
	client=$!
	until grep -q 'rdma write complete' /tmp/server; do sleep 0.1; done
	kill -STOP "$client"
	"$@"
	kill -KILL "$server" "$client" 2>/dev/null || true
	wait
	rejoin
	address_commands 2 | ip -batch -
}

unbind_and_await_disconnect() {
	"$1"
	until grep -q EVENT_DISCONNECTED /tmp/server; do sleep 0.1; done
}

# peer_is_told UNBIND BIND: the peer of a device that is removed must get a disconnect event.
peer_is_told() {
	connected unbind_and_await_disconnect "$1"
	"$2"
}

# The order makes the device forget its queues unnoticed, so no send of the removal completes.
forget_and_unbind() {
	order return
	unbind_device
}

unbind_dead_under_connection() {
	connected forget_and_unbind
	bind_device
	work
}

# ignore_regions UNBIND: the device leaves each request to destroy a region unanswered. The
# driver must give up long before the last.
ignore_regions() {
	local orders
	mapfile -t orders < <(seq -f drop@destroy_mr:%g 40)
	order "${orders[@]}"
	"$1"
	(($(pending) >= 30))
	order clear
}

silent_unbind() {
	holding 40 ignore_regions unbind_device
	[ "$(pinned)" -eq 0 ]
	bind_device
	work
}

reload_rdma() {
	rmmod mana_ib
	modprobe mana_ib
}

# silent_rdma_removal REMOVE: the regions that are left go with a reset.
silent_rdma_removal() {
	holding 40 ignore_regions "$1"
	await_ready
	[ "$(pinned)" -eq 0 ]
	work
}

# unplug_behind_hyperv: the device must have cached-ids=on.
unplug_behind_hyperv() {
	order vanish
	[ "$(setpci -s "$address" 0.w 4.w | xargs)" = "1414 ffff" ]
	echo 1 >"$pci/remove"
	[ "$(pinned)" -eq 0 ]
	plug
}

# unconfirmed_stop: memory that the device may use after a refused stop is freed at the next start.
unconfirmed_stop() {
	holding 1 order fail@teardown fatal
	await_orders
	(($(pinned) > 0))
	await_ready
	[ "$(pinned)" -eq 0 ]
	work
}

# await_late_start: the driver must start a device that it has bound but not started.
await_late_start() {
	until [ -e "/sys/class/net/eth$index" ]; do sleep 0.1; done
	raise
	await_ready
	work
}

# unconfirmed_stop_in_probe: a device without queues fails its probe for good. If it also refuses to
# stop, the driver stays bound, and starts the device later.
unconfirmed_stop_in_probe() {
	unbind_device
	order set@query_max_resources:max_sq=0
	[[ $({ echo "$address" >"/sys/bus/pci/drivers/$module/bind"; } 2>&1) == *"No space left on device" ]] || false
	[ ! -e "$pci/driver" ]
	order set@query_max_resources:max_sq=0 fail@teardown
	echo "$address" >"/sys/bus/pci/drivers/$module/bind"
	await_late_start
}

# unreadable_registers_in_probe: the driver stays bound to a device whose registers read as all ones.
unreadable_registers_in_probe() {
	unbind_device
	order vanish
	echo "$address" >"/sys/bus/pci/drivers/$module/bind"
	await_message "impossible BAR"
	rdma-fault "$(printf '0000:00:%02x.0' $((9 - index)))" "$index return"
	await_late_start
}

# suspend_while_waiting: suspends once all orders have struck. The driver then waits for a reply for
# longer than the freezer waits for the driver.
suspend_while_waiting() {
	echo 0 >/sys/module/suspend/parameters/pm_test_delay
	echo 0 >/sys/power/pm_async
	echo devices >/sys/power/pm_test
	echo 4000 >/sys/power/pm_freeze_timeout
	await_orders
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
	work
}

# reload_with OPTION...: loads the drivers again, and says whether they have taken the device.
reload_with() {
	rmmod mana_ib mana
	modprobe mana "$@"
	modprobe mana_ib
	[ -e "$pci/driver" ]
}
