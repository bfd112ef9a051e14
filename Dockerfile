# Packs what `release/compile linux-amd64 linux-arm64` made. Nothing is run, so one machine builds
# both platforms without an emulator.
FROM scratch
ARG TARGETARCH
LABEL org.opencontainers.image.title="nsmux" \
      org.opencontainers.image.description="Cluster-scoped Kubernetes list and watch for accounts that hold only Roles" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY target/compiled/linux-${TARGETARCH}/ /
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/nsmux"]
CMD ["serve"]
