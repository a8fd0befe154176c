# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash disable=SC2154 # common.sh sets the paths.
# Creates Debian roots, and installs packages in them.

check_host() {
	[ "$(uname -m)" = x86_64 ] || die "this machine is $(uname -m); run the lab on x86_64"
	command -v apt-get >/dev/null || die "apt-get is missing; run the lab on Debian"
	! "${as_root[@]}" true 2>/dev/null || return 0
	[ "$UID" -eq 0 ] || die "cannot create a user namespace; have them allowed, or run the lab as root"
	die "cannot create a mount namespace; give this container CAP_SYS_ADMIN"
}

# Installs or checks for what this user needs to create a Debian root.
prepare_host() {
	if [ "$UID" -eq 0 ]; then
		command -v mmdebstrap >/dev/null || step host "installing mmdebstrap" install_host_packages
	elif ! command -v mmdebstrap >/dev/null || ! command -v newuidmap >/dev/null; then
		die "mmdebstrap or newuidmap is missing; have root run 'apt-get install mmdebstrap uidmap'"
	elif ! has_more_ids; then
		die "you have no subordinate ids; have root add a range for you to /etc/subuid and /etc/subgid"
	fi
}

install_host_packages() {
	apt-get update &&
		DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
			mmdebstrap debian-archive-keyring ca-certificates
}

# Prints the mirror to use, or nothing for mmdebstrap's default.
mirror() {
	if [ -n "${LAB_MIRROR:-}" ]; then
		echo "$LAB_MIRROR"
		return
	fi
	# shellcheck disable=SC2016 # apt expands the field.
	apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

# Prints the host's apt options that decide whether a mirror can be used.
apt_options() {
	apt-config dump | grep -E '^Acquire::(Check-Date|Check-Valid-Until|Retries|https?::Proxy) ' || true
	echo 'APT::Install-Recommends "false";'
}

# bootstrap FOLDER SUITE MMDEBSTRAP_FLAG...
bootstrap() {
	local folder=$1 mirrors
	mapfile -t mirrors < <(mirror)
	apt_options >"$folder.conf"
	"${as_root[@]}" rm -rf --one-file-system "$folder.new"
	# In a namespace of its own, an interrupted run leaves no mount behind.
	"${as_root[@]}" mmdebstrap "${@:3}" --aptopt="$folder.conf" --dpkgopt=force-unsafe-io \
		"$2" "$folder.new" "${mirrors[@]}" &&
		mkdir -p "$folder.new"/{src,cache,host,share} &&
		rm "$folder.conf" &&
		mv "$folder.new" "$folder"
}

create_root() {
	[ -d "$root" ] || lock root
	[ ! -d "$root" ] || return 0
	prepare_host
	step root "creating a Debian $suite root in $cache" \
		bootstrap "$root" "$suite" --variant=apt --include=ca-certificates
}

# Prints the packages of the named groups of scripts/config/packages.
packages_of() {
	local group
	for group; do
		settings "$top/scripts/config/packages" |
			awk -v heading="[$group]" '/^\[/ { wanted = $1 == heading; next } wanted'
	done
}

# apt_install ROOT PACKAGE...: installs without starting any service.
apt_install() {
	printf '#!/bin/sh\nexit 101\n' >"$1/usr/sbin/policy-rc.d"
	chmod +x "$1/usr/sbin/policy-rc.d"
	# shellcheck disable=SC2016 # Expanded inside.
	"$top/scripts/enter" --root "$1" sh -ec '
		export DEBIAN_FRONTEND=noninteractive
		dpkg --configure -a || apt-get install -y --fix-broken
		apt-get update
		apt-get install -y --no-upgrade --no-remove -o APT::Cmd::Pattern-Only=true "$@"
		apt-get clean
		sync -f /' - "${@:2}"
}

# Prints those of the arguments that `install_packages` has not installed yet.
missing_packages() {
	[ $# -eq 0 ] || printf '%s\n' "$@" | sort -u | comm -23 - <(sort -u "$root/.installed" 2>/dev/null)
}

install_packages() {
	local missing
	[ -n "$(missing_packages "$@")" ] || return 0
	lock root
	mapfile -t missing < <(missing_packages "$@")
	[ ${#missing[@]} -gt 0 ] || return 0
	step packages "installing ${missing[*]}" apt_install "$root" "${missing[@]}"
	"$top/scripts/enter" dpkg-query -W >"$cache/versions"
	# The kernels, modules and tools are rebuilt when this file changes.
	awk '$1 ~ /^(bindgen|clang|gcc|rustc)$/' "$cache/versions" >"$root/.toolchain"
	printf '%s\n' "${missing[@]}" >>"$root/.installed"
}

# prepare_root GROUP...
prepare_root() {
	(create_root)
	# shellcheck disable=SC2046 # One word per package.
	(install_packages $(packages_of "$@"))
}

# Leaves build/arm64/root pointing at the arm64 guest's file system. Its packages
# are only unpacked, as their scripts cannot run here.
prepare_arm64_root() {
	local packages name
	packages=$(settings "$top/scripts/config/arm64.packages" | xargs)
	name=root-$suite-arm64-$(key <<<"$packages")
	[ -d "$cache/$name" ] || lock root
	if [ ! -d "$cache/$name" ]; then
		prepare_host
		step arm64-root "unpacking Debian $suite for arm64" \
			bootstrap "$cache/$name" "$suite" --variant=extract --architectures=arm64 --include="$packages"
	fi
	ln -sfn "/cache/$name" "$top/build/arm64/root"
}
