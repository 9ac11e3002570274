FROM docker.io/library/rust:1.100-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY src src
# The demo is built from these.
COPY tests/recordings tests/recordings
RUN cargo build --release --locked

# glibc and CA certificates, and no shell.
FROM gcr.io/distroless/cc-debian12
COPY --from=build /source/target/release/rollout-audit /usr/local/bin/
USER 65534:65534
EXPOSE 9470
ENTRYPOINT ["/usr/local/bin/rollout-audit"]
