#!/bin/bash
# Usage: packaging/container/assemble.sh BUILD ROOT
# Makes the image's files in ROOT: our programs, BusyBox, and the libraries that those load.
set -euo pipefail
umask 022

build=$1
root=$2
here=$(dirname "$0")
busybox=$(command -v busybox)

rm -rf "$root"
mkdir -p "$root"/{etc,usr/bin,usr/lib/locale,var/lib/dpkg/status.d}
ln -s usr/bin "$root/bin"
install --strip "$build/amxgemmd" "$build/amxgemmctl" "$root/usr/bin"
install --strip "$build/examples/worker" "$root/usr/bin/amxgemm-worker"
install "$busybox" "$root/usr/bin"

mapfile -t libraries < <(ldd "$root"/usr/bin/* | grep -oP '/\S+(?= \(0x)' | sort -u)
cp --dereference --parents "${libraries[@]}" "$root"
cp -r /usr/lib/locale/C.utf8 "$root/usr/lib/locale" # for amxgemmctl to print names

install "$here/amxgemm-load-once" "$here/amxgemm-serve-metrics" "$root/usr/bin"
install -D "$here/metrics.cgi" "$root/usr/share/amxgemmd/www/cgi-bin/metrics"
for applet in $("$busybox" --list); do
    [ -e "$root/usr/bin/$applet" ] || ln -s busybox "$root/usr/bin/$applet"
done
printf '%s\n' root:x:0:0::/:/bin/sh amxgemm:x:9470:9470::/:/bin/false >"$root/etc/passwd"
printf '%s\n' root:x:0: amxgemm:x:9470: >"$root/etc/group"

# The licences of what was copied, and its versions where vulnerability scanners look for them.
# dpkg may know a file with or without /usr.
mapfile -t patterns < <(realpath "$busybox" "${libraries[@]}" | sed 's|^/usr|*|')
cp --dereference /etc/os-release "$root/etc"
for package in $(dpkg-query --search "${patterns[@]}" | grep -v '^diversion' | cut -d: -f1 | sort -u); do
    dpkg-query --status "$package" >"$root/var/lib/dpkg/status.d/$package"
    install -D -m 644 "/usr/share/doc/$package/copyright" "$root/usr/share/doc/$package/copyright"
done
