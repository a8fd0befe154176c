# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Prints what a MANA Ethernet driver shows to user space, for two drivers to be
# compared. Values that depend on traffic or on chance are left out.

# show COMMAND...: prints its output. If it fails, prints only the errno, because the drivers
# word their explanations differently.
show() {
	local output
	echo "\$ $*"
	output=$("$@" 2>&1) || output="failed: ${output##*: }"
	echo "$output"
}

settings() {
	local option
	for option in -g -l -c --show-priv-flags; do show ethtool $option "$1"; done
}

# files FOLDER MASKED: prints the mode of each file. Unless its path matches MASKED, also prints
# its contents, or the error that reading it gives.
files() {
	local mode path text
	find "$1/" -type f -printf '%m %p\n' | sort -k 2 | while read -r mode path; do
		echo "$mode $path"
		text=
		# The status is 1 at the end of the file too.
		[[ $path =~ $2 ]] || IFS= read -rd '' text 2>&1 <"$path" || echo "$text"
	done
}

# Linux 7.3's C driver starts with 0, which later versions refuse.
for name in eth0 eth1; do ethtool -C $name rx-usecs 1 rx-frames 1 tx-usecs 1 tx-frames 1; done
key=$(printf '%02x:' {1..39})28
for name in eth0 eth1 eth2; do
	ethtool -X $name hkey "$key"
	show ethtool $name
	settings $name
done
for option in -i -k -x -P -T -a -n -d -e -m --show-eee --show-fec; do show ethtool $option eth0; done
ethtool -S eth0 | cut -d : -f 1
ip -details link show eth0
# The Rust driver also has the features for fragments and for AF_XDP.
echo $(($(net-tool xdp-features eth0) & ~0x68))
files /sys/class/net/eth0 '/statistics/.x_(bytes|packets)|/byte_queue_limits/(inflight|limit)$|/power/runtime_.*_time'
files /sys/kernel/debug/mana '[_/](head|tail|dump|qlen|budget)$'
grep mana_ /proc/interrupts | while read -r number rest; do
	echo "${rest##* } $(<"/proc/irq/${number%:}/affinity_hint")"
done

while read -ra command; do show ethtool "${command[0]}" eth0 "${command[@]:1}"; done <<END
-G rx 127
-G tx 127
-G rx 8193
-G tx 16385
-G rx-jumbo 1
-G rx 200 tx 1000
-L combined 0
-L combined 3
-L rx 1
-C rx-usecs 1024
-C tx-usecs 1024
-C rx-frames 256
-C tx-frames 256
-C rx-usecs-irq 1
-C adaptive-rx off rx-usecs 1023 rx-frames 255 tx-usecs 3
-X equal 3
-X hfunc xor
-X hkey 00:01
-X hfunc toeplitz
-X context new
-X weight 1 3
-x
-L combined 1
-X default
-K rxvlan off
-K rx off tx off sg off rxhash off
-k
-s speed 100
END
ip link set eth0 mtu 1300
show ethtool --set-priv-flags eth0 full-page-rx on
for mtu in 67 9001 9000; do show ip link set eth0 mtu $mtu; done
show ip link set eth0 address 02:00:00:00:00:09
show ethtool -C eth0 rx-cqe-frames 8
show net-tool shaper eth0 500000000
show net-tool shaper eth0 off
show ethtool -L eth0 combined 1
ethtool -S eth0 | cut -d : -f 1
settings eth0
ip link set eth0 down
settings eth0
show ethtool eth0
show ethtool -L eth0 combined 2
show ethtool -C eth0 adaptive-tx off
ip link set eth0 up
settings eth0
show ethtool -x eth0
