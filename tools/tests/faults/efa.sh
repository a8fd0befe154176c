# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The bodies of the cases on EFA's recovery. It is sourced inside the guest.

# shellcheck source=tools/tests/faults/cases.sh
. /src/tools/tests/faults/cases.sh

fails() {
	if "$@"; then return 1; fi
}

# hold: starts a program, $holder, that keeps the device open with 40 PDs. It prints "told" to
# /tmp/holder at a fatal event. From here on the device must not be reset until `release`.
hold() {
	dmesg --clear
	held=$(generation) registered=$(registration)
	: >/tmp/holder
	rdma-check efa-holder --device "$device" >/tmp/holder &
	holder=$!
	await_holder ready
}

await_holder() {
	until grep -q "$1" /tmp/holder; do
		kill -0 "$holder"
		sleep 0.05
	done
}

end_holder() {
	kill "$holder"
	wait "$holder" || [ $? -eq 143 ]
}

# release: ends the holder, under which there must have been no reset.
release() {
	# The driver looks at its device once a second.
	sleep 2
	[ "$(generation)" = "$held" ]
	end_holder
}

# await_restart CAUSE: the device must be reset for that cause, stay registered, and work.
await_restart() {
	await_message "$address: the device has recovered"
	[[ $(dmesg) == *"$address: resetting the device: $1"* ]]
	[ "$(generation)" != "$held" ]
	[ "$(registration)" = "$registered" ]
	work
}

# expect_no_restart: for a device that has just become idle.
expect_no_restart() {
	sleep 2
	[ "$(generation)" = "$held" ]
}

# drop_all COMMAND: the next 60 such commands get no reply.
drop_all() {
	local nth orders=()
	for ((nth = 1; nth <= 60; nth++)); do orders+=("drop@$1:$nth"); done
	order "${orders[@]}"
}

fatal_event() {
	local counter=/sys/class/infiniband/$device/hw_counters/submitted_cmds commands
	hold
	order fatal
	await_holder told
	await_message "held by process $holder (rdma-check)"
	work
	release
	commands=$(<"$counter")
	await_restart "it has reported a fatal error"
	(($(<"$counter") > commands))
}

lost_reply() {
	hold
	order drop@create_qp
	fails work
	work
	release
	fails grep told /tmp/holder
	await_restart "a command has not been answered"
}

# late_replies CHECK...: once its replies have come, nothing is left that would need a reset.
late_replies() {
	hold
	rdma-check "$@" --device "$device"
	release
	expect_no_restart
}

# stall: the device answers nothing for a while, not even the driver's ping, and then goes on.
stall() {
	hold
	order delay-6000@any delay-6000@any:2
	fails work
	await_message "no commands will be sent until the device answers"
	until work; do sleep 0.2; done
	release
	fails grep told /tmp/holder
	# The late replies may still be to come, and the idle device be reset for them.
	start_afresh
}

# no_answer: programs are told, and the holder's exit does not wait for each of its PDs.
no_answer() {
	hold
	drop_all any
	fails work
	await_holder told
	await_message "held by process $holder"
	# One command and two pings.
	[ "$(pending)" -eq 57 ]
	order clear
	release
	await_restart "it does not answer"
}

# silent_unbind COMMAND: the 40 PDs of an unbind in use share one timeout.
silent_unbind() {
	hold
	drop_all "$1"
	unbind_device
	(($(pending) >= 58))
	await_holder told
	end_holder
	order clear
	bind_device
	work
}

# away: the device is gone for five restarts, of which the last is 15 s after the first.
away() {
	hold
	order vanish
	await_holder told
	release
	until (($(dmesg | grep -c "cannot restart the device") >= 5)); do sleep 0.5; done
	order return
	await_restart "it has dropped off the bus"
}

# refused_restart: the device refuses a command of its first restart.
refused_restart() {
	hold
	order fatal
	await_holder told
	order fail@create_eq:2
	release
	await_message "cannot restart the device, and will try again"
	await_restart "it has reported a fatal error"
}

