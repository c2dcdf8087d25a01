FROM python:3.13-slim

COPY pyproject.toml README.md /src/
COPY pycron /src/pycron
COPY man /src/man
COPY completions /src/completions
RUN pip install --no-cache-dir '/src[all]' && rm -r /src \
    && pycron install-shims /usr/local/bin \
    && useradd --create-home --uid 10001 pycron \
    && install -d -o pycron -g pycron -m 700 /var/lib/pycron

# Mount your own folder of crontabs over this one.
COPY examples/crontab.txt /etc/pycron/

ENV PYCRON_STATE_DIR=/var/lib/pycron
USER 10001
WORKDIR /home/pycron
VOLUME /var/lib/pycron
HEALTHCHECK --interval=30s --timeout=10s CMD ["pycron", "health"]
CMD ["pycron", "run", "/etc/pycron"]
