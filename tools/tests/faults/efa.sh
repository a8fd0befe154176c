# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash enable=check-set-e-suppressed
# The tests of EFA's recovery. It is sourced inside the guest.

# shellcheck source=tools/tests/faults/cases.sh
. /src/tools/tests/faults/cases.sh

# start_holder: starts a program, $holder, that keeps the device open with 40 PDs. It prints "told"
# to /tmp/holder on IBV_EVENT_DEVICE_FATAL. The device must not be reset until `release_device`.
start_holder() {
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

# release_device: checks that the device has not been reset since `start_holder`, and ends the holder.
release_device() {
	# The driver's health check runs once a second.
	sleep 2
	[ "$(generation)" = "$held" ]
	end_holder
}

# await_restart CAUSE: the device must be reset for that cause, stay registered, and work.
await_restart() {
	await logged "$address: the device has recovered"
	logged "$address: resetting the device: $1"
	[ "$(generation)" != "$held" ]
	[ "$(registration)" = "$registered" ]
	run_verbs
}

fatal_event() {
	local counter=/sys/class/infiniband/$device/hw_counters/submitted_cmds commands
	start_holder
	order fatal
	await_holder told
	await logged "held by process $holder (rdma-check)"
	run_verbs
	release_device
	commands=$(<"$counter")
	await_restart "it has reported a fatal error"
	(($(<"$counter") > commands))
}

lost_reply() {
	start_holder
	order drop@create_qp
	fails run_verbs
	run_verbs
	release_device
	fails grep told /tmp/holder
	await_restart "a command has not been answered"
}

# late_replies CHECK...: once the late replies have arrived, the idle device needs no reset.
late_replies() {
	start_holder
	rdma-check "$@" --device "$device"
	release_device
	sleep 2
	[ "$(generation)" = "$held" ]
}

# stall: the device answers nothing for a while, not even the driver's ping, and then resumes.
stall() {
	start_holder
	order delay-6000@any delay-6000@any:2
	fails run_verbs
	await logged "no commands will be sent until the device answers"
	await run_verbs
	release_device
	fails grep told /tmp/holder
	# A late reply may still be missing, in which case the driver would reset the idle device.
	rebind_device
}

# no_answer: programs get the fatal event, and the holder's exit does not wait for each PD.
no_answer() {
	start_holder
	order drop@any:{1..60}
	fails run_verbs
	await_holder told
	await logged "held by process $holder"
	# One command and two pings.
	assert "$(pending) == 57"
	order clear
	release_device
	await_restart "it does not answer"
}

# silent_unbind COMMAND: an unbind with 40 PDs in use waits for one timeout, not for 40.
silent_unbind() {
	local left
	start_holder
	order "drop@$1:"{1..60}
	unbind_device
	left=$(pending)
	assert "$left >= 58 && $left < 60"
	await_holder told
	end_holder
	order clear
	bind_device
	run_verbs
}

# device_vanishes: the device is off the bus for five attempts to restart it, which span 15 s.
device_vanishes() {
	start_holder
	order vanish
	await_holder told
	release_device
	until [ "$(dmesg | grep -c "cannot restart the device")" -ge 5 ]; do sleep 0.5; done
	order return
	await_restart "it has dropped off the bus"
}

# refused_restart: the device refuses a command of its first restart.
refused_restart() {
	start_holder
	order fatal
	await_holder told
	order fail@create_eq:2
	release_device
	await logged "cannot restart the device, and will try again"
	await_restart "it has reported a fatal error"
}

# new_address: the device has another GID after its reset, which the RDMA core must learn.
new_address() {
	local gid=/sys/class/infiniband/$device/ports/1/gids/0
	dmesg --clear
	[[ $(<"$gid") == fe80:* ]]
	order set@get_feature:network_attr.gid=2080::1 fatal
	await logged "$address: the device has recovered"
	file_is "$gid" 2080:0000:0000:0000:0000:0000:0000:0001
	rebind_device
	run_verbs
}

# job_runs: waits until the other device has received more of the job's packets.
job_runs() {
	local counter=/sys/class/infiniband/efa_1/ports/1/hw_counters/rx_pkts before
	before=$(<"$counter")
	until (($(<"$counter") > before + 20)); do sleep 0.2; done
}

# bystander: a libfabric job, which reads no asynchronous events, keeps running through every
# fault of the admin queue and the AENQ.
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
	fails run_verbs
	job_runs
	await logged "keep-alives have stopped"
	job_runs
	fails logged "has failed"
	order fatal
	await logged "held by process $holder (fi_pingpong)"
	logged "has failed"
	sleep 2
	job_runs
	[ "$(generation)" = "$held" ]

	kill -KILL "$holder" "$server"
	wait "$holder" "$server" || [ $? -eq 137 ]
	await_restart "it has reported a fatal error"
}

# idle_silence: a device that nobody holds is reset when its keep-alives stop.
idle_silence() {
	rebind_device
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
		await logged "$address: the device has recovered"
	done
	diff <(echo "$before") <(describe_identities)
	rdma-check traffic --device rdmap0
	ip netns exec box rdma-check traffic --device efa_1
}

# open_during_reset: every open works, before a slow reset, during it and after it.
open_during_reset() {
	dmesg --clear
	order fatal
	ibv_devinfo -d "$device" >/dev/null
	until [[ $(dmesg) == *"resetting the device"* ]]; do ibv_devinfo -d "$device" >/dev/null; done
	run_verbs
	logged "the device has recovered"
}

rmmod_in_use() {
	start_holder
	fails_with "in use" rmmod efa
	run_verbs
	end_holder
	rmmod efa
	modprobe efa
	await_ready
	run_verbs
}
