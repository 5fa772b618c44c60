# From the root of the repository: docker build --file packaging/Dockerfile --tag poller .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package poller \
    && install -D --strip target/release/poller /out/usr/bin/poller

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/usr/bin/poller /usr/bin/poller
RUN install -d --owner 65532 --group 65532 /var/lib/poller
ENV POLLER_CONFIG=/etc/poller/poller.toml POLLER_CACHE=/var/lib/poller/cache
USER 65532:65532
VOLUME /var/lib/poller
EXPOSE 9464
ENTRYPOINT ["poller"]
CMD ["run", "--log-format", "json"]
