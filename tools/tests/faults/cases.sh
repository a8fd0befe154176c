# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The bodies of the fault cases. It is sourced inside the guest.

# shellcheck source=tools/tests/faults/device.sh
. /src/tools/tests/faults/device.sh

# stop_device: unbinds the device, which must release all that it held.
stop_device() {
	order clear
	unbind_device
	[ "$(</sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages)" -eq 0 ]
}

start_afresh() {
	stop_device
	bind_device
}

# sweep CHECK FIRST STRIDE: has a fault befall each STRIDE-th command in turn. The
# next attempt must work. Prints how many were tried.
sweep() {
	rdma-check "faults-$1" --device "$device" "$2" "$3" | sed -n 1p
	start_afresh
}

# bear ACTION...: has all of these befall every command of the workload, which must
# not notice. Prints how many commands there were.
bear() {
	local most=300 nth before orders=() left
	before=$(generation)
	for ((nth = 1; nth <= most; nth++)); do orders+=("${@/%/@any:$nth}"); done
	order "${orders[@]}"
	work >/dev/null
	left=$(pending)
	((left > 0))
	[ "$(generation)" = "$before" ]
	start_afresh
	echo $((most - left / $#))
}

# time_work: runs the workload, and prints how many microseconds that took.
time_work() {
	local start=${EPOCHREALTIME/./}
	work >/dev/null
	echo $((${EPOCHREALTIME/./} - start))
}

# corrupt FIRST_SEED COUNT: runs probes and workloads under that many untrue replies and events.
corrupt() {
	rdma-check faults-untrue --device "$device" "$1" "$2"
	start_afresh
}

# malform FIRST COUNT: sends COUNT malformed requests, an equal share for each of 20 of the
# workload's own. Some must be accepted, or they would not be reaching the driver.
malform() {
	local share=$(($2 / 20)) library total=0 accepted=0 requests=1024 output
	local seed=$(($1 / share)) before
	before=$(generation)
	library=$(dirname "$(command -v rdma-check)")/librdma_mutate.so
	while ((total < $2)); do
		output=$(MUTATE="$((seed * 37 % requests)) $seed $share" LD_PRELOAD=$library \
			rdma-check "$workload" --device "$device")
		if [[ $output =~ mutants:\ ([0-9]+)\ ([0-9]+) ]]; then
			accepted=$((accepted + BASH_REMATCH[1]))
			total=$((total + BASH_REMATCH[1] + BASH_REMATCH[2]))
			seed=$((seed + 1))
		else
			# The workload has no such request.
			requests=$((seed * 37 % requests))
		fi
	done
	((accepted > 0 && accepted < total))
	[ "$(generation)" = "$before" ]
	work
}

# allow_allocations_to_fail: makes /proc/PID/fail-nth count every allocation, quietly.
allow_allocations_to_fail() {
	local folder=/sys/kernel/debug
	echo N | tee $folder/{failslab,fail_page_alloc}/ignore-gfp-wait >/dev/null
	echo 0 | tee $folder/{failslab,fail_page_alloc,fail_usercopy}/verbose \
		$folder/fail_page_alloc/min-order >/dev/null
}

# starve_probe FIRST STRIDE: fails each STRIDE-th allocation of a probe in turn.
# Prints how many were tried.
starve_probe() {
	local folders=("$pci") folder output tried=0
	allow_allocations_to_fail
	# The drivers use no other caches. The kernel itself warns about a /proc/irq file that
	# it could not make.
	echo 1 | tee /sys/kernel/slab/kmalloc-*/failslab /sys/kernel/debug/failslab/cache-filter >/dev/null
	# MANA has three probes. Each is tried alone, so that an attempt does not repeat the others.
	[ "$kind" = efa ] || folders=("$pci/$module".{eth,rdma}.* "$pci")
	[ "$kind" = efa ] || echo 0 >/sys/bus/auxiliary/drivers_autoprobe
	for folder in "${folders[@]}"; do
		output=$(rdma-check faults-probe --device "${folder##*/}" "$1" "$2")
		tried=$((tried + ${output%%$'\n'*}))
	done
	[ "$kind" = efa ] || echo 1 >/sys/bus/auxiliary/drivers_autoprobe
	echo 0 >/sys/kernel/debug/failslab/cache-filter
	bind_device
	work >/dev/null
	echo "$tried"
}

# survive ORDER...: a program that holds a MANA through these faults must be told, and then
# be able to use the device again. The word "gone" waits until the device is.
survive() {
	local step
	rdma-check faults-survivor --device "$device" | {
		read -r
		for step; do
			case $step in
			gone) while [ -e "/sys/class/infiniband/$device" ]; do sleep 0.05; done ;;
			*) order "$step" ;;
			esac
		done
		cat
	}
	await_ready
	work
}

