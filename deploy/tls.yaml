# Dask configuration for mutual TLS. Name it in DASK_CONFIG on the scheduler, every worker and the
# client, and use tls:// addresses. make_certificates.sh writes the files.
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: /etc/dtree/tls/ca.pem
      scheduler: &identity
        cert: /etc/dtree/tls/cert.pem
        key: /etc/dtree/tls/key.pem
      worker: *identity
      client: *identity
