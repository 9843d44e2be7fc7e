# From the repository's root: docker build -f deploy/Dockerfile -t waypost .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN GOOS=$TARGETOS GOARCH=$TARGETARCH make build && mkdir /empty

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /src/bin/waypost /usr/local/bin/waypost
# A new volume takes its owner from the folder that it is mounted on.
COPY --from=build --chown=65532:65532 /empty /var/lib/waypost
USER 65532:65532
ENTRYPOINT ["waypost"]
