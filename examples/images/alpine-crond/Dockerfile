# BusyBox's crond in the foreground, with a folder of scripts added to Alpine's periodic ones.
# Expect in output: cache cleared by root
ARG BASE=alpine:3
FROM $BASE

# Was: nothing, as crond comes with the base.
COPY --from=pycron-bundle /opt/pycron /opt/pycron
RUN /opt/pycron/bin/pycron install-shims

COPY clear-cache /etc/periodic/1min/
RUN echo '* * * * * run-parts /etc/periodic/1min' >> /etc/crontabs/root

HEALTHCHECK CMD pidof crond
CMD ["crond", "-f", "-l", "2"]
