# Any image with a Rust toolchain and glibc 2.36 or later will do. With that glibc a static
# binary resolves names from /etc/hosts and DNS without loading shared libraries.
ARG BUILDER=rust:1.95-bookworm

# This stage runs on the target platform, so amd64 and arm64 take the same steps.
FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# Cargo judges freshness by mtime, and the cache may have been filled from a newer checkout: hence
# the touch. Naming the target keeps crt-static away from procedural macros, which cannot be static.
# The flag after -- makes the binary smaller. The allocator must know the largest page size that
# it may meet, which on arm64 is 64 KiB.
RUN --mount=type=cache,id=nsmux,target=/src/target \
    touch src/main.rs \
    && target="$(rustc --print host-tuple)" \
    && case "$target" in aarch64-*) export JEMALLOC_SYS_WITH_LG_PAGE=16 ;; esac \
    && RUSTFLAGS="-C target-feature=+crt-static" cargo rustc --release --locked --target "$target" --bin nsmux \
       -- -C link-arg=-Wl,-z,pack-relative-relocs \
    && cp "target/$target/release/nsmux" /nsmux

FROM scratch
LABEL org.opencontainers.image.title="nsmux" \
      org.opencontainers.image.description="Cluster-scoped Kubernetes list and watch for accounts that hold only Roles" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY LICENSE /LICENSE
COPY --from=build /nsmux /nsmux
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/nsmux"]
CMD ["serve"]
