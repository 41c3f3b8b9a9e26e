#!/bin/sh
# Writes ca.pem, cert.pem and key.pem for tls.yaml to a folder. They last a year.
# The authority's own key is not kept, so it can never sign for anyone else.
set -eu
umask 077
mkdir -p "${1:?Usage: make_certificates.sh FOLDER}"
cd "$1"
trap 'rm -f ca.key' EXIT

certificate() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -noenc -days 365 "$@"
}
certificate -subj "/CN=dtree authority" -keyout ca.key -out ca.pem \
  -addext keyUsage=critical,keyCertSign
certificate -subj "/CN=dtree" -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
  -addext basicConstraints=critical,CA:FALSE
