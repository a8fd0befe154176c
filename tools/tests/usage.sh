# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash enable=check-set-e-suppressed
# Jobs for the tests of rdma-usage. It is sourced inside the guest.

# shellcheck source=tools/tests/common.sh
. /src/tools/tests/common.sh

# with_job DEVICE COMMAND...: prints a job's pid, and runs COMMAND while that job holds its QPs.
with_job() {
	local program=/tmp/$'a "b\\\nc=é'
	ln -sf "$(command -v rdma-check)" "$program"
	rdma statistic qp set link "$1/1" auto pid on
	coproc { exec "$program" counters-job --device "$1" 3 5; }
	local pid=$COPROC_PID input=${COPROC[1]}
	read -r <&"${COPROC[0]}"
	echo "$pid"
	"${@:2}"
	exec {input}>&-
	wait "$pid"
	rdma statistic qp set link "$1/1" auto off
}

# short_jobs COUNT [SIGNAL]
short_jobs() {
	local count pid input
	for ((count = 1; count <= $1; count++)); do
		coproc { exec rdma-check counters-job $((count % 2 + 1)) "$count"; }
		pid=$COPROC_PID input=${COPROC[1]}
		read -r <&"${COPROC[0]}"
		if [ $# -gt 1 ]; then
			kill -s "$2" "$pid"
			wait "$pid" 2>/dev/null || assert "$? > 128"
		else
			exec {input}>&-
			wait "$pid"
		fi
	done
}

start_following() {
	[ -d /sys/kernel/tracing/instances ] || mount -t tracefs tracefs /sys/kernel/tracing
	rm -f /tmp/follow.err
	setsid rdma-usage --follow --format json >/tmp/follow.out 2>/tmp/follow.err </dev/null &
	echo $! >/tmp/follow.pid
	eventually grep -qs waiting /tmp/follow.err
}

# Prints the jobs that have ended.
stop_following() {
	local pid
	pid=$(</tmp/follow.pid)
	kill "$pid"
	eventually test ! -e "/sys/kernel/tracing/instances/rdma-usage-$pid"
	fails grep -v 'waiting\|auto pid on' /tmp/follow.err >&2
	cat /tmp/follow.out
}

start_billing() {
	rdma statistic qp set link efa_0/1 auto pid on
	rdma-usage --format json >/tmp/before
	start_following
}

# Prints the usage at the start, the jobs since, and the usage now.
stop_billing() {
	cat /tmp/before
	stop_following
	rdma-usage --format json
	rdma statistic qp set link efa_0/1 auto off
}

# Prints what Debian's node_exporter serves of rdma-usage's output.
scrape() {
	mkdir /tmp/textfiles
	rdma-usage --format prometheus >/tmp/textfiles/rdma.prom
	prometheus-node-exporter --web.listen-address=127.0.0.1:9100 --collector.disable-defaults \
		--collector.textfile --collector.textfile.directory=/tmp/textfiles >&2 &
	eventually curl --silent --fail http://127.0.0.1:9100/metrics
	kill $!
}
