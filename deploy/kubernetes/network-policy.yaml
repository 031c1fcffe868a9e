# Whoever reaches a scheduler or a worker can run code on it. TLS is one lock, and this is another.
# Outgoing traffic stays open, for DNS and the object store.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: palm-dist-members
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: palm-dist}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: palm-dist}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: palm-dist-clients
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: palm-dist, dask.org/component: scheduler}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {palm-dist/client: "true"}
      ports:
        - {port: 8786, protocol: TCP}
