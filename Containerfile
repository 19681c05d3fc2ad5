# The daemon, with what its sandbox and its clones need. See docs/container.md.
ARG BASE=docker.io/library/debian:bookworm-slim
FROM ${BASE}

# More of Debian's packages, for tasks' commands and MCP servers: --build-arg PACKAGES="make gcc nodejs npm"
ARG PACKAGES=""
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bubblewrap ca-certificates git python3 python3-venv tini util-linux ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/*

# Treadle's optional parts: --build-arg EXTRAS=cluster,otel
ARG EXTRAS=""
COPY pyproject.toml README.md /usr/src/treadle/
COPY host /usr/src/treadle/host
COPY servers /usr/src/treadle/servers
RUN python3 -m venv /opt/treadle \
    && /opt/treadle/bin/pip install --no-cache-dir "/usr/src/treadle${EXTRAS:+[$EXTRAS]}" \
    && ln -s /opt/treadle/bin/treadle /usr/local/bin/treadle

RUN useradd --create-home --uid 1000 treadle \
    && install -d -o treadle -g treadle /etc/treadle /var/lib/treadle
USER 1000:1000
WORKDIR /home/treadle
ENV LANG=C.UTF-8 \
    TREADLE_CONFIG=/etc/treadle \
    TREADLE_STATE=/var/lib/treadle/state \
    XDG_DATA_HOME=/var/lib/treadle/data
VOLUME /var/lib/treadle

# tini reaps the processes that commands and servers leave behind.
ENTRYPOINT ["tini", "--", "treadle"]
CMD ["serve"]
