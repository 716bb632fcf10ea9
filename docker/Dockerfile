# Build from the repository's root: docker build -f docker/Dockerfile -t blockrl .
# torch's wheel brings CUDA with it, so a plain base serves machines with and without a GPU.
FROM debian:bookworm-slim

# Debian keeps one version of a package, so pinning them would break the build at each update.
# `ray up` needs ssh and rsync, and KubeRay's probes need wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates g++ libegl1 libgl1 libgl1-mesa-dri libosmesa6 \
        openssh-client python3 python3-venv rsync tini wget \
    && rm -rf /var/lib/apt/lists/*

# GKE mounts the driver in /usr/local/nvidia, and leaves it to the image to look there.
# Ray's launchers use login shells, and Debian's /etc/profile resets PATH.
ENV PATH=/opt/venv/bin:$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64
RUN python3 -m venv /opt/venv \
    && echo "export PATH=$PATH" > /etc/profile.d/blockrl.sh \
    && useradd --create-home --uid 1000 --shell /bin/bash blockrl \
    && install --directory --mode 1777 /runs

# Dependencies come first, so that a change to the source rebuilds only the last layers.
# pip's own torch is for CUDA 13. An index of PyTorch's gives one for CUDA 12.6, or for the CPU.
ARG PIP_EXTRA_INDEX_URL
WORKDIR /opt/blockrl
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; \
project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = project['optional-dependencies']; \
print(*project['dependencies'], *extras['data'], *extras['onnx'], *extras['robotics'], *extras['video'], \
'setuptools', sep='\n')" \
        > requirements.txt \
    && pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt

COPY . .
RUN pip install --no-cache-dir --no-build-isolation --no-deps . \
    && pip check \
    && install --mode 755 docker/entrypoint.sh /usr/local/bin/entrypoint \
    && rm -rf build ./*.egg-info

# `graphics` makes NVIDIA's runtime mount its EGL driver. USER names a user id that has no account.
# Python's headers are not here. Compiled updates need none, but torch's own JIT kernels would.
ENV BLOCKRL_RUNS=/runs \
    HOME=/home/blockrl \
    LANG=C.UTF-8 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics \
    PYTHONUNBUFFERED=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    TORCH_DISABLE_NATIVE_JIT=1 \
    USER=blockrl
USER 1000:1000
VOLUME /runs
WORKDIR /runs
ENTRYPOINT ["tini", "--", "entrypoint"]
CMD ["--help"]
