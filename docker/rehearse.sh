#!/bin/bash
# Build the image and train in it, with no Docker engine and no image registry.
# Needs root, buildah, debootstrap and iproute2. FOLDER keeps the layers for the next time.
#
#     docker/rehearse.sh FOLDER [OPTION OF `buildah build`]...
set -euo pipefail

folder=$(realpath --canonicalize-missing "${1:?Give a scratch folder.}")
shift
cd "$(dirname "$0")/.."
export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker
buildah=(buildah --root "$folder/storage" --runroot "$folder/state")

if ! "${buildah[@]}" inspect --type image base >/dev/null 2>&1; then
    base=$("${buildah[@]}" from scratch)
    debootstrap --variant=minbase bookworm "$("${buildah[@]}" mount "$base")"
    "${buildah[@]}" config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "$base"
    "${buildah[@]}" commit --rm "$base" base
fi
"${buildah[@]}" build --from localhost/base --pull-never --layers --file docker/Dockerfile \
    --tag blockrl "$@" .

container=$("${buildah[@]}" from --pull-never localhost/blockrl)
runs=$(mktemp --directory "$folder/runs.XXXX")
chmod 1777 "$runs"
trap '"${buildah[@]}" rm "$container" >/dev/null' EXIT
# `buildah run` ignores the entry point, so it is read from the image.
read -ra entrypoint < <("${buildah[@]}" inspect --type image \
    --format '{{range .Docker.Config.Entrypoint}}{{.}} {{end}}{{println}}' localhost/blockrl)

# Run the entry point as the image's user, on a network that has only loopback.
run() {
    echo "== $*"
    unshare --net sh -c 'ip link set lo up && exec "$@"' sh \
        "${buildah[@]}" run --volume "$runs:/mnt/kept" --env TINI_SUBREAPER=1 \
        --env RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 "$container" -- "${entrypoint[@]}" "$@"
}

# Without this file, Ray asks the network which cloud it is in.
run sh -c 'echo {} > ~/ray_bootstrap_config.yaml && test ! -e ~/.ray && id'
for backend in osmesa egl; do
    run env MUJOCO_GL=$backend python -c \
        'from blockrl.envs.rendering import choose_backend; print(choose_backend())'
done
run train pasf reach preset=smoke
run report /runs
run cp --recursive /runs/. /mnt/kept
# As a cluster's node: a login shell, a token in the environment, and KubeRay's probe.
# shellcheck disable=SC2016
run bash --login -c '
    export RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex())")
    ray start --head --node-ip-address=127.0.0.1 --block >/dev/null &
    trap "kill $!; wait" EXIT
    probe="wget -qO- 127.0.0.1:52365/api/local_raylet_healthz"
    timeout 300 sh -c "until $probe; do kill -0 $! || exit; sleep 2; done" &&
        ray job submit --address=http://127.0.0.1:8265 -- blockrl --version'
echo "The run and its report are in $runs."
