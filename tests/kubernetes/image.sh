#!/bin/bash
# Usage: tests/kubernetes/image.sh CACHE
# Builds the Containerfile with no registry, and unpacks the image as CACHE/root and CACHE/config.json.
set -euo pipefail

[ "$(id -u)" = 0 ] || { echo "$0 needs root" >&2 && exit 1; }
umask 022
mkdir -p "$1"
cache=$(realpath "$1")
buildah=(buildah --root "$cache/storage" --runroot "$cache/run" --storage-driver overlay)

if ! "${buildah[@]}" inspect --type image localhost/base >/dev/null 2>&1; then
    echo "Making a Debian root in $cache"
    rm -rf --one-file-system "$cache/base"
    debootstrap --variant=minbase bookworm "$cache/base" >"$cache/base.log" ||
        { tail "$cache/base.log" >&2 && exit 1; }
    container=$("${buildah[@]}" from scratch)
    "${buildah[@]}" add --quiet "$container" "$cache/base" /
    "${buildah[@]}" commit --quiet --rm "$container" localhost/base
    rm -rf --one-file-system "$cache/base"
fi

"${buildah[@]}" build --layers --pull-never --isolation chroot --build-arg BASE=localhost/base \
    --file packaging/container/Containerfile --tag localhost/amxgemmd .

container=$("${buildah[@]}" from --pull-never localhost/amxgemmd)
trap '"${buildah[@]}" rm "$container" >/dev/null' EXIT
rm -rf --one-file-system "$cache/root"
cp -a "$("${buildah[@]}" mount "$container")" "$cache/root"
"${buildah[@]}" inspect --type image localhost/amxgemmd >"$cache/config.json"
"${buildah[@]}" images localhost/amxgemmd
