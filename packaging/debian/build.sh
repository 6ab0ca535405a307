#!/bin/bash
# Usage: packaging/debian/build.sh STAGE VERSION PACKAGE
# Turns STAGE, into which `make install` has put the files, into the Debian package PACKAGE.
set -euo pipefail
umask 022

here=$(dirname "$(realpath "$0")")
version=$2
package=$(realpath -m "$3")
cd "$1"

strip_binaries() {
    strip --strip-unneeded --remove-section=.comment "${binaries[@]}"
    strip --strip-debug --remove-section=.comment --enable-deterministic-archives usr/lib/*/*.a
}

add_documents() {
    local maintainer
    maintainer=$(sed -n 's/^Maintainer: //p' "$here/control")
    printf 'amxgemmd (%s) unstable; urgency=medium\n\n  * %s\n\n -- %s  %s\n' "$version" \
        "See CHANGELOG.md, in this folder." "$maintainer" \
        "$(date -uR ${SOURCE_DATE_EPOCH:+-d "@$SOURCE_DATE_EPOCH"})" \
        >usr/share/doc/amxgemmd/changelog
    gzip -9n usr/share/doc/amxgemmd/changelog usr/share/man/*/*
    install -Dm644 "$here/lintian-overrides" usr/share/lintian/overrides/amxgemmd
    install -Dm644 "$here/../../systemd/amxgemmd.conf" etc/amxgemmd/amxgemmd.conf
}

# dpkg-shlibdeps insists on a source package's control file, though it needs nothing from it.
needed_libraries() {
    mkdir debian
    touch debian/control
    dpkg-shlibdeps -O "${binaries[@]}" | sed 's/^shlibs:Depends=//'
    rm -r debian
}

add_control_files() {
    local size libraries
    size=$(du -sk --apparent-size . | cut -f1)
    mkdir DEBIAN
    libraries=$(needed_libraries)
    sed "s/@VERSION@/$version/; s/@SIZE@/$size/; s/@LIBRARIES@/$libraries/" "$here/control" \
        >DEBIAN/control
    install -m755 "$here"/{postinst,prerm,postrm} DEBIAN
    find etc -type f -printf '/%p\n' >DEBIAN/conffiles
    find lib usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums
    echo "libamxgemm ${version%%.*} amxgemmd (>= $version)" >DEBIAN/shlibs
    echo "activate-noawait ldconfig" >DEBIAN/triggers
}

binaries=("$PWD"/usr/bin/* "$PWD"/usr/lib/*/libamxgemm.so."$version")
strip_binaries
add_documents
add_control_files
dpkg-deb --root-owner-group --build . "$package"
