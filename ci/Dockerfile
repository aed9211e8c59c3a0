# From the repository's root: docker build -f ci/Dockerfile -t registry.example/seatrial:1 .
# Ray's client needs the cluster's versions: --build-arg PYTHON=3.12 --build-arg RAY='ray[client]==2.49.2'
ARG PYTHON=3.11

FROM python:${PYTHON}-slim AS build
ARG RAY=ray[client]
COPY . /source
RUN python -m venv /opt/seatrial && /opt/seatrial/bin/pip install --no-cache-dir /source "$RAY"

FROM python:${PYTHON}-slim
# ssh refuses a user id that has no name. tini reaps ssh's connection masters.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home seatrial \
    && install --directory --owner seatrial /reports
COPY --from=build /opt/seatrial /opt/seatrial
ENV PATH=/opt/seatrial/bin:$PATH SEATRIAL_REPORTS=/reports
USER 10001
WORKDIR /home/seatrial
ENTRYPOINT ["tini", "--", "seatrial", "nightly", "run"]
