# The image of your Argo CD, which has bash, helm and kustomize, and that of nsmux.
ARG ARGOCD_IMAGE
ARG NSMUX_IMAGE

FROM ${NSMUX_IMAGE} AS nsmux

FROM ${ARGOCD_IMAGE}
ARG NSMUX_IMAGE
# The sidecar's image, unless an Application names another.
ENV NSMUX_IMAGE=${NSMUX_IMAGE}
COPY --from=nsmux /nsmux /usr/local/bin/nsmux
COPY --chmod=755 nsmux-generate /usr/local/bin/nsmux-generate
COPY plugin.yaml /home/argocd/cmp-server/config/plugin.yaml
