# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# What the fault cases' scripts share. It is sourced inside the guest.

# target PCI_ADDRESS DEVICE MODULE WORKLOAD: names what the other functions work on.
target() {
	address=$1 device=$2 module=$3 workload=$4
	pci=/sys/bus/pci/devices/$1
}

# order TEXT: orders a fault.
order() {
	echo "$1" | dd of="$pci/config" bs=64 seek=3 conv=notrunc status=none
	[ "$(od -An -tu1 -j252 -N1 "$pci/config")" -eq 1 ]
}

# pending: prints how many faults wait for their command.
pending() {
	echo $(($(od -An -tu2 -j254 -N2 "$pci/config")))
}

unbind_device() {
	[ ! -e "$pci/driver" ] || echo "$address" >"$pci/driver/unbind"
}

bind_device() {
	echo "$address" >"/sys/bus/pci/drivers/$module/bind"
}

work() {
	timeout -s KILL "${1:-600}" rdma-check "$workload" --device "$device"
}

# generation: prints what differs each time that the device is registered.
generation() {
	stat -c %i "/sys/class/infiniband/$device" 2>/dev/null || echo none
}

# await_rest: waits until no recovery is under way. Each holds the module.
await_rest() {
	until [ "$(<"/sys/module/$module/refcnt")" -eq 0 ]; do sleep 0.05; done
}

# await_recovery GENERATION: waits until the device has been through one.
await_recovery() {
	while [ "$(generation)" = "$1" ]; do sleep 0.05; done
	await_rest
}

# start_afresh: binds the device anew, which must release all that it held.
start_afresh() {
	order clear
	await_rest
	unbind_device
	[ "$(</sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages)" -eq 0 ]
	bind_device
}

# sweep_verbs ACTION FIRST STRIDE: has ACTION befall each STRIDE-th command of the
# workload in turn. The next run must work. Prints how many were tried.
sweep_verbs() {
	local nth tried=0 before status
	for ((nth = $2; ; nth += $3)); do
		before=$(generation) status=0
		order "$1@any:$nth"
		work >/dev/null 2>&1 || status=$?
		[ "$(pending)" -eq 0 ] || break
		case $1 in
		fail) [ "$status" -le 1 ] ;;
		drop) [ "$status" -le 1 ] && await_recovery "$before" ;;
		*) [ "$status" -eq 0 ] && [ "$(generation)" = "$before" ] ;;
		esac || { echo "after $1@any:$nth, the status is $status" >&2 && false; }
		work >/dev/null
		tried=$((tried + 1))
	done
	[ "$status" -eq 0 ]
	start_afresh
	echo "$tried"
}

# sweep_probe ACTION FIRST STRIDE: the same for the commands of a probe.
sweep_probe() {
	local nth tried=0
	for ((nth = $2; ; nth += $3)); do
		unbind_device
		order "$1@any:$nth"
		if bind_device 2>/dev/null; then
			[ "$(pending)" -eq 0 ] || break
			[ "$1" != drop ] || work >/dev/null 2>&1 || { sleep 2 && await_rest; }
		else
			bind_device
		fi
		work >/dev/null
		tried=$((tried + 1))
	done
	start_afresh
	echo "$tried"
}

# corrupt FIRST_SEED COUNT: runs probes and workloads under untrue replies and events
# until COUNT have come. The workload may fail in any way; the kernel must not.
corrupt() {
	local seed=$1 total=0 traps=16 trap actions=(corrupt corrupt corrupt junk)
	for (( ; total < $2; seed++)); do
		RANDOM=$seed
		order "seed-$seed"
		((seed % 4)) || unbind_device
		for ((trap = 0; trap < traps; trap++)); do
			order "${actions[trap % 4]}@any:$((1 + RANDOM % 60))"
		done
		[ -e "$pci/driver" ] || bind_device 2>/dev/null || true
		work 5 >/dev/null 2>&1 || true
		total=$((total + traps - $(pending)))
		start_afresh
	done 2>/dev/null
	work
}

# allow_allocations_to_fail: makes /proc/PID/fail-nth count every allocation, quietly.
allow_allocations_to_fail() {
	local folder=/sys/kernel/debug
	echo N | tee $folder/{failslab,fail_page_alloc}/ignore-gfp-wait >/dev/null
	echo 0 | tee $folder/{failslab,fail_page_alloc,fail_usercopy}/verbose \
		$folder/fail_page_alloc/min-order >/dev/null
}

# survive ORDER...: a program that holds the device through these faults must be told,
# and then be able to use the device again. The word "command" causes one.
survive() {
	local step
	rdma-check faults-survivor --device "$device" | {
		read -r
		for step; do
			case $step in
			command) work >/dev/null 2>&1 || true ;;
			gone) while [ -e "$pci/driver" ]; do sleep 0.05; done ;;
			*) order "$step" ;;
			esac
		done
		cat
	}
	await_rest
	work
}

# unbind_in_use FIRST COUNT: unbinds the device under a busy program, and binds it again.
unbind_in_use() {
	local round
	for ((round = $1; round < $1 + $2; round++)); do
		rdma-check faults-busy --device "$device" | {
			read -r
			sleep "0.0$((round % 10))"
			unbind_device
			bind_device
			cat
		}
	done
	work
}

# kill_at_random SEED COUNT: kills workloads somewhere between their start and their end.
kill_at_random() {
	local round start=${EPOCHREALTIME/./} span delay
	work
	span=$((${EPOCHREALTIME/./} - start))
	RANDOM=$1
	for ((round = 0; round < $2; round++)); do
		delay=$((span * RANDOM / 32768 + 1))
		work "${delay}e-6" >/dev/null || [ $? -eq 137 ]
	done 2>/dev/null
	work
}
