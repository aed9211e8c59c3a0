# Include from .gitlab-ci.yml of a repository that holds seatrial and your profiles/, and add a pipeline schedule.
# Secrets are CI/CD variables: RAY_AUTH_TOKEN masked, SITE_KUBECONFIG of type File. A profile reads them as ${NAME}.

.seatrial:
  stage: test
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web"
  timeout: 90m
  resource_group: seatrial-$SITE
  variables:
    RUNNER_SCRIPT_TIMEOUT: 70m # less than the job's, so that clean-up and uploads have time
    RUNNER_AFTER_SCRIPT_TIMEOUT: 10m
    XDG_STATE_HOME: $CI_PROJECT_DIR/.state # after_script has a new container, and must learn that the run is dead
  cache:
    key: seatrial-history-$SITE
    paths: [reports/out/*/history/]
    when: always
  artifacts:
    when: always
    expire_in: 30 days
    paths: [reports/out/]
    reports:
      junit: reports/out/*/junit.xml

site:
  extends: .seatrial
  image: python:3.11-bookworm # Ray's client needs the cluster's Python and Ray versions
  parallel:
    matrix:
      - SITE: [staging] # names in profiles/
  variables:
    RAY: ray[client] # such as ray[client]==2.49.2
  before_script:
    - python -m venv .venv
    - .venv/bin/pip install . "$RAY"
  script:
    - .venv/bin/python ci/nightly.py "$SITE" -n 4
  after_script:
    - .venv/bin/seatrial clean --site "$SITE"

kind: # real KAI on a throw-away cluster with simulated GPUs
  extends: .seatrial
  tags: [kind] # a shell runner with Python 3.11 or later, Docker, kind, kubectl and Helm
  variables:
    SITE: kind
  before_script:
    - python3 -m venv .venv
    - .venv/bin/pip install .
  script:
    - .venv/bin/seatrial lab up --on kind
    - .venv/bin/python ci/nightly.py kind -n 4
  after_script:
    - .venv/bin/seatrial lab down --on kind
