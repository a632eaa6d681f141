# The default sandbox image. The guest adds the user and the CA at each start, so neither is built in.
ARG BASE_IMAGE=node:24.16.0-bookworm-slim
FROM ${BASE_IMAGE}

# A company's mirrors and CA, as the host has them. They serve this build only.
ARG PIP_INDEX_URL
ARG NPM_CONFIG_REGISTRY
COPY host-ca.pem /tmp/host-ca.pem

# Debian serves only the newest build of each package, so a locked version would stop installing at its next fix.
RUN echo 'Acquire::https::CAInfo "/tmp/host-ca.pem";' >/etc/apt/apt.conf.d/host-ca \
 && apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
      bash ca-certificates curl git passwd procps python3 python3-pip python3-venv python-is-python3 ripgrep sudo \
      gcc jq libc6-dev make unzip wget xz-utils \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb /etc/apt/apt.conf.d/host-ca /usr/bin/*lto-dump*

# The sandbox is the user's to change, so plain `pip install` is allowed. Neither uv nor pnpm has dependencies.
RUN rm -f /usr/lib/python3*/EXTERNALLY-MANAGED \
 && PIP_CERT=/tmp/host-ca.pem pip install --quiet --no-cache-dir --root-user-action ignore uv==0.14.0 \
 && NODE_EXTRA_CA_CERTS=/tmp/host-ca.pem npm install --global --silent --prefix /usr/local --cache /tmp/npm pnpm@10.34.11 \
 && rm -rf /tmp/*

# `npm install -g` goes to the home of whoever runs it. Under sudo it goes where it always did.
RUN { cat "$(npm config get globalconfig --logs-max 0)" 2>/dev/null; printf '\nprefix=${HOME}/.local\n'; } >/etc/npmrc.user \
 && echo 'Defaults env_delete += "NPM_CONFIG_GLOBALCONFIG"' >/etc/sudoers.d/npm \
 && echo 'PATH=$HOME/.local/bin:/vercel/bin:$PATH' >/etc/profile.d/user-programs.sh

# The guest puts these folders first for commands. In PATH, they would let the user replace the python3 that root starts.
ENV NPM_CONFIG_GLOBALCONFIG=/etc/npmrc.user HARNESS_USER_PATH=~/.local/bin:/vercel/bin
