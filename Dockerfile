# The image that runs pycron. It needs only a shell.
ARG BASE=debian:bookworm-slim
# The image that builds the bundle: any Debian 12.
ARG BUILD_BASE=debian:bookworm-slim

FROM ${BUILD_BASE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev python3-pip
COPY pyproject.toml README.md /src/
COPY bundle /src/bundle
COPY pycron /src/pycron
COPY man /src/man
COPY completions /src/completions
RUN python3 /src/bundle/build.py && mkdir /out && tar -xzf /src/dist/*.tar.gz -C /out

# Only /opt/pycron, for other images to copy: docker build --target bundle -t pycron-bundle .
FROM scratch AS bundle
COPY --from=build /out/opt/pycron /opt/pycron

FROM ${BASE}
COPY --from=bundle /opt/pycron /opt/pycron
RUN /opt/pycron/bin/pycron install-shims --force \
    && echo 'pycron:x:10001:10001::/home/pycron:/bin/sh' >> /etc/passwd \
    && echo 'pycron:x:10001:' >> /etc/group \
    && install -d -o 10001 -g 10001 -m 700 /home/pycron /var/lib/pycron

# Mount your own folder of crontabs over this one.
COPY examples/crontab.txt /etc/pycron/

ENV PYCRON_STATE_DIR=/var/lib/pycron
USER 10001
WORKDIR /home/pycron
VOLUME /var/lib/pycron
HEALTHCHECK --interval=30s --timeout=10s CMD ["pycron", "health"]
CMD ["pycron", "run", "/etc/pycron"]