turn_recovery_off() {
	local upper=()
	[ "$kind" = efa ] || upper=(mana_ib)
	rmmod "${upper[@]}" "$module"
	modprobe "$module" recover=0
	[ "$kind" = efa ] || modprobe "${upper[@]}"
	raise
	await_ready
}

# recovery_off: with recover=0 a failed device stays so, until it is bound again.
recovery_off() {
	turn_recovery_off
	if [ "$kind" = efa ]; then order vanish; else order fatal; fi
	await_message "recovery is off"
	[ "$kind" = mana ] || order return
	# Longer than a recovery takes.
	if [ "$kind" = efa ]; then sleep 3; else sleep 13; fi
	if work; then false; fi
	if [ "$kind" = mana ]; then
		# Nor does the driver stay bound to a device that refuses its probe.
		unbind_device
		order fail@query_device
		[[ $({ echo "$address" >"/sys/bus/pci/drivers/$module/bind"; } 2>&1) == *"Protocol error" ]] || false
		[ ! -e "$pci/driver" ]
	fi
	start_afresh
	work
}

# remove_in_use FIRST COUNT: takes the device from a busy program, by an unbind and by
# an unplug in turn. Prints the milliseconds that the slowest removal took.
remove_in_use() {
	local round start
	for ((round = $1; round < $1 + $2; round++)); do
		rdma-check faults-busy --device "$device" | {
			read -r
			sleep "0.0$((round / 2 % 10))"
			start=${EPOCHREALTIME/./}
			if ((round % 2)); then unplug; else unbind_device; fi
			echo $(((${EPOCHREALTIME/./} - start) / 1000))
			if ((round % 2)); then plug; else bind_device; fi
			cat >/dev/null
		}
	done | sort -n | tail -n 1
	work >/dev/null
}

# remove_late: EFA vanishes as a QP is destroyed, and is removed only after the busy
# program has had its fatal event.
remove_late() {
	turn_recovery_off
	rdma-check faults-busy --device "$device" | {
		read -r
		order vanish@destroy_qp
		await_message "recovery is off"
		sleep 1
		unplug
		plug
		cat
	}
	work
}

# kill_at_random SEED COUNT: kills workloads somewhere between their start and their end.
kill_at_random() {
	local round span
	span=$(time_work)
	RANDOM=$1
	for ((round = 0; round < $2; round++)); do
		work "$((span * RANDOM / 32768 + 1))e-6" >/dev/null || [ $? -eq 137 ]
	done 2>/dev/null
	work
}

# unbind_amid_events FIRST COUNT: MANA's channel raises interrupts throughout each unbind.
unbind_amid_events() {
	local round events
	mapfile -t events < <(yes link-up | head -n 50)
	for ((round = 0; round < $2; round++)); do
		while [ -e "$pci/driver" ]; do order "${events[@]}"; done &
		unbind_device
		wait $!
		bind_device
	done
	work
}

# unbind_after_failed_restart: MANA asks for a reset, and then refuses to be configured.
unbind_after_failed_restart() {
	order fail@query_device fatal
	await_message "cannot restart the device"
	start_afresh
	work
}

# missing_handle: MANA makes a work queue, but reports no handle for it. The junk in its
# completion ring is stray DMA unless the driver has kept that.
missing_handle() {
	local junk
	mapfile -t junk < <(yes junk | head -n 200)
	ip link set "eth$index" down
	# This seed sets the handle, and nothing else, to all ones.
	order seed-1789 corrupt@create_wq
	if ip link set "eth$index" up; then false; fi
	order "${junk[@]}"
	start_afresh
	work
}

# one_lost_heartbeat: MANA is not reset for a single reply that does not come.
one_lost_heartbeat() {
	local before
	before=$(generation)
	order drop@query_stats delay-1@query_stats:3
	until [ "$(pending)" -eq 0 ]; do sleep 0.2; done
	[ "$(generation)" = "$before" ]
	work
}

# debugfs_outlives_module: an open file neither keeps the module nor calls into it.
debugfs_outlives_module() {
	exec 3<"$(find /sys/kernel/debug/mana* -name max_num_queues | sed -n 1p)"
	rmmod mana_ib mana
	if cat <&3; then false; fi
	exec 3<&-
}
