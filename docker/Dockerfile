# Build from the repository's root: docker build -f docker/Dockerfile [--build-arg DEVICE=cuda] .
ARG DEVICE=cpu

FROM python:3.14-slim AS base
ENV PATH=/opt/meshcast/bin:$PATH

FROM base AS environment
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python -m venv /opt/meshcast
WORKDIR /source
COPY constraints.txt .

# Torch has a layer of its own, since it is most of the image and changes least.
FROM environment AS torch-cpu
RUN pip install --no-deps -c constraints.txt --index-url https://download.pytorch.org/whl/cpu torch

# The default Linux wheel brings its CUDA libraries, and the container runtime brings the driver.
FROM environment AS torch-cuda
RUN pip install -c constraints.txt torch

FROM torch-${DEVICE} AS build
COPY . .
RUN pip install -c constraints.txt .

FROM base
COPY --from=build /opt/meshcast /opt/meshcast
RUN useradd --uid 10001 --create-home --home-dir /data meshcast
USER 10001
WORKDIR /data
ENV MESHCAST_DATA_DIR=/data PYTHONUNBUFFERED=1
VOLUME /data
EXPOSE 6066
HEALTHCHECK --interval=30s --timeout=10s --start-period=90s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:6066/healthz', timeout=8)"]
# A published port cannot reach the container's own loopback.
CMD ["faust", "-A", "streams.app", "worker", "--web-bind", "0.0.0.0", "--web-port", "6066"]
