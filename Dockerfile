# Two images: `sandlatch`, the default, for `sandlatch run`; and `flink`, for Flink's servers and `flink submit`.

FROM python:3.11-bookworm AS source
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 XDG_CACHE_HOME=/opt/cache
RUN python3 -m venv /opt/venv
WORKDIR /source
COPY . .

FROM source AS build-sandlatch
RUN pip install --constraint requirements/run.txt .

FROM source AS build-flink
RUN apt-get update && apt-get install -y --no-install-recommends maven openjdk-17-jdk-headless
RUN pip install --constraint requirements/flink.txt '.[flink]'
RUN python3 -c 'from sandlatch.pipelines.flink.install import connector_jars; connector_jars()'
RUN sh pipelines/image/flink-home.sh /opt/flink

FROM python:3.11-slim-bookworm AS base
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --home-dir /tmp sandlatch \
    && install -d -o sandlatch -g sandlatch /var/lib/sandlatch /var/lib/lake /var/lib/flink \
    && apt-get update && apt-get install -y --no-install-recommends curl libnftables1 \
    && rm -r /var/lib/apt/lists/*
ENV PATH=/opt/venv/bin:$PATH SANDLATCH_HOME=/var/lib/sandlatch

FROM base AS flink
RUN apt-get update && apt-get install -y --no-install-recommends openjdk-17-jre-headless \
    && rm -r /var/lib/apt/lists/*
COPY --from=build-flink /opt /opt
ENV PATH=$PATH:/opt/flink/bin XDG_CACHE_HOME=/opt/cache FLINK_LOG_DIR=/tmp LD_LIBRARY_PATH=/usr/local/lib
USER 10001:10001
CMD ["sandlatch", "flink", "--help"]

FROM base AS sandlatch
COPY --from=build-sandlatch /opt/venv /opt/venv
ENV XDG_CACHE_HOME=/tmp/cache
USER 10001:10001
CMD ["sandlatch", "--help"]