# new_address: the device has another GID after its reset, which the RDMA core must learn.
new_address() {
	local gid=/sys/class/infiniband/$device/ports/1/gids/0
	dmesg --clear
	[[ $(<"$gid") == fe80:* ]]
	# This seed sets the first byte of the fourth feature, the network attributes, to 32.
	order seed-21338 corrupt@get_feature:4 fatal
	await_message "$address: the device has recovered"
	[[ $(<"$gid") == 2080:* ]]
	start_afresh
	work
}

# job_runs: waits until the other device has received more of the job's packets.
job_runs() {
	local counter=/sys/class/infiniband/efa_1/ports/1/hw_counters/rx_pkts before
	before=$(<"$counter")
	until (($(<"$counter") > before + 20)); do sleep 0.2; done
}

# bystander: a libfabric job, which reads no asynchronous events, goes on through every fault
# of the management side.
bystander() {
	local job=(fi_pingpong -p efa -e rdm -S 64 -I 100000000) server
	export FI_EFA_ENABLE_SHM_TRANSFER=0
	dmesg --clear
	held=$(generation) registered=$(registration)
	await_watchdog
	"${job[@]}" -d efa_1-rdm -B 47600 >/dev/null &
	server=$!
	until [[ $(ss -ltn) == *:47600* ]]; do sleep 0.2; done
	"${job[@]}" -d "$device-rdm" -P 47600 127.0.0.1 >/dev/null &
	holder=$!
	job_runs

	order silence delay-6000@alloc_pd
	fails work
	job_runs
	await_message "keep-alives have stopped"
	job_runs
	[[ $(dmesg) != *"has failed"* ]]
	order fatal
	await_message "held by process $holder (fi_pingpong)"
	sleep 2
	job_runs
	[ "$(generation)" = "$held" ]

	kill -KILL "$holder" "$server"
	wait "$holder" "$server" || [ $? -eq 137 ]
	await_restart "it has reported a fatal error"
}

# idle_silence: a device that nobody holds is reset when its keep-alives stop.
idle_silence() {
	start_afresh
	await_watchdog
	dmesg --clear
	held=$(generation) registered=$(registration)
	order silence
	await_restart "its keep-alives have stopped"
}

describe_identities() {
	local folder
	for folder in /sys/bus/pci/devices/0000:00:0[89].0; do
		ls "$folder/infiniband_verbs" "$folder/infiniband" 2>&1 || true
		ip netns exec box ls "$folder/infiniband" 2>&1 || true
	done
	stat -c '%n %i %t:%T' /dev/infiniband/uverbs*
	rdma statistic qp mode
	ip netns exec box rdma statistic qp mode
}

# identity: one device has been renamed and is in auto mode, and the other is in a container.
identity() {
	local before
	rdma system set netns exclusive
	ip netns add box
	rdma dev set efa_1 netns box
	rdma dev set efa_0 name rdmap0
	rdma statistic qp set link rdmap0/1 auto type on
	before=$(describe_identities)
	[[ $before == *rdmap0*efa_1*type* ]]
	for index in 1 0; do
		target "$index"
		order fatal
		await_message "$address: the device has recovered"
	done
	diff <(echo "$before") <(describe_identities)
	rdma-check traffic --device rdmap0
	ip netns exec box rdma-check traffic --device efa_1
}

# open_during_reset: every open works, before a slow reset, during it and after it.
open_during_reset() {
	dmesg --clear
	order fatal
	until [[ $(dmesg) == *"resetting the device"* ]]; do ibv_devinfo -d "$device" >/dev/null; done
	work
	[[ $(dmesg) == *"the device has recovered"* ]]
}

rmmod_in_use() {
	hold
	fails rmmod efa
	work
	end_holder
	rmmod efa
	modprobe efa
	await_ready
	work
}
